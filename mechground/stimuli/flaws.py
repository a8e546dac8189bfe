"""An item with a known flaw is never scored. It is left out, counted and named."""

from collections.abc import Iterable

from mechground.core.errors import NotApplicable, note
from mechground.core.progress import listing
from mechground.stimuli.contrasts import Contrast

FORM_LEFT_IN_SCENE = (
    "whose mismatches would keep a form of the word in the scene (if it is none, list the word's "
    "forms in a column `forms`)"
)


class LeftOut:
    """The items that a renderer leaves out, by their flaw."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}

    def add(self, noun: str, flaw: str, name: str) -> None:
        """As in: Left out 2 (prompt)s (that are too long): (name), (name)."""
        self._names.setdefault((noun, flaw), []).append(name)

    def messages(self) -> list[str]:
        return [
            f"Left out {len(names):,} {noun}{'s' if len(names) > 1 else ''} {flaw}: "
            f"{listing(list(dict.fromkeys(names)), 200)}."
            for (noun, flaw), names in self._names.items()
        ]

    def refusal(self, lack: str) -> NotApplicable:
        return NotApplicable(". ".join([lack, *(m[:400].rstrip(".") for m in self.messages())]))

    def announce(self) -> None:
        for message in self.messages():
            note(message)


def without_repeats(contrasts: Iterable[Contrast], left_out: LeftOut) -> list[Contrast]:
    """A repeat would count twice, and narrow every interval. It is judged by its tokens."""
    firsts: dict[object, Contrast] = {}
    for contrast in contrasts:
        foils = tuple(contrast.foils)
        only = (contrast.mismatches, contrast.rival) if len(foils) == 1 else None
        if (
            firsts.setdefault((contrast.match, foils, only, contrast.sets), contrast)
            is not contrast
        ):
            left_out.add("prompt", "with the same tokens as an earlier one", contrast.place)
    return list(firsts.values())
