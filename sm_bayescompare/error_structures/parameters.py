"""Priors on single error parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from .. import validation
from ..numerics.arrays import Array, log

type Limits = tuple[Array, Array] | None  # lower and upper, with one entry for each node

# Floors on a tail probability, so that the prior's quantile function does not underflow.
MIN_TAIL_BOUNDED = 1e-100
MIN_TAIL_UNBOUNDED = 1e-300


@dataclass(frozen=True)
class Beta:
    """A beta prior on (-1, 1), for a correlation or a partial autocorrelation.

    The density at x is proportional to (1 + x)^(a - 1) (1 - x)^(b - 1). The default is uniform.
    The methods are named as those of a frozen scipy distribution.

    Parameters
    ----------
    a : float, default 1
        Positive shape parameter. Larger values move mass towards 1.
    b : float, default 1
        Positive shape parameter. Larger values move mass towards -1.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> smb.AR(1, prior=smb.Beta(2, 2))
    AR(p=1, prior=Beta(a=2, b=2))
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        validation.validate_number("a", self.a)
        validation.validate_number("b", self.b)

    def support(self) -> tuple[float, float]:
        """Return the ends of the support.

        Returns
        -------
        tuple of float
            Always (-1, 1).

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.Beta(2, 2).support()
        (-1.0, 1.0)
        """
        return -1.0, 1.0

    def cdf(self, x: Any) -> Array:
        """Evaluate the cumulative distribution function.

        Parameters
        ----------
        x : float or ndarray
            Values of the parameter.

        Returns
        -------
        ndarray
            The probability below each value.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> print(smb.Beta().cdf(0.5))
        0.75
        """
        return special.betainc(self.a, self.b, np.clip((1 + x) / 2, 0, 1))

    def sf(self, x: Any) -> Array:
        """Evaluate the survival function, 1 - cdf, accurately in the upper tail.

        Parameters
        ----------
        x : float or ndarray
            Values of the parameter.

        Returns
        -------
        ndarray
            The probability above each value.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> print(smb.Beta().sf(0.5))
        0.25
        """
        return special.betainc(self.b, self.a, np.clip((1 - x) / 2, 0, 1))

    def ppf(self, probability: Array) -> Array:
        """Evaluate the quantile function, the inverse of `cdf`.

        Parameters
        ----------
        probability : float or ndarray
            Lower-tail probabilities.

        Returns
        -------
        ndarray
            The value that has each probability below it.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> print(smb.Beta().ppf(0.75))
        0.5
        """
        return 2 * _invert_beta_cdf(self.a, self.b, probability) - 1

    def isf(self, probability: Array) -> Array:
        """Evaluate the inverse of the survival function `sf`.

        Parameters
        ----------
        probability : float or ndarray
            Upper-tail probabilities.

        Returns
        -------
        ndarray
            The value that has each probability above it.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> print(smb.Beta().isf(0.25))
        0.5
        """
        return 1 - 2 * _invert_beta_cdf(self.b, self.a, probability)

    def logpdf(self, x: Array) -> Array:
        """Evaluate the log density.

        Parameters
        ----------
        x : float or ndarray
            Values of the parameter.

        Returns
        -------
        ndarray
            The log density at each value, which is -inf outside [-1, 1].

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> print(smb.Beta().logpdf(0.0).round(3))
        -0.693
        """
        fraction = np.clip((1 + x) / 2, 0, 1)
        kernel = special.xlogy(self.a - 1, fraction) + special.xlog1py(self.b - 1, -fraction)
        log_density = kernel - special.betaln(self.a, self.b) - np.log(2)
        return np.where(np.abs(x) <= 1, log_density, -np.inf)


def _invert_beta_cdf(a: float, b: float, probability: Array) -> Array:
    """Return quantiles of Beta(a, b) on (0, 1), in closed form when b = 1."""
    return probability ** (1 / a) if b == 1 else special.betaincinv(a, b, probability)


def rescale_beta_prior(structure: Any, scale: float) -> tuple[str, Any]:
    """Return the name of a symmetric beta prior of width `scale`, and `structure` under it."""
    return "Beta(1/scale^2, 1/scale^2)", replace(structure, prior=Beta(scale**-2, scale**-2))


def validate_parameter_prior(prior: Any) -> None:
    """Raise ValueError unless `prior` behaves as a frozen continuous scipy distribution."""
    has_methods = all(hasattr(prior, name) for name in ("cdf", "sf", "ppf", "isf", "logpdf"))
    if not has_methods or hasattr(prior, "freeze"):
        raise ValueError(
            "The prior of an error parameter must be smb.Beta(a, b) or a frozen continuous scipy "
            f"distribution such as scipy.stats.norm(0, 0.5), not {prior!r}."
        )


def format_parameter_prior(prior: Any) -> str:
    """Format `prior` as the call that creates it."""
    if isinstance(prior, Beta):
        return f"Beta({prior.a:g}, {prior.b:g})"
    if not hasattr(prior, "dist"):
        return repr(prior)
    arguments = [f"{value:g}" for value in prior.args]
    arguments += [f"{name}={value:g}" for name, value in prior.kwds.items()]
    return f"{prior.dist.name}({', '.join(arguments)})"


@dataclass(frozen=True)
class Parameter:
    """One parameter of an error structure: a prior, truncated to the parameter's range.

    Parameters
    ----------
    prior : Beta or frozen continuous scipy distribution
        The prior before truncation. It must have mass between `low` and `high`.
    low : float, default -inf
        The lower end of the range.
    high : float, default inf
        The upper end of the range.
    margins : tuple of float, default (0, 0)
        The likelihood is evaluated at least this far inside `low` and `high`. Use a small
        positive margin at an end where the error covariance is singular.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> correlation = smb.Parameter(smb.Beta(), low=0.0, high=1.0, margins=(0.0, 1e-12))
    >>> correlation.support
    (0.0, 1.0)
    """

    prior: Any
    low: float = -np.inf
    high: float = np.inf
    margins: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        validate_parameter_prior(self.prior)
        if not self._range_masses[2] > 0:
            raise ValueError(
                f"The prior {format_parameter_prior(self.prior)} has no mass between {self.low:g} and "
                f"{self.high:g}, the range of this error parameter. Use a prior with mass there."
            )

    @cached_property
    def support(self) -> tuple[float, float]:
        """The lower and upper ends of the truncated prior's support."""
        low, high = self.prior.support()
        return max(self.low, float(low)), min(self.high, float(high))

    def from_normal(self, normal: Array, limits: Limits = None) -> tuple[Array, Array]:
        """Map standard normal points to the corresponding quantiles of the truncated prior.

        Parameters
        ----------
        normal : ndarray
            Standard normal points, of shape (nodes,).
        limits : tuple of ndarray, optional
            A lower and an upper limit for each point, which truncate the prior further.

        Returns
        -------
        values : ndarray
            The parameter at each point.
        log_mass : ndarray
            The log prior probability between the limits, or 0 without limits.

        Examples
        --------
        >>> import numpy as np
        >>> import sm_bayescompare as smb
        >>> smb.Parameter(smb.Beta(), 0, 1).from_normal(np.zeros(1))[0]
        array([0.5])
        """
        below, above, mass = self._get_masses(limits)
        lower_tail = below + mass * special.ndtr(normal)
        upper_tail = above + mass * special.ndtr(-normal)
        # Inverting the smaller tail probability keeps the precision at both ends.
        min_tail = MIN_TAIL_BOUNDED if np.isfinite(self.low) else MIN_TAIL_UNBOUNDED
        tail = np.clip(np.minimum(lower_tail, upper_tail), min_tail, 0.5)
        values = np.empty(len(normal))
        values[lower_tail < upper_tail] = self.prior.ppf(tail[lower_tail < upper_tail])
        values[lower_tail >= upper_tail] = self.prior.isf(tail[lower_tail >= upper_tail])
        return np.clip(values, self.low, self.high), log(mass / self._range_masses[2])

    def to_normal(self, values: Array, limits: Limits = None) -> Array:
        """Map values of the parameter to the corresponding standard normal quantiles.

        Parameters
        ----------
        values : ndarray
            Values of the parameter, of shape (nodes,).
        limits : tuple of ndarray, optional
            A lower and an upper limit for each value, which truncate the prior further.

        Returns
        -------
        ndarray
            The standard normal points, which are not finite for values outside the limits.

        Examples
        --------
        >>> import numpy as np
        >>> import sm_bayescompare as smb
        >>> smb.Parameter(smb.Beta(), 0, 1).to_normal(np.array([0.975])).round(2)
        array([1.96])
        """
        below, above, mass = self._get_masses(limits)
        lower_tail = self.prior.cdf(values) - below
        upper_tail = self.prior.sf(values) - above
        tail = np.minimum(lower_tail, upper_tail) / np.where(mass > 0, mass, np.nan)
        return np.where(lower_tail < upper_tail, 1, -1) * special.ndtri(tail)

    def compute_log_density(self, values: Array) -> Array:
        """Compute the log density of the truncated prior.

        Parameters
        ----------
        values : ndarray
            Values of the parameter.

        Returns
        -------
        ndarray
            The log densities, which are -inf outside the range and within its margins.

        Examples
        --------
        >>> import numpy as np
        >>> import sm_bayescompare as smb
        >>> smb.Parameter(smb.Beta(), 0, 1).compute_log_density(np.array([-0.5, 0.5]))
        array([-inf,   0.])
        """
        is_inside = (values >= self.low + self.margins[0]) & (values <= self.high - self.margins[1])
        untruncated = self.prior.logpdf(np.where(is_inside, values, 0.0))
        return np.where(is_inside, untruncated - np.log(self._range_masses[2]), -np.inf)

    def _compute_masses(self, low: Any, high: Any) -> tuple[Array, Array, Array]:
        """Return the untruncated prior's mass below `low`, above `high` and between them."""
        below = self.prior.cdf(low)
        above = self.prior.sf(high)
        mass = np.where(below < 0.5, self.prior.cdf(high) - below, self.prior.sf(low) - above)
        return below, above, np.maximum(mass, 0.0)

    @cached_property
    def _range_masses(self) -> tuple[Array, Array, Array]:
        return self._compute_masses(self.low, self.high)

    def _get_masses(self, limits: Limits) -> tuple[Array, Array, Array]:
        if limits is None:
            return self._range_masses
        return self._compute_masses(*(np.clip(limit, self.low, self.high) for limit in limits))


def clip_to_margins(values: Array, parameters: Sequence[Parameter]) -> Array:
    """Clip `values` (nodes, parameters) to the bounds of the parameters, less their margins."""
    lows = [parameter.low + parameter.margins[0] for parameter in parameters]
    highs = [parameter.high - parameter.margins[1] for parameter in parameters]
    return np.clip(values, lows, highs)
