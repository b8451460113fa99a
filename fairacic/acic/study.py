"""An ACIC study: ask which experiment to run, tell its trials, and read the effects."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairacic import tables
from fairacic.acic import experiment_design, postprocessing, serialization, validation
from fairacic.acic.estimation import Observations, Trials
from fairacic.acic.known_graph import DagInference, KnownGraphInference
from fairacic.acic.postprocessing import LearnedGraphInference
from fairacic.acic.repeated_rows import count_repeated_rows
from fairacic.acic.report import format_number, format_report
from fairacic.acic.results import EffectResult, InferenceEngine, InferenceResult
from fairacic.acic.settings import Settings, validate_variable
from fairacic.graphs import Knowledge, MixedGraph
from fairacic.storage import lock_file

EFFECT_COLUMNS = ["status", "effect", "low", "high", "adjustment"]
TRIALS_ASSUMPTION = (
    "Trials were run at random, in the conditions under which the observations were made."
)
ROWS_ASSUMPTION = (
    "Rows are independent, were not selected by their values, and have no feedback loop."
)


class ContradictionWarning(UserWarning):
    """The observations or trials contradict the given graph, or an earlier claim."""


class ACIC:
    """A study of each variable's total effect on a target, under hidden confounding.

    This is Algorithm 2 of Wang and Zhou (2021) with an ask-and-tell interface, so that a study can
    be saved while an experiment runs.

    Parameters
    ----------
    observations : table
        A pandas, polars or Arrow table, or a dict of columns. A text or categorical column is one
        variable, with an effect "name[level]" for each level but the first.
    target : str
        A numeric column, or one with two levels, whose effects are then risk differences.
    graph : MixedGraph or str, optional
        A PAG on the columns, in which some circles may be settled. A directed edge that is not
        visible may hide a confounder. With no graph or DAG, the study learns from the data, and
        claims an effect only where the models that fit them agree.
    settable : iterable of str, optional
        The variables that can be experimented on; by default, all.
    random_state : int
        The seed for every random choice.
    dag : str, networkx.DiGraph or MixedGraph, optional
        A causal DAG in place of ``graph``, in any form that ``graphs.read_dag`` reads. Its nodes
        that are not columns are hidden, and it has no other confounders.
    knowledge : graphs.Knowledge, optional
        The randomized columns and, with no graph, an order in time and known edges.
    min_effect : float or mapping, optional
        The smallest effect that matters, in the target's units per unit of the variable: one
        number, or one by variable. It replaces ``margin``, and plans are sized to detect it.
    costs : mapping, optional
        The cost of one trial, by variable; 1 for a variable that is not listed.
    missing : {"error", "drop"}
        What to do with incomplete rows. Dropped rows are counted in ``data_notes``.
    strategy : {"greedy", "random"}
        "greedy" asks first for the experiment that should settle most, for its cost.
    margin : float
        Effects closer than this count as equal. The unit is one standard deviation of the target
        per standard deviation of the variable, or per half the range of a binary one.
    regressor : scikit-learn regressor, optional
        With a graph or DAG, adjusts in place of linear regression.
    tau : float, optional
        The paper's threshold, in the target's units. It replaces the equivalence tests.

    Warns
    -----
    ContradictionWarning
        If the observations refute an independence of the graph or DAG. The effects that depend on
        it stay pending.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"Y": rng.normal(size=2000)}).eval("X = 2 * Y + 1")
    >>> study = ACIC(table, target="Y", graph="X o-o Y")
    >>> study.ask()
    'X'
    >>> study.tell("X", x=[-3, 5] * 300, y=rng.normal(size=600))
    >>> study.effects().loc["X", "status"]
    'no effect'
    """

    def __init__(
        self,
        observations: Any,
        target: str,
        graph: MixedGraph | str | None = None,
        settable: Iterable[str] | None = None,
        random_state: int = 0,
        *,
        dag: Any = None,
        knowledge: Knowledge | None = None,
        min_effect: float | Mapping[str, float] | None = None,
        costs: Mapping[str, float] | None = None,
        missing: str = "error",
        strategy: str = "greedy",
        margin: float = 0.1,
        regressor: Any = None,
        tau: float | None = None,
    ) -> None:
        settings = Settings(
            target=str(target),
            graph=graph,
            dag=dag,
            knowledge=knowledge,
            settable=settable,
            random_state=random_state,
            strategy=strategy,
            margin=margin,
            tau=tau,
            min_effect=min_effect,
            costs=costs,
            missing=missing,
        )
        has_graph = graph is not None or dag is not None
        frame, notes = validation.screen_observations(
            tables.as_frame(observations), settings.target, missing, has_graph
        )
        self._initialize(frame, settings, regressor, notes)
        if isinstance(self._engine, KnownGraphInference) and (
            sentences := list(self._engine.refuted_independences.values())
        ):
            message = " ".join([sentences[0], "Effects that depend on this stay pending."])
            warnings.warn(message, ContradictionWarning, stacklevel=2)

    def _initialize(
        self, frame: pd.DataFrame, settings: Settings, regressor: Any, data_notes: Iterable[str]
    ) -> None:
        """Validate the settings, and set the state of a study with no trials."""
        tables.select_columns(frame, [settings.target])
        self._settings = settings = settings.validate(list(frame.columns))
        self._data: Observations = Observations(
            frame,
            settings.target,
            regressor,
            settings.random_state,
            settings.margin,
            settings.min_effect,
        )
        self._engine: InferenceEngine = self._create_engine()
        self._data_notes = [str(note) for note in data_notes]
        self._batches: list[tuple[str, Trials]] = []  # one for each call of `tell`
        self._trials: dict[str, Trials] = {}  # the batches of each variable, concatenated
        self._cached_result: InferenceResult | None = None
        self._paths: set[Path] = set()  # the files that it was loaded from or saved to

    def _create_engine(self) -> InferenceEngine:
        """Return the inference engine for a given PAG, a given DAG, or a graph to be learned."""
        data, settings = self._data, self._settings
        tau, randomized = settings.tau, settings.knowledge.randomized
        if settings.graph is not None:
            return KnownGraphInference(data, MixedGraph(settings.graph), tau, randomized)
        if settings.dag is not None:
            return DagInference(data, MixedGraph(settings.dag), tau, randomized)
        if data.regressor is not None:
            raise ValueError("regressor applies only to a study with a graph.")
        return LearnedGraphInference(data, settings.knowledge)

    @property
    def _result(self) -> InferenceResult:
        """The effects and the graph given all trials so far, computed on first use."""
        if self._cached_result is None:
            self._cached_result = self._infer_effects(self._trials)
        return self._cached_result

    def _infer_effects(self, trials: Mapping[str, Trials]) -> InferenceResult:
        """Return the engine's result, amended for randomized columns and measured effects."""
        data, randomized = self._data, self._settings.knowledge.randomized
        result = self._engine.infer_effects(trials)
        findings = {
            **result.findings,
            **postprocessing.estimate_randomized_effects(data, randomized, trials),
        }
        graph = result.graph
        for name in (*trials, *randomized):
            for item in data.effect_names[name]:
                graph = postprocessing.reconcile_graph(graph, data.target, name, findings[item])
        return replace(result, findings=findings, graph=graph)

    @property
    def target(self) -> str:
        """The target's name."""
        return self._data.target

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns other than the target."""
        return self._data.variables

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The levels of each categorical column; the first is the reference level."""
        return dict(self._data.levels)

    @property
    def row_count(self) -> int:
        """The number of observations in use."""
        return len(self._data)

    @property
    def data_notes(self) -> list[str]:
        """Sentences on the input: rows that were dropped, and doubtful labels or columns."""
        return list(self._data_notes)

    @property
    def graph(self) -> MixedGraph:
        """The graph, with the marks that the experiments have settled.

        A learned one summarizes the models: a circle is a mark on which they disagree. A variable
        whose trials clearly show an effect always has a possibly directed path to the target.
        """
        return self._result.graph

    @property
    def edge_support(self) -> dict[tuple[str, str], float]:
        """The share of the learned models that have each edge of `graph`; empty if it was given."""
        shares = {frozenset(pair): share for pair, share in self._result.links.items()}
        edges = self.graph.edges if shares else ()
        return {(a, b): shares.get(frozenset((a, b)), 1.0) for a, _, b in edges}

    @property
    def support(self) -> pd.Series:
        """The share of the learned models that agree with each effect; missing if none is used."""
        return _build_series({k: f.support for k, f in self._result.findings.items()}, "support")

    @property
    def assumptions(self) -> dict[str, list[str]]:
        """Each assumption, as a sentence, with the effects that depend on it."""
        findings, variable_of = self._result.findings, self._data.variable_of
        settled = [name for name in findings if findings[name].status != "pending"]
        randomized = [n for n in settled if variable_of[n] in self._settings.knowledge.randomized]
        inferred = [
            name
            for name in settled
            if name not in randomized
            and (variable_of[name] not in self._trials or findings[name].adjustment is not None)
        ]
        dependents = {TRIALS_ASSUMPTION: settled if self._trials else []}
        dependents["It was assigned at random, and every assigned row was kept."] = randomized
        dependents |= dict.fromkeys((ROWS_ASSUMPTION, *self._result.assumptions), inferred)
        return {sentence: list(names) for sentence, names in dependents.items() if names}

    @property
    def units(self) -> pd.Series:
        """Divide each effect by this to get it in standard units."""
        return pd.Series({name: self._data.unit(name) for name in self._data.variable_of})

    @property
    def margins(self) -> pd.Series:
        """The margin of each effect, in the effect's units. "No effect" means within it."""
        return _build_series(
            {k: self._data.get_margin(k) for k in self._data.variable_of}, "margin"
        )

    @property
    def experiments(self) -> dict[str, int]:
        """The number of trials of each variable experimented on, in the order told."""
        return {name: len(trials.x) for name, trials in self._trials.items()}

    @property
    def contradictions(self) -> dict[str, str]:
        """A sentence for each variable at which the data contradict the graph or a claim."""
        findings, variable_of = self._result.findings, self._data.variable_of
        by_trials = {variable_of[k]: f.note for k, f in findings.items() if f.contradiction}
        return {**self._result.refutations, **by_trials}

    def ask(self) -> str | None:
        """Return the variable to experiment on next, or None if no experiment is of use."""
        return next(iter(self.plan().index), None)

    def plan(self, budget: float | None = None) -> pd.DataFrame:
        """Return the useful experiments, best first, indexed by variable.

        They are those on pending variables, on any whose interval is too wide to act on, and more
        trials where a binary or categorical variable, or one with `min_effect`, has an interval
        that holds both zero and effects beyond the margin. One experiment can make others needless,
        so plan again after each.

        Parameters
        ----------
        budget : float, optional
            Keep the experiments, best first, whose total cost fits. With no `costs`, it counts
            trials.

        Returns
        -------
        DataFrame
            Set the variable to `set_low` in a random half of the `trials` and to `set_high` in the
            rest. For a category with more levels, `set_high` is a tuple, and all arms are equal in
            size. With `costs`, `min_effect` or `budget` there are two more columns: the total
            `cost`, and the `detectable_effect` at 80% power.
        """
        if budget is not None and not (isinstance(budget, Real) and budget >= 0):
            raise ValueError(f"budget must be a number, at least 0; got {budget!r}.")
        data, settings = self._data, self._settings
        rows, sort_keys = {}, {}
        for name in self.variables if settings.settable is None else settings.settable:
            is_measured = name in self._trials or name in settings.knowledge.randomized
            unresolved = [
                finding
                for item in data.effect_names[name]
                if experiment_design.is_unresolved(
                    data, item, finding := self._result.findings[item], is_measured
                )
            ]
            if not unresolved or (name in self._trials and settings.tau is not None):
                continue
            is_follow_up = is_measured and all(item.status != "pending" for item in unresolved)
            design = experiment_design.design_experiment(
                data, name, unresolved if is_follow_up else ()
            )
            cost = design.trials * (settings.costs or {}).get(name, 1.0)
            rows[name] = asdict(design) | {"cost": cost}
            sort_keys[name] = self._compute_sort_key(name, unresolved[0].priority, cost)

        names, remaining = [], np.inf if budget is None else budget
        for name in sorted(rows, key=sort_keys.__getitem__):
            if rows[name]["cost"] <= remaining:
                names.append(name)
                remaining -= rows[name]["cost"]
        columns = ["set_low", "set_high", "trials"]
        if any(value is not None for value in (budget, settings.costs, settings.min_effect)):
            columns += ["cost", "detectable_effect"]
        index = pd.Index(names, name="variable")
        return pd.DataFrame([rows[name] for name in names], index=index, columns=columns)

    def _compute_sort_key(self, name: str, priority: float, cost: float) -> tuple[Any, ...]:
        """Return an experiment's rank. Ties go to the variable most correlated with the target."""
        data = self._data
        if self._settings.strategy == "random":
            return (np.random.default_rng([data.seed, zlib.crc32(ascii(name).encode())]).random(),)
        correlation = data.correlation[data.names.index(self.target), data.names.index(name)]
        cost = 1.0 if self._settings.costs is None else cost
        return -priority / cost, cost, -round(abs(correlation), 9), name

    def tell(self, name: str, x: ArrayLike, y: ArrayLike, observed: Any = None) -> None:
        """Record trials. Any variable may be told, and telling one again adds to its trials.

        Parameters
        ----------
        name : str
            The variable that was set.
        x, y : array-like of shape (trial_count,)
            The values or levels that it was set to, and the target's outcomes.
        observed : table, optional
            Other columns of the study that were recorded in these trials; values may be missing.

        Raises
        ------
        ValueError
            If the input is invalid, or repeats rows of the observations or of earlier trials. The
            study is then unchanged.

        Warns
        -----
        ContradictionWarning
            If the trials contradict the graph or a claim. They are kept.
        """
        name, data = self.check_variable(name), self._data
        table = validation.build_trials_table(data, name, x, y, observed)
        table, dropped = validation.screen_trials(table, self._settings.missing)
        batch = validation.encode_trials(data, table)
        shared_arm = validation.compare_with_observations(data, name, batch)
        self._check_new_rows(name, batch)
        trials = self._extend_trials(name, batch)
        result = self._infer_effects(trials)
        findings = (result.findings[item] for item in data.effect_names[name])
        if note := next((finding.note for finding in findings if finding.contradiction), None):
            warnings.warn(f"{name!r}: {note}", ContradictionWarning, stacklevel=2)
        self._batches.append((name, batch))
        self._trials, self._cached_result = trials, result
        self._data_notes += [
            f"Trials of {name!r}: {note}" for note in (dropped, shared_arm) if note
        ]

    def has_trials(self, name: str, x: ArrayLike, y: ArrayLike) -> bool:
        """Return whether these trials repeat any already told, even if rounded or reordered."""
        if name not in self._trials:
            return False
        table = validation.build_trials_table(self._data, name, x, y, None).dropna()
        return self._count_repeats(name, validation.encode_trials(self._data, table)) > 0

    def _count_repeats(self, name: str, batch: Trials) -> int:
        """Return the number of rows of ``batch`` that repeat earlier trials of ``name``."""
        return sum(count_repeated_rows(old, batch) for key, old in self._batches if key == name)

    def _check_new_rows(self, name: str, batch: Trials) -> None:
        """Raise ValueError if `batch` repeats trials of `name` that the study already has."""
        if count := self._count_repeats(name, batch):
            hint = " If they are new and only their counts coincide, tell them in two batches."
            hint *= self._data.is_binary(self.target)
            raise ValueError(
                f"{min(count, len(batch.x))} of these {len(batch.x)} trials of {name!r} are "
                f"already in the study; give only new ones.{hint}"
            )

    def _extend_trials(self, name: str, batch: Trials) -> dict[str, Trials]:
        """Return all the trials with one batch added."""
        combined = self._trials[name].concatenate(batch) if name in self._trials else batch
        validation.validate_trials(self._data, name, combined)
        return {**self._trials, name: combined}

    def effects(self) -> pd.DataFrame:
        """Return each effect's status, estimate, 95% interval (low, high) and adjustment set.

        The effect is the change in the target's mean per unit of the variable, or from a category's
        first level to another. It is missing while pending. `adjustment` is a frozenset, empty for
        "adjust for nothing", or else None.
        """
        findings = self._result.findings
        return _build_table(list(findings.values())).set_axis(pd.Index(findings, name="variable"))

    def notes(self) -> pd.Series:
        """Return, for each row of `effects`, a sentence on its evidence."""
        notes = {name: finding.note for name, finding in self._result.findings.items()}
        for name, finding in self._result.findings.items():
            if finding.status == "no effect" or "margin" in finding.note:
                margin = format_number(self._data.get_margin(name))
                notes[name] += f" The margin is ±{margin}, in units of {self.target}."
        return _build_series(notes, "note")

    def possible_effects(self, name: str) -> pd.DataFrame:
        """Return the rows that an effect could end up with: several if it is pending.

        A row with status "experiment" and no figure says that the effect may be none of the others.
        With no graph, a pending effect has no rows. For a category, `name` is "name[level]"; the
        category's own name gives the rows of all its levels, indexed by effect.
        """
        if (finding := self._result.findings.get(str(name))) is None:
            effect_names = self._data.effect_names[self.check_variable(name)]
            return pd.concat({item: self.possible_effects(item) for item in effect_names})
        if finding.status != "pending":
            return _build_table([finding])
        return _build_table(self._engine.possible_effects(str(name), self._trials))

    def __str__(self) -> str:
        """Return the report that ``fairacic acic report`` prints."""
        data, findings, options = self._data, self._result.findings, {}
        outcome = f"the mean of {self.target}"
        if data.is_binary(self.target) and np.ptp(data.column(self.target)) == 1:
            event = data.levels.get(self.target, (f"{data.column(self.target).max():g}",))[-1]
            outcome = f"the probability that {self.target} is {event} (risk difference)"
        references = [f"{k} = {v[0]}" for k, v in data.levels.items() if k != self.target]
        header = [f"Change in {outcome} per unit of each variable, from {len(data):,} observations"]
        header += [f"Levels are compared with {', '.join(references)}."] if references else []
        for name in (name for name in findings if findings[name].status == "pending"):
            with suppress(ValueError):  # too many to list
                options[name] = self.possible_effects(name)
        table = self.effects().assign(
            margin=self.margins,
            support=self.support,
            trials=[self.experiments.get(data.variable_of[name], 0) for name in findings],
            note=[finding.note for finding in findings.values()],
        )
        refutations = [s for s in self._result.refutations.values() if s not in set(table["note"])]
        header += self._data_notes + refutations
        return format_report(header, table, options, self.assumptions)

    def save(self, path: str | Path) -> None:
        """Write the whole study, observations included, to one JSON file.

        If this study came from that file and others have since added trials to it, those are first
        merged into this study.

        Raises
        ------
        ValueError
            If the file is not a study, or is another study with trials that this one lacks.
        """
        path = Path(path)
        with lock_file(path):
            if path.exists() and path.stat().st_size:
                self._merge_saved_trials(path)
            record = self._build_record()
            if isinstance(self._engine, LearnedGraphInference):
                record["models"] = self._engine.get_state(self._trials)
                record["digest"] = serialization.compute_digest(record)
            serialization.write_study(path, record)
        self._paths.add(path.resolve())

    def _build_record(self) -> dict[str, Any]:
        """Return the settings, trials and observations as the JSON data of a study file."""
        regressor = self._data.regressor
        return {
            "settings": asdict(self._settings),
            "regressor": None if regressor is None else repr(regressor),
            "data_notes": self._data_notes,
            "trials": [serialization.encode_batch(*batch) for batch in self._batches],
            **serialization.encode_observations(self._data),
        }

    def _merge_saved_trials(self, path: Path) -> None:
        """Add the trials that only the file has, or raise ValueError if saving would lose data."""
        try:
            saved = serialization.read_study(path)
        except ValueError as error:
            raise ValueError(f"{error} It was not overwritten; choose another path.") from None
        own = self._build_record()
        entries = list(saved.get("trials") or ())
        for entry in own["trials"]:
            with suppress(ValueError):
                entries.remove(entry)
        is_same_study = all(saved.get(key) == own[key] for key in ("observations", "levels"))
        if entries and not (is_same_study and path.resolve() in self._paths):
            raise ValueError(
                f"{path} holds trials that this study lacks, so it was not overwritten. Continue "
                "it with ACIC.load, choose another path, or delete it."
            )
        for entry in entries:
            self._restore_batch(entry, saved, checks_repeats=True)
        if entries:
            self._data_notes += [n for n in saved["data_notes"] if n not in self._data_notes]

    def _restore_batch(
        self, entry: dict[str, Any], record: dict[str, Any], checks_repeats: bool = False
    ) -> None:
        """Add the batch of trials in `entry`, an item of the list "trials" of a saved `record`."""
        name = self.check_variable(entry["variable"])
        batch = validation.encode_trials(self._data, serialization.decode_batch(entry, record))
        if checks_repeats:
            self._check_new_rows(name, batch)
        self._trials, self._cached_result = self._extend_trials(name, batch), None
        self._batches.append((name, batch))

    @classmethod
    def load(cls, path: str | Path, regressor: Any = None) -> ACIC:
        """Resume a saved study. The file holds no code, so a `regressor` must be given again."""
        record = serialization.read_study(path)
        if record.get("regressor") is not None and regressor is None:
            raise ValueError(f"{path} needs ACIC.load(path, regressor={record['regressor']}).")
        study = cls.__new__(cls)  # the observations were screened when the study began
        try:
            knowledge = Knowledge(**record["settings"]["knowledge"] or {})
            settings = Settings(**{**record["settings"], "knowledge": knowledge})
            frame = serialization.decode_observations(record)
            study._initialize(frame, settings, regressor, record["data_notes"])
            for entry in record["trials"]:
                study._restore_batch(entry, record)
            # After any edit the saved models are stale, and the search runs again instead.
            is_current = record.get("digest") == serialization.compute_digest(record)
            if is_current and isinstance(study._engine, LearnedGraphInference):
                study._engine.set_state(study._trials, record["models"])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise ValueError(f"{path} is a damaged study file ({error}).") from None
        study._paths.add(Path(path).resolve())
        return study

    def check_variable(self, name: object) -> str:
        """Return the name if it is one of `variables`; otherwise raise ValueError, listing them."""
        return validate_variable(name, self.target, self.variables)


def _build_series(values: Mapping[str, Any], name: str) -> pd.Series:
    return pd.Series(values, name=name).rename_axis("variable")


def _build_table(findings: Sequence[EffectResult]) -> pd.DataFrame:
    """Return a table with one row for each effect result, and the columns EFFECT_COLUMNS."""
    rows = [[getattr(finding, key) for key in EFFECT_COLUMNS] for finding in findings]
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS)
