"""One class for each form of stimuli. Each loads, renders and describes itself."""
