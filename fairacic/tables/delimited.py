"""The reader of delimited text: the dialect is detected from the first lines, and pandas parses."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from fairacic.tables import cells, layout, limits
from fairacic.tables.cells import NUMBER, iterate_text_columns
from fairacic.tables.text import read_utf8, track_progress

SEPARATORS = "\t;|,"  # in order of preference; a space is the last resort
MIN_HEAD_LINES = 12
MAX_HEAD_BYTES = 2**16  # after those lines, so that a wide table's dialect comes from fewer
MAX_BLOCKWISE_WIDTH = 1000  # pandas' blocks have few rows in a wider table, which is slow
NUMERIC_MISSING_VALUES = ["", "NA"]  # rarer markers are recognized after parsing

Grid = list[list[str]]


@dataclass(frozen=True)
class Dialect:
    """How a text file is laid out, as detected from its first lines."""

    separator: str
    names: list[str]
    title_lines: list[int]  # the non-blank lines above the header
    header_end: int  # the line on which the header ends
    body_offset: int  # in bytes
    is_padded: bool  # whether spaces follow the separator
    columns: list[str]  # each column's first cells, joined by newlines
    decimal_marks: set[str]


def read_delimited(path: Path, labels: Collection[str], encoding: str | None) -> layout.RawTable:
    """Read a delimited text file, keeping the columns in ``labels`` as text."""
    content, notes = read_utf8(path, encoding)
    dialect = detect_dialect(content)
    line_count = int(np.count_nonzero(_find_newlines(content))) + (not content.endswith(b"\n"))
    limits.check_limit(line_count * len(dialect.columns), limits.MAX_CELLS, "cells")
    may_have_na = content.find(b"A", dialect.body_offset) >= 0  # far faster to find than b"NA"
    body, repeated_rows = _parse_body(path, content, dialect, labels, may_have_na)
    first_lines = _number_records(body, repeated_rows, dialect.header_end, line_count)
    body.index = first_lines[:-1].delete(repeated_rows)
    if may_have_na:
        _mask_na_labels(body, content, dialect)
    frame, skipped_lines = layout.extract_observations(dialect.names, body)
    _check_records(content, dialect, frame, first_lines)
    skipped_lines["repeating the header"] += first_lines[repeated_rows].tolist()
    skipped_lines = {"above the header": dialect.title_lines, **skipped_lines}
    return layout.RawTable(frame, dialect.decimal_marks, skipped_lines, notes)


def _find_newlines(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8) == ord("\n")


def detect_dialect(content: bytes) -> Dialect:
    """Detect the separator, the header and the decimal mark from the first lines of a file."""
    stream = io.BytesIO(content)
    head = [*islice(stream, MIN_HEAD_LINES), *stream.readlines(MAX_HEAD_BYTES)]
    lines = list(map(bytes.decode, head[: layout.MAX_HEAD_LINES]))
    long_lines = [line for line in lines if len(line) >= limits.MAX_WIDTH]
    width = max((line.count(s) + 1 for line in long_lines for s in SEPARATORS), default=0)
    limits.check_limit(width, limits.MAX_WIDTH, "columns")
    separator, grid, end_lines = _detect_separator(lines)
    index = layout.find_header(grid)
    for candidate in range(max(index - 1, 0), index + 1):
        is_quoted = lines[end_lines[candidate] - 1].startswith('"')
        # With unquoted commas, an extra cell in every row may be a decimal comma instead.
        if (is_quoted or separator != ",") and _has_row_names(grid[candidate:]):
            index, grid[candidate] = candidate, ["", *grid[candidate]]
            break
    names = layout.parse_header(grid[index], end_lines[index])
    rows = [[""] * len(names), *grid[index + 1 :]]
    limits.check_limit(max(map(len, rows)), limits.MAX_WIDTH, "columns")
    columns = ["\n".join(map(str.strip, c)) + "\n" for c in zip_longest(*rows, fillvalue="")]
    marks = cells.find_decimal_marks("".join(columns))
    return Dialect(
        separator,
        names,
        [end_lines[above] for above in range(index) if "".join(grid[above]).strip()],
        end_lines[index],
        sum(map(len, head[: end_lines[index]])),
        separator == " " or f"{separator} " in "".join(lines),
        columns,
        marks or ({"."} if separator == "," else set()),
    )


def _detect_separator(lines: list[str]) -> tuple[str, Grid, list[int]]:
    """Return the separator that gives most rows one width, those rows, and each row's last line."""
    best_count, best = -1, (",", Grid(), list[int]())
    for separator in dict.fromkeys([*filter("".join(lines).__contains__, SEPARATORS + " "), ","]):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            records = [(row, reader.line_num) for row in reader]
        except csv.Error:  # the wrong separator leaves a wide table's line as one oversized cell
            continue
        grid = [row for row, _ in records]
        count = max(Counter(len(row) for row in grid if len(row) > 1).values(), default=0)
        if count > best_count and (separator != " " or _is_space_separated(grid, count)):
            best_count, best = count, (separator, grid, [line for _, line in records])
        if best_count == len(lines):
            break
    return best


def _is_space_separated(grid: Grid, regular_row_count: int) -> bool:
    """Return whether splitting at spaces gives numbers and leaves few other separators in cells."""
    text = [cell for row in grid for cell in row]
    words = [cell for cell in text if not NUMBER.fullmatch(cell)]
    unsplit_count = sum(any(s in word for s in SEPARATORS) for word in words)
    is_regular = regular_row_count >= sum(map(bool, grid)) / 2
    return is_regular and len(words) < len(text) and unsplit_count < regular_row_count


def _has_row_names(grid: Grid) -> bool:
    """Return whether each row has a distinct first cell that the header, ``grid[0]``, lacks."""
    header, rows = grid[0], [row for row in grid[1:] if row]
    return (
        bool(rows)
        and all(map(str.strip, header or [""]))
        and all(len(row) == len(header) + 1 for row in rows)
        and any(row[-1].strip() for row in rows)
        and any(map(NUMBER.fullmatch, rows[0]))
        and len({row[0] for row in rows}) == len(rows)
        and len(header) > 1
    )


def _parse_body(
    path: Path, content: bytes, dialect: Dialect, labels: Collection[str], may_have_na: bool
) -> tuple[pd.DataFrame, list[int]]:
    """Parse the records below the header; return them, and the indexes of those left out."""
    # pandas must not decide what 01 is, nor 1.234 where the decimal mark is ambiguous.
    patterns = [cells.ZERO_PADDED_PATTERN]
    patterns += [cells.AMBIGUOUS_NUMBER_PATTERN] if len(dialect.decimal_marks) != 1 else []
    needs_text = re.compile(f"\n(?:{'|'.join(patterns)})\n").search
    has_number = re.compile(f"\n{NUMBER.pattern}\n").search
    text_columns = [j for j, name in enumerate(dialect.names) if name.casefold() in labels]
    text_columns += [j for j, column in enumerate(dialect.columns) if needs_text(column)]
    missing_values: list[str] | dict[int, list[str]] = [""]
    if may_have_na:  # pandas is slower with a list for each column
        missing_values = {
            j: NUMERIC_MISSING_VALUES if has_number(column) else [""]
            for j, column in enumerate([*dialect.columns, ""])
        }
    is_padded = dialect.is_padded or (b'"' in content and b' "' in content)

    def parse(text_columns: list[int], skipped_rows: list[int]) -> pd.DataFrame:
        stream = io.BytesIO(content)
        stream.seek(dialect.body_offset)
        with (
            track_progress(path, stream, len(content)) as tracked,
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
            _offset_error_lines(dialect.header_end),
        ):
            return pd.read_csv(
                tracked,
                sep=dialect.separator,
                decimal="," if dialect.decimal_marks == {","} else ".",
                skiprows=skipped_rows or None,
                names=range(len(dialect.columns) + 1),
                dtype=dict.fromkeys(text_columns, "string") or None,
                keep_default_na=False,
                na_values=missing_values,
                skip_blank_lines=False,
                skipinitialspace=is_padded,  # slows pandas, so it is set only where it matters
                low_memory=len(dialect.columns) <= MAX_BLOCKWISE_WIDTH,
            )

    body = parse(text_columns, [])
    # A repeated header turns every column into text, which is slow to convert.
    if repeated_rows := np.flatnonzero(layout.find_repeated_headers(dialect.names, body)).tolist():
        body = parse(text_columns, repeated_rows)
    # pandas infers types by block, and may have found numbers in one and text in the next.
    objects = [j for j, dtype in body.dtypes.items() if dtype == np.dtype(object)]
    if mixed := [j for j in objects if "mixed" in pd.api.types.infer_dtype(body[j])]:
        body = parse(text_columns + mixed, repeated_rows)
    return body, repeated_rows


@contextmanager
def _offset_error_lines(header_end: int) -> Iterator[None]:
    """Restate pandas' errors, which count from the start of the body, with the file's lines."""
    try:
        yield
    except pd.errors.ParserError as error:
        if match := re.search(r"fields in line (\d+), saw (\d+)", str(error)):
            line = header_end + int(match[1])
            raise ValueError(f"line {line} has {match[2]} cells, more than the header.") from None
        if match := re.search(r"inside string starting at row (\d+)", str(error)):
            line = header_end + int(match[1]) + 1
            raise ValueError(f"the quote in line {line} is never closed.") from None
        raise


def _number_records(
    body: pd.DataFrame, skipped_rows: list[int], header_end: int, line_count: int
) -> pd.Index:
    """Return the first line of each record, skipped ones included, and the line after the last."""
    record_count = len(body) + len(skipped_rows)
    first_lines = pd.RangeIndex(header_end + 1, header_end + record_count + 2)
    if first_lines[-1] > line_count:
        return first_lines
    line_breaks = np.zeros(record_count + 1, int)  # inside the quoted cells of the previous record
    for _, column in iterate_text_columns(body):
        counts = column.astype("string").str.count("\n").fillna(0).to_numpy(int)
        line_breaks[np.delete(np.arange(record_count), skipped_rows) + 1] += counts
    return first_lines + line_breaks.cumsum()


def _mask_na_labels(body: pd.DataFrame, content: bytes, dialect: Dialect) -> None:
    """Make NA a missing value in text columns, in place, if the file shows that it is no label.

    A label would be quoted in a file that quotes its text, as R does, and would not also occur
    among numbers.
    """
    masks = {j: (column == "NA").fillna(False) for j, column in iterate_text_columns(body)}
    label_count = sum(mask.sum() for mask in masks.values())
    if not label_count or b'"NA"' in content:
        return
    quotes_text = f'"{dialect.separator}"'.encode() in content[: dialect.body_offset]
    boundary = f"[{dialect.separator}\n]"
    cell_pattern = f"NA(?<={boundary}NA)(?={boundary}|$)".encode()
    if quotes_text or len(re.findall(cell_pattern, content)) > label_count:
        for j, mask in masks.items():
            body[j] = body[j].mask(mask)


def _check_records(
    content: bytes, dialect: Dialect, frame: pd.DataFrame, first_lines: pd.Index
) -> None:
    """Refuse a record that lacks a cell, or in which an unmatched quote joins several rows."""
    if frame.empty:
        return
    incomplete = frame.index[frame.iloc[:, -1].isna()].to_numpy()
    is_multiline = first_lines[-1] - first_lines[0] >= len(first_lines)
    if not len(incomplete) and not is_multiline:
        return
    separator = dialect.separator
    line_ends = np.flatnonzero(_find_newlines(content))
    offsets = np.r_[0, 0, line_ends + 1, len(content)]  # of each line, counted from 1
    record_offsets = offsets[np.minimum(first_lines, len(offsets) - 1)]

    def get_records(indexes: np.ndarray) -> list[str]:
        bounds = zip(
            record_offsets[indexes].tolist(), record_offsets[indexes + 1].tolist(), strict=True
        )
        return [content[start:stop].decode() for start, stop in bounds]

    multiline = np.flatnonzero(np.diff(first_lines) > 1)
    for start, record in zip(first_lines[multiline], get_records(multiline), strict=True):
        lines = record.rstrip("\n").split("\n")
        row_count = sum(line.count(separator) == len(dialect.names) - 1 for line in lines)
        if row_count > len(lines) / 2:
            raise ValueError(
                f"the quote in line {start} joins lines {start} to {start + len(lines) - 1} into "
                'one cell; remove it, or write a cell that is a literal quote as """".'
            )
    width = max(j for j, name in enumerate(dialect.names) if name) + 1
    rows = csv.reader(
        get_records(first_lines.get_indexer(incomplete)), delimiter=separator, skipinitialspace=True
    )
    for line, row in zip(incomplete.tolist(), rows, strict=True):
        if 0 < len(row) < width:
            raise ValueError(f"line {line} has only {len(row)} of the {width} cells.")
