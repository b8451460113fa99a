"""FAIR as scikit-learn estimators."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from fairacic.fair import serialization
from fairacic.fair.fitting import fit_model, validate_frame
from fairacic.fair.report import build_summary, format_report
from fairacic.fair.result import FitResult
from fairacic.tables import (
    as_frame,
    get_row_index,
    has_column_names,
    select_columns,
    to_float_array,
)


class BaseFAIR(SelectorMixin, BaseEstimator):
    """The scikit-learn interface to `fit_model`, shared by the regressor and the classifier."""

    __metadata_request__fit = {"env": True, "groups": True, "sample_weight": True}

    def __init__(
        self,
        *,
        predictor: Any = "auto",
        discriminator: Any = "auto",
        gamma: float | str = "auto",
        select: str = "causes",
        intercept: str = "auto",
        missing: str = "error",
        solver: str = "auto",
        env_kind: str = "labels",
        refit: bool = True,
        schedule: str = "tuned",
        device: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.predictor = predictor
        self.discriminator = discriminator
        self.gamma = gamma
        self.select = select
        self.intercept = intercept
        self.missing = missing
        self.solver = solver
        self.env_kind = env_kind
        self.refit = refit
        self.schedule = schedule
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, env: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Select variables, and fit the predictor on them.

        Parameters
        ----------
        X : array, or pandas, polars or Arrow table, of shape (n_samples, n_features)
            The candidate variables. Text columns are categories, unless the text is numbers. To
            use numeric codes as a category, give the column pandas' ``category`` type.
        y : array of shape (n_samples,)
            The target.
        env : array of shape (n_samples,), optional
            Each row's environment, matched by position. None means a single environment.
        groups : array of shape (n_samples,), optional
            The unit, such as a person or a state, that each row measures. Tests, probabilities and
            intervals then allow for dependence between the rows of a unit.
        sample_weight : array of shape (n_samples,), optional
            A row with an integer weight counts as that many rows. Other weights are relative,
            and are scaled to sum to Kish's effective sample size.
        """
        frame = _convert_to_frame(X, min_rows=2)
        if y is None:
            raise ValueError("FAIR requires y to be passed, but the target y is None.")
        if not isinstance(y, pd.Series | pd.DataFrame | pd.Categorical | np.ma.MaskedArray):
            y = column_or_1d(y, warn=True)
        if not isinstance(X, pd.DataFrame) and len(
            index := get_row_index(frame.index, y, env)
        ) == len(frame):
            frame = frame.set_axis(index)  # so that y and env are checked against each other
        if not isinstance(sample_weight, pd.Series | None):
            sample_weight = np.asanyarray(sample_weight)
        result = fit_model(
            self.__dict__, frame, y, env, groups, sample_weight, is_classifier=is_classifier(self)
        )
        # Nothing is stored before this line, so a failed fit leaves an earlier one intact.
        return self._set_result(replace(result, has_feature_names=has_column_names(X)))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target, or the most probable class.

        No environment is needed, and a DataFrame needs only the selected columns.
        """
        return self._get_result().predict(self._align_columns(X))

    def transform(self, X: Any) -> Any:
        """Return the selected columns of X. A DataFrame needs only those, in any order."""
        result = self._get_result()
        if has_column_names(X) and result.has_feature_names:
            selected = select_columns(as_frame(X), result.selected)
            X = selected.reindex(columns=result.names, fill_value=0.0)
        return super().transform(X)

    def summary(self) -> pd.DataFrame:
        """Return each column's role and the evidence for it; it prints with the verdict first."""
        return build_summary(self._get_result())

    @property
    def cause_probability_(self) -> np.ndarray:
        """The probability that each column of X is a direct cause of the target."""
        result = self._get_result()
        return result.summary_columns.get("cause_probability", np.full(len(result.names), np.nan))

    @property
    def env_intercepts_(self) -> pd.Series | pd.DataFrame:
        """Each environment's intercept, whose mean `predict` uses.

        With more than two classes there is a column for each class but the first.
        """
        return self._get_result().compute_env_intercepts()

    @property
    def slopes_(self) -> pd.DataFrame:
        """The slope and 95% interval of each selected column, by level and by class."""
        columns = ["variable", "level", "reference", "class", "coef", "low", "high"]
        return pd.DataFrame(self._get_result().slopes, columns=columns)

    @property
    def path_(self) -> pd.DataFrame:
        """The best set at each gamma: its residual variance, gap and p-value."""
        return pd.DataFrame(self._get_result().path).set_index("gamma")

    @property
    def gate_history_(self) -> pd.DataFrame:
        """After Algorithm 1, the probability that each variable's gate is open, by iteration."""
        result = self._get_result()
        if result.gate_iterations is None:
            raise AttributeError("Only solver='gumbel' has gates.")
        iterations = pd.Index(result.gate_iterations, name="iteration")
        names = [variable.name for variable in result.variables]
        gates = pd.DataFrame(result.gate_probabilities, iterations, names)
        return gates.reindex(columns=result.names, fill_value=0.0)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to a versioned JSON file, which holds no code and no data rows.

        An existing file is replaced atomically.
        """
        serialization.save_model(path, self.get_params(deep=False), self._get_result())

    @classmethod
    def load(cls, path: str | Path, *, predictor: Any = None, discriminator: Any = None) -> Self:
        """Read a model written by `save`, or pickled by fairacic 0.1.0.

        Parameters
        ----------
        path : str or Path
            The file to read.
        predictor, discriminator : callable, optional
            The torch module factories that the model was fitted with, if any.

        Raises
        ------
        ValueError
            If the file is damaged, has a newer format, or holds the other estimator.
        """
        factories = {"predictor": predictor, "discriminator": discriminator}
        parameters, result = serialization.load_model(path, factories)
        stored_class = FAIRRegressor if result.classes is None else FAIRClassifier
        if not issubclass(cls, stored_class):
            name = stored_class.__name__
            raise ValueError(f"{path} holds a {name}; open it with {name}.load.")
        return cls(**parameters)._set_result(result)

    def __str__(self) -> str:
        return format_report(self._result) if hasattr(self, "_result") else repr(self)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"_format_version": serialization.FORMAT_VERSION}
        if "_result" not in state:
            return state
        derived = _get_fitted_attributes(self._result)
        state["_result"] = serialization.get_result_state(self._result)
        return {name: value for name, value in state.items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        serialization.check_version(state.pop("_format_version", 1), "The pickle")
        # Parameters that were added after the pickle was written get their defaults.
        estimator_class = FAIRClassifier if isinstance(self, FAIRClassifier) else FAIRRegressor
        self.__dict__.update(vars(estimator_class()) | state)
        if "_result" in state:
            self._set_result(serialization.restore_result(state["_result"]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def _get_support_mask(self) -> np.ndarray:
        return self._get_result().support

    def _set_result(self, result: FitResult) -> Self:
        self._result = result
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(_get_fitted_attributes(result))
        return self

    def _get_result(self) -> FitResult:
        check_is_fitted(self)
        return self._result

    def _align_columns(self, X: Any) -> pd.DataFrame:
        """Match columns by name if both tables had names, and otherwise by position."""
        result, frame = self._get_result(), _convert_to_frame(X, min_rows=1)
        if not (has_column_names(X) and result.has_feature_names):
            validate_data(self, np.empty((0, frame.shape[1])), reset=False, skip_check_array=True)
            frame = frame.set_axis(result.names, axis=1)
            to_float_array(frame.select_dtypes("number"))
        return validate_frame(frame, min_rows=1)


class FAIRRegressor(RegressorMixin, BaseFAIR):
    r"""Find the direct causes of a numeric target, from data in several environments.

    By default it gives each column a posterior probability of being a cause. It is also a
    scikit-learn feature selector. With a number for ``gamma`` it minimises,
    over predictors :math:`g` that use a set :math:`S_g` of the variables,

    .. math:: \mathsf{R}(g) + \gamma \sup_{f^{(e)} \in \mathcal{F}_{S_g}} \mathsf{J}(g, f),

    which is equation (3.5) of Gu, Fang, Bühlmann and Fan. Printing a fitted model gives its
    verdict, each variable's role, and remarks on the columns.

    Parameters
    ----------
    predictor : str or callable, default "auto"
        The paper's G. With a basis: "linear", "additive" or "interactions". As a network:
        "additive-mlp", "mlp", or a function ``(inputs, outputs) -> torch.nn.Module``. "auto"
        stays linear unless the data show that this is not enough.
    discriminator : str or callable, default "auto"
        The paper's F, at least as rich as G: the same choices, or "augmented" (each column with
        its square and cube). "auto" matches the predictor.
    gamma : float or "auto", default "auto"
        The weight of the invariance regulariser against the risk: 0 is pooled regression, and a
        large value insists on invariance. A number gives the paper's estimator. "auto" selects by
        a posterior over causal graphs; with Algorithm 1 it means the paper's 36.
    select : {"causes", "invariant"}, default "causes"
        With ``gamma="auto"`` and a basis class: the direct causes, or the most predictive invariant
        set (the paper's S*), which can hold effects of the target.
    intercept : {"auto", "shared", "per_env"}, default "auto"
        Whether the target's baseline may differ by environment; "auto" lets the data decide.
    missing : {"error", "drop"}, default "error"
        "drop" fits the complete rows, and counts the others in ``notes_``.
    solver : {"auto", "search", "exhaustive", "gumbel"}, default "auto"
        "auto" is "search" for a basis, and "gumbel" (Algorithm 1) for a network.
    loss : {"squared", "huber", "absolute"}, default "squared"
        The last two resist outliers; "absolute" estimates the median.
    env_kind : {"labels", "continuous"}, default "labels"
        Whether ``env`` names groups or measures something.
    refit : bool, default True
        Predict with a fresh fit on the chosen variables (FAIR-RF). False keeps the model that
        made the choice: the gated one (FAIR-GB), or the spline terms alone.
    schedule : {"tuned", "paper"}, default "tuned"
        How Algorithm 1 trains.
    device : str, default "auto"
        Where torch trains; "auto" takes a GPU, if there is one, for a wide table or your module.
    progress : bool or "auto", default "auto"
        Show a bar on standard error during a long fit; "auto" does so in a terminal.
    random_state : int or None, default 0
        The same seed gives the same fit.

    Attributes
    ----------
    support_ : boolean array
        Which columns of X are kept; ``selected_`` lists their names.
    status_ : str
        "invariant", "invariant slopes", "approximate", "ambiguous", "too alike" or "not invariant".
        ``verdict_`` says it in words, and ``notes_`` lists remarks.
    invariance_pvalue_ : float
        Of the test that the predictor on the kept set fits every environment.
    gaps_ : Series
        The share of each environment's residual variance that a fit of its own would remove.
    gamma_ : float
        The given gamma, or the first on ``path_`` whose set is nearest to the selected one.
    predictor_ : str or callable
        The function class used.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> site = np.repeat([0, 1], 500)
    >>> X = pd.DataFrame({"dose": rng.normal(site)})
    >>> y = 2 * X["dose"] + rng.normal(size=1000)
    >>> X["symptom"] = (1 + site) * y + rng.normal(size=1000)
    >>> FAIRRegressor().fit(X, y, env=site).selected_
    ['dose']
    """

    def __init__(
        self,
        *,
        predictor: Any = "auto",
        discriminator: Any = "auto",
        gamma: float | str = "auto",
        select: str = "causes",
        intercept: str = "auto",
        missing: str = "error",
        solver: str = "auto",
        loss: str = "squared",
        env_kind: str = "labels",
        refit: bool = True,
        schedule: str = "tuned",
        device: str = "auto",
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            predictor=predictor,
            discriminator=discriminator,
            gamma=gamma,
            select=select,
            intercept=intercept,
            missing=missing,
            solver=solver,
            env_kind=env_kind,
            refit=refit,
            schedule=schedule,
            device=device,
            progress=progress,
            random_state=random_state,
        )
        self.loss = loss

    @property
    def coef_(self) -> np.ndarray:
        """A linear predictor's slopes: 0 if dropped, NaN for a kept column of 3 or more levels."""
        return self._get_result().compute_linear_coefficients()[0][0]

    @property
    def intercept_(self) -> float:
        """A linear predictor's value at zero, with each category at its first level."""
        return float(self._get_result().compute_linear_coefficients()[1][0])


class FAIRClassifier(ClassifierMixin, BaseFAIR):
    """Find the direct causes of a class, from data in several environments.

    The loss is cross-entropy, and the classes may have any labels. The other parameters and
    the attributes are those of :class:`FAIRRegressor`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> site = np.repeat([0, 1], 500)
    >>> X = pd.DataFrame({"dose": rng.normal(site)})
    >>> y = 2 * X["dose"] + rng.logistic(size=1000) > 1
    >>> X["symptom"] = (1 + 2 * site) * y + rng.normal(size=1000)
    >>> FAIRClassifier().fit(X, y, env=site).selected_
    ['dose']
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, in the order of ``classes_``."""
        return self._get_result().predict_proba(self._align_columns(X))

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted."""
        return np.asarray(self._get_result().classes)

    @property
    def coef_(self) -> np.ndarray:
        """A linear predictor's slopes in the log-odds of each later class against the first."""
        return self._get_result().compute_linear_coefficients()[0]

    @property
    def intercept_(self) -> np.ndarray:
        """Those log-odds at zero, with each category at its first level."""
        return self._get_result().compute_linear_coefficients()[1]


def build_estimator(parameters: dict[str, Any], result: FitResult) -> BaseFAIR:
    """Return the fitted estimator for the `result` that `fit_model` gave with `parameters`."""
    estimator_class = FAIRRegressor if result.classes is None else FAIRClassifier
    return estimator_class(**parameters)._set_result(result)


def _get_fitted_attributes(result: FitResult) -> dict[str, Any]:
    """Return the estimator's public attributes for ``result``, by name."""
    attributes = {
        "support_": result.support,
        "selected_": result.selected,
        "status_": result.status,
        "verdict_": result.verdict,
        "notes_": result.notes,
        "gamma_": result.gamma,
        "invariance_pvalue_": result.invariance_pvalue,
        "gaps_": result.gaps,
        "predictor_": result.function_class,
        "n_features_in_": len(result.names),
    }
    if result.has_feature_names:
        attributes["feature_names_in_"] = np.array(result.names, dtype=object)
    return attributes


def _convert_to_frame(X: Any, min_rows: int) -> pd.DataFrame:
    """Return ``X`` as a DataFrame; a plain array first passes scikit-learn's checks."""
    if issparse(X) or not (has_column_names(X) or np.ma.isMaskedArray(X)):
        X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)
    return as_frame(X)
