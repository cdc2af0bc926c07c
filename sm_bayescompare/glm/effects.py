"""Marginal effects on the probability or the expected count, at each draw and at the ML estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.names import canonicalize_name
from ..inference.classical_fit import ClassicalFit
from ..numerics.arrays import Array, iter_batches
from ..numerics.marginals import Marginals
from ..numerics.sobol import sample_indices
from .draws import DrawGroup
from .effect_columns import ColumnChange, list_column_changes
from .families import Family

# Beyond this many rows × draws, an effect is expanded to first order on all the rows, and only the
# remainder is evaluated at each draw, on a sample of at least so many rows.
MAX_EXACT_ELEMENTS = 2**22
MIN_SAMPLED_ROWS = 1024
CURVATURE_STEP = 1e-5  # in the predictor, of a central difference


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows over which effects are averaged, with weights that sum to 1."""

    family: Family
    x: Array
    offsets: Array
    weights: Array

    def compute_effects(self, change: ColumnChange, beta: Array) -> Array:
        """Compute the average effect at each row of `beta`."""
        effects, indices = np.empty(len(beta)), change.indices
        for draws in iter_batches(len(beta), 16 * len(self.x)):
            eta, slopes = beta[draws] @ self.x.T + self.offsets, beta[draws][:, indices]
            if change.start is None:
                terms = self.family.compute_mean_slopes(eta) * (slopes @ change.end.T)
            else:
                eta -= slopes @ self.x[:, indices].T
                terms = self.family.compute_means(eta + slopes @ change.end.T)
                terms -= self.family.compute_means(eta + slopes @ change.start.T)
            effects[draws] = terms @ self.weights
        return effects


class _Expansion:
    """The average effects over `rows`, to first order around `beta`."""

    def __init__(self, rows: _Rows, beta: Array) -> None:
        self.rows = rows
        self.beta = beta
        self.eta = rows.x @ beta + rows.offsets

    @cached_property
    def _weighted_derivatives(self) -> tuple[Array, Array]:
        compute_slopes, weights = self.rows.family.compute_mean_slopes, self.rows.weights
        rises = compute_slopes(self.eta + CURVATURE_STEP) - compute_slopes(
            self.eta - CURVATURE_STEP
        )
        return weights * compute_slopes(self.eta), weights * rises / (2 * CURVATURE_STEP)

    def expand(self, change: ColumnChange) -> tuple[float, Array]:
        """Return the effect and its gradient."""
        rows, indices, slopes = self.rows, change.indices, self.beta[change.indices]
        if change.start is None:
            first, second = self._weighted_derivatives
            derivatives = change.end @ slopes
            gradient = (second * derivatives) @ rows.x
            gradient[indices] += first @ change.end
            return float(first @ derivatives), gradient
        effect, gradient = 0.0, np.zeros(len(self.beta))
        for sign, columns in (1, change.end), (-1, change.start):
            shifts = columns - rows.x[:, indices]
            eta = self.eta + shifts @ slopes
            weights = sign * rows.weights * rows.family.compute_mean_slopes(eta)
            effect += sign * float(rows.weights @ rows.family.compute_means(eta))
            gradient += weights @ rows.x
            gradient[indices] += weights @ shifts
        return effect, gradient


class _GroupEffects:
    """The effects in one group of draws, averaged over the rows or at their mean."""

    def __init__(self, group: DrawGroup, is_at_mean: bool) -> None:
        response = group.response
        self._group, self._is_at_mean = group, is_at_mean
        self._shares = response.trials / response.trials.sum()
        x, offsets = self._reduce(response.design.columns[:, :-1]), self._reduce(response.offsets)
        self.rows = _Rows(response.family, x, offsets, np.ones(1) if is_at_mean else self._shares)

    def _reduce(self, values: Array) -> Array:
        return (self._shares @ values)[None] if self._is_at_mean else values

    def adapt_change(self, change: ColumnChange) -> ColumnChange:
        """Return `change` on `rows`."""
        start = None if change.start is None else self._reduce(change.start)
        return change._replace(end=self._reduce(change.end), start=start)

    @cached_property
    def _expansion(self) -> _Expansion:
        return _Expansion(self.rows, self._group.mean)

    @cached_property
    def _sample(self) -> tuple[Array, _Expansion]:
        """Some rows, of which half are chosen in proportion to the size of their remainder."""
        rows, eta = self.rows, self._expansion.eta
        sizes = rows.weights * rows.family.compute_mean_slopes(eta)
        sizes = sizes * self._group.compute_sds(rows.x) ** 2 + 1e-300
        probabilities = (sizes / sizes.sum() + rows.weights) / 2
        count = max(MIN_SAMPLED_ROWS, MAX_EXACT_ELEMENTS // len(self._group.beta))
        order = np.argsort(eta)  # which stratifies the sample
        indices = order[sample_indices(probabilities[order], (np.arange(count) + 0.5) / count)]
        weights = rows.weights[indices] / probabilities[indices] / count
        sample = replace(rows, x=rows.x[indices], offsets=rows.offsets[indices], weights=weights)
        return indices, _Expansion(sample, self._group.mean)

    def compute_draws(self, change: ColumnChange) -> Array:
        """Compute the effect at each draw."""
        beta, row_count = self._group.beta, len(self.rows.x)
        if row_count <= max(MIN_SAMPLED_ROWS, MAX_EXACT_ELEMENTS // len(beta)):
            return self.rows.compute_effects(change, beta)
        indices, sample = self._sample
        start = None if change.start is None else change.start[indices]
        sampled = change._replace(end=change.end[indices], start=start)
        effect, gradient = self._expansion.expand(change)
        sample_effect, sample_gradient = sample.expand(sampled)
        effects = sample.rows.compute_effects(sampled, beta) + (effect - sample_effect)
        effects += (beta - sample.beta) @ (gradient - sample_gradient)
        return np.where(beta[:, change.indices].any(axis=1), effects, 0.0)


class Effects(NamedTuple):
    """The posterior of each variable's effect, and its classical estimate if there is one."""

    names: list[str]
    descriptions: list[str]
    marginals: Marginals
    classical: Array  # (variables or 0, 2): the estimate and its delta-method standard error


def compute_effects(
    groups: Sequence[DrawGroup], is_at_mean: bool, dummy: bool, classical: ClassicalFit | None
) -> Effects:
    """Compute the effects, which are 0 in a model without the variable. `classical` is a lone fit's."""
    groups = sorted(groups, key=lambda group: -group.response.design.column_count)
    weights = np.concatenate([group.weights for group in groups])
    labels: dict[tuple[str, str], str] = {}
    draws: dict[tuple[str, str], Array] = {}
    estimates, end = [], 0
    designs = [group.response.design for group in groups]
    for group, changes in zip(groups, list_column_changes(designs, dummy)):
        start, end = end, end + len(group.weights)
        effects = _GroupEffects(group, is_at_mean)
        expansion = classical and _Expansion(effects.rows, classical.estimates.values)
        for change in (effects.adapt_change(item) for item in changes if len(item.indices)):
            key = canonicalize_name(change.name), change.description
            labels.setdefault(key, change.name)
            draws.setdefault(key, np.zeros(len(weights)))[start:end] = effects.compute_draws(change)
            if classical and expansion:
                estimate, gradient = expansion.expand(change)
                estimates.append([estimate, *classical.compute_standard_errors(gradient[None])])
    marginals = Marginals.from_points(np.reshape([*draws.values()], (-1, len(weights))), weights)
    descriptions = [description for _, description in labels]
    return Effects([*labels.values()], descriptions, marginals, np.reshape(estimates, (-1, 2)))
