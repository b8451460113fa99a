"""Readers of binary table formats: Parquet files and Excel workbooks."""

import warnings
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd

from fairacic.tables import layout, limits
from fairacic.tables.cells import find_decimal_marks, normalize_name
from fairacic.tables.frames import as_frame, format_names
from fairacic.tables.text import track_progress


def read_parquet(path: Path) -> layout.RawTable:
    """Read a Parquet file. The named levels of a stored index become columns."""
    from pyarrow.parquet import read_metadata

    limits.check_file(path)
    metadata = read_metadata(path)
    limits.check_limit(metadata.num_rows * metadata.num_columns, limits.MAX_CELLS, "cells")
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = sum(group.total_byte_size for group in row_groups)
    limits.check_limit(size, limits.MAX_BYTES, "uncompressed bytes")
    try:
        frame = pd.read_parquet(path)
    except (KeyError, TypeError, NotImplementedError, UnicodeDecodeError) as error:
        raise ValueError(f"it is damaged, or has a column of an unknown type ({error}).") from None
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(level=levels)
    frame = as_frame(frame.set_axis([normalize_name(str(name)) for name in frame.columns], axis=1))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    layout.normalize_text_columns(frame)
    return layout.RawTable(frame, {"."})


def read_workbook(path: Path) -> layout.RawTable:
    """Read the one visible sheet of an Excel workbook that holds a table."""
    from openpyxl import load_workbook

    limits.check_file(path)
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.check_limit(size, limits.MAX_WORKBOOK_BYTES, "uncompressed bytes")
        with (
            path.open("rb") as file,
            track_progress(path, file, path.stat().st_size) as tracked,
            warnings.catch_warnings(action="ignore"),  # about styles, which are not read
        ):
            workbook = load_workbook(tracked, read_only=True, data_only=True, keep_links=False)
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: _read_sheet(sheet) for sheet in visible}
    except (BadZipFile, KeyError, RuntimeError, SyntaxError, TypeError, zlib.error):
        raise ValueError("it is not an Excel workbook, or it is damaged or encrypted.") from None
    titles = [title for title, sheet in sheets.items() if (sheet.count(axis=1) > 1).sum() > 1]
    if len(titles) > 1:
        raise ValueError(
            f"the sheets {format_names(titles)} each hold a table; save one to a file."
        )
    sheet = sheets[titles[0]] if titles else max(sheets.values(), key=len)
    head = sheet.head(layout.MAX_HEAD_LINES)
    grid = head.astype("string").fillna("").to_numpy().tolist()
    index = layout.find_header(grid)
    names = layout.parse_header(grid[index], index + 1)
    frame, skipped = layout.extract_observations(names, sheet.iloc[index + 1 :].infer_objects())
    title_lines = [above + 1 for above in range(index) if "".join(grid[above]).strip()]
    text = [cell for cell in head.iloc[index + 1 :].to_numpy().flat if isinstance(cell, str)]
    skipped = {"above the header": title_lines, **skipped}
    return layout.RawTable(frame, find_decimal_marks("\n".join(text)), skipped)


def _read_sheet(sheet: Any) -> pd.DataFrame:
    """Return a sheet's values, indexed by row number, up to its last non-empty row and column."""
    sheet.reset_dimensions()  # the stored dimensions include cells that are only formatted
    rows, width = {}, 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if values := {j: value for j, value in enumerate(row) if value not in (None, "")}:
            rows[number], width = values, max(width, max(values) + 1)
            limits.check_limit(number * width, limits.MAX_CELLS, "cells")
    frame = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)
    return frame.reindex(range(1, max(rows, default=0) + 1))
