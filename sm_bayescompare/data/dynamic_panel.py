"""The bias of a lagged response with fixed effects (Nickell 1981), and the inputs that correct it.

With N effects of T rows each, and the persistence rho, a lag's coefficient has a bias of about
(1 + rho)/T and a standard error of about sqrt((1 - rho²)/(N T)). Their ratio is

    sqrt(N/T × (1 + rho)/(1 - rho)).

N and rho are measured on the design's columns, so they do not depend on how the effects are coded
or on how the response and its lags are transformed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ..numerics.arrays import Array, sum_squares
from ..numerics.partitions import is_same_partition
from ..numerics.span import compute_orthonormal_basis
from .formulas.formula_regressors import FormulaRegressors
lazy from ..numerics.lancaster_factor import LancasterFactor, sum_pair_shares
lazy from .formulas.lag_depth import find_response_lags

if TYPE_CHECKING:
    from .design import Design

# Near a unit root the estimate of rho is too low, so this many standard errors are added to it.
PERSISTENCE_MARGIN = 3
# Fewer effects are the intercept of a pooled panel, or the regimes of a single series.
MIN_PANEL_EFFECTS = 1.5
MIN_SERIES_EFFECTS = 4.5
# A column is a precomputed lag if it equals the previous response in this share of the rows in
# which the response changes. The other rows may follow a gap.
MIN_LAG_MATCH_SHARE = 0.9
SCREENED_ROW_COUNT = 40
MAX_PRECOMPUTED_ORDER = 12
# The factor ignores other effects. Period effects change the bias by one entity's share, which is
# always accepted. More are accepted while the remaining bias is below this many standard errors.
MAX_OTHER_EFFECTS = 2.5
MAX_REMAINING_RATIO = 0.5


class NickellBias(NamedTuple):
    """The bias of least squares in one design, with its correction or else the `cause` of none."""

    name: str  # of the first lag
    ratio: float  # a conservative estimate, in standard errors
    factor: LancasterFactor | None
    cause: str


def _hash_floats(values: Array) -> Array:
    """Hash each value to 16 bits (Fibonacci hashing). Adding 0.0 converts -0.0 to 0.0."""
    bits = (values + 0.0).view(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    return np.right_shift(bits, 48, out=bits).view(np.int64)


def _screen_precomputed_lags(design: Design) -> Array:
    """Return the indices of the columns whose sampled values are often values of the response."""
    dataset = design.dataset
    if dataset.entity is None and dataset.index.nlevels < 2 and not dataset.absorbed_factors:
        return np.zeros(0, dtype=int)
    sample = design.columns[np.random.default_rng(0).integers(design.nobs, size=SCREENED_ROW_COUNT)]
    # A table of hashes excludes most rows several times faster than `isin` does.
    is_sampled = np.bincount(_hash_floats(sample[:, :-1]).ravel(), minlength=2**16) > 0
    response = design.columns[:, -1]
    shared_values = pd.unique(response[is_sampled.take(_hash_floats(response))])
    return np.flatnonzero(np.isin(sample[:, :-1], shared_values).mean(axis=0) > 0.2)


@dataclass(frozen=True)
class DynamicPanel:
    """The lags of the response and the fixed effects of `design`, computed on first use."""

    design: Design

    @cached_property
    def _entity_codes(self) -> Array:
        design = self.design
        ranks, entities = design.dataset.find_time_ranks()
        codes = np.zeros(design.nobs, dtype=int)
        if entities is not None:
            codes = pd.factorize(entities)[0][design.rows]
        elif design.absorbed_levels and (ranks is None or ranks.max() + 1 < len(ranks)):
            # The rows are not one dated series, so an absorbed factor is the entity.
            codes = design.absorbed_levels[0][0]
        return codes

    @cached_property
    def _previous_rows(self) -> Array:
        """The index of each row's predecessor within its entity, or -1."""
        design, codes = self.design, self._entity_codes
        ranks = design.dataset.find_time_ranks()[0]
        order = np.lexsort((design.rows if ranks is None else ranks[design.rows], codes))
        previous_rows = np.full(design.nobs, -1)
        previous_rows[order[1:]] = np.where(np.diff(codes[order]) == 0, order[:-1], -1)
        return previous_rows

    @cached_property
    def _row_pairs(self) -> tuple[Array, Array]:
        """The indices of the rows that have a predecessor, and of those predecessors."""
        rows = np.flatnonzero(self._previous_rows >= 0)
        return rows, self._previous_rows[rows]

    @cached_property
    def lags(self) -> dict[int, int]:
        """The lag order, by the index of each column that reads the response's past."""
        design = self.design
        if design.regressors.lagged_response and isinstance(design.regressors, FormulaRegressors):
            orders = find_response_lags(design.regressors)
            return {index: orders[term] for term in orders for index in design.terms.get(term, [])}
        lags = {}
        response = design.columns[:, -1]
        for index in _screen_precomputed_lags(design).tolist():
            rows, previous = self._row_pairs
            is_match = design.columns[rows, index] == response[previous]
            is_match = is_match[response[rows] != response[previous]]
            if len(is_match) >= 10 and is_match.mean() >= MIN_LAG_MATCH_SHARE:
                lags[index] = 1
        return lags

    @cached_property
    def _effect_basis(self) -> Array:
        """An orthonormal basis of the columns that are constant in most pairs of successive rows."""
        design = self.design
        rows, previous = self._row_pairs
        is_single_series = len(rows) == design.nobs - 1
        indices = []
        for index, column in enumerate(design.columns.T[:-1]):
            is_constant = column[rows] == column[previous]
            if is_single_series:  # A spline's column is zero in most rows, but is not an effect.
                is_constant = is_constant[column[rows] != 0]
            if index not in self.lags and 2 * is_constant.sum() >= len(is_constant):
                indices.append(index)
        return compute_orthonormal_basis(design.within_columns[:, indices])

    @cached_property
    def _projection_sum(self) -> float:
        """The sum of P[row, predecessor], for the projection P on the effects.

        An entity's effect adds 1 - 1/T, and a period's effect adds 0.
        """
        rows, previous = self._row_pairs
        total = np.vdot(self._effect_basis[rows], self._effect_basis[previous])
        for codes, _ in self.design.absorbed_levels:
            total += np.sum((codes[rows] == codes[previous]) / np.bincount(codes)[codes[rows]])
        return float(total)

    @property
    def has_bias(self) -> bool:
        """Whether the response is lagged, with effects that separate the rows into several series."""
        # A release 0.1.0 file keeps opening, whatever its panel.
        if not self.design.dataset.is_strict or not self.lags:
            return False
        pair_count = len(self._row_pairs[0])
        nobs = self.design.nobs
        min_count = MIN_SERIES_EFFECTS if pair_count == nobs - 1 else MIN_PANEL_EFFECTS
        return self._projection_sum * nobs > min_count * pair_count

    def _compute_persistence_bound(self) -> float:
        """Compute an upper bound on the sum of the autoregressive coefficients of the lags."""
        design = self.design
        lag_columns = design.within_columns[:, list(self.lags)]
        basis = self._effect_basis
        other_count = design.column_count - basis.shape[1]
        # A subset average may have so many candidates that they leave no variation in the lags.
        if 2 * other_count < design.nobs - design.absorbed_rank - basis.shape[1]:
            others = np.delete(design.within_columns, [*self.lags, -1], axis=1)
            basis = compute_orthonormal_basis(others)
        orders = sorted({1, *self.lags.values()})
        earlier_rows: list[Array] = [np.arange(design.nobs)]
        rows = earlier_rows[0]
        for order in range(1, orders[-1] + 1):
            rows = np.where(rows >= 0, self._previous_rows[rows], -1)
            if order in orders:
                earlier_rows.append(rows)
        row_indices = np.column_stack(earlier_rows)[rows >= 0]
        df = len(row_indices) - len(orders)
        if df < 1:
            return 1.0
        bound = 0.0
        for column in (lag_columns - basis @ (basis.T @ lag_columns)).T:
            values = column[row_indices]
            inverse = np.linalg.pinv(values[:, 1:])
            coefficients = inverse @ values[:, 0]
            s2 = sum_squares(values[:, 0] - values[:, 1:] @ coefficients) / df
            standard_error = np.sqrt(s2 * sum_squares(inverse.sum(axis=0)))
            bound = max(bound, max(coefficients.sum(), 0) + PERSISTENCE_MARGIN * standard_error)
        return min(float(bound), 1.0)

    @property
    def entity_count(self) -> int:
        return self.design.nobs - len(self._row_pairs[0])

    def compute_bias_ratio(self) -> float:
        """Compute a conservative estimate of the lags' bias, in standard errors."""
        design = self.design
        rho = self._compute_persistence_bound()
        # At a unit root, the length of the series limits (1 + rho)/(1 - rho) to 1.5 T.
        max_inflation = 1.5 * design.nobs / self.entity_count
        inflation = (1 + rho) / max(1 - rho, (1 + rho) / max_inflation)
        df = max(design.nobs - design.absorbed_rank - self._effect_basis.shape[1], 1)
        order_count = len(set(self.lags.values()))
        return float(self._projection_sum * np.sqrt(order_count * inflation / df))

    def _find_periods(self) -> Array:
        """Return each row's period: by the times, or else its position within its entity."""
        design = self.design
        ranks, entities = design.dataset.find_time_ranks()
        if entities is not None:
            return design.dataset.timeline.period[design.rows]
        if ranks is not None:
            return ranks[design.rows]
        return pd.Series(self._entity_codes).groupby(self._entity_codes).cumcount().to_numpy()

    def _find_lag_columns(self, codes: Array, periods: Array) -> dict[int, int]:
        """Return the order of each column that equals an earlier response of the same entity.

        Unless those include all of `lags`, return nothing.
        """
        columns = self.design.columns
        max_order = max(MAX_PRECOMPUTED_ORDER, *self.lags.values())
        keys = pd.Index(codes * (np.ptp(periods) + 1 + max_order) + periods)
        if not keys.is_unique:
            return {}
        candidates = {*self.lags, *_screen_precomputed_lags(self.design).tolist()}
        orders: dict[int, int] = {}
        for order in range(1, max_order + 1):
            if not candidates:
                break
            # A short entity has no rows `order` periods apart, so start from the last lag found.
            source, source_order = [(-1, 0), *orders.items()][-1]
            earlier = keys.get_indexer(keys - (order - source_order))
            (rows,) = (earlier >= 0).nonzero()
            expected = columns[earlier[rows], source]
            for index in sorted(candidates) if len(rows) else ():
                if np.allclose(columns[rows, index], expected, rtol=1e-12, atol=0):
                    orders[index] = order
                    candidates.remove(index)
        return orders if orders.keys() >= self.lags.keys() else {}

    def _count_other_effects(self, codes: Array, period_count: int) -> float:
        """Estimate how many entities' bias the other effects add or remove, such as trends."""
        design = self.design
        pair_codes = codes[self._row_pairs[0]]
        entity_sizes = np.bincount(codes)[pair_codes]
        entity_sum = np.sum(1 / entity_sizes)
        other_rank = design.absorbed_rank - self.entity_count
        if not any(is_same_partition(codes, other) for other, _ in design.absorbed_levels):
            other_rank = design.absorbed_rank
        excess = self.entity_count * abs(self._projection_sum / entity_sum - 1)
        return float(excess + other_rank / period_count)

    def build_factor(self, ratio: float) -> LancasterFactor | str:
        """Build Lancaster's factor, or return why it does not cover this design."""
        design, count = self.design, self.entity_count
        codes = pd.factorize(self._entity_codes)[0]
        rows, previous = self._row_pairs
        is_effect = [np.array_equal(x[rows], x[previous]) for x in design.columns.T[:-1]]
        has_constant = design.absorbed_rank or design.constant_coefficients.size
        is_absorbed = any(is_same_partition(codes, other) for other, _ in design.absorbed_levels)
        if count < 2 or not (is_absorbed or (has_constant and sum(is_effect) >= count - 1)):
            return "the correction needs one effect for each entity (pass entity= and time=)"
        try:
            periods = self._find_periods()
        except ValueError:
            return "the correction needs each row's period (pass entity=, time= and freq=)"
        orders = self._find_lag_columns(codes, periods)
        if len(set(orders.values())) < max(len(orders), 1):
            return (
                "the correction needs plain lags of the response itself, as in "
                "np.log(y) ~ lag(np.log(y)), with no interactions"
            )
        other_count = self._count_other_effects(codes, len(pd.unique(periods)))
        if other_count > MAX_OTHER_EFFECTS and ratio * other_count / count > MAX_REMAINING_RATIO:
            return "the correction does not cover trends by entity, or period effects by group"
        selection = np.zeros((max(orders.values()), design.column_count))
        selection[np.subtract(list(orders.values()), 1), list(orders)] = 1.0
        weights = np.ones(design.nobs) if design.weights is None else design.weights
        pair_shares = sum_pair_shares(codes, periods, weights)
        entity_dfs = np.bincount(codes) - 1.0
        effective_count = float(entity_dfs.sum() ** 2 / sum_squares(entity_dfs))
        effect_indices = np.flatnonzero(is_effect)
        return LancasterFactor(selection, pair_shares, count, effective_count, effect_indices)


def measure_nickell_bias(design: Design) -> NickellBias | None:
    """Return the bias of `design` and its correction; None if it is not a dynamic panel."""
    panel = DynamicPanel(design)
    if not panel.has_bias:
        return None
    name, ratio = design.names[min(panel.lags)], panel.compute_bias_ratio()
    factor = panel.build_factor(ratio)
    if isinstance(factor, str):
        return NickellBias(name, ratio, None, factor)
    return NickellBias(name, ratio, factor, "")
