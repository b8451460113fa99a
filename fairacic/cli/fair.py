"""``fairacic fair``: find the direct causes of a column, in one or more files."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairacic.cli.options import add_encoding_option, parse_column_name
from fairacic.cli.plot_files import save_plot, validate_plot_path

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from fairacic.fair.result import FitResult

COLUMN_OPTIONS = ("target", "env", "groups", "weights")
# The library's parameters as they appear in its messages, and the options that set them.
OPTION_SPELLINGS = {
    "env_kind='continuous'": "--continuous",
    'missing="drop"': "--missing drop",
    'select="invariant"': "--select invariant",
    "as groups": "with --groups",
    "sample_weight": "--weights",
}


def register(commands: Any) -> None:
    """Add the command to the subparsers ``commands``."""
    parser = commands.add_parser(
        "fair",
        help="find the direct causes of a target, from data in several environments",
        description="Find the direct causes of a target, from data in several environments. "
        "A text or two-valued target is treated as a class.",
    )
    add = parser.add_argument
    column: dict[str, Any] = {"type": parse_column_name, "metavar": "COL"}
    add("files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV, Parquet or Excel tables")
    add("--target", required=True, **column, help="the column to explain")
    add("--env", **column, help="the column of environments (default: each file is one)")
    add("--columns", nargs="+", **column, help="the candidates (default: all other columns)")
    add("--exclude", nargs="+", default=[], **column, help="columns to leave out")
    add("--groups", **column, help="the unit, such as a person, that several rows share")
    add("--weights", **column, help="each row's weight; an integer counts as that many rows")
    add("--missing", choices=["error", "drop"], default="error", help="for incomplete rows (error)")
    add("--continuous", action="store_true", help="--env is a measurement, not a label")
    estimands, intercepts = ["causes", "invariant"], ["auto", "shared", "per_env"]
    add(
        "--select", choices=estimands, default="causes", help="invariant is for prediction (causes)"
    )
    add("--intercept", choices=intercepts, default="auto", help="the target's baseline (auto)")
    kinds = ["auto", "linear", "additive", "interactions", "additive-mlp", "mlp"]
    add("--predictor", choices=kinds, default="auto", help="the form of the relation (auto)")
    add("--gamma", type=float, help="a fixed gamma, which gives the paper's estimator")
    add("--loss", choices=["squared", "huber", "absolute"], help="for a numeric target")
    add("--predict", type=Path, metavar="FILE", help="print predictions for this table, as CSV")
    add("--json", action="store_true", help="print one JSON object")
    add("--plot", type=Path, metavar="PNG", help="save a plot of slopes, path and residuals")
    add("--save", type=Path, metavar="MODEL", help="save the fitted model to this file")
    add_encoding_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Fit the files, and print the report or the predictions."""
    _validate_arguments(arguments)
    from dataclasses import replace

    from fairacic import tables
    from fairacic.fair.fitting import fit_model
    from fairacic.fair.report import format_report

    X, vectors, file_notes = _read_inputs(arguments)
    text_names = [name for name, column in X.items() if not tables.is_numeric_column(column)]
    new_table = None
    if arguments.predict:
        new_table = tables.read_table(
            arguments.predict, labels=text_names, encoding=arguments.encoding
        )
        file_notes += new_table.attrs["notes"]
    parameters = _build_parameters(arguments, vectors["target"])
    try:
        result = fit_model(
            parameters,
            X,
            *(vectors.get(option) for option in COLUMN_OPTIONS),
            is_classifier="loss" not in parameters,
        )
    except ValueError as error:
        raise ValueError(_spell_options(str(error))) from None
    result = replace(result, notes=[*file_notes, *map(_spell_options, result.notes)])
    labelled = [
        vectors["target"],
        *([vectors["env"]] if arguments.env else []),
        *(X[name] for name in text_names),
    ]
    for warning in (
        warning for column in labelled for warning in tables.find_label_warnings(column)
    ):
        print(f"Note: {warning}", file=sys.stderr)
    if arguments.save:
        from fairacic.fair.serialization import save_model

        save_model(arguments.save, parameters, result)
    predictions = (
        None
        if new_table is None
        else _predict_table(result, new_table, arguments, vectors["target"].name)
    )
    if arguments.plot:
        save_plot(_draw_fit(parameters, result, X, vectors), arguments.plot)
    if arguments.json:
        print(
            json.dumps(_replace_non_finite(_build_record(result, predictions)), ensure_ascii=False)
        )
    elif predictions is None:
        print(format_report(result))
    else:
        print(format_report(result), end="\n\n", file=sys.stderr)
        tables.write_csv(predictions, sys.stdout)


def _validate_arguments(arguments: argparse.Namespace) -> None:
    """Refuse contradictory options and unwritable outputs, before any file is read."""
    for option in COLUMN_OPTIONS[1:]:
        if getattr(arguments, option) == arguments.target:
            raise ValueError(f"--{option} and --target must be different columns.")
    if {getattr(arguments, option) for option in COLUMN_OPTIONS} & set(arguments.exclude):
        raise ValueError(
            "--exclude cannot leave out the column of --target, --env, --groups or --weights."
        )
    if arguments.continuous and not arguments.env:
        raise ValueError("--continuous needs --env, the column that measures the environment.")
    if len(arguments.files) == 1 and not arguments.env:
        raise ValueError(
            "FAIR needs two environments: give one file for each, or name their column with --env."
        )
    if arguments.plot:
        validate_plot_path(arguments.plot, [*arguments.files, *filter(None, [arguments.predict])])
    if arguments.save:
        _validate_model_path(arguments.save, arguments.plot)


def _validate_model_path(path: Path, plot_path: Path | None) -> None:
    """Refuse a --save path that cannot be written, or that holds anything but a model file."""
    from fairacic.fair.serialization import is_model_file

    if plot_path and path.resolve() == plot_path.resolve():
        raise ValueError("--save and --plot must name different files.")
    if path.exists() and not (path.is_file() and is_model_file(path)):
        raise ValueError(f"--save would overwrite {path}, which is not a model file.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"--save cannot write {path}: its directory is missing or read-only.")


def _read_inputs(arguments: argparse.Namespace) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """Return the candidates, the column of each of `COLUMN_OPTIONS`, and notes on skipped lines."""
    from fairacic.tables import match_column_names, read_tables

    names = {
        option: getattr(arguments, option)
        for option in COLUMN_OPTIONS
        if getattr(arguments, option)
    }
    columns = [*names.values(), *arguments.columns] if arguments.columns else None
    labels = [
        name
        for option, name in names.items()
        if option == "groups" or (option == "env" and not arguments.continuous)
    ]
    table = read_tables(
        arguments.files, columns, arguments.exclude, labels, encoding=arguments.encoding
    )
    headers = match_column_names(table.columns, names.values())
    if headers[0] in headers[1:]:
        raise ValueError("--target must differ from --env, --groups and --weights.")
    if table.shape[1] == len(set(headers)):
        raise ValueError(f"No column is left to explain {arguments.target!r}.")
    vectors = {option: table[header] for option, header in zip(names, headers, strict=True)}
    if vectors["target"].dtype.kind == "f" and vectors["target"].nunique() == 2:
        vectors["target"] = vectors["target"].convert_dtypes()  # the class is 1, not 1.0
    vectors.setdefault("env", table.index.get_level_values("file").to_series(table.index))
    return table.drop(columns=headers), vectors, list(table.attrs["notes"])


def _build_parameters(arguments: argparse.Namespace, y: pd.Series) -> dict[str, Any]:
    """Return the parameters of FAIRRegressor or, without "loss", of FAIRClassifier."""
    from fairacic.fair.options import DEFAULT_PARAMETERS
    from fairacic.tables import is_numeric_column, to_float_array

    parameters = DEFAULT_PARAMETERS | {
        **{
            name: getattr(arguments, name)
            for name in ("predictor", "select", "intercept", "missing")
        },
        "gamma": "auto" if arguments.gamma is None else arguments.gamma,
        "env_kind": "continuous" if arguments.continuous else "labels",
        "refit": bool(arguments.predict or arguments.save) or "mlp" in arguments.predictor,
    }
    if is_numeric_column(y) and (len(set(to_float_array(y.dropna()))) != 2 or arguments.loss):
        return parameters | {"loss": arguments.loss or "squared"}
    if arguments.loss:
        raise ValueError(f"--loss needs a numeric target, and {y.name!r} holds classes.")
    del parameters["loss"]
    return parameters


def _spell_options(message: str) -> str:
    """Replace the library's parameters in ``message`` by the command's options."""
    for parameter, option in OPTION_SPELLINGS.items():
        message = message.replace(parameter, option)
    return message


def _predict_table(
    result: FitResult, table: pd.DataFrame, arguments: argparse.Namespace, target: str
) -> pd.DataFrame:
    """Return the predictions for ``table``, and for classes their probabilities."""
    import pandas as pd

    from fairacic.fair.fitting import validate_frame
    from fairacic.tables import match_column_case

    try:
        table = validate_frame(match_column_case(table, result.names), min_rows=1)
        columns = {target: result.predict(table)}
    except ValueError as error:
        raise ValueError(f"Cannot predict for {arguments.predict}: {error}") from None
    if result.classes is not None:
        names = [f"P({label})" for label in result.classes]
        columns |= dict(zip(names, result.predict_proba(table).T, strict=True))
    return pd.DataFrame(columns)


def _build_record(result: FitResult, predictions: pd.DataFrame | None) -> dict[str, Any]:
    """Return the object that --json prints."""
    from fairacic.fair.report import build_summary

    intercepts = result.compute_env_intercepts()
    record = {
        "verdict": result.verdict,
        "status": result.status,
        "selected": result.selected,
        "gamma": result.gamma,
        "invariance_pvalue": result.invariance_pvalue,
        "predictor": result.function_class,
        "rows": result.row_count,
        "method": result.method,
        "notes": result.notes,
        "variables": build_summary(result).reset_index().to_dict("records"),
        "slopes": result.slopes,
        "env_intercepts": dict(
            zip(map(str, intercepts.index), intercepts.to_numpy().tolist(), strict=True)
        ),
    }
    if result.classes is not None:
        record["classes"] = result.classes.tolist()
    if predictions is not None:
        record["predictions"] = predictions.iloc[:, 0].tolist()
        if "classes" in record:
            record["probabilities"] = predictions.iloc[:, 1:].to_numpy().tolist()
    return record


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _draw_fit(
    parameters: dict[str, Any], result: FitResult, X: pd.DataFrame, vectors: dict[str, Any]
) -> Figure:
    """Return the overview figure of ``result``."""
    from fairacic.fair.estimators import build_estimator
    from fairacic.plot.fair import draw_overview

    model, y, env = build_estimator(parameters, result), vectors["target"], vectors["env"]
    is_usable = y.notna() & env.notna()
    for variable in result.variables:  # --missing drop can leave rows and levels that the fit lacks
        column = X[variable.name]
        is_usable &= column.notna() if variable.levels is None else column.isin(variable.levels)
    return draw_overview(model, X[is_usable], y[is_usable], env[is_usable])
