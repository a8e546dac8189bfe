"""The time and disk that a study of trained runs needs, for --dry-run and for its queue."""

from functools import cache

import pandas as pd

from mechground.game.settings import GameSettings
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import CORE_FLOPS, Dimensions, probing_flops
from mechground.stimuli import load_stimuli
from mechground.study.plan import Cell, Plan
from mechground.training.recipe import Recipe

_GPU_TRAINING_FLOPS, _GPU_PROBING_FLOPS = 2e14, 2e13  # in a second; both are guesses
_GAME_IMAGES, _REPORT_BYTES = 1000, 3e7
_stimuli = cache(load_stimuli)


def _weights(recipe: Recipe) -> int:
    embeddings = (1 if recipe.tie_embeddings else 2) * recipe.vocab_size * recipe.width
    return _dimensions(recipe).block_weights + embeddings


def _dimensions(recipe: Recipe) -> Dimensions:
    sizes = recipe.layers, recipe.count_heads(), recipe.width, recipe.vocab_size
    return Dimensions(recipe.arch, *sizes)


def disk_bytes(cells: list[Cell], whole: int) -> float:
    """Count the bytes if the `whole` largest runs keep every checkpoint, and the rest only one."""
    earlier = sorted(4 * _weights(c.resolved) * (len(c.resolved.schedule) - 1) for c in cells)
    last = sum(4 * _weights(cell.resolved) + _REPORT_BYTES for cell in cells)
    return last + sum(earlier[::-1][:whole])


def _flops(cell: Cell) -> tuple[float, float]:
    """Count the operations of training one run, and those of probing all its checkpoints."""
    recipe, model = cell.resolved, _dimensions(cell.resolved)
    search = recipe.search_steps * len(recipe.search_scales) if recipe.lr_scale == "search" else 0
    tokens = (recipe.steps + search) * recipe.batch * recipe.window
    stimuli = _stimuli(recipe.stimuli, kind=cell.kind)
    tables = select_probes(cell.request.probes, [], stimuli.traits).tables
    probing = probing_flops(model, stimuli, tables, recipe.probes.model_dump(), has_text=True)
    return 6 * _weights(recipe) * tokens * model.slowdown, probing * len(recipe.schedule)


def core_seconds(cell: Cell) -> float:
    return sum(_flops(cell)) / CORE_FLOPS / _dimensions(cell.resolved).speedup


def _gpu_seconds(cell: Cell) -> float:
    training, probing = _flops(cell)
    return training / _GPU_TRAINING_FLOPS + probing / _GPU_PROBING_FLOPS


def _game_seconds(game: GameSettings) -> float:
    symbols = _GAME_IMAGES * game.epochs * min(game.length, game.vocab_size)
    return 36 * game.hidden**2 * symbols / CORE_FLOPS


def _duration(seconds: float) -> str:
    if pd.isna(seconds):
        return "-"
    return f"{max(1, seconds / 60):.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def cost_table(plan: Plan, cells: list[Cell], shards: int) -> str:
    rows = [(c.name, core_seconds(c), _gpu_seconds(c), disk_bytes([c], 1)) for c in cells]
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
