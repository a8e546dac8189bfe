"""Training, against transformers' Trainer with a stock GPT-2 of that size, on the same windows."""

import copy
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import mechground
from benchmarks.race import OURS, Lap, Row, agreement, race
from benchmarks.setting import Setting
from mechground.core.arithmetic import fast_products, has_native_bfloat16
from mechground.core.devices import choose_device
from mechground.core.progress import log
from mechground.models.architectures.build import build_tokenizer
from mechground.models.loading.hooked import make_subject
from mechground.training.recipe import Recipe, load_recipe
from mechground.training.trainer import Trainer, choose_arithmetic
from mechground.training.windows import Windows

# A round's steps: enough that the peer's set-up does not count against it.
_CPU_STEPS, _GPU_STEPS = {"laptop": 10, "paper": 2}, {"laptop": 100, "paper": 50}
_GAIN_EVERY, _ADAMW_RATES, _TARGET = 25, (1e-3, 3e-4, 3e-3), 5


def _steps(name: str, device: torch.device) -> int:
    return (_CPU_STEPS if device.type == "cpu" else _GPU_STEPS)[name]


def stock_model(recipe: Recipe, windows: Windows) -> Any:
    """With the recipe's dropout and activation, which may be quicker than the stock ones."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(windows.vocabulary),
        n_positions=recipe.window,
        n_layer=recipe.layers,
        n_embd=recipe.width,
        n_head=recipe.heads,
        activation_function=recipe.activation,
        resid_pdrop=recipe.dropout,
        embd_pdrop=recipe.dropout,
        attn_pdrop=recipe.dropout,
        bos_token_id=None,
        eos_token_id=None,
    )
    return transformers.GPT2LMHeadModel(config)


def train_plainly(
    model: Any,
    recipe: Recipe,
    windows: Windows,
    device: torch.device,
    rate: float,
    stop: Callable[[int], bool],
    bfloat16: bool = False,
) -> None:
    """Train on the recipe's schedule, until `stop` returns True for a step."""

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, _: Any, state: Any, control: Any, **__: Any) -> None:
            control.should_training_stop |= stop(state.global_step)

    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            max_steps=recipe.steps,
            warmup_steps=recipe.warmup,
            learning_rate=rate,
            per_device_train_batch_size=recipe.batch,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=device.type == "cpu",
            bf16=bfloat16,
        )

        def collate(rows: list[Any]) -> dict[str, torch.Tensor]:
            tokens = torch.stack(rows).long()
            return {"input_ids": tokens, "labels": tokens}

        peer = transformers.Trainer(
            model, arguments, collate, torch.from_numpy(windows.train), callbacks=[Stop()]
        )
        peer.remove_callback(transformers.PrinterCallback)
        peer.train()


def matmul_gflops(device: torch.device, bfloat16: bool) -> float:
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=torch.bfloat16 if bfloat16 else None)
    with fast_products(device):
        return 2 * side**3 / race({"": lambda: matrix @ matrix}, 7)[""].seconds / 1e9


def _speed(
    recipe: Recipe, windows: Windows, name: str, device: torch.device, peer_bfloat16: bool = False
) -> Row:
    """Race the recipe's own precision against Trainer, whose default is float32."""
    ours, stock, steps = (
        Trainer(recipe, windows, 0, 1.0, device),
        stock_model(recipe, windows),
        _steps(name, device),
    )
    sides = {
        OURS: lambda: [ours.update() for _ in range(steps)],
        "peer": lambda: train_plainly(
            stock, recipe, windows, device, recipe.lr, lambda n: n >= steps, peer_bfloat16
        ),
    }
    ours.update()  # the first step allocates
    train_plainly(stock, recipe, windows, device, recipe.lr, lambda _: True, peer_bfloat16)
    laps = race(sides, 3 if name == "laptop" else 1)
    peak = matmul_gflops(device, ours.arithmetic.precision == "bfloat16")
    stock.load_state_dict(ours.model.state_dict())
    tokens = torch.from_numpy(windows.held_out[: recipe.validation_windows]).long().to(device)
    with torch.no_grad():
        theirs = stock.eval()(tokens, labels=tokens).loss.item() / math.log(2)
    check = agreement(ours.validation_bits() or math.nan, theirs, 1e-2, "bits")
    rate = steps * recipe.batch * recipe.window / laps[OURS].seconds
    weights = recipe.width * (12 * recipe.layers * recipe.width + len(windows.vocabulary))
    gflops = rate * 6 * (weights + recipe.layers * recipe.window * recipe.width) / 1e9
    return Row(
        f"Training speed, {name} recipe, {ours.arithmetic.precision}",
        "Trainer in bfloat16" if peer_bfloat16 else "Trainer",
        laps[OURS],
        laps["peer"],
        2 if name == "laptop" and not peer_bfloat16 else None,
        f"{steps} steps of {recipe.batch} × {recipe.window} tokens; {rate:,.0f} tokens/s, "
        f"{gflops / peak:.0%} of {peak:,.0f} GFLOP/s; losses on the same weights {check}",
    )


def _mamba2(recipe: Recipe, windows: Windows, device: torch.device) -> Row:
    other = load_recipe("laptop", "mamba2")
    trainers = {OURS: other, "GPT-2": recipe}
    sides = {name: Trainer(r, windows, 0, 1.0, device).update for name, r in trainers.items()}
    race(sides, 1)
    laps = race(sides, 2 * _steps("laptop", device))
    work = f"Training Mamba-2, laptop recipe, {choose_arithmetic(other, device).precision}"
    return Row(work, "our GPT-2", laps[OURS], laps["GPT-2"], None, "one step, at equal size")


def speed(setting: Setting) -> Iterator[Row]:
    device = choose_device(setting.device)
    laptop = setting.windows("laptop", validation_windows=8)
    large = setting.windows("paper", batch=1 if device.type == "cpu" else 16, validation_windows=1)
    for name, (recipe, windows) in {"laptop": laptop, "paper": large}.items():
        for peer_bfloat16 in [False, True] if has_native_bfloat16(device) else [False]:
            yield _speed(recipe, windows, name, device, peer_bfloat16)
    yield _mamba2(*laptop, device)


def time_to_gain(setting: Setting) -> Iterator[Row]:
    """Steps are counted first. They become seconds at the speeds of a race."""
    device, (recipe, windows) = (
        choose_device(setting.device),
        setting.windows("laptop", validation_windows=8),
    )
    tokenizer, stimuli = (
        build_tokenizer(windows.vocabulary),
        mechground.load_stimuli(setting.own_words),
    )
    pace, gains = _speed(recipe, windows, "laptop", device), dict[str, tuple[int, float]]()

    def has_gained(label: str, model: Any, step: int) -> bool:
        if step % _GAIN_EVERY:
            return False
        subject = make_subject(copy.deepcopy(model), tokenizer)
        gains[label] = step, mechground.probes.grounding_gain(subject, stimuli)["gain"].mean()
        log.info("%s, step %d: %.2f bits", label, *gains[label])
        return gains[label][1] >= 1

    ours = Trainer(recipe, windows, 0, float(recipe.lr_scale), device)
    while not has_gained(OURS, ours.model, ours.tally.step) and ours.tally.step < recipe.steps:
        ours.update()
    if gains[OURS][1] < 1:
        raise mechground.MechgroundError("This corpus gives no gain of 1 bit to race for.")
    # A rate is dropped once it has lost to another, or has taken longer than the target allows.
    enough = _TARGET * ours.tally.step * pace.ours.seconds / pace.theirs.seconds
    best, reached = min(recipe.steps, _GAIN_EVERY * math.ceil(enough / _GAIN_EVERY)), False
    for rate in _ADAMW_RATES:
        label, model = f"AdamW at {rate:g}", stock_model(recipe, windows)

        def stop(step: int, label: str = label, model: Any = model, limit: int = best) -> bool:
            return has_gained(label, model, step) or step >= limit

        train_plainly(model, recipe, windows, device, rate, stop)
        if gains[label][1] >= 1:
            best, reached = gains[label][0], True

    def after(lap: Lap, steps: int) -> Lap:
        return lap._replace(seconds=lap.seconds * steps / _steps("laptop", device))

    check = "; ".join(
        f"{label}: {bits:.2f} bits at step {step}" for label, (step, bits) in gains.items()
    )
    laps = after(pace.ours, ours.tally.step), after(pace.theirs, best)
    yield Row("Training to 1 bit of gain", "Trainer", *laps, _TARGET, check, at_least=not reached)
