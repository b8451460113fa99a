"""Designs that depart from the paper's in the ways that real tables do."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from fairacic.scm import SCM, Linear, Mechanism
from fairacic.studies.acic_design import Design

COLUMN_COUNT, CONFOUNDER_COUNT, LEVEL_COUNT = 10, 2, 12


class RecordedDesign(Design):
    """A design whose tables differ from the values of its variables."""

    def record(self, values: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Return the table that is recorded when the variables have these ``values``."""
        raise NotImplementedError


@dataclass(frozen=True)
class NoisyDesign(RecordedDesign):
    """A design in which measurement error makes up ``error_shares`` of the columns' variances."""

    error_shares: pd.Series

    def record(self, values: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Add independent normal errors."""
        error_sds = np.sqrt(self.error_shares / (1 - self.error_shares))
        return values + rng.standard_normal(values.shape) * error_sds[values.columns].to_numpy()


@dataclass(frozen=True)
class BinaryTargetDesign(RecordedDesign):
    """A design that records only whether the target exceeds ``threshold``."""

    threshold: float

    def record(self, values: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Replace the target by 0 or 1."""
        return values.assign(**{self.target: (values[self.target] > self.threshold).astype(float)})

    @cached_property
    def effects(self) -> pd.Series:
        """The exact risk difference per unit of each variable, between its two settings."""
        effects = {}
        for name in set(self.model.observed) - {self.target}:
            settings, model = np.array(self.get_settings(name)), self.model.intervene({name: 0})
            means = settings * self.model.effect(name, self.target)
            sd = model.covariance().loc[self.target, self.target] ** 0.5
            effects[name] = np.diff(ndtr((means - self.threshold) / sd))[0] / np.ptp(settings)
        return pd.Series(effects).sort_index()


@dataclass(frozen=True)
class CategoryDesign(RecordedDesign):
    """The design ``base``, with columns shifted by the level of the category "site"."""

    base: Design

    def record(self, values: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Mark the site as categorical."""
        return values.assign(site=pd.Categorical(values["site"].astype(int), range(LEVEL_COUNT)))

    @cached_property
    def effects(self) -> pd.Series:
        """The effects of the numeric variables, which additive shifts do not change."""
        return self.base.effects


def draw_sparse_design(
    rng: np.random.Generator,
    weights: tuple[float, float] = (0.4, 1.0),
    loadings: tuple[float, float] | None = None,
) -> Design:
    """Draw a linear Gaussian model of 10 columns, with two hidden confounders of 2 or 3 each.

    Each pair of columns has an edge with probability 0.3. Its weight has a random sign and a size
    uniform on ``weights``, before the child, whose noise has variance 1, is scaled to variance 1.
    ``loadings`` adds a hidden cause of every column, with weights uniform on that range. The
    target is one of the last three columns in the causal order.
    """
    hidden_count = CONFOUNDER_COUNT + (loadings is not None)
    size = hidden_count + COLUMN_COUNT
    edges = np.tril(rng.random((size, size)) < 0.3, -1)
    edges[:, :hidden_count] = False
    for hidden in range(CONFOUNDER_COUNT):
        children = rng.choice(COLUMN_COUNT, rng.integers(2, 4), replace=False)
        edges[hidden_count + children, hidden] = True
    slopes = edges * rng.uniform(*weights, edges.shape) * rng.choice([-1, 1], edges.shape)
    if loadings is not None:
        slopes[hidden_count:, CONFOUNDER_COUNT] = rng.uniform(*loadings, COLUMN_COUNT)
    names = [f"L{i + 1}" for i in range(hidden_count)]
    names += [f"X{i + 1}" for i in rng.permutation(COLUMN_COUNT - 1)]
    names.insert(size - 1 - rng.integers(3), "Y")
    return _build_standardized_design(slopes, names)


def draw_hub_design(rng: np.random.Generator) -> Design:
    """Draw a graph of 17 nodes by preferential attachment, and hide three of them.

    Each new node joins two earlier ones, chosen in proportion to their degrees, and a random order
    directs the edges. Weights are normal with standard deviation 0.8, so some are near zero. The
    target is the observed node with the most parents.
    """
    size, hidden_count = 17, 3
    edges = np.zeros((size, size), dtype=bool)
    edges[0, 1] = edges[1, 0] = True
    for node in range(2, size):
        degrees = edges.sum(axis=0)
        neighbors = rng.choice(size, 2, replace=False, p=degrees / degrees.sum())
        edges[node, neighbors] = edges[neighbors, node] = True
    order = rng.permutation(size)
    edges = np.tril(edges[order][:, order])
    hidden, observed = np.split(rng.permutation(size), [hidden_count])
    names = {node: f"L{i + 1}" for i, node in enumerate(hidden)}
    names |= {node: f"X{i + 1}" for i, node in enumerate(observed)}
    names[observed[edges[observed].sum(axis=1).argmax()]] = "Y"
    slopes = edges * rng.normal(0, 0.8, edges.shape)
    return _build_standardized_design(slopes, [names[node] for node in range(size)])


def _build_standardized_design(slopes: np.ndarray, names: list[str]) -> Design:
    """Scale each node, in causal order, to variance 1. Names that start with "L" are hidden."""
    noise_loadings, equations = np.eye(len(names)), {}
    for node, name in enumerate(names):
        noise_loadings[node] += slopes[node] @ noise_loadings
        sd = float(np.linalg.norm(noise_loadings[node]))
        noise_loadings[node] /= sd
        parents = {names[i]: slopes[node, i] / sd for i in slopes[node].nonzero()[0]}
        equations[name] = Linear(parents, scale=1 / sd)
    return Design(SCM(equations, [name for name in names if name.startswith("L")]), "Y")


def draw_noisy_design(rng: np.random.Generator, shares: tuple[float, float]) -> NoisyDesign:
    """Draw a sparse design, with each column's share of measurement error uniform on ``shares``."""
    model = draw_sparse_design(rng).model
    return NoisyDesign(model, "Y", pd.Series(rng.uniform(*shares, COLUMN_COUNT), model.observed))


def draw_binary_target_design(rng: np.random.Generator) -> BinaryTargetDesign:
    """Draw a sparse design whose target is 1 in 10% to 50% of the rows."""
    model = draw_sparse_design(rng).model
    return BinaryTargetDesign(model, "Y", float(ndtri(rng.uniform(0.5, 0.9))))


def draw_category_design(rng: np.random.Generator) -> CategoryDesign:
    """Draw a sparse design in which a 12-level site shifts the target and four other columns.

    Each column has its own shift at each level, normal with standard deviation 0.6.
    """
    base = draw_sparse_design(rng)
    site = Mechanism(
        (), lambda noise: np.floor(LEVEL_COUNT * ndtr(noise)).clip(max=LEVEL_COUNT - 1)
    )
    equations = {**base.model.equations, "site": site}
    for name in ["Y", *map(str, rng.choice(base.effects.index, 4, replace=False))]:
        equation, shifts = equations[name], rng.normal(0, 0.6, LEVEL_COUNT)
        equations[name] = Mechanism(("site", *equation.parents), partial(_shift, equation, shifts))
    return CategoryDesign(SCM(equations, base.model.hidden), "Y", base)


def _shift(
    equation: Linear | Mechanism, shifts: np.ndarray, levels: np.ndarray, *inputs: np.ndarray
) -> np.ndarray:
    """Evaluate ``equation``, and add the shift of each row's level."""
    return np.asarray(equation.function(*inputs)) + shifts[levels.astype(int)]
