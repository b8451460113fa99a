"""Saving and loading a study, and never losing or doubling its trials."""

import json
import os
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fairacic import ACIC
from fairacic.acic.estimation import Trials
from fairacic.acic.repeated_rows import count_repeated_rows
from fairacic.storage import decode_array
from fairacic.studies.acic_design import random_design
from tests.acic.studies import TRIANGLE, start_triangle

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"


def test_a_saved_study_resumes_to_the_same_answers(tmp_path):
    design, path = random_design(5), tmp_path / "study.json"
    study = ACIC(design.model.sample(2000, 0), "Y", design.pag, strategy="random", random_state=3)
    study.save(path)
    while (name := study.ask()) is not None:
        resumed = ACIC.load(path)
        assert resumed.plan().equals(study.plan())
        for each in (study, resumed):
            each.tell(name, *design.trials(name, 300, 1))
        resumed.save(path)
    assert ACIC.load(path).effects().equals(study.effects()) and len(study.experiments) > 1


def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    (design, study), path = start_triangle(rows=100), tmp_path / "study.json"
    study.save(path)
    before = path.read_bytes()
    study.tell("X", *design.trials("X", 20, 1))

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        study.save(path)
    assert path.read_bytes() == before and not list(tmp_path.glob("*.tmp"))


def test_a_damaged_file_loads_or_gives_a_value_error(tmp_path):
    (design, study), path, rng = start_triangle(rows=30), tmp_path / "study.json", random.Random(0)
    study.tell("X", *design.trials("X", 6, 1), observed={"Z": np.arange(6.0)})
    study.save(path)
    text, refused = path.read_text(), 0
    invalid_values = [
        None,
        "",
        "X",
        "AAAA",
        -1,
        2,
        1e308,
        10**400,
        True,
        [],
        {},
        [[]],
        ["X"],
        {"x": 1},
    ]
    for _ in range(300):
        parent = record = json.loads(text)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not parent[key] or not isinstance(parent[key], dict | list) or rng.random() < 0.3:
                break
            parent = parent[key]
        parent[key] = rng.choice(invalid_values)
        if rng.random() < 0.2:
            del parent[key]
        path.write_text(json.dumps(record)[: rng.choice([None] * 9 + [rng.randrange(999)])])
        try:
            loaded = ACIC.load(path)
        except ValueError as error:
            assert "study.json" in str(error)
            refused += 1
        else:
            with warnings.catch_warnings(action="error"):
                loaded.plan()
                # Whatever loads is the whole study, unless the edit was to its trials.
                is_whole = loaded.experiments == {"X": 6} and loaded.row_count == 30
                assert is_whole or record["trials"] != json.loads(text)["trials"]
    assert 200 < refused < 300


@pytest.mark.parametrize("name", ["with-graph", "without-graph"])
def test_a_version_1_study_opens_whole_and_is_saved_as_version_2(name, tmp_path):
    original = json.loads((FIXTURES / f"{name}.study.json").read_text())
    expected = json.loads((FIXTURES / f"{name}.expected.json").read_text())
    path = tmp_path / "study.json"
    path.write_text(json.dumps(original))
    study = ACIC.load(path)
    study.save(path)
    saved = json.loads(path.read_text())
    assert (original["version"], saved["version"]) == (1, 2)
    assert saved["observations"] == original["observations"]
    assert saved["trials"] == [{"variable": "ads", **expected["trials"]["ads"]}]
    for key, value in original["settings"].items():
        assert saved["settings"][key] == value or key == "knowledge"
    assert (original["settings"]["knowledge"] or {}).items() <= saved["settings"][
        "knowledge"
    ].items()
    means = {column: decode_array(text).mean() for column, text in saved["observations"]}
    assert means == pytest.approx(expected["observation_means"])
    # Claims are recomputed under the present rule, but a measured effect stays as it was.
    for variable in expected["effects"] if name == "with-graph" else ["ads"]:
        result, old = study.effects().loc[variable], expected["effects"][variable]
        assert result.status == old["status"]
        for key in ("effect", "low", "high"):
            assert result[key] == pytest.approx(old[key], nan_ok=True)
    assert ACIC.load(path).effects().equals(study.effects())


def test_a_newer_file_is_refused_and_not_overwritten(tmp_path):
    (_, study), path = start_triangle(rows=50), tmp_path / "study.json"
    path.write_text('{"format": "fairacic-acic-study", "version": 3}')
    for action in (ACIC.load, study.save):
        with pytest.raises(ValueError, match="version 3"):
            action(path)


def test_saving_a_stale_object_merges_the_other_objects_trials(tmp_path):
    (design, study), path = start_triangle(), tmp_path / "study.json"
    study.save(path)
    first, second, third = (ACIC.load(path) for _ in range(3))
    first.tell("X", *design.trials("X", 50, 1))
    second.tell("X", *design.trials("X", 70, 2))
    second.tell("Z", *design.trials("Z", 60, 3))
    third.tell("X", *design.trials("X", 50, 1))
    for stale in (first, second, third, study, first):
        stale.save(path)
    assert ACIC.load(path).experiments == first.experiments == {"X": 120, "Z": 60}


def test_save_overwrites_neither_another_file_nor_another_studys_trials(tmp_path):
    (design, study), path = start_triangle(rows=100), tmp_path / "study.json"
    path.write_text("X,Y\n1,2\n")
    with pytest.raises(ValueError, match="not a study file"):
        study.save(path)
    assert path.read_text() == "X,Y\n1,2\n"
    path.unlink()
    study.tell("X", *design.trials("X", 50, 1))
    study.save(path)
    with pytest.raises(ValueError, match="holds trials"):
        start_triangle(rows=100)[1].save(path)
    assert ACIC.load(path).experiments == {"X": 50}


def test_the_next_save_removes_the_temporary_file_of_a_killed_one(tmp_path):
    (_, study), path = start_triangle(rows=100), tmp_path / "study.json"
    with warnings.catch_warnings(action="ignore"):  # about forking a process that has threads
        process_id = os.fork()
    if not process_id:
        os.fsync = os._exit
        study.save(path)
    os.waitpid(process_id, 0)
    assert list(tmp_path.glob(".*.tmp")) and not path.exists()
    study.save(path)
    assert not list(tmp_path.glob(".*.tmp"))


REPETITIONS = {
    "identical": (lambda old, new: old, 200),
    "rounded": (lambda old, new: old.round(2), 200),
    "four digits": (lambda old, new: old.map(lambda v: float(f"{v:.4g}")), 200),
    "single precision": (lambda old, new: old.astype("float32"), 200),
    "corrected": (lambda old, new: old.assign(Y=old.Y.mask(old.index == 7, 0.123)), 199),
    "extended and sorted": (lambda old, new: pd.concat([old, new]).sort_values("Y"), 200),
    "part": (lambda old, new: old[50:60], 10),
    "overlapping": (lambda old, new: pd.concat([old[:40], new]), 40),
}


@pytest.mark.parametrize(("change", "count"), REPETITIONS.values(), ids=REPETITIONS)
def test_repeated_trials_are_refused_with_their_count(change, count):
    design, study = start_triangle(rows=200)
    old, new = (
        pd.DataFrame(np.c_[design.trials("X", 200, seed, (-1.957, 1.962))], columns=["X", "Y"])
        for seed in (1, 2)
    )
    study.tell("X", old.X, old.Y)
    again = change(old, new)
    assert study.has_trials("X", again.X, again.Y) and not study.has_trials("X", new.X, new.Y)
    with pytest.raises(ValueError, match=f"^{count} of these .* already in the study"):
        study.tell("X", again.X, again.Y)
    assert study.experiments == {"X": 200}


OUTCOMES = {
    "binary": lambda rng, x: rng.random(len(x)) < 0.3,
    "rare": lambda rng, x: rng.random(len(x)) < 0.02,
    "count": lambda rng, x: rng.poisson(5 + np.tanh(x)),
    "rounded": lambda rng, x: (x + rng.normal(size=len(x))).round(1),
    "sevenths": lambda rng, x: rng.binomial(7, 0.5, len(x)) / 7,
    "mostly zero": lambda rng, x: (rng.lognormal(size=len(x)) * (rng.random(len(x)) < 0.1)).round(
        2
    ),
}


@pytest.mark.parametrize("draw", OUTCOMES.values(), ids=OUTCOMES)
def test_fresh_trials_of_a_discrete_target_are_not_repeats(draw):
    rng = np.random.default_rng(0)
    for size in (6, 40, 600) * 4:
        for x in (np.resize([0.0, 1.0], size), rng.normal(size=size)):
            old, new = (Trials(x, draw(rng, x).astype(float)) for _ in range(2))
            assert count_repeated_rows(old, new) == 0
    assert count_repeated_rows(Trials(x, old.y), old) == size


@pytest.mark.parametrize(
    ("rate", "reorder"),
    [
        (0.5, lambda table: table),
        (0.5, lambda table: table.sample(frac=1, random_state=0)),
        (0.5, lambda table: table.sort_values(["X", "Y"])),
        (0.04, lambda table: table.sort_values("Y", ascending=False)),
    ],
)
def test_a_reordered_copy_of_binary_trials_is_refused(rate, reorder):
    rng, x = np.random.default_rng(0), np.resize([0.0, 1.0], 400)
    observations, trials = (pd.DataFrame({"X": x, "Y": rng.binomial(1, rate, 400)}) for _ in "ab")
    study, copy = ACIC(observations, "Y", "X o-o Y"), reorder(trials)
    study.tell("X", trials.X, trials.Y)
    with pytest.raises(ValueError, match="400 of these 400 .* tell them in two batches"):
        study.tell("X", copy.X, copy.Y)
    assert study.experiments == {"X": 400}


def test_new_binary_trials_with_equal_counts_are_accepted_in_two_batches():
    rng, x = np.random.default_rng(0), np.repeat([0.0, 1.0], 200)
    study = ACIC({"X": x, "Y": rng.binomial(1, 0.3, 400)}, "Y", "X o-o Y")
    y = rng.binomial(1, 0.5, 400)
    study.tell("X", x, y)
    for rows in np.split(rng.permutation(400), 2):
        study.tell("X", x[rows], y[rows])
    assert study.experiments == {"X": 800}


@pytest.mark.parametrize("decimals", [15, 2])
@pytest.mark.parametrize("is_binary", [False, True])
def test_some_of_the_observations_are_refused_as_trials(decimals, is_binary):
    table = start_triangle()[0].model.sample(3000, 0).round(decimals)
    table = table.assign(X=table.X > 0) if is_binary else table
    study, rows = ACIC(table, "Y", TRIANGLE), table.sample(300, random_state=0)
    with pytest.raises(ValueError, match="are the observations"):
        study.tell("X", rows.X, rows.Y)


def test_a_trial_may_share_one_arm_with_the_observations():
    treated, controls, survey = np.random.default_rng(0).normal(size=(3, 200))
    x = np.repeat([1, 0], 200)
    study = ACIC({"X": x, "Y": np.append(treated, survey)}, "Y", "X o-o Y")
    study.tell("X", x, np.append(treated, controls))
    assert study.experiments == {"X": 400} and "One arm repeats" in study.data_notes[0]


def test_misaligned_indexes_and_totals_rows_are_refused():
    design, study = start_triangle(rows=200)
    trials = design.model.intervene({"X": np.resize([0.0, 2.0], 100)}).sample(100, 1)
    shuffled = trials.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of y"):
        study.tell("X", trials.X, shuffled.Y)
    with pytest.raises(ValueError, match="index of observed"):
        study.tell("X", trials.X, trials.Y, shuffled)
    with pytest.raises(ValueError, match="column 'z'"):
        study.tell("X", trials.X, trials.Y, {"z": trials.Z})
    with_totals = pd.concat([trials, trials.sum().to_frame("total").T])
    with pytest.raises(ValueError, match="row total"):
        study.tell("X", with_totals.X, with_totals.Y)
    with pytest.raises(ValueError, match="row total"):
        ACIC(with_totals, "Y", TRIANGLE)
    study.tell("X", shuffled.X, shuffled.Y, {"Z": shuffled.Z.to_numpy()})
    assert study.experiments == {"X": 100}


def test_polars_arrow_and_masked_input_equal_pandas_with_rows_dropped(tmp_path):
    design, _ = start_triangle()
    table = design.model.sample(500, 0)
    x, y = design.trials("X", 300, 1)
    expected = ACIC(table[3:], "Y", TRIANGLE)
    expected.tell("X", x[1:], y[1:])
    table.loc[:2, "Z"] = np.nan
    masked = {k: np.ma.masked_equal(v.fillna(-999).to_numpy(), -999) for k, v in table.items()}
    for source in (table, pl.from_pandas(table), pl.from_pandas(table).to_arrow(), masked):
        with pytest.raises(ValueError, match="3 of 500 rows"):
            ACIC(source, "Y", TRIANGLE)
        study = ACIC(source, "Y", TRIANGLE, missing="drop")
        study.tell("X", pl.Series(x), np.ma.masked_array(y, np.arange(300) == 0))
        assert study.effects().equals(expected.effects())
    study.save(tmp_path / "study.json")
    report = str(ACIC.load(tmp_path / "study.json"))
    assert "497 observations" in report and "3 of 500" in report and "1 of 300" in report
