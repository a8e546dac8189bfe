"""How the parts of a model's graph are named on a page."""

import re

from mechground.report.findings import head_name


def node_name(node: str) -> str:
    """`a9.h9` is L9H9, `m0` MLP0, and Mamba-2's `a1` is the input that layer 1's heads share."""
    numbers = re.findall(r"\d+", node)
    if len(numbers) == 1:
        return f"{'MLP' if node[0] == 'm' else 'L'}{numbers[0]}"
    return head_name(*numbers) if numbers else node
