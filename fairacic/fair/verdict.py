"""A selection in the user's terms: the verdict, the notes, and tables by column. No statistic."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from fairacic.fair.options import FitOptions
from fairacic.fair.preprocessing import EncodedTable
from fairacic.fair.rows import Rows
from fairacic.fair.selection import result
from fairacic.fair.selection.configuration import ESTABLISHED_PROBABILITY, TEST_LEVEL
from fairacic.fair.selection.result import Selection
from fairacic.tables import format_names


def describe_selection(
    selection: Selection,
    table: EncodedTable,
    rows: Rows,
    options: FitOptions,
    function_class: Any,
    loss_name: str,
    target_encoding: dict[str, Any],
) -> dict[str, Any]:
    """Return the `FitResult` fields that describe ``selection``."""
    names, test = pd.Index(rows.frame.columns), selection.test
    positions = np.array([variable.position for variable in table.variables])

    def get_names(mask: np.ndarray) -> list[str]:
        """Return the names of the variables in ``mask``, in the order of the table."""
        return names[np.sort(positions[mask])].tolist()

    def spread(values: np.ndarray, default: Any = np.nan) -> np.ndarray:
        """Return values by variable as values by column of the table."""
        by_column = np.full(len(names), default, values.dtype)
        by_column[positions] = values
        return by_column

    slopes = _list_slopes(selection, table, target_encoding)
    columns = {
        "role": spread(selection.columns["role"], result.SET_ASIDE),
        "cause_probability": spread(selection.columns["cause_probability"], 0.0),
    }
    support = spread(selection.support, False)
    single = {slope["variable"]: slope for slope in slopes}
    is_single = (
        pd.Series([slope["variable"] for slope in slopes]).value_counts().reindex(names) == 1
    )
    for key in ("coef", "low", "high"):
        columns[key] = np.where(support | (key != "coef"), np.nan, 0.0)
        columns[key][is_single] = [single[name][key] for name in names[is_single]]
    columns |= {
        key: spread(values) for key, values in selection.columns.items() if key not in columns
    }
    notes, remarks = _list_notes(selection, table, get_names)
    columns["note"] = np.array(["; ".join(remarks.get(name, [])) for name in names], object)

    groups = "" if rows.groups is None else f" and {rows.groups.max() + 1:,} groups"
    function_name = function_class if isinstance(function_class, str) else "a torch module"
    rule = f"select={options.select}" if options.gamma is None else f"gamma={options.gamma:g}"
    return {
        "support": support,
        "status": selection.status,
        "verdict": _write_verdict(selection, options, rows.env_labels, get_names),
        "notes": [*rows.notes, *notes],
        "summary_columns": columns,
        "slopes": slopes,
        "row_count": len(rows.target),
        "method": (
            f"{len(rows.target):,} rows in {len(rows.env_labels):,} environments{groups}. "
            f"Function class: {function_name}; loss: {loss_name}; {rule}. Invariance test at level "
            f"{TEST_LEVEL}; 95% intervals. fairacic {version('fairacic')}."
        ),
        "path": [
            {
                "gamma": gamma,
                "selected": get_names(step.support),
                "risk": step.fit.risk,
                "gap": step.gap,
                "invariance_pvalue": step.pvalue,
            }
            for gamma, step in selection.path
        ],
        "gamma": selection.gamma,
        "invariance_pvalue": test.pvalue,
        "gaps": pd.Series(test.gaps, rows.env_labels, name="gap"),
    }


def _list_slopes(
    selection: Selection, table: EncodedTable, target_encoding: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return one record for each selected column, level and class, in the table's units."""
    slopes, owner, classes = selection.slopes, table.sample.owner, target_encoding.get("classes")
    records = []
    for row in sorted(
        range(len(slopes.columns)), key=lambda r: table.variables[owner[slopes.columns[r]]].position
    ):
        column = slopes.columns[row]
        variable, offset = (
            table.variables[owner[column]],
            column - np.searchsorted(owner, owner[column]),
        )
        unit = target_encoding.get("target_scale", 1.0) / variable.scale[offset]
        for response in range(slopes.estimates.shape[1]):
            records.append(
                {
                    "variable": variable.name,
                    "level": None if variable.levels is None else str(variable.levels[offset + 1]),
                    "reference": None if variable.levels is None else str(variable.levels[0]),
                    "class": None if classes is None else str(classes[response + 1]),
                    "coef": float(unit * slopes.estimates[row, response]),
                    "low": float(unit * slopes.lower[row, response]),
                    "high": float(unit * slopes.upper[row, response]),
                }
            )
    return records


def _write_verdict(
    selection: Selection, options: FitOptions, env_labels: pd.Index, get_names: Any
) -> str:
    """Return the report's first paragraph: the causes, undecided columns and test result."""
    test, status = selection.test, selection.status
    selected = format_names(get_names(selection.support)) or "no variable"
    pvalue = f"p = {test.pvalue:.2g}" if test.pvalue else "p < 1e-300"
    if selection.is_identity:
        return (
            f"The target is an exact linear function of {selected}. That identity says nothing "
            "about causes; leave out the columns that define the target."
        )
    if status == result.NOT_INVARIANT:
        return _explain_failure(selection, options, env_labels, selected, pvalue)
    if status == result.TOO_ALIKE:
        return (
            "The environments are too alike to tell causes from effects, so no cause is claimed. "
            f"The set kept is only the best predictor: {selected}."
        )
    fit = _describe_fit(selection, pvalue)
    if not selection.selects_causes:
        return f"Invariant set: {selected}. {fit}"

    support, probabilities = selection.support, selection.columns["cause_probability"]
    is_established = support & (probabilities >= ESTABLISHED_PROBABILITY)
    is_likely = support & ~is_established & selection.is_oriented & (probabilities > 0.5)
    masks = {
        "Established causes": is_established,
        "Likely causes, not established": is_likely,
        "Undecided, and kept": support & ~is_established & ~is_likely,
        "Undecided, and left out": selection.columns["role"] == result.UNDECIDED,
    }
    sentences = [] if is_established.any() else ["No cause is established."]
    sentences += [
        f"{label}: {format_names(get_names(mask))}." for label, mask in masks.items() if mask.any()
    ]
    if status == result.AMBIGUOUS:
        sentences.append("The data cannot decide the set of causes.")
    return " ".join([*sentences, fit])


def _describe_fit(selection: Selection, pvalue: str) -> str:
    """Return a sentence on a fit that passes the invariance test, or nearly does."""
    if selection.env_intercepts and not selection.support.any():
        return "The intercept differs by environment, and there is no slope to test."
    subject = "The slopes are" if selection.env_intercepts else "The fit is"
    ending = ", and the intercept differs by environment." if selection.env_intercepts else "."
    if selection.test.passes:
        return f"{subject} invariant ({pvalue}){ending}"
    return (
        f"{subject} approximately invariant (the exact test fails, {pvalue}, but the mean gap "
        f"is only {selection.test.mean_gap:.1%} of the residual variance){ending}"
    )


def _explain_failure(
    selection: Selection, options: FitOptions, env_labels: pd.Index, selected: str, pvalue: str
) -> str:
    """Return the verdict for a set that is not invariant, naming the worst environment."""
    worst = format_names(env_labels[[np.argmax(selection.test.gaps)]])
    if options.gamma is not None:
        return (
            f"The set chosen at gamma = {options.gamma:g} is not invariant ({pvalue}), most of all "
            f"in environment {worst}. Do not read it as causes: {selected}."
        )
    if selection.outlier_environments is not None:
        return (
            f"No invariant set was found ({pvalue}). The target's own mechanism, or a cause that "
            "is not in the table, differs in environment "
            f"{format_names(env_labels[selection.outlier_environments])}. "
            f"The other environments agree on {selected}."
        )
    where = (
        f"most in environment {worst}"
        if len(env_labels) > 2
        else f"between environments {format_names(env_labels)}"
    )
    return (
        f"No invariant set was found ({pvalue}). The target's relation to the variables differs "
        f"{where}. The nearest set is not to be read as causes: {selected}."
    )


def _list_notes(
    selection: Selection, table: EncodedTable, get_names: Any
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the notes on the fit, and short remarks by column name."""
    notes, remarks = [], {name: [reason] for name, reason in table.set_aside.items()}
    makes_claim = selection.status not in result.STATUSES_WITHOUT_CLAIMS
    if selection.selects_causes and makes_claim and not selection.is_identity:
        is_open = selection.columns["cause_probability"] < ESTABLISHED_PROBABILITY
        if untested := get_names(is_open & selection.support & selection.is_oriented):
            notes.append(
                f"Not established: {format_names(untested)} may only share a hidden cause with "
                "the target, or be a proxy for a cause. An environment that changes such a "
                "column's mean or spread, and not the target's own equation, would decide it."
            )
        if unoriented := get_names(is_open & ~selection.is_oriented):
            notes.append(
                f"Undecided: {format_names(unoriented)} may or may not be in the target's "
                "equation. An environment that intervenes on such a column, and on little else, "
                "would decide it."
            )
    unbounded = table.sample.owner[
        selection.slopes.columns[np.isnan(selection.slopes.lower).any(1)]
    ]
    if separating := get_names(np.isin(range(len(table.variables)), unbounded)):
        notes.append(
            f"The classes are separated, or nearly so, by {format_names(separating)}. The data do "
            "not bound such a log-odds, so it has no interval."
        )
    if selection.repeats_units:
        notes.append(
            "The same units seem to appear in several environments, so the rows are not "
            "independent and the p-values are not valid. Pass the units as groups."
        )
    if table.set_aside:
        by_reason = [
            f"{format_names([n for n, r in table.set_aside.items() if r == reason])} ({reason})"
            for reason in dict.fromkeys(table.set_aside.values())
        ]
        notes.append(f"Set aside: {'; '.join(by_reason)}.")
    for pair in selection.collinear_pairs:
        first, second = (table.variables[variable].name for variable in pair)
        notes.append(f"{first!r} and {second!r} are interchangeable: either could be the cause.")
        remarks.setdefault(first, []).append(f"interchangeable with {second}")
        remarks.setdefault(second, []).append(f"interchangeable with {first}")
    for name in (name for name in get_names(selection.support) if name in table.untestable):
        remarks.setdefault(name, []).append("invariance cannot be tested")
        notes.append(
            f"{name!r} {table.untestable[name]}, so its invariance cannot be tested, and it can "
            "make other variables look invariant."
        )
    if (better := selection.better_predictor) is not None:
        notes.append(
            'To predict only, use select="invariant". It adds '
            f"{format_names(get_names(better.support & ~selection.support))}, "
            "which no environment perturbs, and lowers the loss by "
            f"{1 - better.fit.risk / selection.test.fit.risk:.0%}."
        )
    if not selection.selects_causes and makes_claim:
        notes.append(
            "An invariant set can hold effects of the target that no environment perturbs."
        )
    return notes, remarks
