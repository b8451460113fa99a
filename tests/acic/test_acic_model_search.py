"""The kernels of ACIC with no graph, against brute force and plain matrix algebra."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from fairacic import SCM
from fairacic.acic.discovery import configuration, likelihood
from fairacic.acic.discovery.constraints import EARLIER, add_precedence, encode_knowledge
from fairacic.acic.discovery.decision import compute_priorities
from fairacic.acic.discovery.evidence import build_evidence, estimate_trial_slopes
from fairacic.acic.discovery.laplace import LaplaceApproximation
from fairacic.acic.discovery.model import Evidence, LinearModel
from fairacic.acic.discovery.order_search import anneal_order, search_order
from fairacic.acic.discovery.sampling import draw_complete_dag_effects
from fairacic.acic.discovery.structure_search import StructureSearch
from fairacic.acic.estimation import Observations, Trials
from fairacic.graphs import Knowledge
from fairacic.studies.acic_design import random_design

CHAIN = SCM({"A": {}, "M": {"A": 1}, "Y": {"M": 1}})


def test_the_order_search_finds_the_best_dag_by_brute_force():
    covariance = random_design(4, nodes=4, hidden=0, density=0.7).model.sample(500, 0).corr().values
    penalty = np.log(500) / 500

    def compute_cost(node, before):
        subsets = ([u for i, u in enumerate(before) if k >> i & 1] for k in range(2 ** len(before)))
        blocks = (covariance[np.ix_([node, *s], [node, *s])] for s in subsets)
        return min(penalty * (len(b) - 1) - np.log(np.linalg.inv(b)[0, 0]) for b in blocks)

    orders = permutations(range(4))
    expected = min(sum(compute_cost(v, order[:i]) for i, v in enumerate(order)) for order in orders)
    constraints, rng = encode_knowledge(Knowledge(), "ABCD"), np.random.default_rng(0)
    coefficients = search_order(np.ascontiguousarray(covariance), penalty, constraints, rng)
    edge_count = np.count_nonzero(coefficients - np.diag(coefficients.diagonal()))
    assert coefficients.trace() + penalty * edge_count == pytest.approx(expected)


def test_annealing_takes_the_allowed_index_with_the_least_cost():
    covariance = np.corrcoef(random_design(2, nodes=6, hidden=0).model.sample(500, 0).T)
    constraints, rng = (
        encode_knowledge(Knowledge(order=["A", "B"]), "ABCDEF"),
        np.random.default_rng(0),
    )

    def compute_cost(order):
        blocks = (covariance[np.ix_(order[:k], order[:k])] for k in range(2, 7))
        precisions = map(np.linalg.inv, blocks)
        partial = np.concatenate(
            [p[-1, :-1] ** 2 / p.diagonal()[:-1] / p[-1, -1] for p in precisions]
        )
        return np.sum(partial / (partial + 0.01 * (1 - partial)))

    order, nodes, noise = np.arange(6), rng.integers(6, size=30), rng.gumbel(size=(30, 6))
    expected = list(order)
    for node, step_noise in zip(nodes, noise, strict=True):
        expected.remove(node)
        options = [[*expected[:index], node, *expected[index:]] for index in range(6)]
        costs = [compute_cost(o) if o.index(0) < o.index(1) else np.inf for o in options]
        expected = options[np.argmin(costs - step_noise)]
    anneal_order(covariance, order, nodes, noise, constraints, 0.02)
    assert order.tolist() == expected


def test_a_complete_dag_adjusts_each_effect_for_the_earlier_columns():
    table = CHAIN.sample(1000, 0).eval("Y = Y + A")
    names, evidence = list("AMY"), build_evidence(Observations(table, "Y"), "AMY", {})
    constraints = encode_knowledge(Knowledge(order=names), names)
    draws = draw_complete_dag_effects(
        StructureSearch(evidence, constraints, np.random.default_rng(0)), 2, 3
    )
    scaled = (table - table.mean()) / table.std()
    adjusted = np.linalg.lstsq(scaled[["M", "A"]], scaled.Y)[0][0]
    assert draws == pytest.approx(np.tile([scaled.A.corr(scaled.Y), adjusted, 1], (3, 1)))


def test_an_experiment_upstream_or_on_a_disputed_column_ranks_higher():
    chain_ancestry = np.tri(3)
    assert compute_priorities(np.full(3, 0.5), chain_ancestry).argsort().tolist() == [2, 1, 0]
    assert compute_priorities(np.array([0.85, 0.3, 0.85]), chain_ancestry).argmax() == 1


def test_the_likelihood_gradient_and_information_match_finite_differences():
    coefficients = np.array(
        [[-0.3, 0, 0, 0.8], [0.5, -0.6, 0, 0], [0, -0.7, -1, 0.4], [0, 0, 0, 0]]
    )
    model, rng = LinearModel(coefficients, np.array([-2.0, -1.0, -3.0])), np.random.default_rng(0)
    rows, contrasts, values = rng.normal(size=(1000, 3)), 20 * rng.normal(size=(3, 3)), np.ones(3)
    evidence = Evidence(rows.T @ rows / 1000, 1000.0, np.array([0, 0, 1]), contrasts, values)
    parameters = likelihood.list_parameters(model, 3)

    def compute_moments(step):
        """Return the columns' covariance and the trials' contrasts after a parameter step."""
        new, log_errors = model.copy()
        for (a, b), size in zip(parameters, step, strict=True):
            if a >= 8:
                log_errors[a - 8] += 2 * size
            else:
                new[a - 4, b % 4] += size * (np.exp(coefficients[a - 4, a - 4] / 2) if b < 4 else 2)
        total = np.linalg.inv(np.eye(4) - new + np.diag(new.diagonal()))
        covariance = (total * np.exp(new.diagonal()) @ total.T)[:3, :3] + np.diag(
            np.exp(log_errors)
        )
        return covariance, (contrasts * total[:3, evidence.intervened].T).sum(axis=1)

    def compute_log_likelihood(step):
        covariance, fitted = compute_moments(step)
        return (
            multivariate_normal(cov=covariance).logpdf(rows).sum() - sum((fitted - values) ** 2) / 2
        )

    evaluation, steps = likelihood.evaluate_model(model, evidence), 1e-6 * np.eye(len(parameters))
    constant = 1500 * (1 + np.log(2 * np.pi))
    assert evaluation.log_likelihood - constant == pytest.approx(
        compute_log_likelihood(0 * steps[0])
    )
    gradient, diagonal, _ = likelihood.compute_marginal_derivatives(
        model, evaluation, evidence, parameters
    )
    differences = [compute_log_likelihood(step) - compute_log_likelihood(-step) for step in steps]
    assert gradient == pytest.approx(np.array(differences) / 2e-6, rel=1e-4)
    covariance, fitted = compute_moments(0 * steps[0])
    changes = [
        np.linalg.solve(covariance, compute_moments(s)[0] - covariance) / 1e-6 for s in steps
    ]
    jacobian = np.array([(compute_moments(s)[1] - fitted) / 1e-6 for s in steps])
    expected = 500 * np.einsum("aij,bji->ab", changes, changes) + jacobian @ jacobian.T
    information = likelihood.compute_information(evaluation, evidence, parameters, parameters)
    assert information == pytest.approx(expected, abs=0.02)
    assert diagonal == pytest.approx(information.diagonal())


def test_an_omitted_edge_has_the_posterior_of_ridge_regression():
    data = Observations(SCM({"X": {}, "Y": {"X": 0.03}}).sample(2000, 0), "Y")
    empty_model = LinearModel(1e-9 * np.eye(2), np.empty(0))
    approximation = LaplaceApproximation(empty_model, build_evidence(data, ["X", "Y"], {}))
    mean, covariance = approximation.compute_effect_distribution(np.array([[3, 0]], np.uint16), 1)
    precision = 2000 + configuration.OMITTED_EDGE_SD**-2
    assert mean[0] == pytest.approx(2000 * data.correlation[0, 1] / precision)
    assert covariance[0, 0] == pytest.approx(1 / precision)


def test_the_covariance_of_trial_slopes_matches_simulation_with_missing_values():
    data, x = Observations(CHAIN.sample(1000, 0), "Y"), np.resize([-1.0, 1.0], 200)
    estimates = []
    for seed in range(400):
        table = CHAIN.intervene({"A": x}).sample(200, seed)
        observed = {"M": table.M.where(table.index >= 80).to_numpy()}
        estimates.append(estimate_trial_slopes(data, "A", Trials(x, table.Y.to_numpy(), observed)))
    recorded, slopes, covariances = zip(*estimates, strict=True)
    assert recorded[0] == ["Y", "M"]
    assert np.mean(slopes, axis=0) == pytest.approx([3**-0.5, 2**-0.5], abs=0.04)
    assert np.mean(covariances, axis=0) == pytest.approx(np.cov(slopes, rowvar=False), rel=0.25)


@pytest.mark.parametrize("dense_factor", [False, True])
def test_every_visited_model_is_acyclic_and_obeys_an_order_added_later(dense_factor):
    table = random_design(0, nodes=8, hidden=2, density=0.5).model.sample(1000, 0)
    names, rng = sorted(table), np.random.default_rng(0)
    evidence = build_evidence(Observations(table, "Y"), names, {})
    constraints = encode_knowledge(Knowledge(randomized=["X1"]), names, 6)
    start = StructureSearch(evidence, constraints, rng).initialize_with_dense_factor()
    for earlier, later in [(5, 1), (1, 2), (2, 5), (3, 4)]:  # the third would close a cycle
        add_precedence(constraints, earlier, later)
    assert np.argwhere(constraints & EARLIER).tolist() == [[1, 5], [2, 1], [2, 5], [4, 3]]
    search = StructureSearch(evidence, constraints, rng, dense_factor)
    visited = []
    for _ in range(8):
        fits, start = search.run_chain(start)
        visited += fits
    assert len(visited) > 10
    for _, model in visited:
        size = len(model.coefficients)
        edges = (model.coefficients != 0) & ~np.eye(size, dtype=bool)
        assert not edges[0].any() and search.has_dense_factor(model) >= dense_factor
        assert not np.linalg.matrix_power(edges + search.precedence[:size, :size], size).any()
