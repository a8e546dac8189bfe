"""Prose for an instruction-tuned model. The scene is the user's turn, and the model begins its own.

User: The child looks at the [animal that barks].  Assistant: She says: I see the → " dog"
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from mechground.core.errors import MechgroundError, NotApplicable
from mechground.stimuli.contexts import Prose
from mechground.stimuli.forms.prose import ProseStimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

_PLACE = "\ue000"  # stands for the scene; no template has this private character


def _around(subject: Subject) -> tuple[str, str]:
    """The template's text before and after a user's turn, up to the generation prompt."""
    if not subject.tokenizer.chat_template:
        raise NotApplicable("its tokenizer has no chat template. Leave out --chat")
    turn = [{"role": "user", "content": _PLACE}]
    text = subject.tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    if text.count(_PLACE) != 1:
        raise NotApplicable("its chat template does not show the user's turn exactly once")
    before, after = text.split(_PLACE)
    return before, after


@dataclass(frozen=True)
class TextChatStimuli(ProseStimuli):
    form = "text chat"

    def as_read(self, subject: Subject, prose: Prose) -> Prose:
        before, after = subject.remembered("chat template", lambda: _around(subject))
        places = tuple((start + len(before), end + len(before)) for start, end in prose.places)
        return prose._replace(environment=before + prose.environment + after, places=places)

    def with_bos(self) -> Self:
        raise MechgroundError("The chat template decides how a prompt starts. Leave out --bos.")

    def task(self) -> str:
        return f"{super().task()} The scene is the user's turn of a chat."

    def foils_used(self) -> str:
        return f"{super().foils_used()}, with the scene as a user's turn in the chat template"
