"""With arithmetic narrower than float32, say nothing that its measured error could overturn.

Findings and verdicts are worked out twice, the second time with every interval widened by that
error. Only those that come out the same are kept.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mechground.report.findings import Finding
from mechground.report.group import Group
from mechground.report.view import View
from mechground.stats.variance import allowing_for

_DOUBT = "Rounding could overturn this, so run it again without --dtype."


def error_of(group: Group) -> float:
    """In bits: the largest that any view has measured."""
    return group.rounding_bits


def kept(findings: list[Finding], widened: list[Finding]) -> list[Finding]:
    answers = {finding.question: finding.answer for finding in widened}
    return [
        f if answers.get(f.question) == f.answer else f._replace(answer=_DOUBT) for f in findings
    ]


def robust_findings(group: Group, view: View) -> list[Finding]:
    def findings(of: Group) -> list[Finding]:
        return [Finding(*finding) for finding in view.findings(of)]

    found = findings(group)
    if not found or not (error := error_of(group)):
        return found
    with allowing_for(error):
        return kept(found, findings(replace(group)))  # a copy, since a group remembers estimates


def _with_words_of(usual: Any, widened: Any) -> Any:
    if isinstance(usual, dict) and isinstance(widened, dict):
        return {key: _with_words_of(value, widened.get(key)) for key, value in usual.items()}
    return widened if isinstance(usual, str) and isinstance(widened, str) else usual


def robust_keys(group: Group, keys: Callable[[Group], dict[str, Any]]) -> dict[str, Any]:
    """The usual numbers, with the verdicts that the widened intervals give."""
    found = keys(group)
    if not (error := error_of(group)):
        return found
    with allowing_for(error):
        return _with_words_of(found, keys(replace(group)))
