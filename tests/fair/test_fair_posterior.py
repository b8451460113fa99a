"""The posterior over causal graphs, against direct computation and on simulated shifts."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.cross_decomposition import CCA

from fairacic import FAIRClassifier, FAIRRegressor
from fairacic.fair.sample import Sample
from fairacic.fair.selection import configuration, family_scores
from fairacic.fair.selection.category_coding import recode_categories
from fairacic.fair.selection.diagnostics import compute_shift_pvalues
from fairacic.fair.selection.graph_model import build_graph_model
from fairacic.fair.selection.measurement_error import find_proxies
from fairacic.fair.selection.order_sampling import Steps, weigh_steps
from fairacic.fair.selection.posterior import compute_graph_posterior
from fairacic.studies import fair_shifts, stored
from fairacic.studies.runner import Case
from fairacic.studies.shift_designs import DESIGNS, ShiftDesign


def build_model(table):
    X, y = (table.X - table.X.mean(0)) / table.X.std(0), (table.y - table.y.mean()) / table.y.std()
    variables = np.arange(X.shape[1])
    sample = Sample(X, variables, y[:, None], np.r_[0, np.cumsum(np.bincount(table.env))])
    return build_graph_model(sample, variables, "auto", power=1.0)


def score_family(model, node, parents):
    scores, precisions = np.empty((2, 5)), np.empty(len(model.sample.sizes))
    indices = np.array([*parents, node])
    return family_scores.score_family(model.graph.statistics, indices, scores, precisions), scores


@pytest.mark.parametrize("mechanism", range(5))
def test_each_mechanisms_likelihood_matches_numerical_maximisation(mechanism):
    table = ShiftDesign(2, "mixed", row_count=400, column_count=8).simulate(3)
    model, env = build_model(table), table.env
    x, y = model.values[[0, 2]].T, model.values[1]
    own_variance, own_intercept = mechanism in (1, 3, 4), mechanism >= 2

    def compute_negative_log_likelihood(theta):
        intercepts, log_scales, slopes = theta[:2], theta[2:4], theta[4:].reshape(2, 2)
        residual = (
            y - intercepts[env * own_intercept] - np.sum(x * slopes[env * (mechanism == 4)], 1)
        )
        log_scale = log_scales[env * own_variance]
        return np.sum(log_scale + (residual / np.exp(log_scale)) ** 2 / 2)

    expected = -optimize.minimize(compute_negative_log_likelihood, np.zeros(8)).fun
    assert score_family(model, 1, [0, 2])[1][0, mechanism] == pytest.approx(expected, abs=0.25)


def test_the_sum_over_steps_matches_the_sum_over_orders():
    rng = np.random.default_rng(0)
    scores = {(s, v): 3 * rng.normal() for s in range(16) for v in range(4) if not s >> v & 1}
    paths = [
        [(sum(1 << u for u in order[:i]), order[i]) for i in range(4)]
        for order in permutations(range(4))
    ]
    weights = np.exp([sum(scores[step] for step in path) for path in paths])
    steps = weigh_steps(Steps(*np.array(list(scores)).T, np.array(list(scores.values()))))
    for predecessors, node, log_probability in zip(*steps, strict=True):
        expected = weights[[(predecessors, node) in path for path in paths]].sum() / weights.sum()
        assert np.exp(log_probability) == pytest.approx(expected)


def test_parent_probabilities_match_enumeration_of_every_order_and_parent_set():
    errors, uncertain_count = [], 0
    for seed in range(8):
        table = ShiftDesign(2, "mixed", 0.3, row_count=100, column_count=8).simulate(seed)
        kept = np.argsort(-np.abs(np.corrcoef(table.y, table.X.T)[0, 1:]))[:4]
        model = build_model(table._replace(X=table.X[:, kept]))
        subsets = [s for size in range(5) for s in combinations(range(5), size)]
        scores = [
            {s: score_family(model, v, s)[0] for s in subsets if v not in s} for v in range(5)
        ]
        log_weights, inclusions = [], []
        for order in permutations(range(5)):
            families = {
                v: {s: x for s, x in scores[v].items() if set(s) <= set(order[:i])}
                for i, v in enumerate(order)
            }
            totals = {
                v: np.logaddexp.reduce(list(family.values())) for v, family in families.items()
            }
            has_parent = bool(max(families[0], key=families[0].get))
            log_prior = has_parent * np.log(configuration.CAUSAL_PRIOR_ODDS)
            log_weights.append(sum(totals.values()) + log_prior)
            inclusions.append(
                [
                    sum(np.exp(x - totals[0]) for s, x in families[0].items() if v in s)
                    for v in range(5)
                ]
            )
        expected = np.exp(log_weights - np.logaddexp.reduce(log_weights)) @ inclusions
        actual = compute_graph_posterior(model, np.random.default_rng(0)).average(
            "parent_probabilities"
        )
        errors.append(np.abs(actual - expected).max())
        uncertain_count += np.sum((expected > 0.1) & (expected < 0.9))
    assert uncertain_count >= 5 and np.median(errors) < 0.02 and max(errors) < 0.15


@pytest.mark.parametrize(
    "name",
    ["means, 3 environments", "scales, 3 environments", "additive target, means", "binary target"],
)
def test_the_default_recovers_the_parents(name):
    estimator = FAIRClassifier if name == "binary target" else FAIRRegressor
    tables = [DESIGNS[name].simulate((7, seed)) for seed in range(5)]
    rows = [
        fair_shifts.score_support(estimator(refit=False).fit(*t[:3]).support_, t) for t in tables
    ]
    assert sum(row["wrong"] for row in rows) <= 1


def test_units_and_column_order_do_not_change_the_probabilities():
    table, rng = DESIGNS["mixed shifts"].simulate(0), np.random.default_rng(0)
    order, units = rng.permutation(10), 10 ** rng.uniform(-4, 4, 10) * rng.choice([-1, 1], 10)
    expected = FAIRRegressor().fit(*table[:3]).cause_probability_
    actual = FAIRRegressor().fit((units * (table.X + 5))[:, order], 3 - 100 * table.y, table.env)
    assert actual.cause_probability_ == pytest.approx(expected[order], abs=1e-6)


@pytest.mark.parametrize(("shift", "low", "high"), [(0, 0.8, 0.9), (2, 0, 0.05)])
def test_a_confounded_column_is_never_established(shift, low, high):
    site = np.repeat([0, 1, 2], 1000)
    cause, hidden, *noise = np.random.default_rng(0).normal(size=(5, 3000))
    y = cause + site + hidden + noise[0]
    columns = {"cause": cause + site, "confounded": hidden + noise[1] + shift * (site == 1)}
    X = pd.DataFrame(columns | {"effect": (1 + site) * y + noise[2]})
    probabilities = FAIRRegressor().fit(X, y, env=site).cause_probability_
    assert probabilities[0] > 0.95 and low <= probabilities[1] < high


def test_a_confounded_column_whose_whole_noise_is_rescaled_is_dropped():
    site = np.repeat([0, 1], 3000)
    cause, hidden, *noise = np.random.default_rng(1).normal(size=(4, 6000))
    X = np.c_[cause + site, (hidden + noise[0]) * (1 + site / 2)]
    probabilities = (
        FAIRRegressor().fit(X, cause + site + hidden + noise[1], site).cause_probability_
    )
    assert probabilities[0] > 0.95 and probabilities[1] < 0.05


@pytest.mark.parametrize(("error_scale", "direct_effect"), [(0.5, 0.0), (0.0, 0.3)])
def test_a_proxy_for_a_noisy_cause_is_told_from_a_cause(error_scale, direct_effect):
    site = np.repeat([0, 1, 2], 1000)
    noise = np.random.default_rng(2).normal(size=(4, 3000))
    upstream = noise[0] * (1 + site / 2) + site
    cause = upstream + noise[1] * (1.5 - site / 2) + (site == 1) / 2
    y = cause + direct_effect * upstream + noise[2]
    X = np.c_[upstream, cause + error_scale * noise[3]]
    model = FAIRRegressor().fit(X, y, site)
    assert model.support_[1] and (model.cause_probability_[0] >= 0.95) == bool(direct_effect)


@pytest.mark.parametrize(
    ("error_variances", "sources"), [((0.1, 0, 0), [0]), ((0.1, 0.1, 0.1), [0, 1])]
)
def test_the_proxys_weights_reproduce_the_bias_that_errors_cause(error_variances, sources):
    correlation, slopes = np.array([[1, 0.2, 0.6], [0.2, 1, 0.5], [0.6, 0.5, 1]]), np.r_[2, 1, 0]
    cross = (correlation - np.diag(error_variances)) @ slopes
    covariance = np.block([[correlation, cross[:, None]], [cross, slopes @ cross + 1]])
    found = {
        tuple(np.flatnonzero(w)): (z, w) for z, w in find_proxies(covariance, np.ones(3, bool))
    }
    proxy, weights = found[tuple(sources)]
    precision, bias = np.linalg.inv(correlation), np.linalg.solve(correlation, cross) - slopes
    direction = precision @ (weights / precision.diagonal())
    assert proxy == 2 and direction / direction[2] == pytest.approx(bias / bias[2], rel=0.01)


def test_many_parents_do_not_establish_a_confounded_column():
    rng, site = np.random.default_rng(0), np.repeat([0, 1, 2], 1000)
    causes, (hidden, *noise) = rng.normal(size=(3000, 14)), rng.normal(size=(3, 3000))
    y = causes.sum(axis=1) + hidden + noise[0] + 3 * (site == 2)
    model = FAIRRegressor().fit(np.c_[hidden + noise[1] + 2 * (site == 1), causes], y, site)
    assert model.support_.all() and 0.9 < model.cause_probability_[0] < 0.95


def test_strong_shifts_in_many_columns_count_as_informative():
    table = DESIGNS["20 causes"].simulate((777, 16, 33))
    model = FAIRRegressor(predictor="linear").fit(*table[:3])
    assert model.status_ == "invariant" and np.array_equal(model.support_, table.parents)


def simulate_category(shares, rng):
    site = np.repeat([0, 1], 1000)
    codes = np.concatenate([rng.choice(len(p), 1000, p=p) for p in shares])
    x = rng.normal(size=2000)
    return x, codes, x + codes + rng.normal(size=2000), site


def test_a_categorys_shift_is_detected_whichever_level_is_the_reference():
    shares = [[0.01, 0.69, 0.3], [0.01, 0.54, 0.45]]
    x, codes, y, site = simulate_category(shares, np.random.default_rng(0))
    pvalues = []
    for levels in [0, 1, 2], [1, 2, 0], [2, 0, 1]:
        X = pd.DataFrame({"x": x, "c": pd.Categorical(codes, levels)})
        model = FAIRRegressor(predictor="linear").fit(X, y, site)
        pvalues.append(model.summary().loc["c", "shift_pvalue"])
    assert pvalues[0] < 0.005 and pvalues == pytest.approx([pvalues[0]] * 3, rel=1e-3)


@pytest.mark.parametrize("shares", [[0, 0.3, 0.3, 0.4], [0.3, 0, 0.3, 0.4]])
def test_a_level_that_a_subsample_lacks_is_no_shift(shares):
    x, codes, y, site = simulate_category([shares] * 2, np.random.default_rng(0))
    unrelated = site + np.random.default_rng(1).normal(size=2000)
    columns = np.c_[x, unrelated, codes[:, None] == [1, 2, 3]]
    sample = Sample(columns, np.r_[0, 1, 2, 2, 2], y[:, None], np.r_[0, 1000, 2000])
    pvalues = compute_shift_pvalues(sample, np.ones(3, bool))
    assert pvalues[1] < 1e-9 and pvalues[2] > 0.005


def test_probabilities_do_not_depend_on_the_order_of_a_categorys_levels():
    table = DESIGNS["categories, logit"].simulate(1)
    X = table.to_frame()
    reordered = X.apply(
        lambda c: c.cat.reorder_categories(c.cat.categories[::-1]) if c.dtype == "category" else c
    )
    expected, actual = (
        FAIRRegressor(predictor="linear").fit(frame, table.y, table.env).cause_probability_
        for frame in (X, reordered)
    )
    assert (table.is_category & (expected > 0.02) & (expected < 0.98)).any()
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("environment_count", [3, 30])
def test_a_graded_effect_is_not_a_cause(environment_count, seed):
    rng = np.random.default_rng(seed)
    site = rng.integers(environment_count, size=1500)
    shifts = rng.normal(size=(environment_count, 4))[site]
    causes = shifts[:, :3] + rng.normal(size=(1500, 3))
    y = causes.sum(axis=1) + rng.normal(size=1500)
    latent = y - causes[:, 0] + 1.5 * shifts[:, 3] + rng.normal(size=1500)
    X = pd.DataFrame(causes, columns=list("abc")).assign(grade=pd.qcut(latent, 6))
    assert FAIRRegressor().fit(X, y, site).selected_ == list("abc")


@pytest.mark.parametrize("seed", range(3))
def test_a_random_subdivision_of_a_categorical_cause_is_not_a_cause(seed):
    rng = np.random.default_rng(seed)
    x, codes, y, site = simulate_category([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], rng)
    subdivision = 2 * codes + rng.integers(2, size=len(codes))
    X = pd.DataFrame(
        {"x": x, "c": pd.Categorical(codes), "subdivision": pd.Categorical(subdivision)}
    )
    assert FAIRRegressor().fit(X, y, site).selected_ == ["x", "c"]


def test_canonical_variates_match_scikit_learns_and_keep_the_span():
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=2000)
    indicators = 1.0 * (codes == np.arange(1, 5)[:, None])
    y, x = np.sin(codes) + rng.normal(size=(2, 2000))
    sample = Sample(np.c_[x, indicators.T], np.r_[0, 1, 1, 1, 1], y[:, None], np.r_[0, 2000])
    recoded = recode_categories(sample, [y[None], x[None], indicators], power=1.0)[2]
    expected = CCA(1, tol=1e-12).fit_transform(indicators.T, np.c_[y, x])[0][:, 0]
    assert abs(np.corrcoef(recoded[0], expected)[0, 1]) == pytest.approx(1)
    assert len(np.unique(recoded[1])) == 2  # no other variate is significant
    with_intercept = np.vstack([np.ones(2000), recoded])
    assert np.linalg.matrix_rank(with_intercept) == 5
    assert np.linalg.matrix_rank(np.vstack([with_intercept, indicators])) == 5


def test_a_category_too_wide_for_the_graph_is_kept_as_undecided(monkeypatch):
    monkeypatch.setattr("fairacic.fair.selection.screening.MAX_CANDIDATE_COLUMNS", 5)
    rng, site = np.random.default_rng(0), np.repeat([0, 1], 500)
    cause, codes = rng.normal(size=1000) + site, rng.integers(8, size=1000)
    y = cause + codes % 3 + rng.normal(size=1000)
    model = FAIRRegressor().fit(pd.DataFrame({"x": cause, "c": pd.Categorical(codes)}), y, site)
    assert model.selected_ == ["x", "c"] and model.summary().loc["c", "cause_probability"] < 0.95
    assert model.status_ == "ambiguous"


def test_the_stored_study_matches_a_fresh_run():
    table = (
        stored.load("fair-shifts").query("method == 'Default'").set_index(["design", "replication"])
    )
    for name in [
        "means, 2 environments",
        "30 columns",
        "product target",
        "three classes",
        "categories, logit",
    ]:
        row = fair_shifts.STUDY.methods[0].fit(Case(0, 0, name))
        for key in ["wrong", "confident", "kept parents", "kept others", "established parents"]:
            assert row[key] == table.loc[(name, 0), key], (name, key)


def test_the_rule_has_at_most_15_constants():
    assert 0 < sum(name.isupper() for name in vars(configuration)) <= 15


def test_slopes_use_every_row_when_selection_uses_a_subsample(monkeypatch):
    table = DESIGNS["means, 3 environments"].simulate(0)
    expected = FAIRRegressor(predictor="linear").fit(*table[:3]).summary()
    monkeypatch.setattr("fairacic.fair.selection.selector.MAX_SELECTION_ROWS", 900)
    model = FAIRRegressor(predictor="linear").fit(*table[:3])
    actual = model.summary()
    assert actual["coef"].to_numpy() == pytest.approx(model.coef_)
    assert actual["coef"].to_numpy() == pytest.approx(expected["coef"].to_numpy())
    assert (actual["gain_pvalue"] != expected["gain_pvalue"]).any()


def test_thinning_keeps_every_environment_when_they_outnumber_the_rows_requested():
    sample = Sample(np.zeros((300, 1)), np.arange(1), np.zeros((300, 1)), np.arange(0, 301, 3))
    assert sample.thinned(50).sizes.tolist() == [2] * 100
