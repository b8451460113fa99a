import json
import random
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress

from fairacic import ACIC, SCM, MixedGraph
from fairacic.acic import ContradictionWarning
from fairacic.cli import main
from fairacic.graphs import Knowledge
from fairacic.scm import Mechanism
from fairacic.studies import acic_from_data, stored
from fairacic.studies.acic_design import Design, curved_design, random_design, score
from fairacic.studies.runner import Case

FORK = SCM({"A": {}, "B": {}, "X": {"A": 1, "B": 1}, "Y": {"X": 1}, "Z": {"Y": 1}})
HIDDEN = SCM({"U": {}, "A": {"U": 1}, "B": {}, "Y": {"U": 1, "B": 1}}, hidden="U")


def test_what_the_data_decide_is_claimed_and_the_rest_has_no_number():
    study = ACIC(FORK.sample(5000, 0), "Y")
    effects = study.effects()
    assert effects.status.tolist() == ["pending", "pending", "identified", "no effect"]
    assert effects.loc["X", "low"] < 1 < effects.loc["X", "high"] < 1.05
    assert effects.loc[["A", "B"], ["effect", "low", "high"]].isna().all(axis=None)
    assert study.possible_effects("A").empty and study.support.dropna().index.tolist() == ["X", "Z"]
    # Rounding steers the search, so on some machines the models leave the marks at X open.
    sound = product(["o->", "o-o"], repeat=2)
    assert study.graph in [MixedGraph(f"A {a} X; B {b} X; X --> Y; Y --> Z") for a, b in sound]
    assert all(names == ["X", "Z"] for names in study.assumptions.values())


@pytest.mark.parametrize("seed", range(3))
def test_an_invisible_confounder_is_left_to_an_experiment(seed):
    study = ACIC(HIDDEN.sample(5000, seed), "Y", random_state=seed)
    assert "A" in Design(HIDDEN, "Y").run(study, 2000, seed)
    assert abs(study.effects().loc["A", "effect"]) < 0.05


def test_a_nonlinear_mean_excludes_claims_even_when_it_leaves_no_correlation():
    square = Mechanism(["X"], lambda x, noise: x**2 + noise)
    study = ACIC(SCM({"X": {}, "Y": square}).sample(2000, 0), "Y")
    assert study.ask() == "X" and "'Y' is nonlinear" in study.notes()["X"]


def test_trials_that_refute_a_claim_are_reported_and_win():
    study, x = ACIC(FORK.sample(5000, 0), "Y"), np.resize([-4, 4], 500)
    with pytest.warns(ContradictionWarning, match="contradict what the models claimed"):
        study.tell("Z", x, x / 2 + np.random.default_rng(0).normal(size=500))
    assert study.effects().loc["Z", "effect"] == pytest.approx(0.5, abs=0.05)


def test_knowledge_holds_in_every_model():
    table = SCM({"A": {}, "Y": {"A": 1}, "Z": {"Y": 1}}).sample(2000, 0)
    assert set(ACIC(table, "Y").effects().status) == {"pending"}
    study = ACIC(table, "Y", knowledge=Knowledge(order=["A", "Y", "Z"]))
    assert study.effects().status.tolist() == ["pending", "no effect"]
    assert (study.graph.mark("A", "Y"), study.graph.mark("Y", "A")) == ("o", ">")
    study = ACIC(table, "Y", knowledge=Knowledge(required=[("Y", "A")], forbidden=[("Z", "Y")]))
    assert study.graph.parents("A") == {"Y"} and set(study.effects().status) == {"no effect"}
    with pytest.raises(ValueError, match="names 'a', but the columns are 'A', 'Y', 'Z'"):
        ACIC(table, "Y", knowledge=Knowledge(order=["a", "Y"]))


def test_a_randomized_column_has_no_parents_and_identifies_its_mediator():
    table = SCM({"A": {}, "M": {"A": 1}, "Y": {"M": 1}}).sample(5000, 0)
    assert set(ACIC(table, "Y").effects().status) == {"pending"}
    study = ACIC(table, "Y", knowledge=Knowledge(randomized=["A"]))
    assert study.graph.parents("M") == {"A"}
    assert study.effects().effect.tolist() == pytest.approx([1, 1], abs=0.07)


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_for_a_small_randomized_effect_is_as_wide_as_the_regression_allows(seed):
    rng = np.random.default_rng(seed)
    email = rng.integers(2, size=10_000)
    spending = (rng.random(10_000) < 0.006 * (1 + email)) * rng.lognormal(4.3, 0.9, 10_000)
    fit = linregress(email, spending)
    table = pd.DataFrame({"email": email, "spending": spending})
    row = ACIC(table, "spending").effects().loc["email"]
    assert row.low < fit.slope < row.high and row.high - row.low > 2 * 1.96 * fit.stderr
    assert ACIC(table, "spending", margin=0.01).ask() == "email"


@pytest.mark.parametrize("seed", range(4))
def test_a_significant_effect_inside_the_margin_is_not_denied(seed):
    table = SCM({"X": {}, "Y": {"X": 0.05}}).sample(20_000, seed)
    row = ACIC(table, "Y").effects().loc["X"]
    assert row.status != "no effect" and row.low < 0.05 < row.high


def test_trials_inside_the_margin_keep_their_estimate():
    study, x = ACIC(FORK.sample(5000, 0), "Y"), np.resize([-4, 4], 4000)
    y = 0.02 * x + np.random.default_rng(0).normal(scale=2, size=4000)
    study.tell("Z", x, y)
    assert study.effects().loc["Z", "effect"] == pytest.approx(linregress(x, y).slope)


def test_the_graph_allows_an_effect_that_trials_show_in_a_nonlinear_table():
    square = Mechanism(["X"], lambda x, noise: x + x**2 + noise)
    design = Design(SCM({"X": {}, "Y": square}), "Y")
    study = ACIC(design.model.sample(2000, 0), "Y")
    design.run(study, 500, 0)
    assert study.effects().loc["X", "low"] > 0 and study.graph.mark("X", "Y") != ">"


def test_recorded_columns_orient_edges_on_which_the_target_is_silent():
    model = SCM({"A": {}, "M": {"A": 1}, "N": {"M": 1}, "Y": {}})
    x = np.resize([-2.0, 2.0], 500)
    trials = model.intervene({"A": x}).sample(500, 1)
    for recorded, is_oriented in (([], False), (["M", "N"], True)):
        study = ACIC(model.sample(5000, 0), "Y")
        study.tell("A", x, trials.Y, observed=trials[recorded])
        assert ("A" in study.graph.parents("M")) == is_oriented


def test_measurement_error_in_a_confounder_does_not_make_a_claim():
    model = SCM({"A": {}, "B": {}, "C": {"A": 1, "B": 1}, "X": {"C": 1}, "Y": {"C": 1}})
    table = model.sample(5000, 0)
    table += 0.5 * table.std().to_numpy() * np.random.default_rng(1).normal(size=table.shape)
    assert np.linalg.lstsq(table[["X", "C"]], table.Y)[0][0] > 0.2
    row = ACIC(table, "Y").effects().loc["X"]
    assert row.status == "pending" or row.low < 0 < row.high


def test_a_target_that_its_causes_determine_exactly_gets_no_wrong_claim():
    table = FORK.sample(500, 0).drop(columns="Z").eval("Y = A + 2 * X")
    study, truth = ACIC(table, "Y"), pd.Series({"A": 3, "B": 2, "X": 2})
    x = np.resize([-2.0, 2.0], 200)
    trials = FORK.intervene({"B": x}).sample(200, 1).eval("Y = A + 2 * X")
    study.tell("B", x, trials.Y, observed=trials[["A", "X"]])
    settled = study.effects().query("status != 'pending'")
    assert "B" in settled.index and ((settled.effect - truth).dropna().abs() < 0.4).all()


def test_fewer_trials_than_recorded_columns_do_not_overturn_the_observations():
    study, x = ACIC(FORK.sample(5000, 0), "Y"), np.array([-2.0, 2.0, -2.0, 2.0])
    trials = FORK.intervene({"A": x}).sample(4, 1)
    study.tell("A", x, trials.Y, observed=trials[["B", "X", "Z"]])
    assert study.effects().loc["X", "effect"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_too_few_rows_to_exclude_an_effect_leave_it_pending(seed):
    assert ACIC(SCM({"X": {}, "Y": {}}).sample(60, seed), "Y").effects().status["X"] == "pending"


def test_independent_columns_have_no_effect():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(5000, 12))).add_prefix("X")
    assert set(ACIC(table, "X0").effects().status) == {"no effect"}


def test_column_order_and_units_change_nothing():
    table = FORK.sample(2000, 1)
    first, second = ACIC(table, "Y"), ACIC(table.eval("X = 3 + 100 * X").iloc[:, ::-1], "Y")
    assert first.plan().trials.equals(second.plan().trials)
    scaled = second.effects().effect[list(first.variables)] * [1, 1, 100, 1]
    pd.testing.assert_series_equal(scaled, first.effects().effect)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_does_not_magnify_a_change_of_units(seed):
    design = random_design(seed, nodes=9, hidden=2)
    table = design.model.sample(1000, seed)
    first, second = ACIC(table, design.target), ACIC(3 + 100 * table, design.target)
    assert first.plan().index.equals(second.plan().index)
    pd.testing.assert_series_equal(first.effects().effect, second.effects().effect)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(id=t.index + 1001), "'id' numbers the rows"),
        (lambda t: t.assign(day=pd.date_range("2020", periods=len(t))), "'day' holds datetime"),
        (lambda t: t.assign(flat=1), "'flat' is constant"),
        (lambda t: t.assign(W=2 * t.X), "'X', 'W' determine"),
        (lambda t: t.head(49), "need 50 rows"),
        (lambda t: t.join(pd.DataFrame(np.eye(600, 46))), "up to 50 columns"),
    ],
)
def test_invalid_tables_are_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        ACIC(change(FORK.sample(600, 0)), "Y")


def test_a_study_saved_at_every_step_gives_the_same_answers(tmp_path):
    design, path = random_design(3, nodes=9, hidden=2, density=0.4), tmp_path / "study.json"
    known = Knowledge(order=[["X1", "X2"], "Y"])
    whole = ACIC(design.model.sample(2000, 0), "Y", knowledge=known)
    whole.save(path)
    while (name := whole.ask()) is not None:
        resumed, (x, y) = ACIC.load(path), design.trials(name, 400, len(whole.experiments))
        assert resumed.ask() == name
        whole.tell(name, x, y)
        resumed.tell(name, x[:100], y[:100])
        resumed.tell(name, x[100:], y[100:])
        resumed.save(path)
    assert len(whole.experiments) > 1 and not score(whole.effects(), design.effects).wrong.any()
    record = json.loads(path.read_text())
    (tmp_path / "edited.json").write_text(json.dumps({**record, "models": None}))
    for again in map(ACIC.load, tmp_path.glob("*.json")):
        assert again.effects().equals(whole.effects()) and again.graph == whole.graph


def test_a_damaged_file_gives_a_working_study_or_a_value_error(tmp_path):
    path, rng, loaded = tmp_path / "study.json", random.Random(0), 0
    study = ACIC(HIDDEN.sample(100, 0), "Y", knowledge=Knowledge(["B", "Y"], [("B", "Y")]))
    study.tell("A", *Design(HIDDEN, "Y").trials("A", 10, 0))
    study.save(path)
    text = path.read_text()
    for _ in range(60):
        part = record = json.loads(text)
        while True:
            key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
            if not (isinstance(part[key], dict | list) and part[key]) or rng.random() < 0.2:
                break
            part = part[key]
        part[key] = rng.choice(
            [None, -1, 1e308, float("nan"), "", "A", [], [[]], {}, {"A": 1}, True]
        )
        path.write_text(json.dumps(record))
        try:
            again = ACIC.load(path)
        except ValueError as error:
            assert "study.json" in str(error)
        else:
            loaded += 1
            assert len(again.effects()) == 2
    assert 0 < loaded < 60


def test_the_command_needs_no_graph_and_reads_a_study_without_searching(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    table = FORK.sample(2000, 0)
    table.assign(note="text").to_csv("seen.csv", index=False)
    assert main(["acic", "start", "seen.csv", "--target", "Y", "--study", "s.json"]) == 1
    assert "'note' is constant" in capsys.readouterr().err
    start = "acic start seen.csv --target Y --study s.json --exclude note --forbid A Y --order"
    assert main([*start.split(), "Q", "Y"]) == 1 and "'Q'" in capsys.readouterr().err
    assert main([*start.split(), "A,B", "Y", "--require", "X", "Y"]) == 0
    study = ACIC(table, "Y", knowledge=Knowledge([["A", "B"], "Y"], [("X", "Y")], [("A", "Y")]))
    assert main(["acic", "report", "s.json", "--json", "--plot", "s.png"]) == 0
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)).set_index("variable")
    pd.testing.assert_frame_equal(printed.iloc[:, :4], study.effects().iloc[:, :4])
    assert printed.support["X"] > 0.9 and "you stated" in printed.assumes["X"][-1]
    code = (
        "import sys; from fairacic.cli import main; assert main('acic report s.json'.split()) == 0;"
        "assert not {'numba', 'matplotlib', 'sklearn'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert "Assumed for X, Z:" in run.stdout and "possibly" not in run.stdout


def test_the_light_tunnel_for_four_seeds(data_dir):
    slopes = pd.Series({"red": 133, "green": 94, "blue": 65})
    runs = acic_from_data.light_tunnel(range(4))
    colours, sensors = (runs[runs.variable.isin(slopes.index) == is_it] for is_it in (True, False))
    assert (
        len(colours) == 12 and (abs(colours.effect / colours.variable.map(slopes) - 1) < 0.1).all()
    )
    assert len(sensors) == 24 and set(sensors.status) <= {"pending", "no effect"}


@pytest.mark.parametrize("binary", [False, True])
def test_curved_designs_are_standard_and_their_trials_show_their_effects(binary):
    design = curved_design(1, binary=binary)
    table, name = design.model.sample(20_000, 0), design.effects.abs().idxmax()
    assert np.allclose(table.std(), 1, atol=0.05) and (table.nunique() == 2).all() == binary
    slope = np.polyfit(*design.trials(name, 20_000, 1), 1)[0]
    assert abs(slope) > 0.1 and slope == pytest.approx(design.effects[name], abs=0.03)


def test_a_slice_of_the_stored_study_comes_out_the_same():
    designs = ["paper", "10% error", "strong factor", "binary target", "12-level confounder"]
    table = stored.load("acic-from-data").query("replication == 0").set_index("design").loc[designs]
    again = pd.DataFrame({d: acic_from_data.whole_study(Case(5000, 0, d)) for d in designs}).T
    same = np.isclose(again, table[again.columns], rtol=1e-4).all(axis=1)
    assert same.sum() >= len(same) - 1  # another processor's rounding can send a search elsewhere
