"""Proper normal priors on the coefficients, with a gamma prior on 1/sigma²."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.subspace import Subspace
from ..validation import validate_choice, validate_number
from .base import Prior, PriorContext, ScaleFamilies, SubsetAlgorithm
from .bound_normal_priors import BoundConjugatePrior, BoundIndependentPrior, NormalPrior

SCALE_LABEL = "Prior sds times scale"
# A correlation matrix with a smaller eigenvalue is singular up to rounding.
MIN_EIGENVALUE = 1e-15


@dataclass(frozen=True, eq=False)
class NormalGamma(Prior):
    """The natural conjugate prior, in Koop's (2003) notation.

    beta given sigma² is N(mean, sigma² V), and 1/sigma² is gamma with mean 1/s2 and `nu`
    degrees of freedom.

    Parameters
    ----------
    mean : scalar, array or mapping by coefficient name
        The prior mean of the coefficients.
    V : scalar, array, DataFrame or mapping by coefficient name
        Their prior covariance over sigma². A scalar, a vector or a mapping is its diagonal.
    s2 : float
        The prior estimate of sigma².
    nu : float
        The number of observations that this estimate is worth.
    restricted : "conditional" or "marginal"
        A submodel has this prior conditioned on its restriction, or, as in Koop's book, this
        prior with the entry dropped.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.NormalGamma(0, {"Intercept": 100, "AIRFLOW": 0.1}, s2=10, nu=4)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    19.6
    """

    mean: Any
    V: Any
    _: KW_ONLY
    s2: float
    nu: float
    restricted: str = "conditional"
    flat_part = "nothing"
    is_conjugate = True

    def __post_init__(self) -> None:
        validate_choice("restricted", self.restricted, ("conditional", "marginal"))
        _validate_and_copy_fields(self, "V")

    def bind(self, context: PriorContext) -> BoundConjugatePrior:
        mean, covariance = _resolve_moments(self.mean, self.V, "V", context.names)
        if self.restricted == "conditional":
            normal = _condition_normal(mean, covariance, context.space)
        else:
            normal = _marginalize_normal(mean, covariance, context.space)
        nu = self.nu + normal.restriction_count
        return BoundConjugatePrior(context.space, normal, nu, self.nu * self.s2)

    def select_coefficients(self, parent_names: list[str], names: list[str]) -> Prior:
        bound_prior = self.bind(_build_submodel_context(parent_names, names))
        mean, covariance, distance = bound_prior.normal.compute_moments()
        s2 = (bound_prior.s0 + distance) / bound_prior.nu
        return NormalGamma(mean, covariance, s2=s2, nu=bound_prior.nu, restricted=self.restricted)

    @property
    def subset_algorithm(self) -> SubsetAlgorithm:
        is_correlated = np.ndim(self.V) == 2 and np.count_nonzero(self.V) > len(self.V)
        return "list" if self.restricted == "marginal" and is_correlated else "conjugate"

    def to_conditional(self) -> Prior:
        return self if self.restricted == "conditional" else replace(self, restricted="conditional")

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return {SCALE_LABEL: lambda scale: replace(self, V=_scale_covariance(self.V, scale**2))}

    def describe(self) -> str:
        rule = "condition it on" if self.restricted == "conditional" else "drop the entries of"
        return (
            f"NormalGamma(s2={self.s2:.6g}, nu={self.nu:g}, restricted={self.restricted!r}): "
            f"natural conjugate; submodels {rule} their restriction"
        )


@dataclass(frozen=True, eq=False)
class IndependentNormalGamma(Prior):
    """A normal prior on the coefficients that is independent of the gamma prior on 1/sigma².

    sigma² is integrated by quadrature, so no sampler is needed.

    Parameters
    ----------
    mean : scalar, array or mapping by coefficient name
        The prior mean of the coefficients.
    cov : scalar, array, DataFrame or mapping by coefficient name
        Their prior covariance. A scalar, a vector or a mapping is its diagonal.
    s2 : float
        The prior estimate of sigma²: 1/sigma² has mean 1/s2.
    nu : float
        The number of observations that this estimate is worth.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.IndependentNormalGamma(0, [900, 1], s2=10, nu=4)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    17.5
    """

    mean: Any
    cov: Any
    _: KW_ONLY
    s2: float
    nu: float
    flat_part = "nothing"
    subset_algorithm = "independent"

    def __post_init__(self) -> None:
        _validate_and_copy_fields(self, "cov")

    def bind(self, context: PriorContext) -> BoundIndependentPrior:
        mean, covariance = _resolve_moments(self.mean, self.cov, "cov", context.names)
        normal = _condition_normal(mean, covariance, context.space)
        return BoundIndependentPrior(context.space, normal, self.nu, self.nu * self.s2)

    def select_coefficients(self, parent_names: list[str], names: list[str]) -> Prior:
        bound_prior = self.bind(_build_submodel_context(parent_names, names))
        mean, covariance, _ = bound_prior.normal.compute_moments()
        return IndependentNormalGamma(mean, covariance, s2=self.s2, nu=self.nu)

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return {SCALE_LABEL: lambda scale: replace(self, cov=_scale_covariance(self.cov, scale**2))}

    def describe(self) -> str:
        label = f"IndependentNormalGamma(s2={self.s2:.6g}, nu={self.nu:g})"
        return f"{label}; submodels condition it on their restriction"


def _validate_and_copy_fields(prior: NormalGamma | IndependentNormalGamma, cov_name: str) -> None:
    """Validate the arguments, and store copies that later changes by the caller cannot affect."""
    validate_number("s2", prior.s2)
    validate_number("nu", prior.nu)
    for name in ("mean", cov_name):
        argument = getattr(prior, name)
        is_mapping = isinstance(argument, Mapping | pd.Series)
        try:
            values = np.array(list(dict(argument).values()) if is_mapping else argument, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The prior's {name} must hold numbers, not {argument!r}.") from error
        if not np.isfinite(values).all():
            raise ValueError(
                f"The prior's {name} must be finite. For a flat prior use Reference()."
            )
        if name == cov_name and values.ndim < 2 and (values <= 0).any():
            raise ValueError(f"The prior's {name} holds variances, which must be positive.")
        copied: Any = dict(zip(dict(argument), values.tolist())) if is_mapping else values
        if isinstance(argument, pd.DataFrame):
            copied = argument.copy()
        object.__setattr__(prior, name, copied)


def _scale_covariance(covariance: Any, multiplier: float) -> Any:
    if isinstance(covariance, dict):
        return {name: multiplier * variance for name, variance in covariance.items()}
    return multiplier * covariance


def _align_to_names(argument: Any, label: str, names: list[str]) -> Array:
    """Convert a mean or covariance to an array in the order of `names`, ignoring their spaces."""
    if not isinstance(argument, dict | pd.DataFrame):
        return np.full(len(names), argument) if argument.ndim == 0 else argument
    keys = {"".join(str(key).split()): key for key in argument}
    if missing := [name for name in names if "".join(name.split()) not in keys]:
        raise ValueError(
            f"The prior's {label} has no entry for {missing}. Give one for each of {names}."
        )
    order = [keys["".join(name.split())] for name in names]
    if isinstance(argument, dict):
        return np.array([argument[key] for key in order])
    return argument.loc[order, order].to_numpy(float)


def _resolve_moments(mean: Any, cov: Any, label: str, names: list[str]) -> tuple[Array, Array]:
    """Return the validated mean (k,) and covariance (k, k); `label` is the latter's argument name."""
    mean = _align_to_names(mean, "mean", names)
    cov = _align_to_names(cov, label, names)
    cov = np.diag(cov) if cov.ndim == 1 else cov
    if mean.shape != (len(names),) or cov.shape != (len(names), len(names)):
        raise ValueError(
            f"The prior's mean has shape {mean.shape} and its {label} {cov.shape}, but the "
            f"coefficients are {names}. Give one entry for each, a scalar, or a mapping by name."
        )
    sds = np.sqrt(np.abs(np.diag(cov))) + 1e-300
    corr = cov / sds / sds[:, None]
    if not np.allclose(corr, corr.T) or (np.linalg.eigvalsh(corr) <= MIN_EIGENVALUE).any():
        raise ValueError(f"The prior's {label} must be symmetric and positive definite.")
    return mean, cov


def _condition_normal(mean: Array, covariance: Array, space: Subspace) -> NormalPrior:
    whitener = solve_triangular(np.linalg.cholesky(covariance), np.eye(len(mean)), lower=True)
    return NormalPrior(whitener, mean, space)


def _marginalize_normal(mean: Array, covariance: Array, space: Subspace) -> NormalPrior:
    is_free = space.basis.any(axis=1)
    if is_free.sum() != space.dimension:
        raise UndefinedResultError(
            "restricted='marginal' drops entries of the prior, so it is defined only for "
            "restrictions that fix single coefficients. Use restricted='conditional'."
        )
    root = np.linalg.cholesky(covariance[np.ix_(is_free, is_free)])
    return NormalPrior(np.linalg.solve(root, np.eye(len(mean))[is_free]), mean, space)


def _build_submodel_context(parent_names: list[str], names: list[str]) -> PriorContext:
    basis = np.eye(len(parent_names))[:, [parent_names.index(name) for name in names]]
    return PriorContext(parent_names, Subspace(basis, np.zeros(len(basis))), 0, None, 0, 0, 0)
