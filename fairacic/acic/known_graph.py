"""Inference from a graph that the user gives: Algorithm 2 for a PAG, and its analogue for a DAG."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fairacic import tables
from fairacic.acic import configuration, equivalence_tests, identification, refutation
from fairacic.acic.equivalence_tests import ComparisonResult
from fairacic.acic.estimation import Observations, Trials
from fairacic.acic.identification import ContradictionError, Verdict
from fairacic.acic.independence_tests import compute_independence_pvalue
from fairacic.acic.refutation import Independence
from fairacic.acic.results import EffectResult, InferenceResult
from fairacic.graphs import MixedGraph, complete
from fairacic.graphs.marks import CIRCLE
from fairacic.graphs.separation import get_representative_mag


@dataclass(frozen=True)
class _State:
    """What is known after some experiments.

    Attributes
    ----------
    findings : mapping
        The results for the effects that have trials.
    contradicted : tuple of str
        The variables whose trials contradict the given graph.
    zero_bound : float
        The largest effect, in default margins, that trials allow where it was taken to be zero.
    """

    graph: MixedGraph
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    findings: Mapping[str, EffectResult] = field(default_factory=dict)
    contradicted: tuple[str, ...] = ()
    zero_bound: float = 0.0


class KnownGraphInference:
    """An InferenceEngine that compares each experiment with a PAG, then orients edges from it.

    Parameters
    ----------
    data : Observations
    graph : MixedGraph
        A PAG on the columns, in which some circles may be settled.
    tau : float, optional
        The paper's threshold, which replaces the equivalence tests.
    randomized : iterable of str
        Columns that have no causes.
    checks_assumptions : bool
        Whether to test the graph's independences, and the linearity of each adjustment.
    """

    PENDING_NOTE = "The graph leaves the effect open."

    def __init__(
        self,
        data: Observations,
        graph: MixedGraph,
        tau: float | None = None,
        randomized: Iterable[str] = (),
        checks_assumptions: bool = True,
    ) -> None:
        if absent := [name for name in data.names if name not in graph.nodes]:
            raise ValueError(
                f"The graph lacks {tables.format_names(absent)}: add each, or exclude its column. "
                f"The graph names {tables.format_names(graph.nodes)}, and the columns are "
                f"{tables.format_names(data.names)}."
            )
        self.data, self.tau, self.checks_assumptions = data, tau, checks_assumptions
        has_regressor = data.regressor is not None
        self.set_limit = (
            configuration.MAX_SETS_WITH_REGRESSOR if has_regressor else configuration.MAX_SETS
        )
        # Nodes are sorted so that the order in which the graph was written changes no result.
        graph = self._prepare_graph(MixedGraph(graph.edges, nodes=sorted(graph.nodes)))
        for name in randomized:
            try:
                graph = identification.orient_descendants(graph, name, graph.neighbours(name))
            except ContradictionError as error:
                raise ValueError(f"{name!r} is randomized, so it has no causes. {error}") from None
        self._initial = _State(graph)
        self._history: list[tuple[str, Trials, _State]] = []
        self._adjustments: dict[tuple[str, frozenset[str]], EffectResult] = {}

    def infer_effects(self, trials: Mapping[str, Trials]) -> InferenceResult:
        """Return the effects and the graph given `trials`."""
        state = self._replay(trials)
        findings: dict[str, EffectResult] = {}
        for name, effect_names in self.data.effect_names.items():
            untested = [item for item in effect_names if item not in state.findings]
            claims = self._claim_effects(state, name) if untested else {}
            findings |= {item: state.findings.get(item) or claims[item] for item in effect_names}
        refutations: dict[str, str] = {}
        for independence, sentence in self.refuted_independences.items():
            names = (state.graph.nodes[i] for i in (independence.first, independence.second))
            refutations.setdefault(next(n for n in names if n != self.data.target), sentence)
        return InferenceResult(findings, state.graph, refutations=refutations)

    def possible_effects(self, name: str, trials: Mapping[str, Trials]) -> list[EffectResult]:
        """Return one result for each value or status that the graph still allows for an effect."""
        state, variable = self._replay(trials), self.data.variable_of[name]
        if self._find_exact_verdict(state.graph, variable) is not None:
            return [EffectResult("experiment")]  # the data have invalidated the graph's claim
        possible = self._find_possible_verdict(state.graph, variable)
        if possible.sets is None:
            raise ValueError(
                f"{name!r} has too many possible effects to list (over {self.set_limit})."
            )
        adjusted = [
            EffectResult.of("identified", self.data.adjusted(name, given), "", given)
            for given in sorted(possible.sets, key=lambda given: (len(given), sorted(given)))
        ]
        zero = [EffectResult("no effect", 0.0, 0.0, 0.0)] * possible.no_effect
        return zero + adjusted + [EffectResult("experiment")] * possible.fails

    @cached_property
    def refuted_independences(self) -> dict[Independence, str]:
        """The graph's independences that the observations reject, by p-value, with a sentence."""
        if not self.checks_assumptions:
            return {}
        graph = self._initial.graph
        mag, observed = get_representative_mag(graph), graph.bits(self.data.names)
        independences = list(refutation.list_independences(mag, observed))
        alpha, rejections = configuration.GRAPH_TEST_ALPHA / max(len(independences), 1), []
        for item in independences:
            first, second = graph.nodes[item.first], graph.nodes[item.second]
            given = sorted(graph.names(item.given))
            pvalue = compute_independence_pvalue(self.data, first, second, given, alpha)
            if pvalue < alpha:
                condition = f" given {tables.format_names(given)}" if given else ""
                sentence = (
                    f"The observations refute the graph: {first!r} and {second!r} are dependent"
                    f"{condition} (p {f'= {pvalue:.1g}' if pvalue > 1e-15 else '< 1e-15'})."
                )
                rejections.append((pvalue, sentence, item))
        return {item: sentence for _, sentence, item in sorted(rejections, key=lambda r: r[:2])}

    def _prepare_graph(self, graph: MixedGraph) -> MixedGraph:
        """Check that the nodes are columns, and apply the orientation rules to `graph`."""
        if unknown := [name for name in graph.nodes if name not in self.data.names]:
            raise ValueError(
                f"The graph names {tables.format_names(unknown, 10)}, but the columns are "
                f"{tables.format_names(self.data.names)}. For a DAG with hidden nodes, use dag=."
            )
        return complete(graph)

    def _find_possible_verdict(self, graph: MixedGraph, name: str) -> Verdict:
        return identification.find_possible_verdict(graph, name, self.data.target, self.set_limit)

    def _find_exact_verdict(self, graph: MixedGraph, name: str) -> Verdict | None:
        return identification.find_exact_verdict(graph, name, self.data.target)

    def _replay(self, trials: Mapping[str, Trials]) -> _State:
        """Apply the experiments in order, reusing the states before the first that has changed."""
        state = self._initial
        for index, (name, batch) in enumerate(trials.items()):
            if index >= len(self._history) or self._history[index][:2] != (name, batch):
                self._history[index:] = [(name, batch, self._apply_or_revert(state, name, batch))]
            state = self._history[index][2]
        return state

    def _apply_or_revert(self, state: _State, name: str, trials: Trials) -> _State:
        """Apply one experiment; on a contradiction, report its trials and flag the cause."""
        try:
            return self._apply_experiment(state, name, trials)
        except ContradictionError:
            pass
        try:
            self._apply_experiment(self._initial, name, trials)
            state = _State(self._initial.graph, {}, state.findings, state.contradicted)
            note = "The trials contradict marks learned from earlier ones, which are now dropped."
        except ContradictionError:
            state = replace(state, contradicted=(*state.contradicted, name))
            note = "The trials contradict the graph, so other rows that rest on it may be wrong."
        findings = dict(state.findings)
        for effect_name, contrast in self.data.split_trials(name, trials).items():
            measured = equivalence_tests.report_trials(self.data, effect_name, contrast)
            findings[effect_name] = replace(measured, note=note, contradiction=True)
        return replace(state, findings=findings)

    def _apply_experiment(self, state: _State, name: str, trials: Trials) -> _State:
        """Return the state after one experiment, or raise ContradictionError."""
        possible = self._find_possible_verdict(state.graph, name)
        claims = self._claim_effects(state, name)
        findings, comparisons, zero_bound = dict(state.findings), [], state.zero_bound
        for effect_name, contrast in self.data.split_trials(name, trials).items():
            comparisons.append(result := self._compare(effect_name, contrast, possible))
            finding, claim = result.finding, claims[effect_name]
            if not result.is_conclusive and claim.status == "identified":
                measured = f"{finding.effect:.3g} [{finding.low:.3g}, {finding.high:.3g}]"
                note = f"{claim.note} Its trials, which give {measured}, are too few to check that."
                finding = replace(claim, note=note)
            if finding.status == "no effect" and not result.allows_other:
                bound = max(-finding.low, finding.high) / self.data.get_default_margin(effect_name)
                zero_bound = max(zero_bound, min(bound, 1.0))
            findings[effect_name] = finding
        state = replace(state, findings=findings)
        exact = self._find_exact_verdict(state.graph, name)
        if exact is not None and self._find_objection(state, name, exact):
            return state  # the data have already refuted this part of the graph

        verdict = self._combine(possible, comparisons, len(comparisons) == len(claims))
        if not verdict:
            raise ContradictionError(f"The trials of {name!r} exclude every possible effect.")
        responding = equivalence_tests.find_responding_columns(self.data, name, trials)
        graph = identification.orient_descendants(state.graph, name, responding)
        if verdict.no_effect:
            # Paths through the responding columns may cancel, so their own effects stay open.
            graph = state.graph
        if graph == state.graph and verdict == possible:
            return state
        verdicts = {name: verdict, **state.verdicts}
        changed = name if graph == state.graph else None
        graph = self._update_graph(graph, verdicts, changed)
        return replace(state, graph=graph, verdicts=verdicts, zero_bound=zero_bound)

    def _update_graph(
        self, graph: MixedGraph, verdicts: Mapping[str, Verdict], changed: str | None
    ) -> MixedGraph:
        return identification.update_graph(graph, self.data.target, verdicts, new=changed)

    def _compare(self, name: str, trials: Trials, possible: Verdict) -> ComparisonResult:
        """Test which of the `possible` effects of `name` agree with its trials."""
        sets = possible.sets or ()
        if self.tau is not None:
            return equivalence_tests.compare_candidates_by_tau(
                self.data, name, trials, sets, self.tau
            )
        return equivalence_tests.compare_candidates(
            self.data, name, trials, sets, possible.no_effect
        )

    @staticmethod
    def _combine(
        possible: Verdict, comparisons: list[ComparisonResult], has_all_levels: bool
    ) -> Verdict:
        """Return the part of `possible` that the trials of all of a variable's effects allow."""
        allows_other = not has_all_levels or any(item.allows_other for item in comparisons)
        sets = possible.sets
        if sets is not None:
            sets = sets.intersection(*(item.sets for item in comparisons))
        allows_zero = all(item.allows_zero for item in comparisons)
        return Verdict(possible.no_effect and allows_zero, sets, possible.fails and allows_other)

    def _claim_effects(self, state: _State, name: str) -> dict[str, EffectResult]:
        """Return what the graph alone says about a variable's effects (lines 1, 4 and 21)."""
        graph, effect_names = state.graph, self.data.effect_names[name]
        verdict = self._find_exact_verdict(graph, name)
        circle_count = sum(graph.mark(name, other) == CIRCLE for other in graph.neighbours(name))
        priority = 1 + configuration.SETTLED_PER_CIRCLE * circle_count
        objection = (
            self.PENDING_NOTE if verdict is None else self._find_objection(state, name, verdict)
        )
        if verdict is None or objection:
            pending = EffectResult("pending", note=objection, priority=priority)
            return dict.fromkeys(effect_names, pending)
        if verdict.sets:
            (given,) = verdict.sets
            return {item: self._claim_adjustment(item, given) for item in effect_names}
        is_given = state.graph is self._initial.graph or self._find_exact_verdict(
            self._initial.graph, name
        )
        bound = 0.0 if is_given else state.zero_bound
        return {item: self._claim_no_effect(item, bound) for item in effect_names}

    def _find_objection(self, state: _State, name: str, verdict: Verdict) -> str:
        """Return a sentence if the data reject a part of the graph that `verdict` needs, or ""."""
        contradicted = state.contradicted if self.tau is None else ()
        if not self.refuted_independences and not contradicted:
            return ""
        graph = state.graph
        mag = get_representative_mag(graph)
        given = next((graph.bits(nodes) for nodes in verdict.sets or ()), None)
        invalidating = refutation.find_invalidating_edges(
            refutation.connect_pairs(mag, self.refuted_independences),
            graph.index(name),
            graph.index(self.data.target),
            given,
        )
        for independence, sentence in self.refuted_independences.items():
            edges = refutation.find_connecting_edges(mag, independence)
            if refutation.have_common_edge(edges, invalidating):
                return sentence
        for other in contradicted:
            edges = refutation.find_intervention_edges(mag, graph.index(other))
            if refutation.have_common_edge(edges, invalidating):
                return f"The trials of {other!r} contradict the part of the graph that this needs."
        return ""

    def _claim_no_effect(self, name: str, bound_in_margins: float) -> EffectResult:
        """Claim no effect, up to the size of the effects that trials could not tell from zero."""
        bound = bound_in_margins * self.data.get_default_margin(name)
        if bound > self.data.get_margin(name):
            note = (
                "Other trials show that the effect is small, but not that it is below min_effect."
            )
            return EffectResult("pending", note=note, priority=1.0)
        note = "In the graph, no directed path can lead from it to the target."
        return EffectResult("no effect", 0.0, 0.0 - bound, bound, note=note)

    def _claim_adjustment(self, name: str, given: frozenset[str]) -> EffectResult:
        """Claim the adjusted slope, unless a flexible adjustment would change it."""
        if (name, given) not in self._adjustments:
            slope = self.data.adjusted(name, given)
            note = "The graph shows that this adjustment is valid."
            result = EffectResult.of("identified", slope, note, given)
            if given and self.checks_assumptions and self.data.regressor is None:
                flexible = self.data.fit_adjusted_slope(name, given, is_flexible=True)
                margin = min(self.data.get_margin(name), self.data.get_default_margin(name))
                if equivalence_tests.exceeds_margin(slope - flexible, margin / 2):
                    note = "The adjustment is nonlinear here: give a regressor, or experiment."
                    result = EffectResult("pending", note=note, priority=1.0)
            self._adjustments[name, given] = result
        return self._adjustments[name, given]


class DagInference(KnownGraphInference):
    """An InferenceEngine for a causal DAG, whose nodes that are not columns are hidden.

    A DAG has no marks to learn, so trials only measure effects and test the graph.
    """

    PENDING_NOTE = "In the DAG, no set of columns blocks every back-door path."

    def _prepare_graph(self, graph: MixedGraph) -> MixedGraph:
        return graph

    def _find_possible_verdict(self, graph: MixedGraph, name: str) -> Verdict:
        return identification.find_dag_verdict(graph, name, self.data.target, self.data.names)

    def _find_exact_verdict(self, graph: MixedGraph, name: str) -> Verdict | None:
        """Return the DAG's verdict, or None if no adjustment identifies the effect."""
        verdict = self._find_possible_verdict(graph, name)
        return None if verdict.fails else verdict

    def _update_graph(
        self, graph: MixedGraph, verdicts: Mapping[str, Verdict], changed: str | None
    ) -> MixedGraph:
        return graph
