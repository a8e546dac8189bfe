"""What a report or a study asks of a series, and the sweep that answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.probes.catalogue import BUILT_IN, select_probes
from mechground.probes.overrides import probe_settings
from mechground.probes.probe import Probe
from mechground.probes.sweep import Sweep
from mechground.series import layout
from mechground.series.base import Series
from mechground.series.settings import ProbeSettings, settings_for_size
from mechground.series.store import Store
from mechground.stimuli import StimuliSource
from mechground.stimuli.album import Album
from mechground.stimuli.base import Stimuli
from mechground.stimuli.forms.chat import ChatStimuli
from mechground.stimuli.reference_frames import read_reference_frames, reference_name

DTYPES = ("float32", "bfloat16")


def store_of(series: Series, out: Path) -> Store:
    return Store((series.results_folder() or out / layout.RESULTS) / layout.STORE)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that can change a number. `make_report` explains each."""

    stimuli: StimuliSource | None = None
    condition: str | None = None
    bos: bool = False
    images: StrPath | None = None
    split_images: bool = False
    annotations: StrPath | None = None
    encoder: StrPath | None = None
    text: str | None = None
    reference_frames: StrPath | None = None
    probes: Sequence[str] | None = None
    custom: Sequence[Probe] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)
    full: bool = False
    chat: bool = False
    dtype: str = "float32"
    # Models that are compared all get the budgets of the largest, and so the same prompts.
    budget_parameters: int | None = None

    def flags(self) -> dict[str, Any]:
        """As the command `report` takes them. It has no flag for a probe of the user's own."""
        settings = dict(self.overrides)
        unnamed = ("text", "custom", "overrides", "budget_parameters")
        return {name: value for name, value in vars(self).items() if name not in unnamed} | {
            "dtype": None if self.dtype == DTYPES[0] else self.dtype,
            "heads": settings.pop("heads", None),
            "set": settings,
        }

    def stimuli_for(
        self, series: Series, settings: ProbeSettings, store: Store, device: str
    ) -> Stimuli:
        stimuli: Stimuli
        test = reference_name(self.stimuli)  # it is made from the default stimuli
        source = None if test else self.stimuli
        if self.images is None:
            stimuli = series.stimuli(
                source, annotations=self.annotations, encoder=self.encoder, device=device
            )
        elif series.is_pretrained:
            album = Album(Path(self.images), self.split_images, store.folder)
            stimuli = ChatStimuli.load(
                source, self.annotations, album, settings.prompts, settings.seed
            )
        else:
            raise MechgroundError(
                f"{series.label} is no vision-language model. Leave out --images."
            )
        if self.reference_frames is not None:
            frames = read_reference_frames(Path(self.reference_frames))
            stimuli = replace(stimuli, reference_frames=frames)
        stimuli = stimuli.named_test(test) if test else stimuli
        stimuli = stimuli.in_a_chat() if self.chat else stimuli
        stimuli = stimuli.with_bos() if self.bos else stimuli
        return stimuli if self.condition is None else stimuli.in_condition(self.condition)

    def settings_from(self, usual: ProbeSettings) -> tuple[ProbeSettings, dict[str, Any]]:
        """The shared settings, and those that only a probe declares."""
        declared = [table for probe in (*BUILT_IN.values(), *self.custom) for table in probe.tables]
        return probe_settings(usual.full() if self.full else usual, declared, self.overrides)

    def sweep(self, series: Series, out: Path, device: str) -> Sweep:
        """`out` is the report's folder, which holds the store of a series that has none."""
        series = series if self.text is None else series.with_text(self.text)
        series = series if self.dtype == series.dtype else replace(series, dtype=self.dtype)
        usual = series.settings if series.manifest else None
        if usual is None or self.images is not None:
            parameters = self.budget_parameters or series.checkpoint().parameters()
            usual = settings_for_size(parameters, pictures=self.images is not None)
        (settings, more), store = self.settings_from(usual), store_of(series, out)
        stimuli = self.stimuli_for(series, settings, store, device)
        given = [*more, *(["dtype"] if self.dtype != "float32" else [])]
        probes = select_probes(self.probes, self.custom, stimuli.traits, given)
        return Sweep(series, stimuli, settings, probes, store, device, more)
