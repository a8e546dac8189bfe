"""The sheets of an Excel or OpenDocument workbook, as rows of text."""

import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mechground.core.errors import MechgroundError, first_line

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED_MB = 512


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _text(cell: Any) -> str:
    """Write a cell as a CSV file would hold it. A workbook stores the number 18 as 18.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).replace("\r\n", "\n")


def _require_small_content(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_MB * 2**20:
            raise MechgroundError(
                f"{path}: unpacked, it is larger than the limit of {MAX_UNPACKED_MB} MB. Split it."
            )


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Read each visible sheet from its first row on. A formula gives its stored result."""
    try:
        _require_small_content(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and sheet.visible == SheetVisibleEnum.Visible
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise MechgroundError(
            f"{path}: not a workbook that can be read ({first_line(error)}). Save it again as "
            ".xlsx with no password, or as CSV."
        ) from None
    return {name: [list(map(_text, row)) for row in rows] for name, rows in sheets.items()}
