"""Search for a sparse DAG by simulated annealing over causal orders.

Each step moves one node to a new index of the order, as in BOSS (Andrews et al., 2023). Here an
order costs a smooth count of the nonzero entries in its inverse Cholesky factor, which a swap of
two neighbors updates in linear time. Coefficient matrices are those of `LinearModel`.
"""

from __future__ import annotations

from math import exp, log
from typing import NamedTuple

import numpy as np

from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.constraints import EARLIER, FORBIDDEN, REQUIRED
from fairacic.acic.discovery.likelihood import compute_total_effects, invert_cholesky_factor
from fairacic.sweep import inner, kernel, sweep

PLACEHOLDER_WEIGHT = 1e-12  # added to a selected edge's weight, so that it is never exactly 0


@kernel
def select_parents(
    covariance: np.ndarray,
    child: int,
    predecessors: np.ndarray,
    constraints: np.ndarray,
    penalty: float,
    coefficients: np.ndarray,
) -> None:
    """Regress `child` stepwise on `predecessors`, and write the result into `coefficients[child]`.

    The selection lowers the log residual variance plus `penalty` for each parent. Selecting k of n
    predecessors takes O(n k**2) time.
    """
    nodes, size = np.empty(len(predecessors) + 1, np.int64), 1
    nodes[0] = child
    for node in predecessors:
        if node != child and not constraints[child, node] & FORBIDDEN:
            nodes[size] = node
            size += 1

    # Forward selection, by a pivoted Cholesky factorization of the predecessors' covariance.
    variances, child_covariances = np.empty(size), np.empty(size)  # given the selected parents
    for i in range(size):
        variances[i] = covariance[nodes[i], nodes[i]]
        child_covariances[i] = covariance[child, nodes[i]]
    factor, selected, count = np.empty((size, size)), np.empty(size, np.int64), 0
    while True:
        best_index, best_reduction = 0, variances[0] * (1 - exp(-penalty))
        for i in range(1, size):
            if variances[i] > 0:
                required = constraints[child, nodes[i]] & REQUIRED
                reduction = np.inf if required else child_covariances[i] ** 2 / variances[i]
                if reduction > best_reduction:
                    best_index, best_reduction = i, reduction
        selected[count] = nodes[best_index]  # the child itself ends the list
        if best_index == 0:
            break
        for i in range(size):
            factor[count, i] = covariance[nodes[best_index], nodes[i]]
        for k in range(count):
            multiplier = factor[k, best_index]
            for i in range(size):
                factor[count, i] -= multiplier * factor[k, i]
        scale = variances[best_index] ** -0.5
        for i in range(size):
            factor[count, i] *= scale
            variances[i] -= factor[count, i] ** 2
            child_covariances[i] -= factor[count, i] * factor[count, 0]
        variances[best_index] = 0.0
        count += 1

    # Backward elimination, by sweeps. A selected parent's diagonal entry is negative.
    swept, scratch = np.empty((count + 1, count + 1)), np.empty(count + 1)
    for i in range(count + 1):
        for j in range(count + 1):
            swept[i, j] = covariance[selected[i], selected[j]]
    for i in range(count):
        sweep(swept, np.int64(i), scratch)  # the cast avoids a second compiled signature
    while True:
        best_index, best_increase = -1, swept[count, count] * (exp(penalty) - 1)
        for i in range(count):
            if swept[i, i] < 0 and not constraints[child, selected[i]] & REQUIRED:
                increase = -(swept[i, count] ** 2) / swept[i, i]
                if increase < best_increase:
                    best_index, best_increase = i, increase
        if best_index < 0:
            break
        sweep(swept, np.int64(best_index), scratch)

    for node in range(len(coefficients)):
        coefficients[child, node] = 0.0
    coefficients[child, child] = log(max(swept[count, count], PLACEHOLDER_WEIGHT))
    for i in range(count):
        if swept[i, i] < 0:
            coefficients[child, selected[i]] = swept[i, count] + PLACEHOLDER_WEIGHT


class Factorization(NamedTuple):
    """The regression of each node on all its predecessors. Row k belongs to `order[k]`."""

    order: np.ndarray
    equations: np.ndarray  # [k, node]: the inverse Cholesky factor of the covariance
    precisions: np.ndarray  # [k, node]: the diagonal of the predecessors' inverse covariance
    costs: np.ndarray


@inner
def _update_cost(
    state: Factorization, index: int, constraints: np.ndarray, penalty: float
) -> float:
    """Recount the parents of the node at `index`, and return the change in that count.

    A predecessor counts as t**2 / (t**2 + rows * penalty / 2), where t is its t-statistic.
    """
    order, equations, precisions, costs = state
    child, cost = order[index], 0.0
    for node in range(len(order)):
        square = equations[index, node] ** 2
        precisions[index + 1, node] = precisions[index, node] + square
        weight = config.FORBIDDEN_EDGE_COST if constraints[child, node] & FORBIDDEN else 1.0
        if node != child:
            cost += weight * square / (square + penalty / 2 * precisions[index, node] + 1e-300)
    change, costs[index] = cost - costs[index], cost
    return change


@inner
def _swap_nodes(state: Factorization, index: int, constraints: np.ndarray, penalty: float) -> float:
    """Swap the nodes at `index` and `index + 1` by a Givens rotation; return the change in cost."""
    order, equations = state.order, state.equations
    first = order[index]
    norm = np.sqrt(equations[index, first] ** 2 + equations[index + 1, first] ** 2)
    cosine, sine = equations[index, first] / norm, equations[index + 1, first] / norm
    for node in range(len(order)):
        upper, lower = equations[index, node], equations[index + 1, node]
        equations[index, node] = cosine * lower - sine * upper
        equations[index + 1, node] = cosine * upper + sine * lower
    equations[index, first] = 0.0
    order[index], order[index + 1] = order[index + 1], first
    change = _update_cost(state, index, constraints, penalty)
    return change + _update_cost(state, index + 1, constraints, penalty)


@kernel
def anneal_order(
    covariance: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    noise: np.ndarray,
    constraints: np.ndarray,
    penalty: float,
) -> None:
    """Move each of `nodes` in turn to an allowed index of `order`, in place.

    Step i takes the index with the least cost minus `noise[i, index]`. Gumbel noise makes that a
    Gibbs step, at a temperature equal to the noise's scale.
    """
    size = len(order)
    state = Factorization(order, np.zeros((size, size)), np.zeros((size + 1, size)), np.zeros(size))
    ordered = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            ordered[i, j] = covariance[order[i], order[j]]
    factor = invert_cholesky_factor(ordered)[0]
    for i in range(size):
        for j in range(size):
            state.equations[i, order[j]] = factor[i, j]
        _update_cost(state, np.int64(i), constraints, penalty)

    for step, node in enumerate(nodes):
        index = np.int64(0)
        while order[index] != node:
            index += 1
        while index > 0 and not constraints[node, order[index - 1]] & EARLIER:
            index -= 1
            _swap_nodes(state, index, constraints, penalty)
        cost, best_cost, best_index = 0.0, -noise[step, index], index
        while index + 1 < size and not constraints[order[index + 1], node] & EARLIER:
            cost += _swap_nodes(state, index, constraints, penalty)
            index += 1
            if cost - noise[step, index] < best_cost:
                best_cost, best_index = cost - noise[step, index], index
        while index > best_index:
            index -= 1
            _swap_nodes(state, index, constraints, penalty)


def sample_allowed_order(constraints: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random order that obeys the EARLIER flags."""
    order = rng.permutation(len(constraints))
    predecessor_counts = (compute_total_effects(1.0 * (constraints & EARLIER)) > 0).sum(axis=1)
    return order[np.argsort(predecessor_counts[order], kind="stable")]


def search_order(
    covariance: np.ndarray, penalty: float, constraints: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the coefficients of a sparse DAG, found by annealing from a random order.

    A `penalty` of log(n) / n for each edge gives BIC.
    """
    size = len(covariance)
    order = sample_allowed_order(constraints[:size, :size], rng)
    nodes = np.tile(order, config.ORDER_SWEEPS)
    temperatures = np.linspace(config.ORDER_TEMPERATURE, 0.05, len(nodes))
    noise = temperatures[:, None] * rng.gumbel(size=(len(nodes), size))
    anneal_order(covariance, order, nodes, noise, constraints, penalty)
    coefficients = np.zeros((size, size))
    for index, node in enumerate(order):
        select_parents(covariance, node, order[:index], constraints, penalty, coefficients)
    return coefficients
