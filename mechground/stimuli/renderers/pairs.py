"""Pairs, for any model: the clean prompt is the match, and the corrupt one its only mismatch."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

from mechground.core.errors import MechgroundError, NotApplicable, note
from mechground.core.progress import listing
from mechground.models.examples import Example, Prompt
from mechground.models.subject import Subject
from mechground.stimuli import Pair, Pairs
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.pairs import Answer
from mechground.stimuli.renderers.text import Tokenised, continuation, tokenise


class Difference(NamedTuple):
    clean: range
    corrupt: range


def accepts(subject: Subject, stimuli: Any) -> bool:
    return isinstance(stimuli, Pairs)


def differences(clean: Prompt, corrupt: Prompt) -> list[Difference]:
    """Each run of positions at which two prompts differ. One of its two sides may be empty."""
    if len(clean) == len(corrupt):
        runs = groupby(range(len(clean)), lambda n: clean[n] != corrupt[n])
        places = [list(run) for differs, run in runs if differs]
        return [Difference(*[range(run[0], run[-1] + 1)] * 2) for run in places]
    steps = SequenceMatcher(None, clean, corrupt, autojunk=False).get_opcodes()
    return [Difference(range(a, b), range(c, d)) for tag, a, b, c, d in steps if tag != "equal"]


def _named_ground(pair: Pair, clean: Tokenised, found: list[Difference]) -> Difference:
    """Its last mention that differs, or else its last; and the same place in the corrupt prompt."""
    starts = [n for n in range(len(pair.clean)) if pair.clean.startswith(pair.ground, n)]
    spans = [clean.positions(start, start + len(pair.ground)) for start in starts]
    differing = [span for span in spans if any(set(span) & set(d.clean) for d in found)]
    span = (differing or spans)[-1]
    before = sum(len(d.corrupt) - len(d.clean) for d in found if d.clean.stop <= span.start)
    within = sum(len(d.corrupt) - len(d.clean) for d in found if d.clean.start < span.stop)
    return Difference(span, range(span.start + before, span.stop + within))


def _target(subject: Subject, prompt: str, answer: str | int) -> Prompt:
    if isinstance(answer, int):
        if answer >= len(subject.tokenizer):
            raise MechgroundError(f"this model has no token id {answer}. Check whose ids they are.")
        return (answer,)
    if subject.tagged:
        return (subject.single_token(answer),)
    alone = subject.token_ids(answer)
    tokens = alone if len(alone) == 1 else continuation(subject, prompt, answer)
    if not tokens or subject.unknown_id in tokens:
        raise MechgroundError(f"{answer!r} is not in the vocabulary. Choose another word.")
    return tokens


def _token_set(subject: Subject, prompt: str, answer: Answer) -> Prompt:
    found: list[int] = []
    for member in answer if isinstance(answer, tuple) else [answer]:
        if len(tokens := _target(subject, prompt, member)) > 1:
            raise MechgroundError(
                f"{member!r} is {len(tokens)} tokens, and each member of a set must be one."
            )
        found += tokens
    return tuple(dict.fromkeys(found))


def _answers(subject: Subject, pair: Pair) -> tuple[Prompt, Prompt, tuple[Prompt, Prompt] | None]:
    """The answer, the foil, and their sets if either is one."""
    given = pair.answer, pair.foil
    if not isinstance(given[0], tuple) and not isinstance(given[1], tuple):
        return _target(subject, pair.clean, given[0]), _target(subject, pair.clean, given[1]), None
    right, wrong = (_token_set(subject, pair.clean, answer) for answer in given)
    if shared := set(right) & set(wrong):
        raise MechgroundError(
            f"{subject.tokenizer.decode([min(shared)])!r} is both right and wrong. Keep it in one."
        )
    return right[:1], wrong[:1], (right, wrong)


def _example(prompt: Prompt, target: Prompt, ground: range) -> Example:
    """Where the other prompt only adds tokens, the ground is the token that follows them."""
    start = min(ground.start, len(prompt) - 1)
    return Example(prompt, target, ground or range(start, start + 1))


def _contrast(subject: Subject, index: int, pair: Pair, bos: bool) -> Contrast:
    clean, corrupt = (
        tokenise(subject, t, special=False, bos=bos) for t in (pair.clean, pair.corrupt)
    )
    answer, foil, sets = _answers(subject, pair)
    longest = max(len(clean.ids), len(corrupt.ids)) + max(len(answer), len(foil)) - 1
    if longest > (subject.max_tokens or longest):
        raise MechgroundError(f"over the model's {subject.max_tokens} tokens. Shorten it.")
    if clean.ids == corrupt.ids or answer == foil:
        same = "answer and foil" if answer == foil else "clean and corrupt"
        raise MechgroundError(f"{same} are the same tokens. Make them differ.")
    found = differences(clean.ids, corrupt.ids)
    ground = _named_ground(pair, clean, found) if pair.ground else found[0]
    mismatch = _example(corrupt.ids, answer, ground.corrupt)
    return Contrast(
        index=index,
        word=str(pair.answer),
        context=index,
        match=_example(clean.ids, answer, ground.clean),
        mismatches=(mismatch,),
        donor=mismatch if len(clean.ids) == len(corrupt.ids) else None,
        frame=Frame(index, lambda _: (mismatch.prompt, mismatch.ground)),
        foils=["corrupt"],
        rival=foil,
        sets=sets,
        columns=pair.extra,
    )


def note_lines(pairs: Pairs, contrasts: list[Contrast], message: str) -> None:
    if lines := [str(pairs.pairs[contrast.index].line) for contrast in contrasts]:
        note(f"{pairs.name}, line{'s' * (len(lines) > 1)} {listing(lines)}: {message}")


def pair_contrasts(subject: Subject, pairs: Pairs) -> list[Contrast]:
    contrasts = []
    for index, pair in enumerate(pairs.pairs):
        try:
            contrasts.append(_contrast(subject, index, pair, pairs.bos))
        except MechgroundError as error:
            raise type(error)(f"{pairs.name}, line {pair.line}: {error}") from None
    unread = [c for c in contrasts if subject.unknown_id in c.match.prompt + c.mismatches[0].prompt]
    note_lines(pairs, unread, f"a word of the prompts is read as {subject.tokenizer.unk_token}.")
    note_lines(
        pairs,
        [c for c in contrasts if len(c.match.target) > 1 or len(c.rival) > 1],
        "the answer or the foil is several tokens, whose surprisal is summed. If that is a "
        "surprise, check its leading space.",
    )
    return contrasts


def render(subject: Subject, pairs: Pairs, foils: int, seed: int) -> Iterator[Contrast]:
    if any(isinstance(a, tuple) for pair in pairs.pairs for a in (pair.answer, pair.foil)):
        raise NotApplicable("a set of answers serves only the commands patch and circuit")
    contrasts = pair_contrasts(subject, pairs)
    unsure = [
        c
        for c in contrasts
        if not pairs.pairs[c.index].ground
        and len(differences(c.match.prompt, c.mismatches[0].prompt)) > 1
    ]
    note_lines(
        pairs,
        unsure,
        "the prompts differ in more than one place, and the first is taken as the ground. To "
        "choose, put its words in a column named ground.",
    )
    return iter(contrasts)
