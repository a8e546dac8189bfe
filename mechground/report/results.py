"""All that a report needs to know of one series."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from mechground.core.progress import log
from mechground.report.analysis import Analysis
from mechground.report.view import View, each_view


@dataclass
class Results(Analysis):
    # Each probe's, whether it was run or left out.
    views: Sequence[View | Sequence[View]] = ()
    notes: list[str] = field(default_factory=list)
    # Tables that belong in the report's own folder, by path under results/, each with its `attrs`.
    enclosed: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The names of its tables in the cache, which are hashes. Empty if they do not say everything.
    origins: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            log.warning("%s", message)

    def every_view(self) -> list[View]:
        return each_view(self.views)

    def filled_views(self) -> list[View]:
        """Those whose table is here, or that need none."""
        return [view for view in self.every_view() if not view.table or self.has(view.table)]
