"""Rough time and disk for --dry-run, from counts of arithmetic. Expect a factor of two."""

import pandas as pd

from mechground.game.settings import GameSettings
from mechground.study.plan import Cell, Plan
from mechground.training.recipe import Recipe

# Sustained, in operations a second. The CPU's is from docs/performance.md; the GPU's is a guess.
_CORE = 3e10
_GPU_TRAINING, _GPU_PROBING = 2e14, 2e13
_SLOWDOWN = {"gpt2": 1.0, "lstm": 1.0, "mamba2": 1.6}
_PROMPT_TOKENS, _STIMULI = 8, 1000  # after shared beginnings
_GAME_IMAGES, _REPORT_BYTES = 1000, 3e7


def _weights(recipe: Recipe) -> int:
    return recipe.width * (12 * recipe.layers * recipe.width + recipe.vocab_size)


def _probed_tokens(cell: Cell) -> float:
    """How many tokens' worth of forward passes one checkpoint's probes take."""
    r, p = cell.resolved, cell.resolved.probes
    heads = {"gpt2": r.heads, "mamba2": r.expand * r.width // r.head_size, "lstm": 0}[r.arch]
    conditions, sets = 1 + p.foils, 2 + p.control_draws
    prompts = {
        "gain": _STIMULI * (1 if r.stimuli == "frames" else 100),
        "lens": p.lens_prompts
        + 64 * p.lens_steps * r.layers * r.width * r.vocab_size * 2 / _weights(r),
        "heads": 4 * p.prompts * bool(heads),
        "ablation": bool(heads)
        * (_STIMULI * (4 + sets) + p.prompts * conditions * r.layers * heads),
        "patching": p.patching_prompts * p.foils * r.layers * (heads + 8) / 2,
        "distance": p.prompts * conditions * sum(p.distances) / _PROMPT_TOKENS,
    }
    return _PROMPT_TOKENS * sum(
        n for name, n in prompts.items() if name in (cell.probes or prompts)
    )


def _run_row(cell: Cell) -> tuple[str, float, float, float]:
    r = cell.resolved
    steps = r.steps + (r.lr_scale == "search") * r.search_steps * len(r.search_scales)
    work = _weights(r) * _SLOWDOWN[r.arch]
    training = 6 * work * steps * r.batch * r.window
    probing = 2 * work * _probed_tokens(cell) * len(r.schedule)
    disk = 4 * _weights(r) * len(r.schedule) + _REPORT_BYTES
    return (
        cell.name,
        (training + probing) / _CORE,
        training / _GPU_TRAINING + probing / _GPU_PROBING,
        disk,
    )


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
