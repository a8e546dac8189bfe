"""All that a report needs to know of one series."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mechground.core.progress import log
from mechground.report.view import View
from mechground.series.run import Run
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Stimuli


@dataclass
class Results:
    run: Run
    stimuli: Stimuli
    settings: ProbeSettings
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # each with `step` and `seed`
    views: list[View] = field(default_factory=list)  # of the probes that were run or left out
    custom: list[str] = field(default_factory=list)  # names of the tables from users' functions
    steps: list[int] = field(default_factory=list)  # of the checkpoints that could be read
    model: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # table: reason
    notes: list[str] = field(default_factory=list)
    # Tables that belong in the report's own folder, under results/, each with its `attrs`.
    enclosed: dict[str, pd.DataFrame] = field(default_factory=dict)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            log.warning("%s", message)
