"""The distribution of future errors, in a form whose size is linear in the number of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..data.dataset import Dataset
from ..numerics.arrays import Array, sum_squares
from ..numerics.recursion import run_recursion


@dataclass(frozen=True)
class ForecastIndex:
    """The rows to forecast: the same number of steps for every entity in the forecast."""

    dataset: Dataset  # rows by entity, then by step
    entity: Array  # (entities, steps), in the codes of the sample's timeline
    period: Array  # (entities, steps)


@dataclass(frozen=True)
class InnovationFilter:
    """An ARMA filter, started at zero, for each node. Its AR lags are `spacing` periods apart."""

    ar: Array = field(default_factory=lambda: np.zeros((1, 0)))  # (nodes or 1, p)
    ma: Array = field(default_factory=lambda: np.zeros((1, 0)))  # (nodes or 1, q)
    spacing: int = 1

    @property
    def ar_lags(self) -> range:
        """The lag of each AR coefficient."""
        return range(self.spacing, self.spacing * self.ar.shape[1] + 1, self.spacing)

    def select_nodes(self, nodes: Array) -> tuple[Array, Array]:
        """Return the AR and MA coefficients at `nodes`, each as (lags, nodes or 1, 1)."""
        ar, ma = (values[nodes if len(values) > 1 else [0]] for values in (self.ar, self.ma))
        return ar.T[..., None], ma.T[..., None]

    def compute_impulse_response(self, step_count: int) -> Array:
        """Return (nodes or 1, steps): the effect of one innovation on each later error."""
        response = np.zeros((step_count, len(self.ar)))
        response[0] = 1.0
        response[1 : self.ma.shape[1] + 1] = self.ma.T[: step_count - 1]
        return run_recursion(response, self.ar_lags, self.ar.T[None]).T


@dataclass(frozen=True)
class FutureErrors:
    """The normal distribution of future errors, conditional on the sample's errors and sigma = 1.

    The errors are means + scales × (filtered innovations) + loadings @ (common factors), where the
    innovations and the factors are independent standard normals. The means are linear in the
    sample's errors, so they are stored for each column that is substituted for those errors.

    Parameters
    ----------
    means : ndarray of shape (nodes, entities, steps, columns)
        The conditional means.
    scales : ndarray of shape (nodes, entities, steps)
        The multipliers of the filtered innovations.
    loadings : ndarray of shape (nodes, entities, steps, factors)
        The loadings on the common factors.
    innovation_filter : InnovationFilter, optional
        The ARMA filter of the innovations. By default they are not filtered.
    factor_codes : ndarray of shape (entities, leading factors), optional
        Numbers from 0 for the first factors. In joint draws, those with one number are equal.
        The other factors are independent across entities.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> scales = np.full((1, 1, 3), 2.0)
    >>> smb.FutureErrors(np.zeros((1, 1, 3, 2)), scales, np.zeros((1, 1, 3, 0))).variances
    array([[[4., 4., 4.]]])
    """

    means: Array
    scales: Array
    loadings: Array
    innovation_filter: InnovationFilter = field(default_factory=InnovationFilter)
    factor_codes: Array | None = None

    def scale_rows(self, sds: Array) -> FutureErrors:
        """Return the distribution of the errors times `sds` (nodes, entities, steps)."""
        means, loadings = self.means * sds[..., None], self.loadings * sds[..., None]
        return replace(self, means=means, scales=self.scales * sds, loadings=loadings)

    @cached_property
    def impulse_response(self) -> Array:
        """The effect of one innovation on each later error: (nodes, steps)."""
        node_count, _, step_count = self.scales.shape
        response = self.innovation_filter.compute_impulse_response(step_count)
        return np.broadcast_to(response, (node_count, step_count))

    @cached_property
    def variances(self) -> Array:
        """The conditional variance of each future error: (nodes, entities, steps)."""
        filtered = np.cumsum(self.impulse_response**2, axis=1)[:, None]
        return self.scales**2 * filtered + sum_squares(self.loadings)


def concatenate_nodes(parts: Sequence[FutureErrors]) -> FutureErrors:
    """Join forecasts of the same rows, by one structure, along their nodes."""
    width = max(part.loadings.shape[-1] for part in parts)
    rows = []
    for part in parts:
        loadings = np.pad(part.loadings, [(0, 0)] * 3 + [(0, width - part.loadings.shape[-1])])
        filters = part.innovation_filter.ar, part.innovation_filter.ma
        ar, ma = (np.broadcast_to(item, (len(loadings), item.shape[1])) for item in filters)
        rows.append((part.means, part.scales, loadings, ar, ma))
    means, scales, loadings, ar, ma = map(np.concatenate, zip(*rows))
    innovation_filter = InnovationFilter(ar, ma, parts[0].innovation_filter.spacing)
    return FutureErrors(means, scales, loadings, innovation_filter, parts[0].factor_codes)
