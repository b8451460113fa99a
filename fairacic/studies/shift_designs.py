"""Random causal models whose environments differ by ordinary shifts, for the study fair-shifts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

NONLINEAR_LINKS = (
    lambda x: 1.5 * np.tanh(x),
    lambda x: 1.5 * np.sin(x),
    lambda x: np.abs(x),
    lambda x: 1.5 * np.maximum(x, 0),
    lambda x: 2 * np.log1p(x**2 / 2),
)


class ShiftTable(NamedTuple):
    """A simulated table and the truth about each column of ``X``."""

    X: np.ndarray  # a category's column holds its levels' codes
    y: np.ndarray
    env: np.ndarray
    parents: np.ndarray  # boolean mask of the target's direct causes
    descendants: np.ndarray  # boolean mask
    coef: np.ndarray  # the weight of each column in the target's equation
    is_category: np.ndarray  # boolean mask

    def to_frame(self) -> pd.DataFrame:
        """Return ``X`` with each category's column in pandas' categorical type."""
        dtypes = dict.fromkeys(np.flatnonzero(self.is_category).tolist(), "category")
        return pd.DataFrame(self.X).astype(dtypes)


@dataclass(frozen=True)
class ShiftDesign:
    """A distribution over structural causal models and their environments.

    Attributes
    ----------
    shift : {"mean", "scale", "slope", "hard", "mixed"}
        How an environment changes a column's equation. "mixed" draws one of the other kinds.
    shift_probability : float
        The probability that an environment changes a given column. The first changes none.
    degree : float
        The expected number of neighbours of a node.
    cause_count : int, optional
        The number of the target's parents; by default from 1 to 4.
    cause_weights : (float, float)
        The range of the absolute weights in the target's equation.
    target : {"linear", "additive", "product", "binary", "three classes"}
        The form of the target's equation.
    noise : {"normal", "heavy", "skewed"}
        The noise distribution. With "heavy" the target's noise is also heteroscedastic.
    measurement_error : float
        The variance of the error added to each column, as a share of the column's variance.
    level_counts : tuple of int
        If given, each column is with probability 1/2 a category with one of these level counts.
    category_link : {"threshold", "logit"}
        Whether a level is an interval of the column's value, or has log-odds linear in it.
    """

    environment_count: int = 3
    shift: str = "mean"
    shift_probability: float = 1.0
    row_count: int = 500  # in each environment
    column_count: int = 10
    degree: float = 3.0
    cause_count: int | None = None
    cause_weights: tuple[float, float] = (0.4, 1.2)
    target: str = "linear"
    nonlinear_columns: bool = False
    noise: str = "normal"
    hidden_count: int = 0  # hidden causes of pairs of columns
    confounds_target: bool = False  # whether a non-parent shares a hidden cause with the target
    baseline_shift: float = 0.0  # the standard deviation of the target's intercepts
    measurement_error: float = 0.0
    level_counts: tuple[int, ...] = ()
    category_link: str = "threshold"

    def simulate(self, seed: int | tuple[int, ...]) -> ShiftTable:
        """Draw a model, and a table from it with the columns in random order."""
        rng = np.random.default_rng(seed)
        weights, target = self._draw_weights(rng)
        node_count = len(weights)
        env = np.repeat(np.arange(self.environment_count), self.row_count)
        hidden = self._draw_hidden_terms(rng, weights, target, len(env))
        values, codes = np.zeros((node_count, len(env))), {}
        for node in range(node_count):
            parents = np.flatnonzero(weights[:, node])
            inputs = values[parents]
            if self.target in ("additive", "product") if node == target else self.nonlinear_columns:
                links = rng.integers(len(NONLINEAR_LINKS), size=len(parents))
                for row, link in zip(inputs, links, strict=True):
                    row[:] = NONLINEAR_LINKS[link]((row - row.mean()) / row.std())
            terms = weights[parents, node, None] * inputs
            noise = rng.uniform(0.7, 1.3) * self._draw_noise(rng, len(env)) + hidden[node]
            if node == target:
                values[node] = self._compute_target(rng, values[parents], terms, noise, env)
            else:
                values[node] = self._apply_shifts(rng, terms, noise, env)
                if self.level_counts and rng.random() < 0.5:
                    codes[node], values[node] = self._draw_category(rng, values[node])
        reachable = np.arange(node_count) == target
        for node in range(target + 1, node_count):
            reachable[node] = weights[reachable, node].any()
        columns = rng.permutation(np.delete(np.arange(node_count), target))
        X = np.array([codes.get(column, values[column]) for column in columns], float).T
        X += np.sqrt(self.measurement_error) * X.std(axis=0) * rng.normal(size=X.shape)
        coef = weights[columns, target]
        is_category = np.isin(columns, list(codes))
        return ShiftTable(X, values[target], env, coef != 0, reachable[columns], coef, is_category)

    def _draw_category(
        self, rng: np.random.Generator, latent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's level code given ``latent``, and that level's effect on the children.

        The codes are in random order, and the effects have mean 0 and variance 1.
        """
        level_count = rng.choice(self.level_counts)
        shares = rng.dirichlet(np.full(level_count, 3.0))
        if self.category_link == "threshold":
            levels = np.searchsorted(np.quantile(latent, np.cumsum(shares)[:-1]), latent)
        else:
            slopes = rng.permutation(np.linspace(-1, 1, level_count))
            log_odds = np.log(shares) + np.outer(latent - latent.mean(), slopes)
            levels = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1)
        effects = rng.normal(size=level_count)[levels]
        return rng.permutation(level_count)[levels], (effects - effects.mean()) / effects.std()

    def _draw_weights(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Return the weights of a DAG in causal order, and a target that has children."""
        node_count = self.column_count + 1
        cause_count = self.cause_count
        if cause_count is None:
            cause_count = int(rng.integers(1 + (self.target == "product"), 5))
        target = int(rng.integers(max(cause_count + 1, node_count // 3), node_count - 2))
        shape = node_count, node_count
        edges = np.triu(rng.random(shape) < self.degree / self.column_count, 1)
        edges[:, target] = False
        edges[rng.choice(target, cause_count, replace=False), target] = True
        edges[target, rng.choice(np.arange(target + 1, node_count), 2)] = True
        sizes = rng.uniform(0.4, 1.2, shape)
        sizes[:, target] = rng.uniform(*self.cause_weights, node_count)
        return edges * sizes * rng.choice([-1, 1], shape), target

    def _draw_hidden_terms(
        self, rng: np.random.Generator, weights: np.ndarray, target: int, row_count: int
    ) -> np.ndarray:
        """Return the contribution of the hidden causes to each node."""
        columns = np.delete(np.arange(len(weights)), target)
        pairs = [rng.choice(columns, 2, replace=False) for _ in range(self.hidden_count)]
        if self.confounds_target:
            pairs.append(
                np.array(
                    [target, rng.choice(np.flatnonzero(~weights[:target, target].astype(bool)))]
                )
            )
        hidden = np.zeros((len(weights), row_count))
        for pair in pairs:
            hidden[pair] += rng.uniform(0.6, 1.2, (2, 1)) * rng.normal(size=row_count)
        return hidden

    def _draw_noise(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        """Draw noise with mean 0 and variance 1: Student's t, exponential or normal."""
        if self.noise == "heavy":
            return rng.standard_t(4, row_count) / np.sqrt(2)
        if self.noise == "skewed":
            return rng.exponential(size=row_count) - 1
        return rng.normal(size=row_count)

    def _compute_target(
        self,
        rng: np.random.Generator,
        causes: np.ndarray,
        terms: np.ndarray,
        noise: np.ndarray,
        env: np.ndarray,
    ) -> np.ndarray:
        """Return the target's values, numeric or class labels, given its parents' ``terms``."""
        standardized = (causes.T - causes.mean(axis=1)).T / causes.std(axis=1)[:, None]
        mean = terms.sum(axis=0) + self.baseline_shift * rng.normal(size=env[-1] + 1)[env]
        if self.target == "product":
            mean += standardized[0] * standardized[1]
        if self.target == "binary":
            return (rng.random(len(env)) < expit(mean - mean.mean())).astype(float)
        if self.target == "three classes":
            log_odds = np.outer(mean - mean.mean(), [-1, 0, 1])
            return np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1).astype(float)
        if self.noise == "heavy":
            noise = noise * (0.5 + expit(2 * standardized[0]))
        return mean + noise

    def _apply_shifts(
        self, rng: np.random.Generator, terms: np.ndarray, noise: np.ndarray, env: np.ndarray
    ) -> np.ndarray:
        """Return a column's values, given its equation's terms and noise before any shift."""
        values = terms.sum(axis=0) + noise
        for environment in range(1, self.environment_count):
            if rng.random() >= self.shift_probability:
                continue
            rows, kind = env == environment, self.shift
            if kind == "mixed":
                kind = rng.choice(["mean", "scale", "slope", "hard"])
            if kind == "mean":
                values[rows] += 1.5 * rng.normal()
            elif kind == "scale":
                values[rows] += (rng.uniform(1.3, 2.5) ** rng.choice([-1, 1]) - 1) * noise[rows]
            elif kind == "slope":
                values[rows] += rng.uniform(-1.5, 1, len(terms)) @ terms[:, rows]
            else:
                values[rows] = rng.normal(1.5 * rng.normal(), rng.uniform(0.5, 2), rows.sum())
        return values


_MEANS = ShiftDesign()
_MIXED = ShiftDesign(shift="mixed", shift_probability=0.4)

# Linear targets among ten columns.
CORE_DESIGNS = {
    "means, 2 environments": replace(_MEANS, environment_count=2),
    "means, 3 environments": _MEANS,
    "means, 6 environments": replace(_MEANS, environment_count=6),
    "scales, 2 environments": ShiftDesign(2, "scale"),
    "scales, 3 environments": ShiftDesign(3, "scale"),
    "slopes, 2 environments": ShiftDesign(2, "slope"),
    "hard interventions": ShiftDesign(4, "hard", 0.2),
    "mixed shifts": _MIXED,
    "10 environments of 30 rows": ShiftDesign(10, "mixed", row_count=30),
    "hidden causes, means": replace(_MEANS, hidden_count=2),
    "hidden causes, mixed": replace(_MIXED, hidden_count=2),
    "nonlinear columns, heavy tails": replace(_MIXED, nonlinear_columns=True, noise="heavy"),
    "dense graph": replace(_MEANS, degree=6),
    "10,000 rows": replace(_MEANS, row_count=10_000),
}
EXTENDED_DESIGNS = {
    "30 columns": replace(_MEANS, column_count=30),
    "70 columns": replace(_MIXED, column_count=70),
    "20 causes": replace(_MEANS, column_count=40, cause_count=20),
    "weak causes": replace(_MEANS, cause_weights=(0.1, 0.25)),
    "skewed noise": replace(_MIXED, noise="skewed"),
    "shifted baseline": replace(_MIXED, baseline_shift=1.0),
    "additive target, means": replace(_MEANS, target="additive"),
    "additive target, scales": ShiftDesign(3, "scale", target="additive", noise="heavy"),
    "product target": replace(_MIXED, target="product"),
    "binary target": replace(_MEANS, target="binary", row_count=1000),
    "three classes": replace(_MIXED, target="three classes", row_count=1000),
}
# These break the assumption that the target's direct causes are among the columns.
MISSPECIFIED_DESIGNS = {
    "measurement error": replace(_MIXED, measurement_error=0.1),
    "measurement error, means": replace(_MEANS, measurement_error=0.1),
    "confounded column": replace(_MIXED, confounds_target=True),
    "no cause among the columns": replace(_MIXED, cause_count=0),
}
# These played no part in choosing the rule or its constants.
HELD_OUT_DESIGNS = {
    "slopes, 4 environments": ShiftDesign(4, "slope", 0.5),
    "hard interventions, 30 columns": ShiftDesign(5, "hard", 0.2, column_count=30),
    "binary target, scales": ShiftDesign(3, "scale", target="binary", row_count=1000),
    "product target, scales": ShiftDesign(3, "scale", target="product"),
    "measurement error, scales": ShiftDesign(3, "scale", measurement_error=0.1),
    "confounded column, scales": ShiftDesign(3, "scale", confounds_target=True),
    "categories, scales": ShiftDesign(4, "scale", level_counts=(2, 3, 4)),
}
CATEGORY_DESIGNS = {
    "binary columns": replace(_MEANS, level_counts=(2,)),
    "categories, thresholds": replace(_MEANS, level_counts=(3, 4, 6)),
    "categories, logit": replace(_MIXED, level_counts=(3, 4, 6), category_link="logit"),
    "categories, 20 environments": ShiftDesign(
        20, row_count=75, level_counts=(2, 3, 5), category_link="logit"
    ),
}
# A design's position is part of its seeds.
DESIGNS = (
    CORE_DESIGNS | EXTENDED_DESIGNS | MISSPECIFIED_DESIGNS | HELD_OUT_DESIGNS | CATEGORY_DESIGNS
)
