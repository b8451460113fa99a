"""Studies from a given PAG or DAG."""

import random
from itertools import chain, combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fairacic import ACIC
from fairacic.acic import ContradictionWarning
from fairacic.acic.equivalence_tests import is_equivalent
from fairacic.acic.estimation import Observations, Trials
from fairacic.graphs import Knowledge
from fairacic.studies.acic_design import random_design, score
from tests.acic.studies import (
    TRIANGLE,
    VISIBLE,
    get_row,
    start_study,
    start_triangle,
    start_visible_edge,
)
from tests.acic.test_acic_logic import build_complete_pag


def test_a_visible_edge_is_identified_by_adjusting_for_nothing():
    result = get_row(start_visible_edge()[1], "X")
    assert result.status == "identified" and result.adjustment == frozenset()
    assert result.low < 0.7 < result.high < result.low + 0.05


def test_an_open_edge_is_pending_with_its_possible_effects_and_its_experiment():
    _, study = start_study({"X": {}, "Y": {"X": 0.5}}, "X o-o Y")
    assert get_row(study, "X").status == "pending" and get_row(study, "X")[1:].isna().all()
    options = study.possible_effects("X")
    assert options.status.tolist() == ["no effect", "identified", "experiment"]
    assert options.effect[1] == pytest.approx(0.5, abs=0.05)
    assert study.ask() == study.ask() == study.plan().index[0] == "X"
    assert study.plan().loc["X"].tolist() == pytest.approx([-1.96, 1.96, 460], rel=0.1)


def test_trials_give_identified_no_effect_and_experiment_statuses():
    design, study = start_triangle()
    study.tell("X", *design.trials("X", 800, 1))
    assert get_row(study, "X")[["status", "adjustment"]].tolist() == ["identified", {"Z"}]
    for equations, status, effect in [
        ({"Y": {}, "X": {"Y": 1}}, "no effect", 0),
        ({"L": {}, "X": {"L": 1}, "Y": {"X": 0.5, "L": 1}}, "experiment", 0.5),
    ]:
        design, study = start_study(equations, "X o-o Y", hidden={"L"} & set(equations))
        assert design.run(study, 2000, 1) == ["X"]
        result = get_row(study, "X")
        assert result.status == status and result.adjustment is None
        assert result.effect == pytest.approx(effect, abs=0.05) and not study.contradictions


def test_one_experiment_can_settle_another_variable():
    design, study = start_study({"Y": {}, "X": {"Y": 1}, "A": {"X": 1}}, "A o-o X; X o-o Y")
    assert design.run(study, 500, 1) == ["X"]
    assert set(study.effects().status) == {"no effect"} and study.graph.mark("X", "Y") == ">"


def test_few_trials_are_inconclusive_and_more_trials_decide():
    design, study = start_study({"Y": {}, "X": {"Y": 1}, "A": {"X": 1}}, "A o-o X; X o-o Y")
    study.tell("X", *design.trials("X", 8, 1))
    assert study.effects().status.to_dict() == {"X": "experiment", "A": "pending"}
    study.tell("X", *design.trials("X", 600, 3))
    assert set(study.effects().status) == {"no effect"} and study.experiments == {"X": 608}


def test_compatible_candidates_orient_only_their_common_marks():
    design, study = start_study({"Z": {}, "X": {"Z": 0.1}, "Y": {"X": 1, "Z": 0.1}}, TRIANGLE)
    study.tell("X", *design.trials("X", 800, 1))
    assert "one of 2" in study.notes()["X"]
    assert study.graph.mark("X", "Y") == "-" and study.graph.mark("X", "Z") == "o"


def test_a_small_significant_effect_is_reported():
    design, study = start_study({"L": {}, "X": {"L": 1}, "Y": {"X": 0.04, "L": 1}}, "X o-o Y", "L")
    study.tell("X", *design.trials("X", 50_000, 1))
    assert get_row(study, "X").effect == pytest.approx(0.04, abs=0.01)


@pytest.mark.parametrize(
    "x", [np.resize([-2.0, 2.0], 600), np.random.default_rng(0).normal(size=600)]
)
def test_a_u_shaped_effect_is_not_reported_as_no_effect(x):
    rng = np.random.default_rng(1)
    seen = rng.normal(size=5000)
    study = ACIC({"X": seen, "Y": seen**2 + rng.normal(size=5000)}, "Y", "X o-o Y")
    study.tell("X", x, x**2 + rng.normal(size=600))
    assert get_row(study, "X").status == "experiment" and "nonlinear" in study.notes()["X"]


def test_trials_that_contradict_the_graph_are_flagged_and_reported():
    design, study = start_visible_edge()
    study.tell("X", *design.trials("X", 6, 1))
    assert get_row(study, "X").status == "identified"
    _, study = start_visible_edge()
    x, y = design.trials("X", 500, 1)
    with pytest.warns(ContradictionWarning, match="contradict the graph"):
        study.tell("X", x, y - 1.2 * x)
    assert get_row(study, "X").status == "experiment" and list(study.contradictions) == ["X"]
    assert get_row(study, "X").effect == pytest.approx(-0.5, abs=0.06)


def test_trials_that_contradict_learned_marks_revert_them():
    chain = {"Y": {}, "X": {"Y": 1}, "A": {"X": 1}, "B": {"A": 1}}
    design, study = start_study(chain, "B o-o A o-o X o-o Y")
    study.tell("X", *design.trials("X", 500, 1))
    assert get_row(study, "B").status == "no effect"
    x, y = design.trials("A", 500, 2)
    with pytest.warns(ContradictionWarning, match="earlier"):
        study.tell("A", x, y + x)
    assert get_row(study, "B").status == "pending"


def test_settable_limits_what_is_asked_but_not_what_is_told():
    design, study = start_triangle(settable=["Z"])
    assert design.run(study, 500, 1) == ["Z"] and get_row(study, "X").status == "pending"
    study.tell("X", *design.trials("X", 500, 2))
    assert get_row(study, "X").effect == pytest.approx(0.6, abs=0.1)
    assert start_triangle(settable=[])[1].plan().empty


def test_random_choice_follows_the_seed():
    asked = [
        start_triangle(strategy="random", random_state=s, rows=50)[1].ask() for s in [*range(8)] * 2
    ]
    assert asked[:8] == asked[8:] and set(asked) == {"X", "Z"}


def test_a_binary_variable_is_planned_at_its_own_values():
    rng = np.random.default_rng(0)
    study = ACIC({"X": rng.random(500) < 0.01, "Y": rng.normal(size=500)}, "Y", "X o-o Y")
    assert study.plan().loc["X"].tolist()[:2] == [0, 1]


def test_tau_reproduces_the_papers_rule():
    for tau, status in ((2.0, "identified"), (0.1, "experiment")):
        design, study = start_triangle(tau=tau)
        study.tell("X", *design.trials("X", 500, 1))
        assert get_row(study, "X").status == status


def test_nonlinear_conresulting_is_pending_until_a_regressor_adjusts_for_it(tmp_path):
    rng = np.random.default_rng(0)
    a, b, e, f = rng.normal(size=(4, 4000))
    x = a + a**2 + b + e
    table, graph = {"A": a, "B": b, "X": x, "Y": 0.5 * x + a + a**2 + f}, f"{VISIBLE}; A --> Y"
    assert get_row(ACIC(table, "Y", graph), "X").status == "pending"
    model = make_pipeline(PolynomialFeatures(2), LinearRegression())
    study = ACIC(table, "Y", graph, regressor=model)
    assert get_row(study, "X").effect == pytest.approx(0.5, abs=0.04)
    study.save(tmp_path / "s.json")
    with pytest.raises(ValueError, match="regressor"):
        ACIC.load(tmp_path / "s.json")
    assert ACIC.load(tmp_path / "s.json", model).effects().equals(study.effects())


@pytest.mark.parametrize("trials", [10, 40, 500])
def test_the_difference_test_is_calibrated_under_skewed_and_unequal_noise(trials):
    rng, rejected, matched = np.random.default_rng(trials), 0, 0
    for _ in range(300):
        z, e, f = rng.standard_exponential((3, 300)) - 1
        data = Observations({"Z": z, "X": z + e, "Y": 2 * z + e + f * (1 + abs(z))}, "Y")
        x = np.resize([-2.0, 2.0], trials)
        y = x + (rng.standard_exponential(trials) - 1) * (2 + x / 2)
        difference = Trials(x, y).slope(data.sd["Y"]) - data.adjusted("X", "Z")
        rejected += abs(difference.value) > difference.radius()
        matched += is_equivalent(
            type(difference)(difference.value + 0.3, difference.se, difference.df), 0.3
        )
    assert rejected / 300 < 0.085 and matched / 300 < 0.09
    assert trials == 10 or rejected / 300 > 0.02


def test_few_effects_are_wrong_on_the_papers_design():
    scores, saved = [], 0
    for seed in range(1000, 1025):
        design = random_design(seed)
        study = ACIC(design.model.sample(5000, seed), "Y", design.pag)
        saved += len(study.plan()) - len(design.run(study, 500, [seed, 1]))
        scores.append(score(study.effects(), design.effects))
    result = pd.concat(scores).mean()
    assert result.wrong <= 0.02 and result.covered >= 0.93 and saved > 0


def test_the_score_follows_its_definition():
    table = pd.DataFrame(
        [("pending", np.nan, np.nan, np.nan), ("identified", 0.05, 0.04, 0.06)]
        + [("experiment", 0.2, low, 0.4) for low in (-0.05, -0.2, 0.1)],
        columns=["status", "effect", "low", "high"],
    )
    assert score(table, pd.Series([0.0] * 5)).wrong.tolist() == [True, False, False, True, True]


def test_too_many_sets_still_give_a_correct_interval():
    pag = build_complete_pag(13)
    weights = {
        v: dict.fromkeys(sorted(pag.nodes)[:i], 0.2) for i, v in enumerate(sorted(pag.nodes))
    }
    design, study = start_study(weights, pag, rows=500)
    with pytest.raises(ValueError, match="too many"):
        study.possible_effects("X5")
    study.tell("X5", *design.trials("X5", 2000, 1))
    assert get_row(study, "X5").low < design.effects["X5"] < get_row(study, "X5").high


def test_order_and_units_of_columns_change_nothing():
    design = random_design(4)
    table = design.model.sample(3000, 0)
    other = (table * 10 + 3).assign(Y=table.Y * 1000 - 5).iloc[:, ::-1]
    first, second = ACIC(table, "Y", design.pag), ACIC(other, "Y", design.pag)
    while (name := first.ask()) is not None:
        assert second.ask() == name
        x, y = design.trials(name, 500, 1)
        first.tell(name, x, y)
        second.tell(name, x * 10 + 3, y * 1000 - 5)
    a, b = first.effects(), second.effects().loc[list(first.variables)]
    assert a.status.equals(b.status) and np.allclose(a.effect * 100, b.effect)


@pytest.mark.parametrize(
    ("name", "x", "y", "message"),
    [
        ("x", [0, 0, 1, 1], [1, 2, 3, 4], "'Z', 'X'"),
        ("Y", [0, 0, 1, 1], [1, 2, 3, 4], "is the target"),
        ("X", [0, 0, 1, 1], [1, 2, 3], "one entry for each"),
        ("X", [0, 0, 1, 1], [1, np.nan, 3, 4], "'Y'.*row 1"),
        ("X", [0, 0, "high", 1], [1, 2, 3, 4], "'X'.*'high'"),
        ("X", [1, 1, 1, 1], [1, 2, 3, 4], "two different values"),
        ("X", [0, 1], [1, 2], "at least 4"),
        ("X", [0, 0, 1, 1], [1, 2, 3, 1e300], "scale"),
    ],
)
def test_bad_trials_change_nothing(name, x, y, message):
    _, study = start_triangle(rows=100)
    with pytest.raises(ValueError, match=message):
        study.tell(name, x, y)
    assert study.experiments == {} and set(study.effects().status) == {"pending"}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"Z": 1.0}, {}, "'Z' is constant"),
        ({"Z": lambda t: 2 * t.X}, {}, "'Z', 'X' determine"),
        ({"Z": lambda t: t.Z.mask(t.index == 7)}, {}, "row 7.*'Z'"),
        ({"W": lambda t: t.Z**2}, {}, "lacks 'W'"),
        ({}, {"graph": "z o-o X; X o-o Y"}, "names 'z'.*'Z', 'X', 'Y'"),
        ({}, {"settable": ["x"]}, "'x' is not in the study"),
        ({}, {"target": "y"}, "'y'.*'Z', 'X', 'Y'"),
        ({}, {"margin": 0}, "margin"),
        ({}, {"min_effect": -1}, "min_effect must be a positive"),
        ({}, {"costs": {"W": 1}}, "'W' is not in the study"),
        ({}, {"missing": "ignore"}, "missing must be"),
        ({}, {"dag": "Z -> X; X -> Y"}, "not both"),
        ({}, {"graph": None, "dag": "z -> X; X -> Y"}, "lacks 'Z'"),
        ({}, {"knowledge": Knowledge(order=["Z", "X"])}, "only name randomized"),
        ({}, {"graph": "Z --> X o-o Y", "knowledge": Knowledge(randomized="X")}, "no causes"),
        ({"Y": lambda t: np.resize(list("abc"), len(t))}, {}, "numeric or have two levels"),
        ({"Z": lambda t: [f"id{i}" for i in t.index]}, {}, "100 distinct labels"),
    ],
)
def test_bad_input_names_its_cause(change, settings, message):
    table = start_triangle(rows=100)[0].model.sample(100, 0).assign(**change)
    with pytest.raises(ValueError, match=message):
        ACIC(table, **{"target": "Y", "graph": TRIANGLE, **settings})


CONFOUNDED_CHAIN = {"L": {}, "Z": {}, "X": {"Z": 1, "L": 1}, "Y": {"X": 1, "L": 2}}


@pytest.mark.parametrize("parameter", ["graph", "dag"])
def test_a_refuted_independence_is_named_and_its_claim_withheld(parameter):
    with pytest.warns(ContradictionWarning, match="'Y' and 'Z' are dependent given 'X'"):
        design, study = start_study(CONFOUNDED_CHAIN, hidden="L", **{parameter: "Z --> X; X --> Y"})
    assert get_row(study, "X").status == "pending" and "refute" in study.notes()["X"]
    assert study.possible_effects("X").effect.isna().all() and study.contradictions
    study.tell("X", *design.trials("X", 500, 1))
    assert get_row(study, "X").low < 1 < get_row(study, "X").high < 1.2


def test_a_refuted_independence_leaves_unrelated_claims():
    equations = {"Z": {}, "X": {"Z": 1}, "Y": {"X": 1, "Z": 1}, "A": {"Y": 1}, "B": {"A": 1}}
    with pytest.warns(ContradictionWarning, match="'A' and 'B'"):
        _, study = start_study(equations, dag="Z -> X; Z -> Y; X -> Y; Y -> A; Y -> B")
    assert study.effects().status.tolist() == ["identified", "identified", "no effect", "no effect"]
    assert "'A' and 'B' are dependent" in str(study)


def test_two_missing_edges_jointly_invalidate_a_claim():
    with pytest.warns(ContradictionWarning):
        _, study = start_study({"Z": {}, "X": {"Z": 1}, "Y": {"Z": 1}}, dag="X -> Y; Z")
    assert set(study.effects().status) == {"pending"}


@pytest.mark.filterwarnings("ignore::fairacic.acic.ContradictionWarning")
@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_a_true_graph_is_rarely_refuted(noise):
    designs = [random_design([5, seed], density=0.15, noise=noise) for seed in range(40)]
    studies = [ACIC(d.model.sample(300, i), "Y", d.pag) for i, d in enumerate(designs)]
    assert sum(bool(study.contradictions) for study in studies) <= 1


@pytest.mark.filterwarnings("error")
def test_a_true_graph_is_not_refuted_by_nonlinear_dependence():
    z, e, f = np.random.default_rng(0).normal(size=(3, 5000))
    assert not ACIC(
        {"Z": z, "X": z**2 + e, "Y": z**2 + f}, "Y", dag="Z -> X; Z -> Y"
    ).contradictions


def test_contradicting_trials_withhold_the_claims_that_share_their_edges():
    equations = {"W": {}, "X": {"W": 1}, "L": {"X": -1}, "Y": {"X": 0.5, "L": 0.5}, "Q": {}}
    design, study = start_study(equations, hidden="L", dag="W -> X; Y; Q")
    x, y = design.trials("X", 500, 1)
    with pytest.warns(ContradictionWarning):
        study.tell("X", x, y + x)
    assert study.effects().status.to_dict() == {"W": "pending", "X": "experiment", "Q": "no effect"}


def has_valid_adjustment(dag, x, y, given):
    """The adjustment criterion of Shpitser, VanderWeele and Robins (2010), through networkx."""
    on_causal_paths = nx.descendants(dag, x) & (nx.ancestors(dag, y) | {y})
    forbidden = on_causal_paths.union(*(nx.descendants(dag, v) for v in on_causal_paths))
    back_door_graph = nx.restricted_view(dag, [], [(x, v) for v in on_causal_paths])
    return not forbidden & given and nx.is_d_separator(back_door_graph, {x}, {y}, given)


@pytest.mark.filterwarnings("ignore::fairacic.acic.ContradictionWarning")
def test_a_dag_identifies_an_effect_exactly_when_an_adjustment_set_exists():
    counts = {"identified": 0, "pending": 0, "no effect": 0}
    for seed in range(500):
        rng = random.Random(seed)
        names = rng.sample(["A", "B", "C", "D", "L1", "L2", "L3"], 7)
        names.insert(rng.randint(5, 7), "Y")
        dag = nx.DiGraph(edge for edge in combinations(names, 2) if rng.random() < 0.4)
        dag.add_nodes_from(names)
        table = pd.DataFrame(np.random.default_rng(seed).normal(size=(20, 5)), columns=[*"ABCDY"])
        for x, result in ACIC(table, "Y", dag=dag).effects().iterrows():
            others = set("ABCD") - {x}
            subsets = chain.from_iterable(combinations(others, size) for size in range(4))
            if not nx.has_path(dag, x, "Y"):
                assert result.status == "no effect"
            elif result.status == "identified":
                assert has_valid_adjustment(dag, x, "Y", set(result.adjustment))
            else:
                assert result.status == "pending"
                assert not any(has_valid_adjustment(dag, x, "Y", set(s)) for s in subsets)
            counts[result.status] += 1
    assert min(counts.values()) > 100


@pytest.mark.parametrize(
    "dag",
    [
        "Z -> X; Z -> Y; X -> Y",
        "dag { Z -> X  Z -> Y  X -> Y }",
        "digraph { Z -> X; Z -> Y; X -> Y }",
        nx.DiGraph([("Z", "X"), ("Z", "Y"), ("X", "Y")]),
    ],
)
def test_a_complete_dag_identifies_by_adjusting_for_the_confounder(dag, tmp_path):
    _, study = start_study({"Z": {}, "X": {"Z": 0.8}, "Y": {"X": 0.6, "Z": 1}}, dag=dag)
    study.save(tmp_path / "study.json")
    result = get_row(ACIC.load(tmp_path / "study.json"), "X")
    assert (result.status, result.adjustment) == ("identified", {"Z"})
    assert result.low < 0.6 < result.high and study.ask() is None


def test_a_hidden_confounder_in_the_dag_needs_an_experiment():
    design, study = start_study(CONFOUNDED_CHAIN, hidden="L", dag="Z -> X; X -> Y; L -> X; L -> Y")
    assert design.run(study, 500, 1) == ["X"] and not study.contradictions
    assert study.effects().status.to_dict() == {"Z": "identified", "X": "experiment"}


def test_observed_columns_orient_edges_and_test_the_graph():
    equations = {"X": {}, "M": {"X": 1}, "Y": {"X": 1}}
    marks = []
    for columns in ([], ["M"]):
        design, study = start_study(equations, "M o-o X o-o Y")
        trials = design.model.intervene({"X": np.resize([-2.0, 2.0], 60)}).sample(60, 1)
        study.tell("X", trials.X, trials.Y, observed=trials[columns])
        marks.append((study.graph.mark("X", "M"), get_row(study, "M").status))
    assert marks == [("o", "pending"), ("-", "no effect")]
    _, study = start_study(equations, dag="M -> X; X -> Y")
    with pytest.warns(ContradictionWarning):
        study.tell("X", trials.X, trials.Y, observed=trials)


def test_paths_that_cancel_do_not_hide_the_effect_of_a_responding_column():
    equations = {"X": {}, "M": {"X": 1}, "Y": {"M": 1, "X": -0.99}}
    design, study = start_study(equations, "X o-o M; X o-o Y; M o-o Y")
    trials = design.model.intervene({"X": np.resize([-2.0, 2.0], 1000)}).sample(1000, 1)
    study.tell("X", trials.X, trials.Y, observed=trials)
    assert study.effects().status.to_dict() == {"X": "no effect", "M": "pending"}


def test_no_effect_from_learned_marks_has_the_uncertainty_of_the_trials():
    equations = {"Y": {}, "X": {"Y": 1}, "A": {"X": 1}}
    design, study = start_study(equations, "A o-o X o-o Y")
    study.tell("X", *design.trials("X", 500, 1))
    assert -study.margins["A"] <= get_row(study, "A").low < 0 < get_row(study, "A").high
    _, study = start_study(equations, "A o-o X o-o Y", min_effect={"A": 0.001})
    study.tell("X", *design.trials("X", 500, 1))
    assert get_row(study, "A").status == "pending"
