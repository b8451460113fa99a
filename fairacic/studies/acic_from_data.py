"""ACIC with no graph: how many experiments it asks for, and how often it is wrong."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairacic.acic import ACIC, ContradictionWarning
from fairacic.graphs import MixedGraph, fci
from fairacic.graphs.marks import find_reachable
from fairacic.scm import SCM
from fairacic.studies import tunnel
from fairacic.studies.acic_design import Design, curved_design, random_design, score
from fairacic.studies.acic_violations import (
    RecordedDesign,
    draw_binary_target_design,
    draw_category_design,
    draw_hub_design,
    draw_noisy_design,
    draw_sparse_design,
)
from fairacic.studies.runner import Case, Method, Row, Study

TRIALS = 500
SEED = 2027, 141


class Scenario(NamedTuple):
    """A family of designs, the observations' size, and the share of columns that trials record.

    Scenarios with the same ``stream`` draw the same models, observations and costs. The cost of a
    trial is log-uniform from 1 to 100, and the study is told it only if ``uses_costs``.
    """

    draw: Callable[[np.random.Generator], Design]
    stream: int
    row_count: int = 2000
    recorded_share: float = 0.0
    uses_costs: bool = False


DESIGNS = {
    "paper": Scenario(random_design, 0, 5000),
    "6 of 18 hidden": Scenario(partial(random_design, nodes=18, hidden=6), 1, 5000),
    "weak edges": Scenario(partial(random_design, weights=(0.1, 0.8)), 2, 5000),
    "skewed noise": Scenario(partial(random_design, noise="exponential"), 3, 5000),
    "nonlinear": Scenario(curved_design, 4, 5000),
    "binary": Scenario(partial(curved_design, binary=True), 5, 5000),
    "sparse": Scenario(draw_sparse_design, 6),
    "10% error": Scenario(partial(draw_noisy_design, shares=(0.1, 0.1)), 7),
    "20% error": Scenario(partial(draw_noisy_design, shares=(0.2, 0.2)), 8),
    "0 to 30% error": Scenario(partial(draw_noisy_design, shares=(0.0, 0.3)), 9),
    "strong factor": Scenario(partial(draw_sparse_design, loadings=(0.5, 1.0)), 10),
    "weak factor": Scenario(partial(draw_sparse_design, loadings=(0.2, 0.5)), 11),
    "300 rows": Scenario(draw_sparse_design, 12, 300),
    "small effects": Scenario(partial(draw_sparse_design, weights=(0.01, 0.1)), 13),
    "binary target": Scenario(draw_binary_target_design, 14),
    "12-level confounder": Scenario(draw_category_design, 15),
    "hubs": Scenario(draw_hub_design, 16, 3000),
    "half recorded": Scenario(random_design, 0, 5000, 0.5),
    "all recorded": Scenario(random_design, 0, 5000, 1.0),
    "all recorded, other graphs": Scenario(random_design, 17, 5000, 1.0),
    "all recorded, with costs": Scenario(random_design, 0, 5000, 1.0, uses_costs=True),
}


def whole_study(case: Case) -> Row:
    """Run every experiment that a study asks for, and count its claims about untested variables.

    The counts of `count_claims` have the prefix "initial" before any experiment, and "final" at
    the end. ``wrong`` is the share of all effects, tested ones included, that end up wrong.
    """
    scenario = DESIGNS[case.design]
    rng = np.random.default_rng([*SEED, case.replication, scenario.stream])
    design = scenario.draw(rng)
    variables = list(design.effects.index)

    def sample_table(model: SCM, row_count: int) -> pd.DataFrame:
        values = model.sample(row_count, rng)
        return design.record(values, rng) if isinstance(design, RecordedDesign) else values

    table = sample_table(design.model, scenario.row_count)
    costs = dict(zip(variables, 100 ** rng.random(len(variables)), strict=True))
    stated_costs = costs if scenario.uses_costs else None
    study = ACIC(table, design.target, settable=variables, costs=stated_costs)
    recorded = rng.permutation(variables)[: round(scenario.recorded_share * len(variables))]
    initial = count_claims(study, design)
    with warnings.catch_warnings(action="ignore", category=ContradictionWarning):
        while (name := study.ask()) is not None:
            settings = np.resize(design.get_settings(name), TRIALS)
            trials = sample_table(design.model.intervene({name: settings}), TRIALS)
            observed = trials[[other for other in recorded if other != name]]
            study.tell(name, settings, trials[design.target], observed=observed)
            if sum(study.experiments.values()) >= TRIALS * len(variables):
                break  # a binary variable's experiment can be requested again
    scores = _score_effects(study, design)
    return {
        "n": scenario.row_count,
        "wrong": scores["wrong"].mean(),
        "covered": scores["covered"].mean(),
        "experiments": sum(study.experiments.values()) // TRIALS,
        "cost": sum(costs[name] * count for name, count in study.experiments.items()) / TRIALS,
        **{f"initial_{key}": count for key, count in initial.items()},
        **{f"final_{key}": count for key, count in count_claims(study, design).items()},
    }


def count_claims(study: ACIC, design: Design) -> dict[str, int]:
    """Count the claims about variables with no trials, and how many of them fail.

    A claim is "off" if its estimate misses the truth by over 0.1 in standard units, "uncovered" if
    its interval misses the truth, and "wrong" if both. "null" counts the claims of no effect, and
    "small" those whose true effect is from 0.01 to 0.1 in size.
    """
    claims = (
        _score_effects(study, design).drop(list(study.experiments)).query("status != 'pending'")
    )
    off, uncovered = claims["error"] > 0.1, ~claims["covered"]
    null, small = claims["status"] == "no effect", claims["truth"].abs().between(0.01, 0.1)
    events = {"off": off, "uncovered": uncovered, "wrong": off & uncovered}
    events |= {"null": null, "null_uncovered": null & uncovered}
    events |= {"small": small, "small_uncovered": small & uncovered}
    return {"claims": len(claims), **{key: int(event.sum()) for key, event in events.items()}}


def _score_effects(study: ACIC, design: Design) -> pd.DataFrame:
    """Return the table of `score` in the study's standard units, with each status and truth."""
    effects, units = study.effects().loc[design.effects.index], study.units[design.effects.index]
    figures, truth = ["effect", "low", "high"], design.effects / units
    effects[figures] = effects[figures].div(units, axis=0)
    return score(effects, truth).assign(status=effects["status"], truth=truth)


def find_possible_causes(graph: MixedGraph, target: str) -> set[str]:
    """Return the nodes with a possibly directed path to ``target``, itself included."""
    return set(graph.names(find_reachable(graph.marks().get_backward_steps(), graph.bits(target))))


def light_tunnel(seeds: Iterable[int]) -> pd.DataFrame:
    """Study the effects on a light sensor, when only the colours of the light can be set.

    `fci_allows` says whether FCI's graph has a possibly directed path to that sensor.
    """
    colours, target = ["red", "green", "blue"], "ir_1"
    sensors = ["current", "vis_1", "ir_2", "vis_2", "ir_3", "vis_3"]
    table, reports = tunnel.run("reference")[[*colours, *sensors, target]], {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        graph = fci(table)
    allowed = find_possible_causes(graph, target)
    for seed in seeds:
        study = ACIC(table, target, settable=colours, random_state=seed)
        while (name := study.ask()) is not None:
            trials = pd.concat([tunnel.run(f"{name}_mid"), tunnel.run(f"{name}_strong")])
            study.tell(name, trials[name], trials[target])
        reports[seed] = study.effects()[["status", "effect"]].assign(note=study.notes())
    runs = pd.concat(reports, names=["seed"]).reset_index()
    return runs.assign(fci_allows=runs["variable"].isin(allowed))


STUDY = Study(
    "acic-from-data",
    methods=(Method("ACIC, no graph", whole_study),),
    sizes=(5000,),
    replications=100,
    designs=tuple(DESIGNS),
    measures=("wrong", "experiments"),
    statistic="mean",
    axis="rows observed",
)
