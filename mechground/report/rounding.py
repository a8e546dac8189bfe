"""Judgements allow for rounding themselves, so these only pass a view's results on."""

from collections.abc import Callable
from typing import Any

from mechground.report.findings import Finding
from mechground.report.group import Group
from mechground.report.view import View


def robust_findings(group: Group, view: View) -> list[Finding]:
    return [Finding(*finding) for finding in view.findings(group)]


def robust_keys(group: Group, keys: Callable[[Group], dict[str, Any]]) -> dict[str, Any]:
    return keys(group)
