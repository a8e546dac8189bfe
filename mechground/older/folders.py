"""Output folders as release b7af1ce wrote them."""

from collections.abc import Collection, Mapping
from typing import Any


def is_former_circuit(report_files: Collection[str], summary: Mapping[str, Any]) -> bool:
    """`circuit` kept a report's ledger then. Its summary has no key for the probes of a report."""
    checkpoints = summary.get("checkpoints") or [{}]
    return "edges.csv" in report_files and "circuit" in summary and "gain" not in checkpoints[0]
