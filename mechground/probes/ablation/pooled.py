"""What a study makes of this probe."""

from mechground.report.pooled import Pooled

POOLED = Pooled()
