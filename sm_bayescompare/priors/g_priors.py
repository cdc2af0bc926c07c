"""Zellner's g-prior and its mixtures, each of which is a density on g."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..exceptions import build_missing_method_error
from ..numerics.arrays import Array, Count, log_sum_exp
from ..validation import validate_choice, validate_number
from .base import BoundPrior, Grid, Prior, PriorContext, ScaleFamilies
from .bound_g_prior import BoundGPrior

# Grids end where the integrand has fallen by a factor of exp(-36), the machine epsilon.
LOG_TRUNCATION = 36.0
# Steps start to grow this far, in log g, beyond the interval that contains the modes.
STRETCH_DELAY = 3.0
# Below this g per tested column, density ratios are inaccurate because of cancellation.
MIN_G = 1e-6
# A user's density of g must integrate to 1 within this error, which bounds that of a Bayes factor.
MASS_TOLERANCE = 1e-5


class GFamily(Prior):
    """Base class of mixtures of g-priors.

    The intercept and log sigma are flat, and the centred slopes are N(0, g sigma² (X'X)⁻¹) given
    g. A subclass defines `compute_log_density`, and then supports every method of the results,
    also as `Reference(alternative=...)`. It must be hashable, so a dataclass needs `frozen=True`.

    Attributes
    ----------
    tail_power : float
        The exponent p > 0.1 for which the density of g decays at least as fast as g^-(1 + p).
        It may be an attribute or a property. The default, 0.5, corresponds to Cauchy tails of
        the slopes.

    Examples
    --------
    A log-normal prior with median n:

    >>> import sm_bayescompare as smb
    >>> from scipy import stats
    >>> from statsmodels.datasets import stackloss
    >>> class LogNormalG(smb.GFamily):
    ...     def compute_log_density(self, g, nobs):
    ...         return stats.lognorm.logpdf(g, 1.5, scale=nobs)
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=LogNormalG()).fit()
    >>> print(results.bayes_factor("AIRFLOW = 0").bf10 > 100)
    True
    """

    flat_part = "constant"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        has_other_grid = cls.build_grid is not GFamily.build_grid and "build_grid" not in vars(cls)
        if has_other_grid and "compute_log_density" in vars(cls):
            raise TypeError(
                f"{cls.__name__} inherits a build_grid() that would ignore its "
                "compute_log_density(). Subclass GFamily directly."
            )

    @property
    def mixing(self) -> GFamily:
        return self

    @property
    def pole_dimension(self) -> float:
        # If the density of g is proportional to g^(a - 1) near 0, that of m slopes at zero is the
        # integral of g^(a - 1 - m/2), which diverges for m >= 2a.
        g = np.array([1e-20, 1e-30, 1e-40])
        with np.errstate(all="ignore"):
            exponents = 1 + np.diff(self.compute_log_density(g, 100)) / np.diff(np.log(g))
        is_power_law = abs(exponents[0] - exponents[1]) < 1e-3
        return float(np.ceil(2 * exponents[1] - 1e-3)) if is_power_law else np.inf

    def compute_log_density(self, g: Array, nobs: Count) -> Array:
        """Compute the log prior density of g, which must be smooth and integrate to 1.

        Near 0 it may grow no faster than g^(-3/4). For a point mass, a bounded support or a very
        narrow density, override `build_grid` and set `pole_dimension`, as the built-in priors do.

        Parameters
        ----------
        g : ndarray of shape (points,)
            Positive values.
        nobs : int or ndarray of shape (samples, 1)
            The number of rows, to broadcast against `g`.

        Returns
        -------
        ndarray of shape (points,) or (samples, points)
            The log density with respect to g.

        Examples
        --------
        >>> def compute_log_density(self, g, nobs):
        ...     return stats.invgamma.logpdf(g, 0.5, scale=nobs / 2)
        """
        raise build_missing_method_error(self, self.compute_log_density, "A mixture of g-priors")

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        """Build the quadrature rule over g, by default from `compute_log_density`.

        Parameters
        ----------
        nobs : int or ndarray of shape (samples, 1)
            The number of rows.
        flat_count : int
            The number of columns with a flat prior, absorbed effects included.
        tested_count : int
            The number of columns with the g-prior.
        max_log_mode : float
            An upper bound on the log g at which the likelihood peaks.
        tail_count : int
            Beyond its peak, the likelihood decays at least as fast as g^(-tail_count / 2).

        Returns
        -------
        log_g : ndarray of shape (points,) or (samples, points)
            The nodes, in increasing order.
        log_weights : ndarray of shape (points,) or (samples, points)
            The log prior mass of each node.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.GPrior(1).build_grid(50, 1, 2, 0.0, 2)
        (array([0.]), array([0.]))
        """
        power = validate_number("tail_power", getattr(self, "tail_power", 0.5), above=0.1)
        scan = np.arange(-30.0, 40.0)
        log_modes = scan[(scan + self.compute_log_density(np.exp(scan), nobs)).argmax(axis=-1)]
        # A tail_count of 0 covers the whole prior, so that its mass can be verified.
        log_g, log_steps = _build_two_sided_rule(log_modes, power, tested_count, max_log_mode, 0)
        log_weights = self.compute_log_density(np.exp(log_g), nobs) + log_g + log_steps
        mass = np.exp(log_sum_exp(log_weights))
        if not np.all(np.abs(mass - 1) < MASS_TOLERANCE):
            raise ValueError(
                f"The density of g of {self!r} integrates to {np.max(mass):.6g}, not 1. Normalise "
                "compute_log_density(). If it is normalised, it must decay as fast as "
                f"g^-(1 + tail_power), with tail_power={power}, and grow no faster than g^(-3/4) "
                "near 0; otherwise override build_grid()."
            )
        # Merging nodes needs finite log weights, also where the density underflows.
        return _merge_small_nodes(log_g, np.maximum(log_weights, -1e12), tested_count)

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> GFamily:
        """Return the prior for one compared model, if its parameters depend on the comparison.

        Parameters
        ----------
        term_count, column_count, candidate_count : int
            The attributes of `PriorContext` with these names.

        Returns
        -------
        GFamily
            The prior whose grid is used. By default `self`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.GPrior("bric").bind_counts(2, 2, 10)
        GPrior(g=max(n, 10**2))
        """
        return self

    def bind(self, context: PriorContext) -> BoundPrior:
        mixing = self.bind_counts(context.term_count, context.column_count, context.candidate_count)
        return BoundGPrior(
            context.space,
            context.flat_count,
            mixing,
            context.centre,
            context.regression_cache,
            context.log_flat_density,
        )

    def describe(self) -> str:
        return f"{self!r} on all slopes, flat on the intercept and log sigma"

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return {
            "Zellner-Siow": ZellnerSiow,
            "g-prior, g = n scale^2": lambda scale: GPrior(nobs * scale**2),
        }

    def list_alternatives(self) -> list[Prior]:
        return [HyperG(), HyperGN(), RobustG()]


def _build_trapezoid_rule(
    low: float, high: float, power: float, tested_count: int, tail_count: int, has_left_tail: bool
) -> Grid:
    """Build nodes in log g and their log steps, both (points,), for a prior tail g^-(1 + power).

    Above `high`, and below `low` if `has_left_tail`, the integrand decays exponentially in log g,
    so the steps grow exponentially (a double exponential rule; Takahasi and Mori 1974).
    """
    # The integrand's standard deviation in log g is at least 1 / sqrt(tested_count / 2 + power).
    step = min(0.3, 0.6 / np.sqrt(tested_count / 2 + power + 1))
    start = low - (STRETCH_DELAY + np.log(LOG_TRUNCATION)) if has_left_tail else low
    stop = high + STRETCH_DELAY + np.log1p(LOG_TRUNCATION / (tail_count / 2 + power))
    uniform = np.arange(start, stop, step)
    right = np.exp(uniform - high - STRETCH_DELAY)
    left = np.exp(low - STRETCH_DELAY - uniform) if has_left_tail else 0.0
    return uniform + right - left, np.log(step * (1 + right + left))


def _build_two_sided_rule(
    log_scale: Any, power: float, tested_count: int, max_log_mode: float, tail_count: int
) -> Grid:
    """Build the trapezoid rule for a prior that peaks near `log_scale` and has mass near g = 0."""
    low = min(np.min(log_scale), 0.0) - np.log(tested_count + power + 1)
    high = max(np.max(log_scale), max_log_mode)
    return _build_trapezoid_rule(low, high, power, tested_count, tail_count, True)


def _merge_small_nodes(log_g: Array, log_weights: Array, tested_count: int) -> Grid:
    """Replace the nodes below `MIN_G` per column by one at their mean, with their total weight."""
    count = np.count_nonzero(log_g < np.log(MIN_G / (tested_count + 1)))
    first_row = np.atleast_2d(log_weights)[0, :count]
    log_mean = log_sum_exp(first_row + log_g[:count]) - log_sum_exp(first_row)
    log_total = log_sum_exp(log_weights[..., :count])[..., None]
    log_weights = np.concatenate([log_total, log_weights[..., count:]], axis=-1)
    return np.append(log_mean, log_g[count:]), log_weights


def _build_pareto_grid(
    log_scale: Any, power: float, tested_count: int, max_log_mode: float, tail_count: int
) -> Grid:
    """Build a grid in log x for the density power/scale × (1 + x/scale)^-(1 + power)."""
    log_x, steps = _build_two_sided_rule(log_scale, power, tested_count, max_log_mode, tail_count)
    log_ratio = log_x - log_scale
    log_weights = np.log(power) + log_ratio - (1 + power) * np.logaddexp(0, log_ratio) + steps
    return _merge_small_nodes(log_x, log_weights, tested_count)


@dataclass(frozen=True)
class ZellnerSiow(GFamily):
    """The Cauchy prior of Zellner and Siow (1980): g ~ InvGamma(1/2, n × scale²/2).

    Parameters
    ----------
    scale : float
        The prior scale of the standardised effects. R's BayesFactor and JASP use √2/4.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.ZellnerSiow(scale=0.5)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    14.7
    """

    scale: float = 1.0
    pole_dimension = np.inf

    def __post_init__(self) -> None:
        validate_number("scale", self.scale)

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        log_rate = np.log(nobs / 2) + 2 * np.log(self.scale)
        low = log_rate.min() - np.log(LOG_TRUNCATION + 4 + 2 * tested_count)
        high = max(log_rate.max(), max_log_mode)
        log_g, log_steps = _build_trapezoid_rule(low, high, 0.5, tested_count, tail_count, False)
        log_ratio = log_rate - log_g
        return log_g, log_ratio / 2 - np.exp(log_ratio) + (log_steps - np.log(np.pi) / 2)


@dataclass(frozen=True)
class PerTermZellnerSiow(ZellnerSiow):
    """Zellner-Siow with scale² multiplied by terms/columns, so that a factor counts once."""

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> GFamily:
        ratio = min(max(term_count, 1) / column_count, 1.0) if column_count else 1.0
        return ZellnerSiow(self.scale * float(np.sqrt(ratio)))

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return super().build_scale_families(nobs) | {"Zellner-Siow": PerTermZellnerSiow}


@dataclass(frozen=True)
class SparseZellnerSiow(PerTermZellnerSiow):
    """`PerTermZellnerSiow` with scale² further multiplied by terms/`term_limit`, if that is over 1.

    Many null terms pull g down to about nobs/terms, at which they cost almost no evidence.
    """

    term_limit: float = 1.0

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> GFamily:
        scale = self.scale * float(np.sqrt(max(term_count / self.term_limit, 1.0)))
        return PerTermZellnerSiow(scale).bind_counts(term_count, column_count, candidate_count)


@dataclass(frozen=True)
class GPrior(GFamily):
    """Zellner's g-prior with g fixed.

    Parameters
    ----------
    g : float, "n" or "bric"
        "n" is the unit information prior. "bric" is max(n, K²) for K candidate columns.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.GPrior(g=100)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    15.9
    """

    g: float | str = "n"
    is_conjugate = True
    pole_dimension = np.inf

    def __post_init__(self) -> None:
        if isinstance(self.g, str):
            validate_choice("g, if not a number,", self.g, ("n", "bric"))
        else:
            validate_number("g", self.g)

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> GFamily:
        return _BenchmarkGPrior("bric", candidate_count) if self.g == "bric" else self

    def compute_g(self, nobs: Count) -> Any:
        """Compute g for a sample size. For "bric", call `bind_counts` first.

        Parameters
        ----------
        nobs : int or ndarray
            The number of rows.

        Returns
        -------
        float or ndarray
            The value of g.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.GPrior("n").compute_g(50)
        50
        """
        return nobs if isinstance(self.g, str) else self.g

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        return np.atleast_1d(np.log(1.0 * self.compute_g(nobs))), np.zeros(1)


@dataclass(frozen=True)
class _BenchmarkGPrior(GPrior):
    """The benchmark prior of Fernández, Ley and Steel (2001) for a known number of candidates."""

    candidate_count: int = 0

    def compute_g(self, nobs: Count) -> Any:
        return np.maximum(nobs, self.candidate_count**2)

    def __repr__(self) -> str:
        return f"GPrior(g=max(n, {self.candidate_count}**2))"


@dataclass(frozen=True)
class HyperG(GFamily):
    """The hyper-g prior of Liang et al. (2008): p(g) = (a - 2)/2 × (1 + g)^(-a/2).

    Parameters
    ----------
    a : float
        A number above 2. Larger values favour smaller effects.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.HyperG(a=3)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    14.1
    """

    a: float = 3.0
    pole_dimension = 2

    def __post_init__(self) -> None:
        validate_number("a", self.a, above=2)

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        return _build_pareto_grid(0.0, self.a / 2 - 1, tested_count, max_log_mode, tail_count)


@dataclass(frozen=True)
class HyperGN(HyperG):
    """The hyper-g/n prior of Liang et al. (2008), under which g/n has the hyper-g density.

    Parameters
    ----------
    a : float
        A number above 2. Larger values favour smaller effects.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.HyperGN(a=3)
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    15.2
    """

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        power = self.a / 2 - 1
        return _build_pareto_grid(np.log(nobs), power, tested_count, max_log_mode, tail_count)


@dataclass(frozen=True)
class RobustG(GFamily):
    """The robust prior of Bayarri et al. (2012).

    p(g) = √c/2 × (1 + g)^(-3/2) on 1 + g > c, where c = (1 + n)/(the model's columns).

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.RobustG()
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    15.3
    """

    pole_dimension = np.inf

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        c = (1 + nobs) / max(flat_count + tested_count, 1)
        # x = 1 + g - c has a Pareto density.
        log_x, log_mass = _build_pareto_grid(np.log(c), 0.5, tested_count, max_log_mode, tail_count)
        return np.logaddexp(np.log(c - 1), log_x), log_mass
