"""Time every feature at a small size, the usual size and ten times that, with its peak memory.

Run with ``python -m benchmarks.suite [WORD...]``, on Linux. With words, only the features whose
names contain all of them are measured and stored again. Each case runs in a process of its own,
on one thread, beside its peer if it has one.
"""

import compileall
import contextlib
import gc
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import causalicp
import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.FCI import fci
from threadpoolctl import threadpool_limits

from fairacic import ACIC, FAIRClassifier, FAIRRegressor, acic, graphs
from fairacic.studies.acic_design import random_design
from fairacic.studies.designs import linear_model, nonlinear_model
from fairacic.studies.stored import load, store
from fairacic.tables import read_table

SEED = 808
TRIAL_COUNT = 500
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
ResourceUsage = namedtuple("ResourceUsage", ["seconds", "megabytes"])
# A process inherits its parent's peak memory, so each command is started by this small one.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


# Data. A FAIR sample is (X, y, env), with n rows in each environment.


def sample_linear(n=2000, d=70, environments=2):
    return linear_model(SEED, d, environments).sample(n, SEED)


def sample_nonlinear(n):
    return nonlinear_model(SEED, "m2").sample(n, SEED)


def sample_with_category(level_count):
    X, y, env = sample_linear(5000, 15)
    group = np.random.default_rng(SEED).integers(level_count, size=len(y))
    return pd.DataFrame(X).assign(group=pd.Categorical(group)), y + np.sin(group), env


def sample_with_classes(n):
    X, y, env = sample_linear(n, 15)
    return X, y > np.median(y), env


def sample_with_missing_values(n):
    X, y, env = sample_linear(n, 15)
    return np.where(np.random.default_rng(SEED).random(X.shape) < 0.01, np.nan, X), y, env


def sample_with_noise_columns(column_count):
    """Return 1,600 rows of a model with 15 variables, among independent columns."""
    X, y, env = sample_linear(800, 15)
    noise = np.random.default_rng(SEED).normal(size=(len(y), column_count - X.shape[1]))
    return np.c_[X, noise], y, env


def sample_small_environments(environment_count):
    """Split the two environments of a model into many of 20 rows, each with its own intercept."""
    X, y, _ = sample_linear(10 * environment_count, 15)
    env = np.arange(len(y)) // 20
    return X, y + np.random.default_rng(SEED).normal(size=environment_count)[env], env


def draw_design(nodes=15, degree=4.2):
    return random_design(SEED, nodes=nodes, hidden=nodes // 5, density=degree / (nodes - 1))


def get_temporary_path(name):
    return Path(TEMPORARY_DIRECTORY.name, name)


def write_table(table, name):
    table.to_csv(path := get_temporary_path(name), index=False, float_format="%.5g")
    return path


def write_sample(sample, name="fair.csv", **extra_columns):
    X, y, env = sample
    return write_table(pd.DataFrame(X).add_prefix("x").assign(y=y, site=env, **extra_columns), name)


# Cases. Each returns a call to measure, or a call and its peer's.


def prepare_fit(sample, estimator=FAIRRegressor, **parameters):
    return partial(estimator(**parameters).fit, *sample)


def prepare_linear_fit(sample):
    return prepare_fit(sample, predictor="linear")


def prepare_icp_comparison(n):
    X, y, env = sample = sample_linear(n, 12)
    environments = [np.c_[X, y][env == index] for index in (0, 1)]
    return prepare_linear_fit(sample), partial(causalicp.fit, environments, 12)


def prepare_weighted_grouped_fit(n):
    rows = np.arange(2 * n)
    return partial(prepare_fit(sample_linear(n, 15)), groups=rows // 4, sample_weight=1 + rows % 3)


def prepare_saved_prediction(row_count):
    X, y, env = sample_nonlinear(500)
    model, path = FAIRRegressor().fit(X, y, env), get_temporary_path("model.json")
    new_rows = np.resize(X, (row_count, X.shape[1]))

    def save_load_and_predict():
        model.save(path)
        FAIRRegressor.load(path).predict(new_rows)

    return save_load_and_predict


def prepare_study(design, row_count=5000, observed=(), **parameters):
    """Return a call that runs a study until no experiment is left."""
    table = design.model.sample(row_count, SEED)
    return lambda: design.run(
        ACIC(table, design.target, **parameters), TRIAL_COUNT, SEED, observed=observed
    )


def prepare_study_with_graph(design, row_count=5000):
    return prepare_study(design, row_count, graph=design.pag)


def prepare_study_with_dag(nodes):
    design = draw_design(nodes, 3)
    return prepare_study(design, dag=graphs.to_dot(design.model.graph))


def prepare_study_with_recorded_columns(row_count):
    design = draw_design()
    return prepare_study(design, row_count, observed=design.model.observed)


def prepare_budgeted_plan(level_count):
    design, rng = draw_design(), np.random.default_rng(SEED)
    table = design.model.sample(5000, SEED)
    table["site"] = pd.Categorical(rng.integers(level_count, size=len(table)))
    costs = {name: 100 ** rng.random() for name in table if name != design.target}
    return lambda: ACIC(table, design.target, min_effect=0.2, costs=costs).plan(budget=50_000)


def prepare_projection(nodes):
    model = draw_design(nodes, 3).model
    return partial(graphs.dag_to_pag, model.graph, model.hidden)


def prepare_adjustment_sets(nodes):
    design = draw_design(nodes, 3)
    pag, target = design.pag, design.target
    causes = [name for name in design.model.observed if name != target]
    return lambda: [acic.possible_adjustment_sets(pag, name, target) for name in causes]


def prepare_fci_comparison(row_count):
    table = draw_design().model.sample(row_count, SEED)
    peer = partial(fci, table.to_numpy(), alpha=0.01, show_progress=False)
    return partial(graphs.fci, table), peer


def prepare_read_comparison(path):
    return partial(read_table, path), partial(pd.read_csv, path)


def prepare_label_read_comparison(row_count):
    labels = np.random.default_rng(SEED).choice(["Lima", "New York", "Zürich"], (3, row_count))
    columns = {f"label{index}": column for index, column in enumerate(labels)}
    return prepare_read_comparison(write_sample(sample_linear(row_count // 2, 12), **columns))


def prepare_command(program, *arguments, is_first_run=False):
    """Return a call that runs a command and returns its ResourceUsage."""
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    if is_first_run:
        environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name)
    command = [sys.executable, "-c", LAUNCHER, Path(sys.executable).with_name(program), *arguments]
    return lambda: ResourceUsage(
        *map(float, subprocess.check_output(command, env=environment).split())
    )


def prepare_fair_command(path, *options, is_first_run=False):
    arguments = "fair", path, "--target", "y", "--env", "site", *options
    return prepare_command("fairacic", *arguments, is_first_run=is_first_run)


def prepare_fair_command_with_options(n):
    rows = np.arange(2 * n)
    path = write_sample(sample_with_missing_values(n), unit=rows // 4, weight=1 + rows % 3)
    options = "--missing", "drop", "--groups", "unit", "--weights", "weight", "--json", "--save"
    return prepare_fair_command(path, *options, get_temporary_path(f"model-{n}.json"))


def prepare_acic_command(step, row_count, has_dag=False, is_first_run=False):
    design, study_path = draw_design(), get_temporary_path("study.json")
    table, name = design.model.sample(row_count, SEED), design.effects.abs().idxmax()
    study_path.unlink(missing_ok=True)
    if step == "start":
        arguments = [write_table(table, "acic.csv"), "--target", design.target]
        arguments += ["--study", study_path]
    else:
        ACIC(table, design.target).save(study_path)
        arguments = [study_path]
    if step == "tell":
        experiment = design.model.intervene({name: np.resize([-2.0, 2.0], TRIAL_COUNT)})
        arguments += [name, write_table(experiment.sample(TRIAL_COUNT, SEED + 1), "trials.csv")]
    if has_dag:
        get_temporary_path("dag.dot").write_text(graphs.to_dot(design.model.graph))
        arguments += ["--dag", get_temporary_path("dag.dot")]
    return prepare_command("fairacic", "acic", step, *arguments, is_first_run=is_first_run)


def prepare_reproduce_command(graph_count):
    options = "--jobs", "1", "--replications", str(graph_count)
    output_directory = get_temporary_path(f"results-{graph_count}")
    return prepare_command("fairacic", "reproduce", "acic", *options, "--out", output_directory)


FAIR_ROWS, STUDY_ROWS, NODES = (200, 2000, 20_000), (500, 5000, 50_000), (8, 15, 150)
# Each feature's sizes, and a function from a size to its case.
FEATURES = {
    "FAIR linear, by n": (FAIR_ROWS, lambda n: prepare_linear_fit(sample_linear(n))),
    "FAIR linear, by columns": ((15, 70, 700), lambda d: prepare_linear_fit(sample_linear(d=d))),
    "FAIR linear, by environments": (
        (2, 10, 100),
        lambda k: prepare_linear_fit(sample_linear(500, 15, k)),
    ),
    "FAIR linear, by categories": (
        (3, 10, 100),
        lambda k: prepare_linear_fit(sample_with_category(k)),
    ),
    "FAIR linear, d=12, by n (causalicp)": ((200, 2000), prepare_icp_comparison),
    "FAIR linear, d=500, by n": ((50_000,), lambda n: prepare_linear_fit(sample_linear(n, 500))),
    "FAIR linear, a million rows": ((500_000,), lambda n: prepare_linear_fit(sample_linear(n))),
    "FAIR default on linear data, by n": (FAIR_ROWS, lambda n: prepare_fit(sample_linear(n))),
    "FAIR default on curved data, by n": (FAIR_ROWS, lambda n: prepare_fit(sample_nonlinear(n))),
    "FAIR default on 1,600 rows, by columns": (
        (60, 600, 6000),
        lambda d: prepare_fit(sample_with_noise_columns(d)),
    ),
    "FAIR default, by environments of 20 rows": (
        (50, 500, 5000),
        lambda k: prepare_fit(sample_small_environments(k)),
    ),
    "FAIR with groups and weights, by n": (FAIR_ROWS, prepare_weighted_grouped_fit),
    "FAIR with missing values, by n": (
        FAIR_ROWS,
        lambda n: prepare_fit(sample_with_missing_values(n), missing="drop"),
    ),
    "FAIR Huber, by n": (FAIR_ROWS, lambda n: prepare_fit(sample_linear(n, 15), loss="huber")),
    "FAIR classifier, by n": (
        FAIR_ROWS,
        lambda n: prepare_fit(sample_with_classes(n), FAIRClassifier),
    ),
    "FAIR Algorithm 1, by n": (
        FAIR_ROWS,
        lambda n: prepare_fit(sample_nonlinear(n), predictor="mlp"),
    ),
    "FAIR save, load and predict, by rows": ((400, 20_000, 200_000), prepare_saved_prediction),
    "DAG to PAG, by nodes": (NODES, prepare_projection),
    "Adjustment sets, by nodes": (NODES, prepare_adjustment_sets),
    "FCI, by rows (causal-learn)": (STUDY_ROWS, prepare_fci_comparison),
    "ACIC with a graph, by rows": (
        STUDY_ROWS,
        lambda n: prepare_study_with_graph(draw_design(), n),
    ),
    "ACIC with a graph, by nodes": (NODES, lambda p: prepare_study_with_graph(draw_design(p, 3))),
    "ACIC with a graph, by degree": (
        (1, 4, 12),
        lambda k: prepare_study_with_graph(draw_design(15, k)),
    ),
    "ACIC with a DAG in DOT, by nodes": (NODES, prepare_study_with_dag),
    "ACIC with no graph, by rows": (STUDY_ROWS, lambda n: prepare_study(draw_design(), n)),
    "ACIC with no graph, by nodes": ((8, 15, 30), lambda p: prepare_study(draw_design(p, 3))),
    "ACIC with all columns recorded, by rows": (STUDY_ROWS, prepare_study_with_recorded_columns),
    "ACIC plan with a budget, by categories": ((3, 12), prepare_budgeted_plan),
    "Reading a CSV, by rows (pandas)": (
        (400, 20_000, 200_000),
        lambda n: prepare_read_comparison(write_sample(sample_linear(n // 2))),
    ),
    "Reading a CSV with labels, by rows (pandas)": (
        (20_000, 200_000),
        prepare_label_read_comparison,
    ),
    "Reading a CSV of 1,600 rows, by columns (pandas)": (
        (600, 6000),
        lambda d: prepare_read_comparison(write_sample(sample_with_noise_columns(d))),
    ),
    "import fairacic": ((0,), lambda _: prepare_command("python", "-c", "import fairacic")),
    "fairacic --help": ((0,), lambda _: prepare_command("fairacic", "--help")),
    "fairacic fair, first run": (
        (200,),
        lambda n: prepare_fair_command(write_sample(sample_linear(n, 15)), is_first_run=True),
    ),
    "fairacic fair, by n": (
        FAIR_ROWS,
        lambda n: prepare_fair_command(write_sample(sample_linear(n, 15))),
    ),
    "fairacic fair --groups --weights --save, by n": (FAIR_ROWS, prepare_fair_command_with_options),
    "fairacic acic start, first run": (
        (500,),
        partial(prepare_acic_command, "start", is_first_run=True),
    ),
    "fairacic acic start --dag, by rows": (
        STUDY_ROWS,
        partial(prepare_acic_command, "start", has_dag=True),
    ),
    **{
        f"fairacic acic {step}, by rows": (STUDY_ROWS, partial(prepare_acic_command, step))
        for step in ("start", "next", "tell", "report")
    },
    "fairacic reproduce acic, by graphs": ((1, 10), prepare_reproduce_command),
}


def measure_call(call):
    """Return a call's processor seconds and the megabytes that it adds, or NaN if it fails."""

    def run_child(results):
        initial_peak, start = (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            time.process_time(),
        )
        with contextlib.redirect_stdout(io.StringIO()):
            result = call()
        added_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak
        own_usage = time.process_time() - start, added_kilobytes / 1024
        results.put(tuple(result) if isinstance(result, ResourceUsage) else own_usage)

    gc.freeze()  # a collection in the child would copy all of the parent's objects
    context = get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=run_child, args=(results,))
    process.start()
    process.join()
    return (np.nan, np.nan) if process.exitcode else results.get()


def warm_up():
    """Load torch, the compiled kernels and both CSV readers, so that no case pays for that."""
    import torch  # noqa: F401

    compileall.compile_dir(Path(acic.__file__).parents[1], quiet=1)  # as pip does on installation
    for call in prepare_label_read_comparison(400):
        call()
    prepare_fit(sample_nonlinear(200))()
    prepare_study(draw_design(8), 500)()


def measure_features(words):
    """Yield a row for each size of each feature whose name contains all the words."""
    for feature, (sizes, prepare_case) in FEATURES.items():
        for size in sizes if all(word in feature for word in words) else ():
            calls = prepare_case(size)
            usage, *peer = map(measure_call, calls if isinstance(calls, tuple) else [calls])
            row = feature, size, *usage, peer[0][0] if peer else np.nan
            print("{:50}{:8} {:8.3f} s {:6.0f} MB   peer {:.3f} s".format(*row), flush=True)
            yield row


if __name__ == "__main__":
    with threadpool_limits(1), TEMPORARY_DIRECTORY:
        warm_up()
        columns = ["feature", "size", "seconds", "megabytes", "peer_seconds"]
        table = pd.DataFrame(measure_features(sys.argv[1:]), columns=columns)
    if sys.argv[1:]:
        others = FEATURES.keys() - set(table["feature"])
        table = pd.concat([load("suite").query("feature in @others"), table])
        table = table.sort_values(
            "feature", key=lambda c: c.map(list(FEATURES).index), kind="stable"
        )
    store("suite", table, "python -m benchmarks.suite")
