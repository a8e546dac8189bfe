"""Target words in contexts, where the scene is text or a picture."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mechground.core.hashing import digest
from mechground.core.text import checked, read_json
from mechground.core.writing import as_usually_typed, space_between
from mechground.corpus.inflection import noun_forms
from mechground.corpus.kinds import SPEAKERS
from mechground.corpus.tokens import speaker_token, word_token, words_of
from mechground.vision.pictures import Box

IMAGE_TOKEN = "<IMG>"  # stands for a picture's patches wherever a prompt is shown
BLANKED = (-1, -2)  # in a chat, as foils: its own picture with the object blanked, or another area


class Prose(NamedTuple):
    """A row's text as it was written, for a model that has no ENV tokens."""

    environment: str
    utterance: str  # cut before the word and its leading space
    target: str  # the word as the utterance spells it, with that space
    referent: str
    places: tuple[tuple[int, int], ...]  # start and end of each mention in `environment`

    def answer_after(self, opening: str) -> str:
        """The target. Where it starts the utterance, its space depends on the text before that."""
        word = self.target if self.utterance else self.target.lstrip()
        return as_usually_typed(word if self.utterance else space_between(opening, word) + word)


class Spelling(NamedTuple):
    word: str
    environment: tuple[str, ...]
    utterance: tuple[str, ...]


@dataclass(frozen=True)
class Context:
    """One word in one context. The model must predict `word:<LAN>` after `prompt()`."""

    word: str
    environment: tuple[str, ...]  # holds the word or its referent; empty if the scene is a picture
    utterance: tuple[str, ...]  # cut before the word
    extra: Mapping[str, str] = field(default_factory=dict)  # further columns, such as category
    kind: str = "transcripts"  # of the corpus whose speakers it uses
    image: int | None = None  # among the stimuli's pictures
    foil_images: tuple[int, ...] = ()
    boxes: tuple[Box, ...] = ()  # where the picture shows the word
    prose: Prose | None = field(default=None, compare=False)  # a run stores only the words
    speakers: tuple[str, str] | None = None  # the scene's and the utterance's; None: the kind's
    former: Spelling | None = field(default=None, compare=False)  # in earlier datasets, if other
    line: int = field(default=0, compare=False)  # in the user's file; 0 if it is from none

    @property
    def place(self) -> str:
        """For a message."""
        return f"{self.word} (line {self.line})" if self.line else self.word

    @property
    def own_speaker(self) -> str:
        """The code in its `speaker` column, which may be written `*MOT:` or `<MOT>`."""
        return self.extra.get("speaker", "").strip(" *:<>").upper()

    def _speaker(self, of_utterance: bool) -> str:
        return speaker_token(
            self.own_speaker or (self.speakers or SPEAKERS[self.kind])[of_utterance]
        )

    def forms(self) -> frozenset[str]:
        """The word and those of its `forms` column, or else its English plurals and possessives."""
        given = words_of(self.extra.get("forms", ""))
        return frozenset([self.word, *given]) if given else noun_forms(self.word)

    def prompt(self, ground: str | None = None) -> list[str]:
        """The tokens of the match prompt, or with `ground` in the word's place, of a mismatch.

        `ground` also takes the place of the word's other `forms`.
        """
        if not self.environment:
            return [IMAGE_TOKEN, *self.speech()]
        forms = () if ground in (None, self.word) else self.forms()
        shown = [ground if ground and word in forms else word for word in self.environment]
        speaker = self._speaker(of_utterance=False)
        return [speaker, *(word_token(word, "ENV") for word in shown), *self.speech()]

    def speech(self) -> list[str]:
        """The prompt without its scene."""
        speaker = self._speaker(of_utterance=True)
        return [speaker, *(word_token(word, "LAN") for word in self.utterance)]

    def _as_formerly(self) -> "Context":
        word, scene, utterance = self.former or (self.word, self.environment, self.utterance)
        scene = scene if self.environment else ()  # a picture has taken its place
        return replace(self, word=word, environment=scene, utterance=utterance, former=None)

    def _identity(self) -> dict[str, Any]:
        """Its fields. Those that stored results were hashed without count only when set."""
        forms = sorted(self.forms().intersection(self.environment) - {self.word})
        optional = {
            "prose": self.prose,
            "speakers": self.own_speaker or self.speakers,
            "forms": forms,
        }
        fields = vars(self) | optional
        return {
            k: v
            for k, v in fields.items()
            if k not in ("former", "line") and (v or k not in optional)
        }


@dataclass(frozen=True, eq=False)
class Pictures:
    names: list[str]
    files: list[Path]  # for showing; a blanked picture points to its original
    features: NDArray[np.float16] | None  # picture, patch, width; None if the model encodes them
    side: int  # of the square on which boxes are measured, in pixels
    # The rest is for a model that encodes them.
    sizes: Sequence[tuple[int, int]] = ()  # upright width and height
    split: bool = False  # into tiles, by its processor
    cache: Path | None = None  # a folder for their embeddings

    @cached_property
    def contents(self) -> list[Any]:
        """For a hash."""
        return [digest(*self.files, self.split) if self.features is None else self.features]


@dataclass(frozen=True)
class Stimuli:
    """Contexts for some words. In text, a word's foils are all the other words."""

    name: str
    contexts: tuple[Context, ...] = field(repr=False)
    pictures: Pictures | None = field(default=None, repr=False)
    # Pictures with known boxes. Each has two foils: its object blanked, and another area blanked.
    boxed: "Stimuli | None" = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)  # what was left out, and why
    bos: bool = False  # start prose with a BOS token, even if the tokenizer adds none

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(context.word for context in self.contexts))

    @property
    def is_chat(self) -> bool:
        """For a vision-language model: each context's `environment` in prose is a question."""
        return self.pictures is not None and self.pictures.features is None

    @property
    def names_own_pictures(self) -> bool:
        """For a run on images: its rows give their own match and mismatch pictures."""
        return "mismatch" in self.contexts[0].extra

    def spelled_for(self, vocabulary: Container[str]) -> "Stimuli":
        """As earlier datasets spell them, with `c'est` whole, if `vocabulary` was made that way.

        It was if it holds a token that only they have, and lacks fewer of theirs than of today's.
        """
        if not any(context.former for context in self.contexts):
            return self
        former = tuple(context._as_formerly() for context in self.contexts)
        old, new = (
            {token for c in contexts for token in (*c.prompt(), word_token(c.word, "LAN"))}
            for contexts in (former, self.contexts)
        )
        old_lacking, new_lacking = (sum(t not in vocabulary for t in ts) for ts in (old, new))
        fits = old_lacking < new_lacking and any(token in vocabulary for token in old - new)
        return replace(self, contexts=former) if fits else self

    def fingerprint(self) -> str:
        """A hash of everything here that a result can depend on, `boxed` aside."""
        features = self.pictures.contents if self.pictures else []
        return digest(
            [context._identity() for context in self.contexts], *features, *["bos"] * self.bos
        )

    def to_json(self) -> dict[str, Any]:
        """The words and their text. Pictures are chosen anew each time."""
        keys = ("word", "environment", "utterance", "extra")
        return {
            "name": self.name,
            "contexts": [{k: getattr(c, k) for k in keys} for c in self.contexts],
        }

    @classmethod
    def from_file(cls, path: Path, kind: str) -> "Stimuli":
        """What `to_json` gave."""
        stored = read_json(path)
        contexts = checked(
            Annotated[list[Context], Field(min_length=1)], stored.get("contexts"), path
        )
        return cls(str(stored.get("name")), tuple(replace(c, kind=kind) for c in contexts))
