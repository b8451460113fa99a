"""The interface between a study and its inference engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Protocol

from fairacic.acic.estimation import Slope, Trials
from fairacic.graphs import MixedGraph


@dataclass(frozen=True)
class EffectResult:
    """One row of the report: an effect's status, estimate and 95% interval.

    Attributes
    ----------
    note : str
        A sentence on the evidence for the row.
    contradiction : bool
        Whether the variable's trials contradict the graph or an earlier claim.
    priority : float
        For a pending effect, an estimate of the number of variables that its experiment settles.
    support : float
        For a claim made by learned models, the share of them that agree with it.
    """

    status: str
    effect: float = nan
    low: float = nan
    high: float = nan
    adjustment: frozenset[str] | None = None
    note: str = ""
    contradiction: bool = False
    priority: float = 0.0
    support: float = nan

    @classmethod
    def of(
        cls, status: str, slope: Slope, note: str, adjustment: frozenset[str] | None = None
    ) -> EffectResult:
        """Return the result that reports `slope` with its 95% interval."""
        return cls(status, slope.value, *slope.interval, adjustment, note)


@dataclass(frozen=True)
class InferenceResult:
    """All effects, and the graph that the evidence so far implies.

    Attributes
    ----------
    findings : mapping
        The result for each effect, by name.
    assumptions : tuple of str
        What the effects that were not measured directly assume.
    links : mapping
        The share of learned models that have each edge of `graph`.
    refutations : mapping
        By variable, a sentence on an independence of the given graph that the observations refute.
    """

    findings: Mapping[str, EffectResult]
    graph: MixedGraph
    assumptions: tuple[str, ...] = (
        "The graph is right wherever neither the observations nor a trial can test it.",
        "Effects are close to linear.",
    )
    links: Mapping[tuple[str, str], float] = field(default_factory=dict)
    refutations: Mapping[str, str] = field(default_factory=dict)


class InferenceEngine(Protocol):
    """Infers effects from the observations that it was built with and the trials so far.

    `trials` maps each variable to all its trials, in the order in which variables were first told.
    Both methods must depend on nothing else, so that a loaded study gives the same answers, and a
    variable with trials must not be pending. An engine may cache: the study passes the same
    Trials object for as long as a variable's trials are unchanged.
    """

    def infer_effects(self, trials: Mapping[str, Trials]) -> InferenceResult:
        """Return the effects and the graph given `trials`."""
        ...

    def possible_effects(self, name: str, trials: Mapping[str, Trials]) -> list[EffectResult]:
        """Return the results that an experiment could give for the pending effect `name`."""
        ...
