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

    def _stimuli(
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
        stimuli = stimuli.with_bos() if self.bos else stimuli
        return stimuli if self.condition is None else stimuli.in_condition(self.condition)

    def sweep(self, series: Series, out: Path, device: str) -> Sweep:
        """`out` is the report's folder, which holds the store of a series that has none."""
        series = series if self.text is None else series.with_text(self.text)
        usual = series.settings
        if self.images is not None:
            usual = settings_for_size(series.checkpoint().parameters(), pictures=True)
        declared = [table for probe in (*BUILT_IN.values(), *self.custom) for table in probe.tables]
        settings, more = probe_settings(
            usual.full() if self.full else usual, declared, self.overrides
        )
        store = Store((series.results_folder() or out / layout.RESULTS) / layout.STORE)
        stimuli = self._stimuli(series, settings, store, device)
        probes = select_probes(self.probes, self.custom, stimuli.traits, more)
        return Sweep(series, stimuli, settings, probes, store, device, more)
