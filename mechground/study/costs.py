"""Rough time and disk for --dry-run, from counts of arithmetic. Expect a factor of two."""

from functools import cache

import pandas as pd

from mechground.game.settings import GameSettings
from mechground.models.architectures.registry import REGISTRY
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import Work, count_passes
from mechground.stimuli import load_stimuli
from mechground.stimuli.base import Stimuli
from mechground.study.plan import Cell, Plan
from mechground.training.recipe import Recipe

# Sustained, in operations a second. The CPU's is from benchmarks/README.md; the GPU's is a guess.
_CORE = 3e10
_GPU_TRAINING, _GPU_PROBING = 2e14, 2e13
_PROMPT_TOKENS = 12
_GAME_IMAGES, _REPORT_BYTES = 1000, 3e7


def _weights(recipe: Recipe) -> int:
    tables = 1 if recipe.tie_embeddings else 2
    return recipe.width * (12 * recipe.layers * recipe.width + tables * recipe.vocab_size)


@cache
def _stimuli(name: str, kind: str) -> Stimuli:
    return load_stimuli(name, kind=kind)


def _probed_tokens(cell: Cell) -> float:
    """How many tokens' worth of forward passes one checkpoint's probes take."""
    r, stimuli = cell.resolved, _stimuli(cell.resolved.stimuli, cell.kind)
    heads, rows = r.layers * r.count_heads(), len(stimuli.indices())
    work = Work(
        r.layers, heads, rows, stimuli.distinct_prompts(), _PROMPT_TOKENS, len(stimuli.conditions)
    )
    tables = select_probes(cell.probes, [], stimuli.traits).tables
    return _PROMPT_TOKENS * count_passes(tables, r.probes.model_dump(), work)


def disk_bytes(cells: list[Cell], whole: int) -> float:
    """When the `whole` largest runs hold every checkpoint, and the others only their last."""
    earlier = sorted(4 * _weights(c.resolved) * (len(c.resolved.schedule) - 1) for c in cells)
    last = sum(4 * _weights(cell.resolved) + _REPORT_BYTES for cell in cells)
    return last + sum(earlier[::-1][:whole])


def _run_row(cell: Cell) -> tuple[str, float, float, float]:
    r = cell.resolved
    steps = r.steps + (r.lr_scale == "search") * r.search_steps * len(r.search_scales)
    work = _weights(r) * REGISTRY[r.arch].slowdown
    training = 6 * work * steps * r.batch * r.window
    probing = 2 * work * _probed_tokens(cell) * len(r.schedule)
    return (
        cell.name,
        (training + probing) / _CORE,
        training / _GPU_TRAINING + probing / _GPU_PROBING,
        disk_bytes([cell], 1),
    )


def core_seconds(cell: Cell) -> float:
    return _run_row(cell)[1]


def _game_seconds(s: GameSettings) -> float:
    return 6 * _GAME_IMAGES * s.epochs * 6 * s.hidden**2 * min(s.length, s.vocab_size) / _CORE


def _duration(seconds: float) -> str:
    if pd.isna(seconds):
        return "-"
    return f"{max(1, seconds / 60):.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def cost_table(plan: Plan, cells: list[Cell], shards: int) -> str:
    rows = [_run_row(cell) for cell in cells]
    if plan.game:
        grid = plan.game.grid()
        runs = len(grid) / shards
        seconds = runs * sum(map(_game_seconds, grid.settings)) / len(grid.settings)
        rows.append((f"game, {runs:,.0f} runs", seconds, float("nan"), 2e4 * runs + _REPORT_BYTES))
    table = pd.DataFrame(rows, columns=["cell", "one core", "one GPU", "disk"])
    table.loc[len(table)] = ["total", *table.iloc[:, 1:].sum(min_count=1)]
    formats = {
        "one core": _duration,
        "one GPU": _duration,
        "disk": lambda size: f"{size / 1e9:,.2f} GB",
    }
    shown = table.assign(**{name: table[name].map(spell) for name, spell in formats.items()})
    shown["cell"] = shown["cell"].str.ljust(shown["cell"].str.len().max())
    return (
        f"{shown.to_string(index=False)}\n\nRough figures, for runs from the start at their full "
        "length and vocabulary, without preparing the data. The GPU's are unmeasured."
    )
