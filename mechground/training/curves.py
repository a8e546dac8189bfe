"""Training curves for TensorBoard, if `--log` asks for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from mechground.core.errors import MechgroundError, unknown
from mechground.series import layout

AddPoints = Callable[[int, Mapping[str, float | None]], None]  # a step, and values by their names


def check_log(name: str | None) -> None:
    if name is not None and name.lower() != "tensorboard":
        raise unknown("log", name, ["tensorboard"])
    if name is not None and find_spec("tensorboard") is None:
        raise MechgroundError("--log tensorboard needs TensorBoard: pip install tensorboard")


@contextmanager
def curves(run: Path, wanted: bool, first_step: int) -> Iterator[AddPoints]:
    """Yield a function that logs points. Earlier points from `first_step` on are hidden."""
    if not wanted:
        yield lambda step, values: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run / layout.TENSORBOARD, purge_step=first_step, flush_secs=10) as writer:

        def add(step: int, values: Mapping[str, float | None]) -> None:
            for name, value in values.items():
                if value is not None:
                    writer.add_scalar(name, value, step)

        yield add
