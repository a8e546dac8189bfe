"""Read Visual Dialog's dialogs and COCO's captions from their official JSON."""

import json
from collections.abc import Iterator
from typing import Any

from mechground.corpus.episodes import Episode, Segment, Skipped
from mechground.corpus.kinds import ANSWER, CAPTION, QUESTION
from mechground.corpus.tokens import words_of


def _without_bulk(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the answer options and the masks while parsing, since they would take gigabytes."""
    fields.pop("answer_options", None)
    fields.pop("segmentation", None)
    return fields


def _round_text(reference: Any, texts: Any) -> str:
    """A round names its question and its answer by their place in a list, if there is one."""
    if reference is None or (texts is None and isinstance(reference, str)):
        return reference or ""
    place = str(reference).removesuffix(".0")
    if not place.isdecimal() or int(place) >= len(texts):
        raise IndexError(f"{reference!r} is not a place in the list of texts")
    return texts[int(place)]


def _dialogs(name: str, content: dict[str, Any]) -> Iterator[Episode | Skipped]:
    data, split = content["data"], str(content.get("split"))
    prefix = f"VisualDialog_{split}_" if split in ("val2018", "test2018") else ""
    for number, dialog in enumerate(data["dialogs"], 1):
        try:
            segments = [Segment(CAPTION, "ENV", words_of(dialog.get("caption") or ""))]
            image = f"{prefix}{int(dialog['image_id']):012}.jpg"
            rounds = list(dialog["dialog"])
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            reason = f"dialog {number} needs an image_id, a caption and a list of rounds"
            yield Skipped(name, None, reason)
            continue
        spellings: list[str] = []
        for place, turn in enumerate(rounds, 1):
            try:
                question = _round_text(turn.get("question"), data.get("questions"))
                answer = _round_text(turn.get("answer"), data.get("answers"))
                spellings += [*question.split()[1:], *answer.split()[1:]]
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                yield Skipped(name, None, f"dialog {number}, round {place}: {error}")
                continue
            for speaker, text in ((QUESTION, question), (ANSWER, answer)):
                segments.append(Segment(speaker, "LAN", words_of(text)))
        segments = [segment for segment in segments if segment.words]
        if any(segment.stream == "LAN" for segment in segments):
            yield Episode(segments, _synthetic(content), "captions", image, spellings=spellings)
        else:
            yield Skipped(name, None, f"dialog {number} has no words in its rounds")


def _captions(name: str, content: dict[str, Any]) -> Iterator[Episode | Skipped]:
    files = {}
    for image in content.get("images") or []:
        if isinstance(image, dict) and isinstance(image.get("file_name"), str):
            files[str(image.get("id"))] = image["file_name"]
    by_image: dict[str, list[str]] = {}
    for number, annotation in enumerate(content["annotations"], 1):
        try:
            words = words_of(annotation["caption"])
            image = (
                files.get(str(annotation["image_id"])) or f"{int(annotation['image_id']):012}.jpg"
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            words = []
        if words:
            by_image.setdefault(image, []).append(annotation["caption"])
        else:
            yield Skipped(
                name, None, f"annotation {number} needs an image_id and a caption with words"
            )
    for image, texts in by_image.items():
        segments = [Segment(CAPTION, "LAN", words_of(text)) for text in texts]
        spellings = [word for text in texts for word in text.split()[1:]]
        yield Episode(segments, _synthetic(content), "image-captions", image, spellings=spellings)


def _synthetic(content: dict[str, Any]) -> bool:
    return isinstance(content.get("info"), dict) and content["info"].get("synthetic") is True


def _list_at(content: Any, *keys: str) -> list[Any]:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, list) else []


def read_json_corpus(name: str, text: str) -> Iterator[Episode | Skipped]:
    try:
        content = json.loads(text.rstrip("\x1a"), object_hook=_without_bulk)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        reason = f"not valid JSON ({cause}). Mend it, or download it again"
        yield Skipped(name, getattr(error, "lineno", None), reason)
        return
    if _list_at(content, "data", "dialogs"):
        yield from _dialogs(name, content)
    elif any(isinstance(a, dict) and "caption" in a for a in _list_at(content, "annotations")):
        yield from _captions(name, content | {"images": _list_at(content, "images")})
    else:
        reason = (
            "neither Visual Dialog's dialogs nor COCO's captions (boxes go to `report "
            "--annotations`)"
        )
        yield Skipped(name, None, reason)
