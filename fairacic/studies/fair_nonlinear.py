"""FAIR's nonlinear simulations (Figure 5). The error is the mean squared distance to m*.

"fair-nonlinear" uses the library's tuned schedule and networks. "neural-schedule" repeats its cases
of m1 at n = 4000 with the authors' schedule and networks, on a GPU if there is one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from fairacic.fair.schedules import choose_schedule
from fairacic.studies import fair_fits
from fairacic.studies.designs import Draw, Model, nonlinear_model
from fairacic.studies.fair_fits import (
    SEED,
    Predict,
    StandardizedData,
    build_sample,
    score_selection,
)
from fairacic.studies.runner import Case, Method, Row, Study

DESIGNS = ("m1", "m2")
SIZES = (1000, 2000, 4000, 8000)
TEST_ROW_COUNT = 30_000  # per environment
PAPER_ITERATIONS = {"m1": 70_000, "m2": 80_000}
BATCH_SIZE = 5  # replications that train together
TRAINING_STREAM, REFIT_STREAM, GATE_STREAM, VALIDATION_STREAM = range(4)  # last entry of a seed


class _GatedEstimate(NamedTuple):
    predict: Predict  # FAIR-GB, in the data's units
    support: np.ndarray
    gate_history: np.ndarray  # shape (iterations, columns)


@lru_cache(BATCH_SIZE)
def model(design: str, replication: int) -> tuple[Model, np.ndarray]:
    """Return a replication's model and its test covariates, which are the same for every n."""
    seed = SEED, 1 + DESIGNS.index(design), replication
    truth = nonlinear_model(seed, design)
    return truth, truth.sample(TEST_ROW_COUNT, (*seed, 1))[0]


def draw(case: Case) -> tuple[Model, Draw]:
    """Return a case's model and its training data."""
    truth = _get_truth(case)
    return truth, truth.sample(case.n, _make_seed(case, TRAINING_STREAM))


def _get_truth(case: Case) -> Model:
    return model(case.design, case.replication)[0]


def _make_seed(case: Case, stream: int) -> tuple[int, ...]:
    return SEED, 1 + DESIGNS.index(case.design), case.replication, case.n, stream


def _score_predictor(predict: Predict, case: Case) -> Row:
    """Return the mean squared distance between ``predict`` and m* on the test covariates."""
    truth, X_test = model(case.design, case.replication)
    return {"error": np.mean((predict(X_test).ravel() - truth.mean(X_test)) ** 2)}


def _run_default(case: Case) -> Row:
    """Fit and score `FAIRRegressor` with default parameters."""
    truth, data = draw(case)
    fit, row = fair_fits.fit_default(data, truth.support)
    return _score_predictor(fit.predict, case) | row


def _run_relu_network(case: Case) -> Row:
    """Fit and score a pooled network with one hidden layer on every column."""
    data = StandardizedData(*draw(case)[1])
    return _score_predictor(data.fit_relu_network(_make_seed(case, REFIT_STREAM)), case)


@cache  # FAIR-RF on the true causes is the same fit as the Oracle
def _run_library_refit(case: Case, support: tuple[bool, ...]) -> Row:
    """Fit and score the library's pooled network on the columns in ``support``."""
    data, seed = StandardizedData(*draw(case)[1]), _make_seed(case, REFIT_STREAM)
    return _score_predictor(data.fit_library_network(np.array(support), seed), case)


def _run_library_refits(cases: Sequence[Case], supports: Sequence[np.ndarray]) -> list[Row]:
    return list(map(_run_library_refit, cases, map(tuple, supports)))


def _run_paper_refits(cases: Sequence[Case], supports: Sequence[np.ndarray]) -> list[Row]:
    """Fit and score the authors' least-squares network on each case's columns in ``supports``."""
    from fairacic.fair.neural.paper_refit import fit_paper_networks  # loads torch

    samples = [build_sample(*draw(case)[1]) for case in cases]
    validation_samples = [
        build_sample(*_get_truth(case).sample(3 * case.n // 7, _make_seed(case, VALIDATION_STREAM)))
        for case in cases
    ]
    seeds = [_make_seed(case, REFIT_STREAM) for case in cases]
    fits = fit_paper_networks(samples, validation_samples, supports, seeds)
    return [_score_predictor(fit.predict, case) for fit, case in zip(fits, cases, strict=True)]


def _run_oracle(run_refits: Callable, cases: Sequence[Case]) -> list[Row]:
    return run_refits(cases, [_get_truth(case).support for case in cases])


def _run_paper_pool_ls(cases: Sequence[Case]) -> list[Row]:
    return _run_paper_refits(cases, [np.ones_like(_get_truth(case).support) for case in cases])


def _train_with_tuned_schedule(cases: Sequence[Case]) -> list[_GatedEstimate]:
    """Run Algorithm 1 as the estimators do: with the tuned schedule, on standardised data."""
    datasets = [StandardizedData(*draw(case)[1]) for case in cases]
    seeds = [_make_seed(case, GATE_STREAM) for case in cases]
    samples = [data.sample for data in datasets]
    fits = fair_fits.run_algorithm_1(samples, "mlp", "tuned", seeds)
    return [
        _GatedEstimate(data.unstandardize(fit.predict), fit.support, fit.history.gates)
        for fit, data in zip(fits, datasets, strict=True)
    ]


def _train_with_paper_schedule(cases: Sequence[Case]) -> list[_GatedEstimate]:
    """Run Algorithm 1 as the authors do, in the data's own units, on cases of one design."""
    samples = [build_sample(*draw(case)[1]) for case in cases]
    schedules = [choose_schedule("paper", sample, "mlp", "mlp") for sample in samples]
    # The sizes' schedules differ only in the threshold, so all sizes can train in one batch.
    schedule = replace(schedules[0], iterations=PAPER_ITERATIONS[cases[0].design])
    seeds = [_make_seed(case, GATE_STREAM) for case in cases]
    fits = fair_fits.run_algorithm_1(samples, "mlp", schedule, seeds, "auto")
    return [
        _GatedEstimate(
            partial(fit.predict, device="auto"),
            fit.gates > size_schedule.threshold,
            fit.history.gates,
        )
        for fit, size_schedule in zip(fits, schedules, strict=True)
    ]


def _run_algorithm_1(
    train: Callable, run_refits: Callable, cases: Sequence[Case]
) -> list[list[Row]]:
    """Return each case's rows for FAIR-GB, by ``train``, and for FAIR-RF, by ``run_refits``.

    "child_peak" is the highest probability that the gate of any child of the target reached.
    """
    estimates = train(cases)
    refit_rows = run_refits(cases, [estimate.support for estimate in estimates])
    results = []
    for case, estimate, refit_row in zip(cases, estimates, refit_rows, strict=True):
        truth = _get_truth(case)
        child_peak = estimate.gate_history[:, truth.roles == "child"].max()
        gated_row = _score_predictor(estimate.predict, case) | {"child_peak": child_peak}
        selection = score_selection(estimate.support, truth.support)
        results.append([gated_row, {"method": "FAIR-RF"} | refit_row | selection])
    return results


STUDY = Study(
    "fair-nonlinear",
    (
        Method("Default", _run_default),
        Method(
            "FAIR-GB",
            partial(_run_algorithm_1, _train_with_tuned_schedule, _run_library_refits),
            also=("FAIR-RF",),
            batch=BATCH_SIZE,
        ),
        Method("Oracle", partial(_run_oracle, _run_library_refits), batch=1),
        Method("Pool-LS", _run_relu_network),
    ),
    sizes=SIZES,
    replications=20,
    designs=DESIGNS,
)
SCHEDULES = Study(
    "neural-schedule",
    (
        Method(
            "FAIR-GB",
            partial(_run_algorithm_1, _train_with_paper_schedule, _run_paper_refits),
            also=("FAIR-RF",),
            batch=BATCH_SIZE,
        ),
        Method("Oracle", partial(_run_oracle, _run_paper_refits), batch=BATCH_SIZE),
        Method("Pool-LS", _run_paper_pool_ls, batch=BATCH_SIZE),
    ),
    sizes=(4000,),
    replications=10,
    designs=("m1",),
)
