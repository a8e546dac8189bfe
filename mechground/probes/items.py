"""Stimuli as one model's token ids, and the seeded samples that keep probes within budget."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.core.progress import listing
from mechground.corpus.tokens import UNK, Stream, word_token
from mechground.models.subject import Prompt, Subject
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli
from mechground.stimuli.contexts import IMAGE_TOKEN, Context, Pictures

DEFAULTS = ProbeSettings()
_FORWARD_PASSES_PER_CHUNK = 20_000


class Foil(NamedTuple):
    word: str
    prompt: Prompt  # the mismatch: as long as the match
    answer: int  # the foil's own LAN token


@dataclass(frozen=True)
class Item:
    """A match prompt with its target and its sample of foils."""

    index: int  # its row in the stimuli
    word: str
    context: int  # shared by items that differ only in their word, or that have one picture
    prompt: Prompt
    ground: int  # a position
    answer: int
    foils: tuple[Foil, ...]
    donor: Prompt  # the same context with yet another ground, for resample ablation
    span: int = 1  # positions that the ground takes: a picture has many

    @property
    def end(self) -> int:
        """The first position after the ground."""
        return self.ground + self.span

    @property
    def conditions(self) -> list[Prompt]:
        """The match, then each mismatch."""
        return [self.prompt, *(foil.prompt for foil in self.foils)]


def note(message: str) -> None:
    warnings.warn(message, ProbeWarning, stacklevel=2)


def token_ids(subject: Subject, tokens: Iterable[str]) -> Prompt:
    vocabulary = subject.vocabulary
    unknown = vocabulary.get(subject.tokenizer.unk_token or UNK)
    try:
        return tuple([int(vocabulary.get(token, unknown)) for token in tokens])  # type: ignore[arg-type]
    except TypeError:
        raise NotApplicable("a prompt has a word outside a vocabulary that has no <unk>") from None


def word_ids(subject: Subject, stimuli: Stimuli) -> dict[str, tuple[int, ...]]:
    """Each word's LAN id and, in text, then its ENV id. <unk> never stands in for a word."""
    vocabulary, ids, missing = subject.vocabulary, {}, []
    streams: list[Stream] = ["LAN"] if stimuli.pictures else ["LAN", "ENV"]
    for word in stimuli.words:
        tokens = [word_token(word, stream) for stream in streams]
        if all(token in vocabulary for token in tokens):
            ids[word] = tuple(vocabulary[token] for token in tokens)
        else:
            missing.append(word)
    if len(ids) < (1 if stimuli.pictures else 2):
        raise NotApplicable(
            f"too few of the stimuli's words have {' and '.join(streams)} tokens in this model "
            f"(missing: {listing(missing, 8)}); train with --set stimuli=FILE to keep them"
        )
    if missing:
        note(
            f"Left out {len(missing)} words that are not in the vocabulary: "
            f"{listing(missing, 200)}."
        )
    return ids


def _text_items(
    subject: Subject,
    contexts: Mapping[int, Context],
    ids: Mapping[str, tuple[int, ...]],
    settings: ProbeSettings,
) -> Iterator[Item]:
    words = list(ids)
    templates: dict[Prompt, int] = {}
    for index, context in contexts.items():
        if not context.environment:
            raise NotApplicable("these stimuli need pictures; get them from `run.stimuli(...)`")
        prompt, (answer, env) = token_ids(subject, context.prompt()), ids[context.word]
        order = np.random.default_rng([settings.seed, index]).permutation(len(words)).tolist()
        others = [words[i] for i in order if words[i] != context.word]
        yield Item(
            index=index,
            word=context.word,
            context=templates.setdefault(swapped(prompt, env, -1), len(templates)),
            prompt=prompt,
            ground=len(prompt) - 1 - prompt[::-1].index(env),
            answer=answer,
            foils=tuple(
                Foil(w, swapped(prompt, env, ids[w][1]), ids[w][0])
                for w in others[: settings.foils]
            ),
            donor=swapped(prompt, env, ids[others[-1]][1]),
        )


def _picture_items(
    subject: Subject,
    contexts: Mapping[int, Context],
    ids: Mapping[str, tuple[int, ...]],
    settings: ProbeSettings,
    pictures: Pictures,
) -> Iterator[Item]:
    patches = [subject.encode_picture(features) for features in pictures.features]
    count = min(settings.foils, *(len(context.foil_images) for context in contexts.values()))
    for index, context in contexts.items():
        speech, (answer,), image = (
            token_ids(subject, context.speech()),
            ids[context.word],
            context.image or 0,
        )
        others = np.random.default_rng([settings.seed, index]).permutation(context.foil_images)
        foils = tuple(Foil(pictures.names[n], patches[n] + speech, answer) for n in others[:count])
        prompt, donor = patches[image] + speech, patches[others[-1]] + speech
        yield Item(index, context.word, image, prompt, 0, answer, foils, donor, len(patches[image]))


def _grounding_items(subject: Subject, stimuli: Stimuli, settings: ProbeSettings) -> list[Item]:
    ids = word_ids(subject, stimuli)
    contexts = {index: c for index, c in enumerate(stimuli.contexts) if c.word in ids}
    if stimuli.pictures:
        built = list(_picture_items(subject, contexts, ids, settings, stimuli.pictures))
    else:
        built = subject.remembered(
            ("items", id(stimuli), settings.foils, settings.seed),
            lambda: list(_text_items(subject, contexts, ids, settings)),
        )
    items = [item for item in built if len(item.prompt) <= (subject.max_tokens or np.inf)]
    if not items:
        raise NotApplicable(f"every prompt is longer than the model's {subject.max_tokens} tokens")
    if too_long := len(built) - len(items):
        note(f"Left out {too_long} prompts longer than the model's {subject.max_tokens} tokens.")
    used = {token for item in items for token in contexts[item.index].prompt()}
    if unknown := used - set(subject.vocabulary) - {IMAGE_TOKEN}:
        note(f"{len(unknown)} context words are read as <unk>: {listing(sorted(unknown))}.")
    return items


def swapped(prompt: Prompt, old: int, new: int) -> Prompt:
    return tuple([new if token == old else token for token in prompt])


def _pair_items(subject: Subject, pairs: Pairs) -> list[Item]:
    tokenizer = subject.tokenizer
    if pairs.bos and tokenizer.bos_token_id is None:
        raise MechgroundError("This model's tokenizer has no BOS token. Leave out --bos.")
    start = (tokenizer.bos_token_id,) if pairs.bos else ()
    items = []
    for index, pair in enumerate(pairs.pairs):
        where = f"{pairs.name}, line {pair.line}"
        clean, corrupt = (start + subject.encode(text) for text in (pair.clean, pair.corrupt))
        try:
            answer, foil = subject.single_token(pair.answer), subject.single_token(pair.foil)
        except MechgroundError as error:
            raise MechgroundError(f"{where}: {error}") from None
        if len(clean) != len(corrupt):
            raise MechgroundError(
                f"{where}: clean has {len(clean)} tokens and corrupt {len(corrupt)}. "
                "Reword one so that their positions line up."
            )
        if len(clean) > (subject.max_tokens or len(clean)):
            raise MechgroundError(
                f"{where}: over the model's {subject.max_tokens} tokens. Shorten it."
            )
        if clean == corrupt or answer == foil:
            same = "clean and corrupt" if clean == corrupt else "answer and foil"
            raise MechgroundError(f"{where}: {same} are the same tokens. Make them differ.")
        if subject.unknown_id in clean + corrupt:
            note(f"{where}: a word of the prompts is read as {tokenizer.unk_token}.")
        ground = next(i for i in range(len(clean)) if clean[i] != corrupt[i])
        foils = (Foil(pair.foil, corrupt, foil),)
        items.append(Item(index, pair.answer, index, clean, ground, answer, foils, corrupt))
    return items


def all_items(subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings) -> list[Item]:
    if isinstance(stimuli, Pairs):
        return _pair_items(subject, stimuli)
    return _grounding_items(subject, stimuli, settings)


def sample(items: Sequence[Item], size: int, seed: int) -> list[Item]:
    """A seeded sample that takes one context of every word before a second of any."""
    taken: dict[str, int] = {}
    ranked = []
    for place, i in enumerate(np.random.default_rng(seed).permutation(len(items))):
        taken[items[i].word] = taken.get(items[i].word, 0) + 1
        ranked.append((taken[items[i].word], place, i))
    return [items[i] for i in sorted(i for *_, i in sorted(ranked)[:size])]


def clear_of_spread(subject: Subject, items: Sequence[Item]) -> list[Item]:
    """Items whose ground cannot reach the last position through a convolution alone."""
    gap = subject.spread + 1 if subject.spread else 0
    kept = [item for item in items if len(item.prompt) - item.end > gap]
    reason = f"fewer than {gap} tokens between the ground and" if gap else "the ground at"
    if not kept:
        raise NotApplicable(f"every prompt has {reason} the last position")
    if len(kept) < len(items):
        note(
            f"Flow is not measured on {len(items) - len(kept)} prompts with {reason} the last "
            "position."
        )
    return kept


def chunks(items: Sequence[Item], passes_per_item: int) -> Iterator[Sequence[Item]]:
    """Few enough items at a time that their list of interventions stays small."""
    size = max(1, _FORWARD_PASSES_PER_CHUNK // passes_per_item)
    for start in range(0, len(items), size):
        yield items[start : start + size]


def labels(item: Item) -> dict[str, Any]:
    """The columns with which every probe's table begins."""
    return {"item": item.index, "word": item.word, "context": item.context}


def tidy(
    items: Sequence[Item], axes: Mapping[str, Sequence[Any]], **values: ArrayLike
) -> pd.DataFrame:
    """One row for each item and each cell of `axes`; every value has the shape (item, *axes)."""
    cells = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = pd.DataFrame([labels(item) for item in items]).merge(cells, how="cross")
    shape = (len(items), *map(len, axes.values()))
    return table.assign(**{name: np.broadcast_to(v, shape).ravel() for name, v in values.items()})
