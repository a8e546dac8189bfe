"""An item with a known flaw is never scored. It is left out, counted and named."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from mechground.core.errors import NotApplicable, note
from mechground.core.progress import listing
from mechground.models.engine.examples import Prompt
from mechground.stimuli.contrasts import Contrast
from mechground.stimuli.differences import differences

if TYPE_CHECKING:
    from mechground.models.subject import Subject

FORM_LEFT_IN_SCENE = (
    "whose mismatches would keep a form of the word in the scene (if it is none, list the word's "
    "forms in a column `forms`)"
)


class LeftOut:
    """This records the items that are not scored, grouped by their flaw."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}

    def add(self, noun: str, flaw: str, name: str) -> None:
        """Record one item. The message reads "Left out 2 {noun}s {flaw}: {name}, {name}"."""
        self._names.setdefault((noun, flaw), []).append(name)

    def messages(self, unnamed: Collection[str] = ()) -> list[str]:
        """Give one sentence for each flaw. Items whose noun is in `unnamed` are only counted."""
        return [
            f"Left out {len(names):,} {noun}{'s' if len(names) > 1 else ''} {flaw}"
            + ("." if noun in unnamed else f": {listing(list(dict.fromkeys(names)), 200)}.")
            for (noun, flaw), names in self._names.items()
        ]

    def refusal(self, lack: str) -> NotApplicable:
        return NotApplicable(". ".join([lack, *(m[:400].rstrip(".") for m in self.messages())]))

    def announce(self) -> None:
        for message in self.messages():
            note(message)


def unknown_difference(
    subject: "Subject", match: Prompt, mismatch: Prompt, answers: Prompt = ()
) -> str | None:
    """Name the flaw of two prompts whose contrast rests on a word that the model does not know."""
    found = differences(match, mismatch)
    changed = [match[n] for d in found for n in d.clean]
    changed += [mismatch[n] for d in found for n in d.corrupt]
    if subject.unknown_id in changed:
        return f"whose prompts differ in a word that is read as {subject.tokenizer.unk_token}"
    tokens = subject.tokenizer.convert_ids_to_tokens([*changed, *answers])
    if not subject.exposure.unseen.isdisjoint(tokens):
        return "with a word that training never showed"
    return None


def without_repeats(contrasts: Iterable[Contrast], left_out: LeftOut) -> list[Contrast]:
    """Drop each contrast that repeats another's tokens, since it would narrow the intervals."""
    firsts: dict[object, Contrast] = {}
    for contrast in contrasts:
        foils = tuple(contrast.foils)
        only = (contrast.mismatches, contrast.rival) if len(foils) == 1 else None
        key = contrast.match, foils, only, contrast.sets
        if firsts.setdefault(key, contrast) is not contrast:
            left_out.add("prompt", "with the same tokens as an earlier one", contrast.place)
    return list(firsts.values())
