"""``fairacic reproduce``: rerun the papers' simulations."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairacic.cli.plot_files import save_plot
from fairacic.studies import ON_REQUEST, STUDIES, find

if TYPE_CHECKING:
    import pandas as pd

    from fairacic.studies.runner import Study

# How the table and the provenance record that this command writes begin.
FILE_SIGNATURES = {
    ".csv": re.compile(rb"method,n,replication,.*,seconds,failure\r?\n"),
    ".json": re.compile(rb'\{\s*"command": "fairacic reproduce '),
}


def register(commands: Any) -> None:
    """Add the subcommand's parser to ``commands``, an argparse subparsers action."""
    parser = commands.add_parser(
        "reproduce",
        help="rerun the papers' simulations",
        description="Rerun the papers' simulations, and write STUDY.csv, STUDY.png and STUDY.json. "
        "An interrupted run resumes when the command is given again.",
    )
    add = parser.add_argument
    names = f"any of {', '.join(STUDIES)} (default: all but {', '.join(ON_REQUEST)})"
    add("studies", nargs="*", metavar="STUDY", help=names)
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="(default: results)")
    add("--replications", type=int, metavar="N", help="for each size (default: the study's own)")
    add("--methods", nargs="+", metavar="NAME", help="run only these methods")
    add("--jobs", type=int, default=-1, metavar="N", help="processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="send the work to this Dask scheduler")
    add(
        "--store",
        action="store_true",
        help="also replace the rerun methods' rows in the package's stored results",
    )
    parser.set_defaults(run=run_studies)


def run_studies(arguments: argparse.Namespace) -> int:
    """Run the requested studies and write their files. Return 1 if any fit failed, else 0."""
    from fairacic.studies import runner

    if arguments.jobs < 1 and arguments.jobs != -1:
        raise ValueError(f"--jobs must be at least 1; got {arguments.jobs}.")
    if arguments.store and arguments.replications is not None:
        raise ValueError("--store needs every replication, so it cannot go with --replications.")
    studies, output_directory = _select_studies(arguments), arguments.out
    for study in studies:
        _check_output_files(output_directory, study.name)
    any_failed = False
    with _use_scheduler(arguments.scheduler):
        for study in studies:
            checkpoint_directory = output_directory / "checkpoints" / study.name
            frame = runner.run(study, checkpoint_directory, arguments.jobs, progress=True)
            _write_output_files(study, frame, output_directory)
            failure_count = int(frame["failure"].notna().sum())
            if arguments.store and failure_count:
                print(f"Not storing {study.name}, because some fits failed.", file=sys.stderr)
            elif arguments.store:
                _update_stored_results(study.name, frame)
            any_failed |= failure_count > 0
            path = output_directory / f"{study.name}.csv"
            print(f"{path}: {len(frame)} rows, {failure_count} failed", flush=True)
    return int(any_failed)


def _select_studies(arguments: argparse.Namespace) -> list[Study]:
    """Return the requested studies, restricted to the requested methods and replications.

    A study whose data is missing is an error if it was named, and is otherwise skipped.
    """
    names = arguments.studies or [name for name in STUDIES if name not in ON_REQUEST]
    studies = [find(name) for name in dict.fromkeys(names)]
    available = dict.fromkeys(name for study in studies for name in study.method_names)
    requested = arguments.methods or available
    if unknown := [name for name in requested if name not in available]:
        raise ValueError(f"There is no method {unknown[0]!r}; choose from {', '.join(available)}.")
    selected = []
    for study in studies:
        methods = [name for name in study.method_names if name in requested]
        if not methods:
            continue
        try:
            if study.inputs:
                study.inputs()
        except ValueError as error:
            if arguments.studies:
                raise
            print(f"Skipping {study.name}. {error}", file=sys.stderr)
        else:
            selected.append(study.only(methods, replications=arguments.replications))
    return selected


def _check_output_files(output_directory: Path, name: str) -> None:
    """Raise ValueError if an output path of study ``name`` holds anything but an earlier output.

    The figure has no signature, so it counts as an earlier output if the record beside it does.
    """
    for suffix, signature_suffix in (".json", ".json"), (".csv", ".csv"), (".png", ".json"):
        path = output_directory / f"{name}{suffix}"
        if os.path.lexists(path) and not _has_signature(path.with_suffix(signature_suffix)):
            raise ValueError(
                f"{path} exists and was not written by this command. "
                "Move it, or choose another directory with --out."
            )


def _has_signature(path: Path) -> bool:
    """Return whether ``path`` is a table or a provenance record written by this command."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(FILE_SIGNATURES[path.suffix].match(file.read(4096)))


def _write_output_files(study: Study, frame: pd.DataFrame, output_directory: Path) -> None:
    """Write a study's table, provenance record and figure."""
    from fairacic.plot.studies import overview
    from fairacic.studies import stored

    _check_output_files(output_directory, study.name)  # again, since a run can take hours
    stored.store(study.name, frame, _format_command(study), output_directory)
    figure = overview(frame, study.measures, study.statistic, study.axis)
    save_plot(figure, output_directory / f"{study.name}.png")


def _update_stored_results(name: str, frame: pd.DataFrame) -> None:
    """Replace the rows of the methods in ``frame`` in the package's table for study ``name``."""
    from fairacic.studies import runner, stored

    study, rows, earlier_runs = find(name), frame.to_dict("records"), []
    other_methods = [method for method in study.method_names if method not in set(frame["method"])]
    if other_methods and (stored.RESULTS / f"{name}.csv").exists():
        table = stored.load(name)
        retained = table[table["method"].isin(other_methods)]
        rows += retained.to_dict("records")
        earlier_runs = stored.list_runs(name, list(retained["method"].unique()))
    merged = runner.build_table(study, rows)
    merged.attrs = frame.attrs
    command = _format_command(study.only(list(merged["method"].unique())))
    stored.store(name, merged, command, earlier_runs=earlier_runs)


def _format_command(study: Study) -> str:
    """Return the shortest command that gives this study's table."""
    full_study, words = find(study.name), ["fairacic", "reproduce", study.name]
    if study.replications != full_study.replications:
        words += ["--replications", str(study.replications)]
    if study.methods != full_study.methods:
        words += ["--methods", *(method.name for method in study.methods)]
    return shlex.join(words)


@contextmanager
def _use_scheduler(address: str | None) -> Iterator[None]:
    """Make joblib use the Dask scheduler at ``address``, or local processes if it is None."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install distributed.") from None
    with Client(address, timeout=10), joblib.parallel_config("dask"):
        yield
