"""Conversion of in-memory tables and columns to pandas, with consistent names and row order."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd


def format_names(names: Iterable[object], max_count: int = 60) -> str:
    """Return at most ``max_count`` names as a quoted list for a message."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_row(index: pd.Index, position: int) -> str:
    """Return the location of a row for a message: its file and line, or its index label."""
    label = index[position]
    return f"line {label[1]} of {label[0]}" if index.names == ["file", "line"] else f"row {label}"


def has_column_names(data: Any) -> bool:
    """Return whether ``data`` is a data frame, a dict of columns or a structured array."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    wrapped = nw.from_native(data, pass_through=True)
    return isinstance(wrapped, dict | nw.DataFrame | nw.LazyFrame)


def as_frame(data: Any) -> pd.DataFrame:
    """Convert a table to a pandas DataFrame with unique string column names.

    Parameters
    ----------
    data : pandas, polars or Arrow table, dict of columns, or 2-D array
        The columns of an array are named x0, x1 and so on. Masked entries become missing values.
    """
    if isinstance(data, pd.DataFrame):
        frame = data.rename(columns=str)
    elif isinstance(data, dict):
        frame = pd.DataFrame(data).rename(columns=str)
    elif not has_column_names(data):
        if np.ndim(data) != 2:
            raise ValueError(
                "Expected a table with one row for each observation; got "
                f"{type(data).__name__} with {np.ndim(data)} dimensions."
            )
        frame = pd.DataFrame(data).add_prefix("x")
    elif isinstance(data, np.ndarray):
        frame = pd.DataFrame({name: data[name] for name in data.dtype.names or ()})
    else:
        table = nw.from_native(data)
        frame = (table.collect() if isinstance(table, nw.LazyFrame) else table).to_pandas()
    check_unique_names(frame)
    return frame


def check_unique_names(frame: pd.DataFrame) -> None:
    """Raise ValueError if two columns have the same name."""
    if not frame.columns.is_unique:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"More than one column is named {format_names(duplicates)}.")


def get_row_index(*inputs: Any) -> pd.Index:
    """Return the index of the first pandas object among ``inputs``, or else a RangeIndex."""
    indexes = (data.index for data in inputs if isinstance(data, pd.DataFrame | pd.Series))
    index = next(indexes, None)
    return pd.RangeIndex(len(inputs[0])) if index is None else index


def align_column(values: Any, name: str, index: pd.Index) -> pd.Series:
    """Convert one value per row to a Series on ``index``, matching rows by position.

    Parameters
    ----------
    values : pandas, polars or Arrow column, array, list, or table with one column
        Masked entries become missing values.
    name : str
        The parameter's name, for messages. It also names the result if ``values`` has no name.
    index : pandas.Index
        The index of the table that ``values`` belongs to; see `get_row_index`.

    Raises
    ------
    ValueError
        If the lengths differ, or if the index of ``values`` is a permutation of ``index``,
        because matching by position and by label would then disagree.
    """
    column = _as_series(values, name)
    if len(column) != len(index):
        raise ValueError(f"{name} has {len(column)} values, but the table has {len(index)} rows.")
    is_reordered = isinstance(values, pd.Series | pd.DataFrame) and not column.index.equals(index)
    if is_reordered and set(column.index) == set(index):
        raise ValueError(
            f"The index of {name} has the same labels as the other inputs' index, in a different "
            f"order. Reorder {name} with .loc to match rows by label, or pass {name}.to_numpy() "
            "to match them by position."
        )
    return column.set_axis(index).rename(name if column.name in (None, "") else column.name)


def _as_series(values: Any, name: str) -> pd.Series:
    """Convert a sequence or a one-column table to a Series; ``name`` is for error messages."""
    if isinstance(values, pd.Series):
        return values
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_pandas()
    if has_column_names(values) or np.ndim(values) == 2:
        frame = as_frame(values)
        if frame.shape[1] != 1:
            raise ValueError(f"{name} must have one value for each row; got shape {frame.shape}.")
        return frame.iloc[:, 0] if has_column_names(values) else frame.iloc[:, 0].rename(None)
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must have one value for each row; got shape {np.shape(values)}.")
    is_sequence = isinstance(values, list | tuple) or hasattr(values, "dtype")
    return pd.Series(values if is_sequence else np.asarray(values))


def match_column_names(
    available: Iterable[str], names: Iterable[str], ignore_unknown: bool = False
) -> list[str]:
    """Return the column that each name denotes: its exact match, or its only match in any case."""
    columns = dict.fromkeys(available)
    by_folded_name: dict[str, list[str]] = {}
    for column in columns:
        by_folded_name.setdefault(column.casefold(), []).append(column)
    matches, unknown = [], []
    for name in names:
        candidates = [name] if name in columns else by_folded_name.get(str(name).casefold(), [])
        if len(candidates) > 1:
            raise ValueError(f"The name {name!r} matches the columns {format_names(candidates)}.")
        matches += candidates
        unknown += [] if candidates or ignore_unknown else [name]
    _check_no_unknown_names(unknown, columns)
    return matches


def match_column_case(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Rename each column that differs only in case from one of ``names`` that the frame lacks."""
    columns, expected = frame.columns.tolist(), set(names)
    unmatched = [column for column in columns if column not in expected]
    absent = {name.casefold(): name for name in sorted(expected.difference(columns))}
    renamed = {
        column: absent[column.casefold()] for column in unmatched if column.casefold() in absent
    }
    return frame.rename(columns=renamed) if renamed else frame


def select_columns(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the columns with exactly these names, each once."""
    unique_names = list(dict.fromkeys(names))
    _check_no_unknown_names([name for name in unique_names if name not in frame], frame.columns)
    return frame[unique_names]


def _check_no_unknown_names(unknown: list[str], columns: Iterable[str]) -> None:
    """Raise ValueError, listing the valid ``columns``, if ``unknown`` is not empty."""
    if unknown:
        raise ValueError(
            f"No column is named {format_names(unknown)}; the columns are {format_names(columns)}."
        )
