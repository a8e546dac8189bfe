"""Prose for an instruction-tuned model. The scene is the user's turn, and the model begins its own.

User: The child looks at the [animal that barks].  Assistant: She says: I see the → " dog"
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.models.chat_template import CHAT_DATE, until_answer
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contexts import Prose
from mechground.stimuli.forms.prose import ProseStimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

IN_TEMPLATE = f"in the chat template, whose date was fixed at {CHAT_DATE}"
_SCENE = "\ue000"  # stands for the scene, as no template has this private-use character


def _around_scene(subject: Subject) -> list[str]:
    """Return the template's text before the user's turn, and from there to the answer."""
    text = until_answer(subject.tokenizer, subject.tokenizer.chat_template, _SCENE)
    if text.count(_SCENE) != 1:
        raise MechgroundError("This model's chat template does not show the user's turn just once.")
    return text.split(_SCENE)


class InChatTemplate(Stimuli):
    """Stimuli that are shown in a model's chat template, with or without pictures."""

    chat_date = str(CHAT_DATE)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.chat_date)

    def in_a_chat(self) -> Stimuli:
        return self

    def with_bos(self) -> Self:
        raise MechgroundError("The chat template decides how a prompt starts. Leave out --bos.")


@dataclass(frozen=True)
class TextChatStimuli(InChatTemplate, ProseStimuli):
    form = "text chat"
    added_bos = None  # the template decides

    def as_read(self, subject: Subject, prose: Prose) -> Prose:
        """The whole chat counts as the utterance, so that no space is put before the answer."""
        before, after = subject.cached("chat template", lambda: _around_scene(subject))
        return prose._replace(
            environment="",
            utterance=before + prose.environment + after + prose.utterance,
            target=prose.answer_after(""),
            places=tuple((start + len(before), end + len(before)) for start, end in prose.places),
        )

    def task(self) -> str:
        return f"{super().task()} The scene is the user's turn of a chat."

    def foils_used(self) -> str:
        return f"{super().foils_used()}, with the scene as a user's turn {IN_TEMPLATE}"
