"""Keeping this machine's paths out of pages and summaries, which people send to each other.

A folder's name may hold spaces, so the disk is asked how far a path in a sentence goes.
"""

# ruff: noqa: PTH110, PTH111, PTH112
import re
from os.path import exists, expanduser, isdir  # unlike pathlib's, these never raise

_WORD_START = re.compile(r"""(?<![^\s"'“‘(\[=])[^\s"'“‘(\[]""")
# A path starts at a root, or has more slashes than a name on the hub.
_LOOKS_LIKE_A_PATH = re.compile(r"(~|\.\.?|[A-Za-z]:)?[/\\]\S|([^\s:/\\]+[/\\]){2}")
_NAME = re.compile(r"[^\s/\\]*[^\s/\\.,:;)'\"”’]")
_FOLDERS_IN_A_CLAUSE = re.compile(r"(?:(?:(?![.,:;]\s|\s[/\\~.])[^/\\\n])*[/\\])*")
_LONGEST = 1024  # characters of a path


def _folders_length(text: str) -> int:
    """How many characters at the start of `text` name folders, up to the last slash."""
    slashes = (slash.end() for slash in re.finditer(r"[/\\]", text[:_LONGEST]))
    on_disk = max((end for end in slashes if isdir(expanduser(text[:end]))), default=0)
    if on_disk <= 1 and not _LOOKS_LIKE_A_PATH.match(text):
        return 0
    name = _NAME.match(text, on_disk)
    if on_disk and name and exists(expanduser(text[: name.end()])):
        return on_disk
    missing = _FOLDERS_IN_A_CLAUSE.match(text, on_disk)
    return missing.end() if missing else on_disk


def without_paths(text: str) -> str:
    """The text with each path cut down to its last part. A name on the hub is left as it is."""
    pieces, done = [], 0
    for start in (word.start() for word in _WORD_START.finditer(text)):
        if start >= done and (length := _folders_length(text[start:])):
            pieces.append(text[done:start])
            done = start + length
    return "".join([*pieces, text[done:]])
