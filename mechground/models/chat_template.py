"""Render a chat with the model's own template, up to the place where its answer starts."""

from datetime import date
from typing import Any

from mechground.core.errors import MechgroundError, first_line
from mechground.core.writing import joined

CHAT_DATE = date(2024, 7, 26)  # the date that Llama 3's template writes when it has no clock
_ANSWER = "\ue001"  # stands for the answer, as no template has this private-use character
# A template cannot be passed a function, so this macro takes the place of transformers' clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format|replace('%-', '%')"
    + "".join(f"|replace('%{c}', '{CHAT_DATE:%{c}}')" for c in "aAbBcdDeFHIjmMpSTwxXyYzZ")
    + " }}{% endmacro %}\n"
)


def until_answer(tokenizer: Any, template: Any, question: str | list[dict[str, str]]) -> str:
    """Return the text of the user's turn and all that precedes the first word of the answer.

    The answer is rendered as a turn, since a generation prompt may open the reasoning instead.
    """
    if not (template := template.get("default") if isinstance(template, dict) else template):
        raise MechgroundError("This model has no chat template. Leave out --chat.")
    answer = _ANSWER if isinstance(question, str) else [{"type": "text", "text": _ANSWER}]
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    options = {"chat_template": _FIXED_CLOCK + template, "enable_thinking": False}
    try:
        text = tokenizer.apply_chat_template(turns, tokenize=False, **options)
        if _ANSWER not in text:  # the template can render nothing but the user's turn
            options["add_generation_prompt"] = True
            prompt = tokenizer.apply_chat_template(turns[:1], tokenize=False, **options)
            text = joined(prompt, _ANSWER)
    except Exception as error:  # a template is a program, and can fail in any way
        raise MechgroundError(f"This model's chat template failed: {first_line(error)}") from None
    if (text := text.partition(_ANSWER)[0]).rstrip().endswith("<think>"):
        raise MechgroundError(
            "This model's chat template opens <think> and never closes it, so the word would be "
            "scored inside the reasoning. Use a template that renders the assistant's turn."
        )
    return text
