"""What the report shows of a user's plain function: the mean of each numeric column."""

from mechground.report.view import View


def means_view(name: str) -> View:
    return View()
