"""Spreadsheets: xlsx, and the xls and ods that the same library reads."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, time, timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gputide.models.errors import BadDataError
from gputide.models.importing.columns.roles import Roles
from gputide.models.importing.formats.header_row import HeaderRow
from gputide.models.importing.formats.table import Table, table_of_rows

_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits


def read_sheets(path: Path, roles: Roles) -> Iterator[Table]:
    """The visible sheets that hold anything."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for sheet in workbook.sheets_metadata:
                if (sheet.typ, sheet.visible) != (
                    SheetTypeEnum.WorkSheet,
                    SheetVisibleEnum.Visible,
                ):
                    continue
                cells = workbook.get_sheet_by_name(sheet.name)
                rows = (
                    [list(map(_as_text, row)) for row in cells.iter_rows()] if cells.start else []
                )
                if header := HeaderRow.find(rows, roles):
                    table = table_of_rows(header.names, rows[header.rows_before_data :], sheet.name)
                    yield replace(table, has_typed_numbers=True)
    except CalamineError as error:
        raise BadDataError(
            f"the workbook is damaged or has a password ({error}); save it again, or as CSV."
        ) from None


def _as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < _EXACT_BELOW else f"{cell:.15e}"
    if isinstance(cell, datetime | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return str(timedelta(seconds=round(cell.total_seconds())))
    return str(cell)
