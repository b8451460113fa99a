"""Classification and encoding of single columns. Errors name the column and the row."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairacic.tables.frames import format_names, format_row

MAX_NUMERIC_LABELS = 20  # a column with more distinct numbers holds measurements, not labels
MIN_COUNTER_STEPS = 9  # fewer consecutive increases can occur by chance
MIN_EXPECTED_TIES = 20  # a measurement with this many has no tie with probability exp(-20)
MISSING_MARKER_PATTERN = r"(?i:#?n\.?/?a\.?|nan|null|missing|[-.?]+|#[a-z/0]+[!?])"
# A number that is written with a currency, a unit or brackets.
_AMOUNT_PATTERN = (
    r"[-+(]?[$€£¥]? ?[-+]?\d+(?:[.,]\d{3})*(?:[.,]\d+)?"
    r"(?:[-)%$€£¥]| [^\d\s]{1,5}|[a-z°µ/]{1,4}[CF]?)?"
)


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether a column holds numbers rather than categories.

    Numbers with a few text cells, or with units, count as numeric, so that `to_float_array`
    reports those cells instead of each value becoming a category.
    """
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind in "biufc"
    counts = column.value_counts()
    counts = counts.iloc[:: len(counts) // 1000 + 1]
    text = counts.index.astype(str)
    is_number = pd.to_numeric(counts.index.astype(object), errors="coerce").notna()
    is_amount = is_number | text.str.fullmatch(_AMOUNT_PATTERN)
    if is_amount.sum() > 10 and is_amount.mean() > 0.5:
        return True
    is_word = ~is_number & ~text.str.fullmatch(MISSING_MARKER_PATTERN)
    return bool(counts[is_number].sum() > 9 * counts[is_word].sum())


def is_row_counter(values: ArrayLike, groups: ArrayLike | None = None) -> bool:
    """Return whether a numeric column is a row number or a serial identifier.

    It is one if its values are integers that are strictly monotonic within every group, with or
    without gaps, or that are distinct and too dense for a measurement to have had no ties.

    Parameters
    ----------
    values : array of shape (row_count,)
        The column, in the table's row order.
    groups : array of shape (row_count,), optional
        A label for each row, such as its environment. A counter may restart in each group.
    """
    numbers = np.asarray(values, dtype=float)
    if len(numbers) <= MIN_COUNTER_STEPS or numbers[0] % 1 or (numbers % 1).any():
        return False
    codes = np.zeros(len(numbers)) if groups is None else pd.factorize(np.asarray(groups))[0]
    order = np.argsort(codes, kind="stable")
    steps = np.diff(numbers[order])[np.diff(codes[order]) == 0]
    if len(steps) >= MIN_COUNTER_STEPS and ((steps > 0).all() or (steps < 0).all()):
        return True
    range_size = np.ptp(numbers) + 1
    expected_ties = len(numbers) ** 2 / (2 * range_size)
    is_dense = range_size == len(numbers) or expected_ties >= MIN_EXPECTED_TIES
    return bool(is_dense and range_size >= len(numbers) == len(pd.unique(numbers)))


def to_float_array(data: pd.DataFrame | pd.Series) -> np.ndarray:
    """Return a table or a column as finite floats; raise ValueError at any other cell."""
    if isinstance(data, pd.DataFrame):
        columns = [to_float_array(column) for _, column in data.items()]
        return np.array(columns).reshape(data.shape[::-1]).T
    if data.dtype.kind in "mMc":
        raise ValueError(f"Column {data.name!r} holds {data.dtype} values, not real numbers.")
    parsed = data if data.dtype.kind in "biuf" else pd.to_numeric(data, errors="coerce")
    values = parsed.to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        _raise_invalid_cells(data, ~np.isfinite(values))
    return values


def encode_labels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return each row's index among the column's sorted distinct values, and those values."""
    codes, levels = pd.factorize(column, sort=True)
    if (codes < 0).any():
        _raise_invalid_cells(column, codes < 0)
    return codes, pd.Index(np.asarray(levels))


def find_label_warnings(column: pd.Series) -> list[str]:
    """Return warnings for two spellings of one label, and for missing-value markers as labels."""
    if is_numeric_column(column):
        return []
    levels = pd.Series(column.dropna().unique()).astype(str)
    normalized = levels.str.normalize("NFKC").str.casefold()
    normalized = normalized.str.replace(r"^0+\B|\.0*$|\s", "", regex=True)
    is_marker = levels.str.fullmatch(MISSING_MARKER_PATTERN)
    labels_by_problem = {
        "count as different labels": levels[normalized.duplicated(keep=False)],
        "is read as a label, not as a missing value": levels[is_marker],
    }
    return [
        f"In column {column.name!r}, {format_names(labels, 6)} {problem}."
        for problem, labels in labels_by_problem.items()
        if len(labels)
    ]


def _raise_invalid_cells(column: pd.Series, is_invalid: np.ndarray) -> None:
    """Raise ValueError, naming the first cell in the mask ``is_invalid`` and counting the rest."""
    position, other_count = int(np.argmax(is_invalid)), is_invalid.sum() - 1
    value = column.iloc[position]
    problem = "a missing value (NaN)" if pd.isna(value) else f"{str(value)!r}, not a finite number,"
    suffix = f", and {other_count} more such cells" if other_count else ""
    raise ValueError(
        f"Column {column.name!r} has {problem} in {format_row(column.index, position)}{suffix}."
    )
