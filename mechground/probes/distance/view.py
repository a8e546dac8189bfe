"""What the report shows of this probe."""

from mechground.report.view import View

VIEW = View()
