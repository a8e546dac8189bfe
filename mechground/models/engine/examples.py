"""What a model is fed, and what it must then predict."""

from typing import NamedTuple

Prompt = tuple[int, ...]
Positions = tuple[int, ...]  # in a prompt, in rising order


class Example(NamedTuple):
    prompt: Prompt  # token ids; a picture's patches have negative ones
    target: Prompt  # one token or more; its surprisal is summed over them
    ground: Positions = ()  # of the word's referent, which may lie in several places

    @property
    def fed(self) -> Prompt:
        """The prompt and all of the target that the model sees. Its last positions predict."""
        return self.prompt + self.target[:-1]


def chain_rule(targets: tuple[Prompt, ...]) -> dict[Prompt, tuple[list[int], list[int]]]:
    """For each prefix of a target, list the targets that begin with it, and their next tokens."""
    links: dict[Prompt, tuple[list[int], list[int]]] = {}
    for column, target in enumerate(targets):
        for place, token in enumerate(target):
            columns, tokens = links.setdefault(target[:place], ([], []))
            columns.append(column)
            tokens.append(token)
    return links
