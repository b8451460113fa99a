"""Simulate the experiments that ACIC plans for `min_effect`, and store their power and size.

Run with ``python -m benchmarks.acic_plans``. No constant of the plan was tuned on these cases.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

from fairacic import ACIC
from fairacic.acic.estimation import Trials
from fairacic.studies.stored import store

ROW_COUNT = 3000


@dataclass(frozen=True)
class Scenario:
    """A treatment and outcome confounded by a hidden u; the last arm's effect is min_effect."""

    sample_treatment: Callable
    sample_outcome: Callable
    min_effect: float
    levels: tuple[str, ...] = ()


def sample_uptake(rng, u):
    return (rng.random(len(u)) < expit(0.7 * u - 0.8)) * 1.0


POWER_SCENARIOS = {
    "continuous, heavy tails": Scenario(
        lambda rng, u: rng.gamma(3, size=len(u)) - 0.5 * u,
        lambda rng, u, x: 0.08 * x + 0.7 * u + rng.standard_t(5, len(u)),
        0.08,
    ),
    "rare binary treatment": Scenario(
        lambda rng, u: (rng.random(len(u)) < expit(u - 4.2)) * 1.0,
        lambda rng, u, x: 0.5 * x - 1.5 * u + rng.laplace(size=len(u)),
        0.5,
    ),
    "skewed target, half zeros": Scenario(
        sample_uptake,
        lambda rng, u, x: (u > 0) * rng.gamma(1.5, 4 + 0.8 * x),
        0.6,
    ),
    "count target": Scenario(
        sample_uptake, lambda rng, u, x: rng.poisson(np.exp(0.5 * u) + 0.3 * x) * 1.0, 0.3
    ),
    "binary target": Scenario(
        sample_uptake,
        lambda rng, u, x: (rng.random(len(u)) < 0.4 * expit(-u) + 0.07 * x) * 1.0,
        0.07,
    ),
    "three arms": Scenario(
        lambda rng, u: np.digitize(u + rng.logistic(size=len(u)), [0.5, 2.5]),
        lambda rng, u, x: 0.4 * (x == 2) - 0.2 * (x == 1) - u + rng.exponential(1.5, len(u)),
        0.4,
        ("a", "b", "c"),
    ),
}


def measure_power(name, study_count=40, repetitions=100):
    """Return the share of planned experiments that detect min_effect, and their relative size.

    The size is relative to the trials that give 80% power, by the true variances in the arms.
    """
    scenario, detections, ratios = POWER_SCENARIOS[name], [], []
    arm_count = len(scenario.levels) or 2
    for seed in range(study_count):
        rng = np.random.default_rng([16, seed])

        def sample_outcomes(x, rng=rng):
            return scenario.sample_outcome(rng, rng.normal(size=len(x)), x)

        u = rng.normal(size=ROW_COUNT)
        x = scenario.sample_treatment(rng, u)
        y = scenario.sample_outcome(rng, u, x)
        table = {"X": np.take(scenario.levels, x) if scenario.levels else x, "Y": y}
        design = ACIC(table, "Y", "X o-o Y", min_effect=scenario.min_effect).plan().loc["X"]
        low, high = (0, arm_count - 1) if scenario.levels else (design.set_low, design.set_high)
        settings = np.repeat([low, high], int(design.trials) // arm_count) * 1.0
        for _ in range(repetitions):
            detections.append(
                Trials(settings, sample_outcomes(settings)).slope(y.std()).interval[0] > 0
            )
        variance = sum(sample_outcomes(np.full(100_000, value)).var() for value in (low, high))
        difference = scenario.min_effect * (1 if scenario.levels else high - low)
        needed = arm_count * variance * (norm.ppf([0.975, 0.8]).sum() / difference) ** 2
        ratios.append(design.trials / needed)
    return {"power": np.mean(detections), "size_ratio": np.mean(ratios), "largest": max(ratios)}


if __name__ == "__main__":
    results = pd.DataFrame([{"case": name, **measure_power(name)} for name in POWER_SCENARIOS])
    store("acic-power", results, "python -m benchmarks.acic_plans")
    print(results.round(3))
