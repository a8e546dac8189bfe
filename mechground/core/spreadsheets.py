"""CSV files as spreadsheets save them, and CSV files that are safe to open in one."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes
from mechground.core.text import read_text

if TYPE_CHECKING:
    import pandas as pd

LIMIT_MB = 32
_HEADER_WITHIN_ROWS = 30
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    line = 1
    while True:
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise ValueError(f"line {line}: broken quoting ({error})") from None
        line = reader.line_num + 1


def _find_header(text: str, columns: Sequence[str]) -> tuple[int, str] | None:
    """The line index and the delimiter with which `columns` appear."""
    for index, line in enumerate(text.split("\n", _HEADER_WITHIN_ROWS)[:_HEADER_WITHIN_ROWS]):
        for delimiter in ",;\t|":
            if set(columns) <= {
                cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)
            }:
                return index, delimiter
    return None


def read_rows(
    path: Path, columns: Sequence[str], filled: Sequence[str] | None = None
) -> list[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header that holds `columns`.

    Column names are lower-cased. Cells are returned verbatim, and those of the columns `filled`,
    by default all of `columns`, may not be empty.
    """
    text = read_text(path, LIMIT_MB)
    found = _find_header(text, columns)
    if found is None:
        raise MechgroundError(
            f"{path}: no header with the columns {','.join(columns)} in its first "
            f"{_HEADER_WITHIN_ROWS} lines. Save it as CSV with that header."
        )
    index, delimiter = found
    try:
        records = list(_records("\n" * index + text.split("\n", index)[index], delimiter))[index:]
    except ValueError as error:
        raise MechgroundError(f'{path}, {error}. Write a quote inside quotes as "".') from None

    def as_names(cells: list[str]) -> list[str]:
        return [cell.strip().strip('"').strip().lower() for cell in cells]

    header = as_names(records[0][1])
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise MechgroundError(f"{path}, line {index + 1}: two columns are named {repeated[0]!r}.")
    rows = []
    for line, cells in records[1:]:
        if not any(cell.strip() for cell in cells) or as_names(cells) == header:
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise MechgroundError(
                f"{path}, line {line}: more cells than the header has. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        if empty := [name for name in filled or columns if not row.get(name, "").strip()]:
            raise MechgroundError(
                f"{path}, line {line}: {empty[0]!r} is empty. Fill it in or remove the row."
            )
        rows.append((line, row))
    if not rows:
        raise MechgroundError(f"{path}: no rows under the header. Add at least one.")
    return rows


def as_inert_text(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text such as `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    safe = table.rename(columns=as_inert_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(as_inert_text)
    write_bytes(path, safe.to_csv(index=False, lineterminator="\n").encode())
