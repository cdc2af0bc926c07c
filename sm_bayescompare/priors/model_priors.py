"""Prior probabilities of models."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import betaln

from ..data.formulas.snapshot import FrozenFunction
from ..numerics.arrays import Array, log, log_sum_exp, normalize_logs
from ..validation import validate_number, validate_probability


@dataclass(frozen=True)
class ModelList:
    """The properties of the compared models on which a model prior can depend."""

    labels: list[str]
    terms: list[str]  # the terms that only some of the models include
    included: Array  # (models, terms), boolean
    parameter_counts: Array  # (models,): the number of parameters that are not in every model
    term_names: list[tuple[str, ...]]  # all the terms of each model, except a shared intercept
    compute_log_determinants: Callable[[], Array]  # (models,): of the optional terms' correlations


class SubsetWeights(Protocol):
    """The weights of all subsets of terms. `averaging.subset_weights` documents the methods."""

    def set_term_weights(self, prior: TermPrior) -> None: ...

    def set_model_weights(self, prior: FunctionPrior) -> None: ...

    def multiply_by_determinants(self) -> None: ...

    def favour_model(self, formula: str, probability: float) -> None: ...


class ModelPrior(ABC):
    """Base class of prior probabilities of models."""

    def _weight_subsets(self, weights: SubsetWeights) -> None:
        """Apply this prior to the `weights` of subsets, which may be too many to list."""
        raise build_subset_prior_error(self)

    @abstractmethod
    def compute_log_weights(self, models: ModelList) -> Array:
        """Compute the log prior probability of each model, up to a constant.

        Parameters
        ----------
        models : ModelList
            The models' `labels`, optional `terms`, `included` matrix and `parameter_counts`.

        Returns
        -------
        ndarray of shape (models,)
            The unnormalised log probabilities.

        Examples
        --------
        >>> def compute_log_weights(self, models):
        ...     return -1.0 * models.parameter_counts
        """


class TermPrior(ModelPrior):
    """A model prior whose log weight is a sum over the model's size, terms and parameters."""

    log_weight_per_parameter = 0.0

    def compute_size_log_weights(self, term_count: int) -> Array:
        """Compute the part of a model's log weight that depends on its number of terms.

        Parameters
        ----------
        term_count : int
            The number of optional terms.

        Returns
        -------
        ndarray of shape (term_count + 1,)
            The log weight of one model of each size.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.BetaBinomial().compute_size_log_weights(2).round(2).tolist()
        [-1.1, -1.79, -1.1]
        """
        return np.zeros(term_count + 1)

    def compute_term_log_odds(self, terms: Sequence[str]) -> Array:
        """Compute the log weight that including each term adds to a model.

        Parameters
        ----------
        terms : sequence of str
            The optional terms.

        Returns
        -------
        ndarray of shape (terms,)
            The log prior odds of inclusion, apart from those due to size.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.Bernoulli({"a": 0.2}).compute_term_log_odds(["a", "b"]).round(2).tolist()
        [-1.39, 0.0]
        """
        return np.zeros(len(terms))

    def compute_log_weights(self, models: ModelList) -> Array:
        size_part = self.compute_size_log_weights(len(models.terms))[models.included.sum(axis=1)]
        term_part = models.included @ self.compute_term_log_odds(models.terms)
        return size_part + term_part + self.log_weight_per_parameter * models.parameter_counts

    def _weight_subsets(self, weights: SubsetWeights) -> None:
        weights.set_term_weights(self)


@dataclass(frozen=True)
class Uniform(TermPrior):
    """The model prior under which every model is equally probable.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.Uniform()
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data)
    >>> print(f"{model.model_average(model_prior=prior).inclusion['ACIDCONC']:.2f}")
    0.18
    """


@dataclass(frozen=True)
class Bernoulli(TermPrior):
    """The model prior under which each term is included independently with probability `p`.

    Parameters
    ----------
    p : float or mapping by term
        The inclusion probability. A term that a mapping omits has probability 0.5.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.Bernoulli({"ACIDCONC": 0.2})
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data)
    >>> print(f"{model.model_average(model_prior=prior).inclusion['ACIDCONC']:.2f}")
    0.05
    """

    p: float | Mapping[str, float] = 0.5

    def __post_init__(self) -> None:
        if isinstance(self.p, Mapping | pd.Series):
            object.__setattr__(self, "p", dict(self.p))
        for value in self.p.values() if isinstance(self.p, Mapping) else [self.p]:
            validate_probability("p", value)

    def compute_term_log_odds(self, terms: Sequence[str]) -> Array:
        if isinstance(self.p, Mapping):
            keys = [_canonicalize_term(term) for term in terms]
            if unknown := [name for name in self.p if _canonicalize_term(name) not in keys]:
                raise ValueError(
                    f"Bernoulli names {unknown}, but the terms that may enter or leave are "
                    f"{list(terms)}."
                )
            p_by_key = {_canonicalize_term(name): value for name, value in self.p.items()}
            probabilities = np.array([p_by_key.get(key, 0.5) for key in keys])
        else:
            probabilities = np.full(len(terms), self.p)
        return np.log(probabilities) - np.log1p(-probabilities)


def _canonicalize_term(term: str) -> tuple[str, ...]:
    """Return a key that ignores spaces and the order of an interaction's factors."""
    return tuple(sorted("".join(str(term).split()).split(":")))


@dataclass(frozen=True)
class BetaBinomial(TermPrior):
    """The model prior under which all terms share an inclusion probability that is Beta(a, b).

    The default makes every model size equally probable, which corrects for multiplicity.

    Parameters
    ----------
    a, b : float
        Positive shape parameters. The expected fraction of included terms is a / (a + b).

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.BetaBinomial(1, 3)
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data)
    >>> print(f"{model.model_average(model_prior=prior).inclusion['ACIDCONC']:.2f}")
    0.13
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        validate_number("a", self.a)
        validate_number("b", self.b)

    def compute_size_log_weights(self, term_count: int) -> Array:
        sizes = np.arange(term_count + 1)
        return betaln(self.a + sizes, self.b + term_count - sizes)


@dataclass(frozen=True)
class Parsimony(TermPrior):
    """The model prior under which each further parameter halves a model's probability.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.Parsimony()
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data)
    >>> print(f"{model.model_average(model_prior=prior).inclusion['ACIDCONC']:.2f}")
    0.10
    """

    log_weight_per_parameter = -float(np.log(2))


@dataclass(frozen=True)
class Favoured(ModelPrior):
    """The model prior that gives one model a fixed probability, following Jeffreys.

    Parameters
    ----------
    name : str
        The label of the favoured model.
    p : float
        Its prior probability.
    rest : model prior or function, optional
        How the other models share the probability 1 - p. The default is `Uniform()`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> results = smb.BayesianOLS("STACKLOSS ~ ACIDCONC", stackloss.load_pandas().data).fit()
    >>> hypotheses = {"zero": "ACIDCONC = 0", "positive": "ACIDCONC > 0"}
    >>> comparison = results.compare_hypotheses(hypotheses, model_prior=smb.Favoured("zero", 0.9))
    >>> comparison.probabilities.idxmax()
    'zero'
    """

    name: str
    p: float = 0.5
    rest: ModelPrior = field(default_factory=Uniform)

    def __post_init__(self) -> None:
        validate_probability("p", self.p)
        object.__setattr__(self, "rest", _validate_model_prior("rest", self.rest))

    def compute_log_weights(self, models: ModelList) -> Array:
        if self.name not in models.labels:
            raise ValueError(f"Favoured names {self.name!r}, but the models are {models.labels}.")
        is_favoured = np.array(models.labels) == self.name
        log_weights = self.rest.compute_log_weights(models)
        if np.isneginf(log_weights[~is_favoured]).all():
            raise ValueError(f"rest gives probability 0 to every model other than {self.name!r}.")
        log_weights = log_weights - log_sum_exp(log_weights[~is_favoured]) + np.log1p(-self.p)
        return np.where(is_favoured, np.log(self.p), log_weights)

    def _weight_subsets(self, weights: SubsetWeights) -> None:
        self.rest._weight_subsets(weights)
        weights.favour_model(self.name, self.p)


@dataclass(frozen=True)
class Dilution(ModelPrior):
    """George's dilution prior: `base` times the determinant of the terms' correlation matrix.

    Nearly redundant terms then share prior probability, where `base` would give each its own. The
    correlations are weighted, and are net of the absorbed effects and the terms in every model. An
    interaction or a power is net of the terms that it requires, and the columns of one term count
    as uncorrelated. The determinant thus depends on neither units, origins nor contrasts.

    Parameters
    ----------
    base : model prior or function, optional
        The prior that applies if the terms are uncorrelated. The default is `BetaBinomial(1, 1)`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data)
    >>> average = model.model_average(model_prior=smb.Dilution())
    >>> print(f"{average.prior_inclusion['AIRFLOW']:.2f}")
    0.37
    """

    base: ModelPrior = field(default_factory=BetaBinomial)

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", _validate_model_prior("base", self.base))

    def compute_log_weights(self, models: ModelList) -> Array:
        return self.base.compute_log_weights(models) + models.compute_log_determinants()

    def _weight_subsets(self, weights: SubsetWeights) -> None:
        self.base._weight_subsets(weights)
        weights.multiply_by_determinants()


class FunctionPrior(ModelPrior):
    """The user's function from a tuple of a model's terms to its unnormalised probability."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = FrozenFunction(function)
        self._name = getattr(function, "__name__", type(function).__name__)

    def __repr__(self) -> str:
        return f"function {self._name}"

    def _describe_recipe(self, describer: Any) -> Any:
        """Save the function itself, which every `model_prior` argument accepts."""
        return describer.describe(self._function, name="model_prior")

    def evaluate_models(self, term_names: Iterable[tuple[str, ...]]) -> Array:
        """Call the function on the terms of each model, and return the logs of its values."""
        function, log_weights = self._function.function, []
        for terms in term_names:
            value = function(terms)
            if isinstance(value, np.ndarray | np.generic) and not value.ndim:
                value = value.item()
            if not isinstance(value, int | float | Fraction) or not 0 <= value < math.inf:
                raise ValueError(
                    f"The model_prior {self!r} returned {value!r} for the terms {terms}. It must "
                    "return a finite number that is not negative: a probability, not its log."
                )
            log_weights.append(math.log(value) if value else -math.inf)
        if max(log_weights) == -math.inf:
            raise ValueError(
                f"The model_prior {self!r} returned 0 for every model. It receives a tuple of term "
                f"names such as {terms}, and must return a positive number for some model."
            )
        return np.array(log_weights)

    def compute_log_weights(self, models: ModelList) -> Array:
        return self.evaluate_models(models.term_names)

    def _weight_subsets(self, weights: SubsetWeights) -> None:
        weights.set_model_weights(self)


def wrap_functions(value: Any) -> Any:
    """Replace a function with a `FunctionPrior`, also within a list, a tuple or a dict."""
    if isinstance(value, dict):
        return {key: wrap_functions(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(wrap_functions, value))
    return FunctionPrior(value) if callable(value) and not isinstance(value, type) else value


def _validate_model_prior(name: str, value: Any) -> ModelPrior:
    if not isinstance(prior := wrap_functions(value), ModelPrior):
        raise ValueError(
            f"{name} must be a model prior such as Uniform(), or a function of a model's terms, "
            f"not {value!r}."
        )
    return prior


def build_subset_prior_error(model_prior: Any) -> ValueError:
    """Build the error for a `model_prior` that cannot weight subsets."""
    return ValueError(
        "Over subsets, model_prior must be Uniform(), Bernoulli(p), BetaBinomial(a, b), "
        "Parsimony(), Favoured(formula), Dilution(), a function of a model's terms, or a mapping "
        f"from formulas to probabilities, not {model_prior!r}."
    )


def compute_log_model_prior(prior: Any, models: ModelList) -> Array:
    """Compute normalised log probabilities from a model prior, or a list or mapping of weights."""
    if isinstance(prior, ModelPrior):
        return normalize_logs(prior.compute_log_weights(models))
    if isinstance(prior, Mapping | pd.Series):
        if set(dict(prior)) != set(models.labels):
            raise ValueError(f"model_prior must have one probability for each of {models.labels}.")
        prior = [prior[label] for label in models.labels]
    try:
        weights = np.array(prior, dtype=float)
    except TypeError, ValueError:
        weights = np.zeros(0)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if weights.shape != (len(models.labels),) or not is_valid.all() or not weights.any():
        raise ValueError(
            "model_prior must be a model prior such as Uniform(), a function of a model's terms, or "
            f"{len(models.labels)} probabilities that are not negative and not all zero, not {prior!r}."
        )
    return normalize_logs(log(weights))
