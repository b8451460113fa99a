"""``fairacic acic``: a study that is stored in one file between experiments."""

from __future__ import annotations

import json
import sys
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairacic.cli.options import add_encoding_option, parse_column_name
from fairacic.cli.plot_files import save_plot, validate_plot_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fairacic.acic import ACIC

COLUMN: dict[str, Any] = {"type": parse_column_name, "metavar": "COL"}
COLUMN_LIST: dict[str, Any] = {**COLUMN, "nargs": "+", "default": []}
PAIR: dict[str, Any] = {"type": parse_column_name, "nargs": 2, "action": "append", "default": []}


def register(commands: Any) -> None:
    """Add the command and its four subcommands."""
    description = "find each variable's effect on a target, with few experiments"
    parser = commands.add_parser("acic", help=description, description=description)
    subcommands = parser.add_subparsers(required=True, metavar="STEP")

    def add_subcommand(name: str, run: Any, description: str) -> ArgumentParser:
        parser = subcommands.add_parser(name, help=description, description=description)
        parser.set_defaults(run=run)
        if run is not start_study:
            parser.add_argument("study", type=Path, metavar="STUDY", help="the study's JSON file")
        return parser

    description = "begin a study from a table of observations"
    _add_start_options(add_subcommand("start", start_study, description))

    description = "print the variable to experiment on, or nothing when the study is over"
    add = add_subcommand("next", print_next_experiment, description).add_argument
    add("--budget", type=float, metavar="X", help="plan within this cost (with no costs, trials)")

    parser = add_subcommand("tell", add_trials, "add the trials of one experiment")
    parser.add_argument("variable", **COLUMN, help="the variable that was set")
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="its column, the target's, and any others recorded"
    )
    add_encoding_option(parser)

    add = add_subcommand("report", print_report, "print the effects known so far").add_argument
    add("--json", action="store_true", help="print a list of records")
    add("--plot", type=Path, metavar="PNG", help="also draw the effects and graph")


def _add_start_options(parser: ArgumentParser) -> None:
    """Add the arguments of ``fairacic acic start`` to ``parser``."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV, TSV, Parquet or Excel file")
    add("--target", required=True, **COLUMN, help="the outcome's column")
    add("--study", required=True, type=Path, metavar="STUDY", help="the JSON file to create")
    add("--graph", type=Path, metavar="FILE", help="a PAG, such as A o-> B (default: learn it)")
    add("--dag", type=Path, metavar="FILE", help="a causal DAG: A -> B, dagitty, DOT or Tetrad")
    add("--columns", **COLUMN_LIST, help="use only these columns")
    add("--exclude", **COLUMN_LIST, help="leave these out")
    add("--categorical", **COLUMN_LIST, help="read these columns of numbers as categories")
    add("--missing", choices=["error", "drop"], default="error", help="on incomplete rows (error)")
    add("--randomized", **COLUMN_LIST, help="these were assigned at random in the observations")
    add("--order", **COLUMN_LIST, help="earliest first; A,B is one stage")
    add("--require", **PAIR, metavar=("A", "B"), help="A is a direct cause of B; may be repeated")
    add("--forbid", **PAIR, metavar=("A", "B"), help="A is no direct cause of B; may be repeated")
    add("--settable", nargs="*", **COLUMN, help="ask only for these")
    add("--min-effect", type=float, metavar="X", help="the smallest effect that matters, per unit")
    add("--cost", **PAIR, metavar=("COL", "X"), help="of one trial of COL (1); may be repeated")
    strategies = ["greedy", "random"]
    add("--strategy", choices=strategies, default="greedy", help="to pick experiments (greedy)")
    add("--margin", type=float, default=0.1, help="without --min-effect, in standard units (0.1)")
    add("--seed", type=int, default=0, help="for every random choice (0)")
    add_encoding_option(parser)


def start_study(args: Namespace) -> None:
    """Create the study file."""
    from fairacic import tables
    from fairacic.acic import ACIC, ContradictionWarning
    from fairacic.graphs import Knowledge
    from fairacic.storage import lock_file

    _check_path_is_free(args.study)
    if args.target in args.exclude:
        raise ValueError(f"{args.target!r} is the target, so it cannot be excluded.")
    columns = [*args.columns, args.target] if args.columns else None
    table = tables.read_tables([args.file], columns, args.exclude, args.categorical, args.encoding)

    def match(*names: str) -> list[str]:
        return tables.match_column_names(table.columns, names)

    match(*args.categorical)
    stages = (
        [stage] if stage in table else map(parse_column_name, stage.split(","))
        for stage in args.order
    )
    knowledge = Knowledge(
        order=[match(*stage) for stage in stages],
        required=[match(*pair) for pair in args.require],
        forbidden=[match(*pair) for pair in args.forbid],
        randomized=match(*args.randomized),
    )
    try:
        with warnings.catch_warnings(action="ignore", category=ContradictionWarning):
            study = ACIC(
                table,
                match(args.target)[0],
                graph=_read_graph_text(args.graph, args.encoding),
                dag=_read_graph_text(args.dag, args.encoding),
                settable=None if args.settable is None else match(*args.settable),
                random_state=args.seed,
                knowledge=knowledge,
                min_effect=args.min_effect,
                costs={match(name)[0]: _parse_cost(text) for name, text in args.cost} or None,
                missing=args.missing,
                strategy=args.strategy,
                margin=args.margin,
            )
    except ValueError as error:
        raise ValueError(str(error).replace('missing="drop"', "--missing drop")) from None
    progress = _describe_progress(study)
    with lock_file(args.study):
        _check_path_is_free(args.study)
        study.save(args.study)
    _log(f"Started {args.study} from {study.row_count} rows. {progress}", *study.data_notes)
    if hidden := [name for name in study.graph.nodes if name not in table]:
        _log(f"These nodes are not columns, so they are hidden: {tables.format_names(hidden)}.")
    _log_contradictions(study)


def print_next_experiment(args: Namespace) -> None:
    """Print the next variable to standard output, and its design to standard error."""
    from fairacic.acic import ACIC
    from fairacic.acic.report import format_number

    study = ACIC.load(args.study)
    plan = study.plan(args.budget)
    if plan.empty:
        reason = "is of use" if study.ask() is None else "fits the budget"
        _log(f"No further experiment {reason}. {_describe_progress(study)}")
        return
    name, (low, high, trials, *extras) = plan.index[0], plan.iloc[0]
    print(name)
    if isinstance(high, tuple):
        arms = f"each of {', '.join([low, *high])} in equal random shares"
    else:
        low, high = (value if isinstance(value, str) else f"{value:.12g}" for value in (low, high))
        arms = f"{low} in a random half and to {high} in the rest"
    _log(
        f"Run {trials:.0f}{' more' * (name in study.experiments)} trials: set {name} to {arms}, "
        f"and record {study.target} and any other columns that you can."
    )
    if extras:
        cost, effect = map(format_number, extras)
        _log(f"They cost {cost}, and detect an effect of {effect} with 80% power.")
    if len(plan) > 1:
        _log(f"After it, best first: {', '.join(plan.index[1:])}.")


def add_trials(args: Namespace) -> None:
    """Add a file of trials to the study, or change nothing."""
    from fairacic import tables
    from fairacic.acic import ACIC, ContradictionWarning
    from fairacic.storage import lock_file

    args.study.stat()  # so that a mistyped path gets no lock file
    with lock_file(args.study):  # a concurrent command waits, and then reads this one's result
        study = ACIC.load(args.study)
        columns, old_note_count = [*study.variables, study.target], len(study.data_notes)
        name = study.check_variable(*tables.match_column_names(columns, [args.variable]))
        table = tables.read_table(args.file, labels=study.levels, encoding=args.encoding)
        file_notes, table = table.attrs["notes"], tables.match_column_case(table, columns)
        tables.select_columns(table, [name, study.target])
        observed = table[[column for column in columns if column in table]]
        with warnings.catch_warnings(action="ignore", category=ContradictionWarning):
            study.tell(name, table[name], table[study.target], observed)
        study.save(args.study)
    _log(*file_notes, *study.data_notes[old_note_count:])
    if others := [column for column in observed if column not in (name, study.target)]:
        _log(f"Also recorded: {', '.join(others)}.")
    effects, notes = study.effects(), study.notes()
    for item in [f"{name}[{level}]" for level in study.levels.get(name, ())[1:]] or [name]:
        status = effects.loc[item, "status"]
        _log(f"{item}: {status}, from {study.experiments[name]} trials. {notes[item]}")
    _log(_describe_progress(study))


def print_report(args: Namespace) -> None:
    """Print the effects as text or as JSON, and draw them if asked."""
    from fairacic.acic import ACIC

    study = ACIC.load(args.study)
    if args.plot is not None:
        validate_plot_path(args.plot, [args.study])
        save_plot(_draw_report(study), args.plot)
    if args.json:
        effects, assumptions = study.effects(), study.assumptions
        table = effects.assign(
            margin=study.margins,
            support=study.support,
            note=study.notes(),
            assumes=[[s for s in assumptions if name in assumptions[s]] for name in effects.index],
            observations=study.row_count,
        )
        table = table.reset_index().astype(object)
        records = table.where(table.notna(), None).to_dict("records")
        print(json.dumps(records, indent=2, default=sorted))
        _log(*study.data_notes)
    else:
        print(study)
    _log_contradictions(study)


def _check_path_is_free(path: Path) -> None:
    """Raise ValueError if ``path`` exists."""
    if path.exists():
        raise ValueError(f"{path} already exists; choose another name or delete it first.")


def _parse_cost(text: str) -> float:
    """Return the number in a ``--cost`` argument, or raise ValueError."""
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"--cost takes a column and a number; got {text!r}.") from None


def _read_graph_text(path: Path | None, encoding: str | None) -> str | None:
    """Return a graph file's text, with its names normalized as a table's header is."""
    from fairacic.tables import read_text

    if path is None:
        return None
    return "\n".join(map(parse_column_name, read_text(path, encoding).splitlines()))


def _draw_report(study: ACIC) -> Figure:
    """Return a forest plot of the effects, above the graph if it has at most 50 nodes."""
    from matplotlib.figure import Figure

    from fairacic.plot.acic import forest, learned_graph

    graph_height = min(3.0 + 0.3 * len(study.graph.nodes), 9)
    heights = [1.8 + 0.3 * len(study.margins)] + [graph_height] * (len(study.graph.nodes) <= 50)
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)
    for draw, panel in zip((forest, learned_graph), panels.flat, strict=False):
        draw(study, panel.subplots())
    return figure


def _describe_progress(study: ACIC) -> str:
    """Return a sentence that counts the settled effects, and says what blocks the rest."""
    is_pending = study.effects()["status"] == "pending"
    text = f"{(~is_pending).sum()} of {len(is_pending)} effects are settled"
    planned = study.plan().index
    if inconclusive := [name for name in planned if name in study.experiments]:
        return f"{text}, but more trials are needed for {', '.join(inconclusive)}."
    return text + ("; the rest cannot be set." if is_pending.any() and planned.empty else ".")


def _log_contradictions(study: ACIC) -> None:
    """Write the study's contradictions to standard error."""
    _log(*(f"Warning, {name}: {note}" for name, note in study.contradictions.items()))


def _log(*messages: str) -> None:
    """Write each message as a line to standard error."""
    sys.stderr.writelines(f"{message}\n" for message in messages)
