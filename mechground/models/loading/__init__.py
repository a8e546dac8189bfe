"""From a folder or a hub name to a checked, hooked subject."""
