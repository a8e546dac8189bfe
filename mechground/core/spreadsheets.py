"""Tables as spreadsheets save them, and CSV files that are safe to open in one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes
from mechground.core.progress import listing
from mechground.core.text import read_text, require_small_file
from mechground.core.workbooks import is_workbook, read_sheets

if TYPE_CHECKING:
    import pandas as pd

LIMIT_MB = 32
MAX_ROWS = 1_000_000
TABLE_NAME = "DataFrame"  # in place of a file's name
_HEADER_WITHIN_ROWS = 30
# Text that a spreadsheet would run, after any apostrophes that stop it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_CONTROL = re.compile("[\x00\x1b]")  # unseen in an editor, but a model reads them as tokens

Records = Iterator[tuple[int, list[str]]]  # the cells of each row, with its line


def _parses(body: str, delimiter: str) -> bool:
    """Tell whether the quotes follow the rules of CSV, and swallow no tab-separated cells."""
    try:
        header, *rows = csv.reader(io.StringIO(body), delimiter=delimiter, strict=True)
    except csv.Error:
        return False
    return not any(
        "\t" in cell and ("\n" in cell or len(row) < len(header)) for row in rows for cell in row
    )


def _records(path: Path, text: str, skipped: int, delimiter: str) -> Records:
    """Yield each record after the first `skipped` lines, with the line on which it starts.

    A spreadsheet doubles a quote within quotes. R quotes the header too, and may write such a
    quote as \\". Many other programs write tab-separated text with no quoting at all.
    """
    body, quoted = text.split("\n", skipped)[skipped], True
    if body.startswith('"'):
        body = body if _parses(body, delimiter) else body.replace('\\"', '""')
    elif delimiter == "\t":
        quoted = _parses(body, delimiter)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, quoting=quoting, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        fault = f'broken quoting ({error}). Write a quote inside quotes as ""'
        if "field limit" in str(error):
            fault = f"a cell is longer than the limit of {csv.field_size_limit():,} characters. "
            runs_on = skipped + reader.line_num > line
            fault += "Shorten it" + (", or close the quote that opens it" if runs_on else "")
        raise MechgroundError(f"{path}, line {line}: {fault}.") from None


def _without_row_names(records: Records) -> Records:
    """R's `write.table` starts each row with its number, and gives that column no header."""
    header, *rows = (record for record in records if record[1])
    numbered = all(len(cells) == len(header[1]) + 1 and cells[0].isdecimal() for _, cells in rows)
    skip = numbered and any(cells[-1] for _, cells in rows)
    yield from [header, *((line, cells[skip:]) for line, cells in rows)]


def _names(cells: Iterable[str], aliases: Mapping[str, str] | None) -> list[str]:
    names = [_as_written(cell).strip().strip('"').strip().lower() for cell in cells]
    renamed = {alias: name for alias, name in (aliases or {}).items() if name not in names}
    return [renamed.get(name, name) for name in names]


def _csv_table(path: Path, is_header: Callable[[list[str]], bool]) -> Records | None:
    text = read_text(path, LIMIT_MB)
    for index, line in enumerate(text.split("\n", _HEADER_WITHIN_ROWS)[:_HEADER_WITHIN_ROWS]):
        for delimiter in ",;\t|":
            if is_header(line.split(delimiter)):
                records = _records(path, text, index, delimiter)
                return _without_row_names(records) if delimiter == "\t" else records
    return None


def _workbook_table(path: Path, is_header: Callable[[list[str]], bool]) -> Records | None:
    require_small_file(path, LIMIT_MB)
    tables = {}
    for name, rows in read_sheets(path).items():
        headers = [n for n, row in enumerate(rows[:_HEADER_WITHIN_ROWS]) if is_header(row)]
        if headers:
            tables[name] = enumerate(rows[headers[0] :], headers[0] + 1)
    if len(tables) > 1:
        raise MechgroundError(
            f"{path}: the sheets {listing(list(map(repr, tables)))} each have such a table. "
            "Hide or remove all but one."
        )
    return next(iter(tables.values()), None)


def _table(path: Path, columns: Sequence[str], aliases: Mapping[str, str] | None) -> Records | None:
    """Return the records from the header that holds `columns` on, or None if there is none."""
    read = _workbook_table if is_workbook(path) else _csv_table
    return read(path, lambda cells: set(columns) <= set(_names(cells, aliases)))


def has_columns(
    path: Path, columns: Sequence[str], aliases: Mapping[str, str] | None = None
) -> bool:
    return _table(path, columns, aliases) is not None


def _frame_table(table: "pd.DataFrame", columns: Sequence[str]) -> Records | None:
    table = table.reset_index(drop=not any(table.index.names))
    header = list(map(str, table.columns))
    cells = table.astype(object).where(table.notna(), "").map(str).to_numpy().tolist()
    return enumerate([header, *cells], 1) if set(columns) <= set(_names(header, None)) else None


def read_rows(
    source: "Path | pd.DataFrame",
    columns: Sequence[str],
    filled: Sequence[str] | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    most_rows: int = MAX_ROWS,
    tidy: Callable[[dict[str, str]], dict[str, str]] = dict,
) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the cells of each row under the header that holds `columns`.

    The source is CSV, a workbook or a DataFrame, whose header counts as line 1.

    Column names are lower-cased, and `aliases` maps other names to ours. Cells are returned
    verbatim, but for the apostrophe that `write_csv` puts before a formula. Those of the columns
    `filled`, by default all of `columns`, may not be empty after `tidy` has seen the row.
    """
    if isinstance(source, Path):
        path, records = source, _table(source, columns, aliases)
    else:
        path, records = Path(TABLE_NAME), _frame_table(source, columns)
    if records is None:
        raise MechgroundError(
            f"{path}: no header with the columns {','.join(columns)} in its first "
            f"{_HEADER_WITHIN_ROWS} lines. Give it that header."
        )
    line, cells = next(records)
    header = _names(cells, aliases)
    if repeated := [name for name, times in Counter(header).items() if name and times > 1]:
        raise MechgroundError(f"{path}, line {line}: two columns are named {repeated[0]!r}.")
    rows: list[tuple[int, dict[str, str]]] = []
    needed = columns if filled is None else filled
    for line, cells in records:
        if not "".join(cells).strip() or _names(cells, aliases) == header:
            continue
        if _CONTROL.search("".join(cells)):
            raise MechgroundError(
                f"{path}, line {line}: a cell holds a NUL or a terminal's colour code. Remove it."
            )
        if len(rows) == most_rows:
            raise MechgroundError(f"{path}: more than the limit of {most_rows:,} rows. Split it.")
        if any(cell.strip() for cell in cells[len(header) :]):
            raise MechgroundError(
                f"{path}, line {line}: more cells than the header has. "
                "Put quotes around text that holds the separator."
            )
        cells += [""] * (len(header) - len(cells))
        row = {name: _as_written(cell) for name, cell in zip(header, cells, strict=False) if name}
        if not (row := tidy(row)):
            continue
        if empty := [name for name in needed if not row.get(name, "").strip()]:
            raise MechgroundError(
                f"{path}, line {line}: {empty[0]!r} is empty or NA. Fill it in or remove the row."
            )
        rows.append((line, row))
    if not rows:
        raise MechgroundError(f"{path}: no rows under the header. Add at least one.")
    return rows


def as_inert_text(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text such as `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _as_written(cell: str) -> str:
    """Remove the apostrophe that `as_inert_text` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_bytes(table: "pd.DataFrame") -> bytes:
    safe = table.rename(columns=as_inert_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(as_inert_text)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_bytes(path, csv_bytes(table))
