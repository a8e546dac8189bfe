"""Where a checkpoint's name puts it in training, and in which unit."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing


class Unit(NamedTuple):
    name: str
    axis: str
    phrase: str  # with {} for the number

    def spelled(self, amount: float) -> str:
        return self.phrase.format(f"{int(amount):,}")


STEPS = Unit("steps", "Training step", "step {}")
_EPOCHS = Unit("epochs", "Epoch", "epoch {}")
_TOKENS = Unit("tokens", "Tokens seen", "{} tokens")
_WORDS = Unit("words", "Words seen", "{} words")
# Steps and tokens start again in each stage, and the names do not say how long a stage was.
_IN_ORDER = Unit("checkpoints", "Checkpoint, in the order of training", "checkpoint {}")

_AMOUNT = r"(?P<number>\d+(?:\.\d+(?=[kmbt]))?)(?P<scale>[kmbt](?![a-z]))?"
_SCALES = {None: 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
# The first that a name has decides. BabyLM's chck_10M counts words.
_PATTERNS = (
    (rf"(?:step|checkpoint|ckpt|iter)s?[_-]?{_AMOUNT}", STEPS),
    (rf"{_AMOUNT}[_-]?steps", STEPS),
    (rf"tokens?[_-]?{_AMOUNT}", _TOKENS),
    (r"(?P<number>\d+(?:\.\d+)?)(?P<scale>[kmbt])?[_-]?tokens", _TOKENS),
    (rf"(?:chck|words)[_-]?{_AMOUNT}", _WORDS),
    (rf"epoch[_-]?{_AMOUNT}", _EPOCHS),
    (r"^\D*(?P<number>\d+)(?P<scale>k)?(?:[^a-z\d]\D*)?$", STEPS),
)
_COUNTED = r"(?:global_)?(?:stage|ingredient|steps?|checkpoint|ckpt|iter|tokens?|chck|words|epoch)"
_PART = rf"{_COUNTED}[_-]?\d+(?:\.\d+)?[kmbt]?"
_CHECKPOINT_FOLDER = re.compile(rf"{_PART}(?:[_-]{_PART})*", re.IGNORECASE)


class Moment(NamedTuple):
    stage: int
    amount: int
    unit: Unit


def moment_of(name: str) -> Moment | None:
    """From a name such as step1000, chck_10M or stage2-ingredient3-step12000-tokens51B."""
    stage = re.search(r"stage[_-]?(\d+)", name := name.lower())
    rest = re.sub(r"(stage|ingredient)[_-]?\d+", "", name)
    for pattern, unit in _PATTERNS:
        if found := re.search(pattern, rest):
            amount = round(float(found["number"]) * _SCALES[found["scale"]])
            return Moment(int(stage[1]) if stage else 1, amount, unit)
    return None


def folder_moment(name: str) -> Moment | None:
    """A folder's name must say nothing else: `gpt2` and `checkpoint-500-old` are no checkpoints."""
    return moment_of(name) if _CHECKPOINT_FOLDER.fullmatch(name) else None


class Timeline(NamedTuple):
    steps: dict[str, int]  # by name, in the order of training
    unit: Unit
    notes: tuple[str, ...] = ()


def timeline(moments: Mapping[str, Moment]) -> Timeline:
    """`moments` are by the checkpoints' names."""
    names: dict[Moment, str] = {}
    for name, moment in moments.items():
        if (other := names.setdefault(moment, name)) != name:
            raise MechgroundError(f"{other} and {name} name one step. Keep one of them.")
    units = {moment.unit: name for name, moment in moments.items()}
    if len(units) > 1:
        counts = " and ".join(f"{name} counts {unit.name}" for unit, name in units.items())
        raise MechgroundError(f"The checkpoints cannot be put in order: {counts}.")
    ordered = {names[moment]: moment for moment in sorted(names)}
    if len({moment.stage for moment in names}) <= 1:
        steps = {name: moment.amount for name, moment in ordered.items()}
        return Timeline(steps, next(iter(units), STEPS))
    steps = {name: number for number, name in enumerate(ordered, 1)}
    key = listing([f"{number} is {name}" for name, number in steps.items()], 200)
    note = f"Each stage counts from zero, so the checkpoints are numbered in order: {key}."
    return Timeline(steps, _IN_ORDER, (note,))
