"""Detection of trials that were already recorded, even if rounded, reordered or partly edited.

Equal rows alone prove nothing, since independent trials of a discrete target have many. Each test
here compares the matches between two batches with those that chance would give.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import bdtr, gammaln

from fairacic.acic.configuration import (
    MIN_TRIALS,
    REPEATED_ROWS_ALPHA,
    SHUFFLED_COPY_ALPHA,
    SORTED_COPY_ALPHA,
)
from fairacic.acic.estimation import Trials

MAX_SIGNIFICANT_DIGITS = 6  # survives single precision and spreadsheets
MIN_STRATUM_ROWS = 8  # rows with one value of x, for the tests that compare frequencies
MIN_UNIQUE_MATCHES = 10  # for the test of containment

Rounding = Callable[[np.ndarray, int], np.ndarray]


def count_repeated_rows(old: Trials, new: Trials) -> int:
    """Return how many (x, y) rows of `new` repeat rows of `old`, or 0 if chance explains them."""
    for rounding in (_round_decimals, _round_significant):
        old_x, new_x = _round_to_common_precision(old.x, new.x, rounding, is_design=True)
        old_y, new_y = _round_to_common_precision(old.y, new.y, rounding)
        # A complex number holds a row, so that rows can be hashed and compared as scalars.
        old_rows, new_rows = old_x + 1j * old_y, new_x + 1j * new_y
        candidates = old_rows[pd.Index(old_x).isin(new_x)]
        counts = _count_rows(candidates, new_rows)
        match_count = int(np.minimum(counts["old"], counts["new"]).sum())
        if match_count < MIN_TRIALS:
            continue
        stratified = counts[counts["stratum_size"] >= MIN_STRATUM_ROWS]
        # Only a row with one of the new outcomes can equal a new row or its control.
        candidates = candidates[pd.Index(candidates.imag).isin(new_y)]
        pvalues = (
            _test_ties(stratified["old"], stratified["new"]),
            _test_containment(stratified["new"], stratified["old"]),
            _test_containment(stratified["old"], stratified["new"]),
            _test_pairing(new_rows, partial(np.isin, test_elements=candidates)),
            _test_row_order(old_rows, new_rows),
        )
        is_copy = _is_small_copy(counts, old_y, new_y) or _is_permutation(
            counts, old_rows, new_rows
        )
        if is_copy or min(pvalues) < REPEATED_ROWS_ALPHA:
            return match_count
    return 0


def _count_rows(old_rows: np.ndarray, new_rows: np.ndarray) -> pd.DataFrame:
    """Return each distinct row's frequency in the two batches, and the count of rows with its x."""
    codes, rows = pd.factorize(np.append(old_rows, new_rows))
    old, new = (np.bincount(part, minlength=len(rows)) for part in np.split(codes, [len(old_rows)]))
    strata = pd.factorize(rows.real)[0]
    stratum_sizes = np.bincount(strata, old + new)[strata]
    return pd.DataFrame({"old": old, "new": new, "stratum_size": stratum_sizes})


def _test_ties(old: pd.Series, new: pd.Series) -> float:
    """Return a p-value for tied rows being split too evenly, given their frequencies by batch.

    In independent batches, a row that occurs twice is split with probability at most 1/2, whatever
    their sizes and distributions. Before clipping, each term below has a mean of 1/2 or more.
    """
    terms = ((old - new) ** 2 / (2 * (old + new)))[old + new >= 2].clip(upper=1)
    return float(bdtr(np.ceil(terms.sum()), len(terms), 0.5))


def _test_pairing(rows: np.ndarray, find_matches: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return the sign test's p-value for rows matching more often than control rows do.

    A control row has the same x, and the y of its neighbor in the order of x.
    """
    order = np.argsort(rows.real, kind="stable")
    controls = rows.copy()
    controls.imag[order] = np.roll(rows.imag[order], 1)
    matches, control_matches = find_matches(rows), find_matches(controls)
    return float(bdtr((control_matches & ~matches).sum(), (control_matches ^ matches).sum(), 0.5))


def _test_row_order(old_rows: np.ndarray, new_rows: np.ndarray) -> float:
    """Return a p-value for one batch starting or ending with the other, row by row."""
    count = min(len(old_rows), len(new_rows))
    return min(
        _test_pairing(new_rows[part], old_rows[part].__eq__)
        for part in (slice(count), slice(-count, None))
    )


def _test_containment(part: pd.Series, whole: pd.Series) -> float:
    """Return a p-value for one batch being a subset of the other, given the rows' frequencies.

    A fresh row is unseen about as often as a row of `whole` is unique (the Good-Turing estimate).
    That is assumed only if `part` reaches those unique rows, as a narrower distribution would not.
    """
    is_unique = whole == 1
    if (part > whole).any() or part[is_unique].sum() < MIN_UNIQUE_MATCHES:
        return 1.0
    return float((1 - is_unique.sum() / whole.sum()) ** part.sum())


def _is_small_copy(counts: pd.DataFrame, old_y: np.ndarray, new_y: np.ndarray) -> bool:
    """Return whether most rows match although no outcomes are tied; a few rows suffice for this."""
    frequencies, smaller = counts[["old", "new"]].to_numpy(), min(old_y, new_y, key=len)
    has_ties = frequencies.max() > 1 or len(pd.unique(smaller)) < len(smaller)
    return not has_ties and frequencies.min(axis=1).sum() >= 0.8 * len(smaller)


def _is_permutation(counts: pd.DataFrame, old_rows: np.ndarray, new_rows: np.ndarray) -> bool:
    """Return whether every row is as frequent in both batches, and chance would seldom do that.

    For a binary target this is all that shows a reordered copy. Its probability, which is
    multinomial within each value of x, is seldom as small as REPEATED_ROWS_ALPHA.
    """
    if not counts["old"].equals(counts["new"]):
        return False
    arm_sizes = np.unique(old_rows.real, return_counts=True)[1]
    arms, cells = ((gammaln(n + 1) - n * np.log(n)).sum() for n in (arm_sizes, counts["old"]))
    is_sorted = _is_sorted_by_outcome(old_rows) or _is_sorted_by_outcome(new_rows)
    return bool(np.exp(arms - cells) < (SORTED_COPY_ALPHA if is_sorted else SHUFFLED_COPY_ALPHA))


def _is_sorted_by_outcome(rows: np.ndarray) -> bool:
    """Return whether y is monotone among the rows with each value of x."""
    arms = pd.Series(rows.imag).groupby(rows.real)
    return bool(arms.is_monotonic_increasing.all() or arms.is_monotonic_decreasing.all())


def _round_to_common_precision(
    old: np.ndarray, new: np.ndarray, rounding: Rounding, is_design: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Round two columns to the fewest digits that represent either of them exactly.

    A design such as -2 and 2 looks rounded but is not, so with `is_design` the coarsest precision
    is used only if it merges no values.
    """
    for digits in range(MAX_SIGNIFICANT_DIGITS):
        if any(np.allclose(rounding(v[:1000], digits), v[:1000], 1e-7, 0) for v in (old, new)):
            rounded = rounding(old, digits), rounding(new, digits)
            is_lossless = all(
                len(pd.unique(a)) == len(pd.unique(b))
                for a, b in zip(rounded, (old, new), strict=True)
            )
            if digits or is_lossless or not is_design:
                return rounded
            break
    digits = MAX_SIGNIFICANT_DIGITS - 1
    return _round_significant(old, digits), _round_significant(new, digits)


def _round_decimals(values: np.ndarray, digits: int) -> np.ndarray:
    return values.round(digits) + 0.0  # the sum turns -0.0 into 0.0


def _round_significant(values: np.ndarray, digits: int) -> np.ndarray:
    """Round to `digits` digits after the leading one."""
    power = 10.0 ** np.floor(np.log10(np.maximum(np.abs(values), 1e-290)))
    return (values / power).round(digits) * power + 0.0
