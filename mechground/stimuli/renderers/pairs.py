"""Pairs, for any model: the clean prompt is the match, and the corrupt one its only mismatch."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

from mechground.core.errors import MechgroundError, NotApplicable, note
from mechground.core.progress import listing
from mechground.models.examples import Example, Prompt
from mechground.models.subject import Subject
from mechground.models.tokenising import Tokenised, tokenise
from mechground.stimuli import Pair, Pairs
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.pairs import Answer
from mechground.stimuli.renderers.flaws import LeftOut, without_repeats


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


def _members(answer: Answer) -> tuple[str | int, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def _tokenised(subject: Subject, pair: Pair, prompt: str, bos: bool) -> Tokenised:
    """Its targets are those of each of the answers, and then of each of the foils."""
    members = (*_members(pair.answer), *_members(pair.foil))
    texts = [member for member in members if isinstance(member, str)]
    tokens = tokenise(subject.tokenizer, prompt, texts, bos=bos)
    spelled = dict(zip(texts, tokens.targets, strict=True))
    for member in members:
        if isinstance(member, int):
            if member >= len(subject.tokenizer):
                raise MechgroundError(
                    f"this model has no token id {member}. Check whose ids they are."
                )
        elif subject.unknown_id in spelled[member]:
            raise MechgroundError(f"{member!r} is not in the vocabulary. Choose another word.")
        elif not spelled[member]:
            raise MechgroundError(
                f"{member!r} has no tokens of its own after its prompt. Move the end of the prompt "
                "into it."
            )
    return tokens._replace(
        targets=tuple(spelled[m] if isinstance(m, str) else (m,) for m in members)
    )


def _answers(
    subject: Subject, pair: Pair, targets: tuple[Prompt, ...]
) -> tuple[Prompt, Prompt, tuple[Prompt, Prompt] | None]:
    """The answer, the foil, and their sets if either is one."""
    if not isinstance(pair.answer, tuple) and not isinstance(pair.foil, tuple):
        return targets[0], targets[1], None
    answers = _members(pair.answer)
    for member, tokens in zip((*answers, *_members(pair.foil)), targets, strict=True):
        if len(tokens) > 1:
            raise MechgroundError(
                f"{member!r} is {len(tokens)} tokens, and each member of a set must be one."
            )
    ids = [tokens[0] for tokens in targets]
    right, wrong = (
        tuple(dict.fromkeys(part)) for part in (ids[: len(answers)], ids[len(answers) :])
    )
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
    clean, corrupt = (_tokenised(subject, pair, text, bos) for text in (pair.clean, pair.corrupt))
    answer, foil, sets = _answers(subject, pair, clean.targets)
    if corrupt.targets != clean.targets:
        raise MechgroundError(
            "the answer has other tokens after clean than after corrupt. Make the two end alike."
        )
    longest = max(len(clean.prompt), len(corrupt.prompt)) + max(len(answer), len(foil)) - 1
    if longest > (subject.max_tokens or longest):
        raise MechgroundError(f"over the model's {subject.max_tokens} tokens. Shorten it.")
    if clean.prompt == corrupt.prompt or answer == foil:
        same = "answer and foil" if answer == foil else "clean and corrupt"
        raise MechgroundError(f"{same} are the same tokens. Make them differ.")
    found = differences(clean.prompt, corrupt.prompt)
    ground = _named_ground(pair, clean, found) if pair.ground else found[0]
    mismatch = _example(corrupt.prompt, answer, ground.corrupt)
    return Contrast(
        index=index,
        word=str(pair.answer),
        place=f"line {pair.line}",
        context=index,
        match=_example(clean.prompt, answer, ground.clean),
        mismatches=(mismatch,),
        donor=mismatch if len(clean.prompt) == len(corrupt.prompt) else None,
        frame=Frame(index, lambda _: (mismatch.prompt, mismatch.ground)),
        foils=["corrupt"],
        rival=foil,
        sets=sets,
        columns=pair.extra,
    )


def note_lines(pairs: Pairs, contrasts: list[Contrast], message: str) -> None:
    if lines := [str(pairs.pairs[contrast.index].line) for contrast in contrasts]:
        note(f"{pairs.name}, line{'s' * (len(lines) > 1)} {listing(lines)}: {message}")


def _unknown_to(subject: Subject, contrast: Contrast) -> str | None:
    """The flaw of a pair that turns on a word which the model does not know."""
    clean, corrupt = contrast.match.prompt, contrast.mismatches[0].prompt
    changed = [
        token
        for found in differences(clean, corrupt)
        for token in (*(clean[n] for n in found.clean), *(corrupt[n] for n in found.corrupt))
    ]
    if subject.unknown_id in changed:
        return f"whose prompts differ in a word that is read as {subject.tokenizer.unk_token}"
    tokens = subject.tokenizer.convert_ids_to_tokens(
        [*changed, *contrast.match.target, *contrast.rival]
    )
    if not subject.exposure.unseen.isdisjoint(tokens):
        return "with a word that training never showed"
    return None


def _sound_contrasts(subject: Subject, pairs: Pairs, left_out: LeftOut) -> list[Contrast]:
    contrasts = []
    for index, pair in enumerate(pairs.pairs):
        if not (flaw := pair.stray_space()):
            try:
                contrast = _contrast(subject, index, pair, pairs.bos)
            except MechgroundError as error:
                raise type(error)(f"{pairs.name}, line {pair.line}: {error}") from None
            if not (flaw := _unknown_to(subject, contrast)):
                contrasts.append(contrast)
                continue
        left_out.add("pair", flaw, f"line {pair.line}")
    unread = [c for c in contrasts if subject.unknown_id in c.match.prompt + c.mismatches[0].prompt]
    note_lines(pairs, unread, f"a word of the prompts is read as {subject.tokenizer.unk_token}.")
    note_lines(
        pairs,
        [c for c in contrasts if len(c.match.target) > 1 or len(c.rival) > 1],
        "the answer or the foil is several tokens, whose surprisal is summed. If that is a "
        "surprise, check its leading space.",
    )
    return contrasts


def pair_contrasts(subject: Subject, pairs: Pairs) -> list[Contrast]:
    """For `patch` and `circuit`, which need no ground and take sets of answers."""
    left_out = LeftOut()
    contrasts = without_repeats(_sound_contrasts(subject, pairs, left_out), left_out)
    if not contrasts:
        raise left_out.refusal(f"no pair of {pairs.name} remains")
    left_out.announce()
    return contrasts


def render(
    subject: Subject, pairs: Pairs, foils: int, seed: int, left_out: LeftOut
) -> Iterator[Contrast]:
    if any(isinstance(a, tuple) for pair in pairs.pairs for a in (pair.answer, pair.foil)):
        raise NotApplicable("a set of answers serves only the commands patch and circuit")
    contrasts = _sound_contrasts(subject, pairs, left_out)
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
