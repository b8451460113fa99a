"""Checks on a whole table before a fit: missing values, dominant rows and collinearity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairacic.tables.frames import format_names, format_row

MAX_LISTED_COUNTS = 30  # columns or groups in one message
MIN_ROWS_FOR_TOTALS = 10  # in fewer rows, one can equal the sum of the others by chance
TOTALS_TOLERANCE = 0.01  # relative; allows for cells that were rounded after summation
MAX_VARIANCE_SHARE = 0.5  # of one row in one column
OUTLIER_LEVEL = 1e-3  # bounds the probability of refusing a table that is only heavy-tailed
MAX_TAIL_ROWS = 20  # order statistics in the estimate of a column's tail index
MIN_TAIL_INDEX = 0.15  # about that of a normal sample; ties would otherwise give 0
MIN_EIGENVALUE = 1e-11  # of a correlation matrix of full rank


def find_complete_rows(
    frame: pd.DataFrame, missing: str = "error", by: Any = None
) -> tuple[np.ndarray, str]:
    """Find the rows with no missing value, and describe the others.

    Parameters
    ----------
    frame : DataFrame
        Only the columns that the fit uses, the target and the environment included.
    missing : {"error", "drop"}
        With "error", any missing value raises a ValueError that gives all the counts.
    by : array of shape (row_count,), optional
        Labels, such as environments, by which incomplete rows are counted as well.

    Returns
    -------
    is_complete : boolean array of shape (row_count,)
    message : str
        The counts of dropped rows for a report, or "" if every row is complete.
    """
    if missing not in ("error", "drop"):
        raise ValueError(f"missing must be 'error' or 'drop'; got {missing!r}.")
    is_missing = frame.isna().to_numpy(dtype=bool)
    is_complete = ~is_missing.any(axis=1)
    if is_complete.all():
        return is_complete, ""
    counts = f"by column: {_format_counts(pd.Series(is_missing.sum(axis=0), frame.columns))}"
    if by is not None:
        group_counts = pd.Series(~is_complete).groupby(np.asarray(by), sort=False).sum()
        if group_counts.any():
            counts += f"; by {getattr(by, 'name', None) or 'environment'}: "
            counts += _format_counts(group_counts)
    rows = f"{(~is_complete).sum():,} of {len(frame):,} rows"
    if not is_complete.any():
        raise ValueError(
            f"Every row has a missing value (NaN), {counts}. Exclude the emptiest columns."
        )
    if missing == "error":
        first_row = format_row(frame.index, int(np.argmin(is_complete)))
        raise ValueError(
            f"{rows} have a missing value (NaN), the first in {first_row}; {counts}. "
            'Pass missing="drop" to use the complete rows, or exclude those columns.'
        )
    return is_complete, f"Dropped {rows} with a missing value; {counts}."


def _format_counts(counts: pd.Series) -> str:
    """List the positive counts in descending order, with the sum of those that do not fit."""
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    listed, rest = counts.iloc[:MAX_LISTED_COUNTS], counts.iloc[MAX_LISTED_COUNTS:]
    text = ", ".join(f"{str(name)!r} {count:,}" for name, count in listed.items())
    return text + (f", and {rest.sum():,} in {len(rest):,} more" if len(rest) else "")


def check_dominant_rows(frame: pd.DataFrame) -> None:
    """Raise ValueError, naming the row, if a single row would determine a least-squares fit.

    Such a row equals the sum of the other rows in at least half of the numeric columns. Or it
    holds over half of a column's variance and lies beyond the tail of that column's other values,
    so a skewed or sparse variable is accepted. Text columns and missing values are ignored.
    """
    numeric = frame.select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])
    if len(frame) < MIN_ROWS_FOR_TOTALS or numeric.empty:
        return
    values = numeric.to_numpy(dtype=float, na_value=np.nan)
    with np.errstate(all="ignore"):
        totals, extremes, shares = map(np.array, zip(*map(_find_extreme, values.T), strict=True))
        candidates = np.unique(extremes[shares > 0])
        rows = values[candidates]
        is_total = np.abs(totals - 2 * rows) < TOTALS_TOLERANCE * np.abs(rows)
    for position, matches in zip(candidates, is_total, strict=True):
        if matches.sum() >= max(2, np.isfinite(values[position]).sum() / 2):
            raise ValueError(
                f"The values in {format_row(frame.index, position)} are the sums of the other rows "
                f"in {format_names(numeric.columns[matches], 6)}; remove that totals row."
            )
    for column in np.flatnonzero(shares > MAX_VARIANCE_SHARE):
        pvalue = _compute_outlier_pvalue(values[np.isfinite(values[:, column]), column])
        if pvalue < OUTLIER_LEVEL / numeric.shape[1]:
            raise ValueError(
                f"The value {values[extremes[column], column]:.6g} in "
                f"{format_row(frame.index, extremes[column])} holds {shares[column]:.0%} of the "
                f"variance of {numeric.columns[column]!r}, so that row alone would determine the "
                "fit. Correct the value or remove the row."
            )


def _find_extreme(column: np.ndarray) -> tuple[float, int, float]:
    """Return a column's sum, the index farthest from its mean, and that row's share of variance.

    Only finite values count. The share is 0 if several rows are equally far.
    """
    is_finite = np.isfinite(column)
    values, count = np.where(is_finite, column, 0), np.count_nonzero(is_finite)
    total = values.sum()
    squares = (values - total / count) ** 2 * is_finite
    index = int(squares.argmax())
    is_unique = np.count_nonzero(squares == squares[index]) == 1
    return total, index, is_unique * squares[index] / squares.sum() * count / (count - 1)


def _compute_outlier_pvalue(values: np.ndarray) -> float:
    """Test whether the largest deviation from the median continues the tail of the next largest.

    In a Pareto tail the log ratio of the two largest deviations is exponential, and its mean is
    the tail index. Hill's estimator on the next k deviations makes their quotient F(2, 2k).
    """
    deviations = np.abs(values - np.median(values))
    logs = np.log(np.sort(deviations[deviations > 0])[::-1])
    tail_count = min(MAX_TAIL_ROWS, len(logs) // 4)
    if not tail_count:
        return 1.0
    spacings = -np.diff(logs[: tail_count + 2]) * np.arange(1, tail_count + 2)
    tail_index = max(spacings[1:].mean(), MIN_TAIL_INDEX)
    return float((1 + spacings[0] / (tail_count * tail_index)) ** -tail_count)


def check_full_rank(values: np.ndarray, names: Sequence[str]) -> None:
    """Raise ValueError, naming the columns, if any is constant or some are exactly collinear.

    Parameters
    ----------
    values : array of shape (row_count, column_count)
    names : sequence of str
        The name of each column. The indicator columns of one category may share a name.
    """
    labels = np.array(names, dtype=object)
    with np.errstate(all="ignore"):
        means, deviations = values.mean(axis=0), values.std(axis=0)
    if (is_constant := values.min(axis=0) == values.max(axis=0)).any():
        raise ValueError(f"Column {format_names(labels[is_constant])} is constant; exclude it.")
    if (overflows := ~np.isfinite(deviations) | (deviations == 0)).any():
        raise ValueError(
            f"Column {format_names(labels[overflows])} is too large or too small for its variance "
            "to be computed; rescale it."
        )
    standardized = (values - means) / deviations
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized / len(values))
    if eigenvalues[0] < MIN_EIGENVALUE:
        collinear = dict.fromkeys(labels[np.abs(eigenvectors[:, 0]) > 1e-4])
        raise ValueError(
            f"Columns {format_names(collinear)} determine one another exactly; exclude one."
        )
