"""A slice of each study, rerun, against the stored results.

Closed forms and searches must agree to 0.1%, which leaves room for the five digits stored.
Gradient training amplifies each CPU's rounding error, so those errors must agree within a
factor of 1.5, with the same variables selected.
"""

import numpy as np
import pytest

from fairacic.studies import STUDIES, find, published, runner, stored

EXACT_FACTOR, TRAINED_FACTOR = 1.001, 1.5
COUNT_COLUMNS = ["exact", "missed", "extra", "right", "wrong", "identified", "experiments"]
COMPLETE_STUDIES = [name for name in STUDIES if name != "acic-from-data"]


def assert_matches_stored(study, factor):
    table = stored.load(study.name)
    actual = runner.run(
        study.only([m.name for m in study.methods if m.name in set(table["method"])])
    )
    keys = [key for key in (*runner.KEYS, "design") if key in actual]
    expected = actual[keys].merge(table, how="left")
    assert actual["failure"].isna().all()
    for column in actual.columns.intersection(COUNT_COLUMNS):
        np.testing.assert_array_equal(actual[column], expected[column], err_msg=column)
    if "error" in actual:
        np.testing.assert_allclose(
            np.log(actual["error"] / expected["error"]), 0, atol=np.log(factor)
        )


@pytest.mark.parametrize("name", ["fair-linear", "fair-linear-small"])
def test_linear_slices(name):
    study = find(name)
    closed_form_methods = [
        method.name for method in study.methods if method.name not in ("FAIR-GB", "IRM")
    ]
    assert_matches_stored(study.only(closed_form_methods, study.sizes[::3], 2), EXACT_FACTOR)


def test_irm_slice():
    assert_matches_stored(find("fair-linear-small").only(["IRM"], [500], 2), TRAINED_FACTOR)


def test_slice_on_the_papers_schedule():
    assert_matches_stored(find("fair-linear").only(["FAIR-GB"], [5000], 1), TRAINED_FACTOR)


def test_nonlinear_slice():
    assert_matches_stored(find("fair-nonlinear").only(sizes=[1000], replications=1), TRAINED_FACTOR)


def test_slice_with_the_authors_network():
    assert_matches_stored(find("neural-schedule").only(["Oracle"], replications=1), TRAINED_FACTOR)


def test_light_tunnel_slices(data_dir):
    study = find("light-tunnel")
    assert_matches_stored(study.only(["ICP", "Anchor"], [500], 2), EXACT_FACTOR)
    assert_matches_stored(study.only(["Default", "Oracle", "Pool-LS"], [500], 1), TRAINED_FACTOR)


def test_acic_slice():
    assert_matches_stored(find("acic").only(replications=3), EXACT_FACTOR)


@pytest.mark.parametrize("name", COMPLETE_STUDIES)
def test_each_stored_study_is_complete(name):
    study, table = find(name), stored.load(name)
    sizes = range(12) if name == "acic" else study.sizes
    methods = study.method_names
    counts = table.groupby(["method", "n", "replication"]).size()
    expected = {(m, n, r) for m in methods for n in sizes for r in range(study.replications)}
    assert set(counts.index) == expected and (counts == len(study.designs)).all()
    assert stored.provenance(name)["command"] == f"fairacic reproduce {name}"


@pytest.mark.parametrize("name", ["fair-linear", "fair-linear-small"])
@pytest.mark.parametrize("method", ["Oracle", "Pool-LS"])
def test_the_linear_designs_match_the_authors(name, method):
    ours, theirs = published.beside(name, stored.load(name)).loc[method].to_numpy()
    # One size's median of 50 is too noisy for this bound, so average over the sizes.
    assert abs(np.log(ours / theirs).mean()) < np.log(1.25)
