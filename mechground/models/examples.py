"""What a model is fed, and what it must then predict."""

from typing import NamedTuple

Prompt = tuple[int, ...]


class Example(NamedTuple):
    prompt: Prompt  # token ids; a picture's patches have negative ones
    target: Prompt  # one token or more; its surprisal is summed over them
    ground: range = range(0)  # the positions of the word's referent

    @property
    def fed(self) -> Prompt:
        """The prompt and all of the target that the model sees. Its last positions predict."""
        return self.prompt + self.target[:-1]
