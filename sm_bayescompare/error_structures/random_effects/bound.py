"""Random effects on one sample: V = (V_inner + m Z T Z') / (1 + sum of t).

Each term has the variance ratio t = rho / (1 - rho) in T, and m is the marginal variance of the
inner errors. The divisor makes sigma² the total variance, so that a lone intercept has the
correlation rho.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array, iter_batches
from ...numerics.partitions import is_nested, is_same_partition
from ..base import BoundErrorStructure, ErrorStructure, WhitenedFactor, validate_lagged_response
from ..composite import BoundComposite
from ..conditioning import Past, PredictionErrors, condition_on_group_effects
from ..effect_predictions import EffectPrediction, EffectRows, Loading, TermRows
from ..future_errors import ForecastIndex, FutureErrors
from ..parameters import Beta, Parameter, format_parameter_prior
from .layout import EffectLayout
from .posterior import EffectPosterior
from .system import EffectSystem, group_equal_rows
from .terms import INTERCEPT, EffectFactor, list_factor_labels

# V is singular at rho = 1, so the likelihood is evaluated at least this far below it.
RHO_MARGINS = (0, 1e-12)


def _build_parameters(factors: Sequence[EffectFactor]) -> tuple[dict[str, Parameter], str]:
    """Return each term's parameter by name, and the description of their priors."""
    is_lone = len(factors) == 1 and len(factors[0].names) == 1
    parameters: dict[str, Parameter] = {}
    notes = []
    for factor, label in zip(factors, list_factor_labels(factors)):
        suffixes = ["" if name == INTERCEPT else f":{name}" for name in factor.names]
        names = ["rho"] if is_lone else [f"rho[{label}{suffix}]" for suffix in suffixes]
        prior = factor.structure.prior
        parameters |= dict.fromkeys(names, Parameter(prior or Beta(), 0, 1, RHO_MARGINS))
        prior_name = "uniform" if prior is None else format_parameter_prior(prior)
        notes.append(f"{prior_name} on {', '.join(names)}, over [0, 1)")
    return parameters, "; ".join(notes)


def _add_absorbed_effects(random: EffectPrediction, r: Array, rows: EffectRows) -> EffectPrediction:
    """Integrate out flat effects, whose dummies lead the columns and have the rows `r` of R."""
    count = r.shape[1]
    codes = np.full(rows.row_count, -1) if rows.absorbed_codes is None else rows.absorbed_codes
    dummies = codes[:, None] == np.arange(count)
    roots = (dummies - random.means[..., :count]) @ np.linalg.inv(r[..., :count])
    loading = Loading(-1, np.zeros(len(codes), dtype=int), roots)
    return EffectPrediction(
        random.means[..., count:] + roots @ r[..., count:], [*random.loadings, loading]
    )


class BoundRandomEffects(BoundComposite):
    """The values are those of `inner`, and then rho for each term of `layout`."""

    null_on_boundary = True

    def __init__(
        self, structure: ErrorStructure, factors: Sequence[EffectFactor], inner: BoundErrorStructure
    ) -> None:
        for index, factor in enumerate(factors):
            for other in factors[:index]:
                if is_same_partition(other.codes, factor.codes):
                    raise ValueError(
                        f"{other.structure.label} and {factor.structure.label} have the same "
                        "groups, so their variances are not identified. Keep one, with all slopes=."
                    )
        self.inner = inner
        self.layout = EffectLayout(factors, inner.find_block_codes())
        self.random_effect_codes = self.layout.factors[0].codes
        self._split = len(inner.parameters)
        parameters, note = _build_parameters(self.layout.factors)
        super().__init__(structure, inner.design, [inner], parameters, note)
        self.boundary_names = [*self.boundary_names, *parameters]
        validate_lagged_response(inner.design, structure.label)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_system"}

    def _get_unrestricted_own(self) -> Sequence[Parameter]:
        return [Parameter(Beta(), 0, 1, RHO_MARGINS)] * len(self._own_parameters)

    def list_groupings(self) -> list[tuple[Array, pd.Index]]:
        # Groups that the inner errors link cannot be left out, which an empty list says.
        is_separable = is_nested(self.inner.find_block_codes(), self.layout.factors[-1].codes)
        return [(item.codes, item.levels) for item in self.layout.factors if is_separable]

    def _split_values(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the inner values, the diagonal of m T (nodes, terms), and V's divisor (nodes,)."""
        inner_values, shares = np.hsplit(self.clip_values(values), [self._split])
        ratios = shares / (1 - shares)
        variances = ratios * self.inner.compute_marginal_variances(inner_values)[:, None]
        return inner_values, variances, 1 + ratios.sum(axis=1)

    def compute_variance_components(self, values: Array) -> Array:
        """Return the variances over sigma² of each term's effects, and last of the inner errors."""
        inner_values, variances, divisors = self._split_values(values)
        marginal_variances = self.inner.compute_marginal_variances(inner_values)
        return np.column_stack([variances, marginal_variances]) / divisors[:, None]

    @cached_property
    def _z(self) -> Array:
        return self.layout.build_columns()

    @cached_property
    def _system(self) -> EffectSystem:
        """The system of `basis`, if the inner errors are white noise."""
        return EffectSystem(self.layout, self._z, self.basis)

    def _iterate_systems(
        self, inner_values: Array, columns: Array
    ) -> Iterator[tuple[Array, EffectSystem, Array, float]]:
        """Yield nodes with equal inner values, their system, its columns and log|V_inner|."""
        if not self._split:
            is_basis = columns is vars(self).get("basis")
            system = self._system if is_basis else EffectSystem(self.layout, self._z, columns)
            yield np.arange(len(inner_values)), system, columns, 0.0
            return
        node_sets, stacked = group_equal_rows(inner_values), np.hstack([self._z, columns])
        for batch in iter_batches(len(node_sets), stacked.size):
            values = inner_values[[nodes[0] for nodes in node_sets[batch]]]
            whitened, log_dets = self.inner.whiten_with_log_det(values, stacked)
            for nodes, rows, log_det in zip(node_sets[batch], whitened, log_dets):
                z, own = np.hsplit(rows, [self._z.shape[1]])
                yield nodes, EffectSystem(self.layout, z, own), own, log_det

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        inner_values, variances, divisors = self._split_values(values)
        width = self.basis.shape[1]
        r, log_dets = np.empty((len(values), width, width)), -self.design.nobs * np.log(divisors)
        with np.errstate(all="ignore"):
            for nodes, system, _, inner_log_det in self._iterate_systems(inner_values, self.basis):
                r[nodes], own_log_dets = system.compute_factors(variances[nodes])
                log_dets[nodes] += own_log_dets + inner_log_det
        return WhitenedFactor(r * np.sqrt(divisors)[:, None, None], log_dets)

    def whiten(self, values: Array, columns: Array) -> Array:
        inner_values, variances, divisors = self._split_values(values)
        whitened = np.empty((len(values), *columns.shape))
        for nodes, system, own, _ in self._iterate_systems(inner_values, columns):
            for node in nodes:
                whitened[node] = system.whiten(variances[node], own) * np.sqrt(divisors[node])
        return whitened

    def condition_on_past(self, values: Array, columns: Array, past: Past) -> PredictionErrors:
        inner = self.inner
        if not (
            self.layout.is_hierarchical and (inner.is_diagonal or inner.has_independent_series)
        ):
            return super().condition_on_past(values, columns, past)
        inner_values, variances, divisors = self._split_values(values)
        # Each term in turn, from the smallest groups, consumes the last column.
        stacked = np.hstack([columns, self.layout.build_term_columns()[:, ::-1]])
        pair = inner.condition_with_innovations(inner_values, stacked, past)
        for factor, precisions in zip(self.layout.term_factors, 1 / variances.T.clip(min=1e-300)):
            pair = condition_on_group_effects(*pair, factor.codes, past, precisions[:, None])
        scales = np.sqrt(divisors)[:, None]
        return PredictionErrors(pair[1].columns * scales[..., None], pair[1].sds / scales)

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        """Return the variance of the rows' errors, without any effects that are predicted."""
        inner_values, variances, divisors = self._split_values(values)
        totals = self.inner.compute_variances(inner_values, dataset)
        if not self.predicts_effects:
            totals = totals + variances.sum(axis=1, keepdims=True)
        return totals / divisors[:, None]

    def read_term_rows(
        self, dataset: Dataset, weights: Array, rows: Array | slice
    ) -> list[TermRows]:
        """Return the weighted regressors of the `rows` of `dataset`, which have `weights`."""
        term_rows: list[TermRows] = []
        for factor in self.layout.factors:
            codes, columns = factor.read_rows(dataset)
            for column in factor.apply_weights(columns[rows], weights).T:
                term_rows.append(TermRows(len(term_rows), codes[rows], column))
        return term_rows

    @property
    def predicts_effects(self) -> bool:
        return any(factor.is_weighted for factor in self.layout.factors)

    def list_effect_terms(self) -> list[tuple[str, pd.Index]]:
        return [(name, factor.levels) for factor in self.layout.factors for name in factor.names]

    def predict_effects(self, values: Array, columns: Array, rows: EffectRows) -> EffectPrediction:
        """Predict sums of effects, with each of the weighted `columns` as the sample's errors."""
        inner_values, variances, divisors = self._split_values(values)
        if self._dummy_count:
            columns = np.hstack([self._build_dummies(), columns])
        parts, order = [], []
        for nodes, system, *_ in self._iterate_systems(inner_values, columns):
            for batch in iter_batches(len(nodes), 4 * system.between.size + system.width**2):
                indices = nodes[batch]
                term_rows = [
                    item._replace(values=item.values[indices]) if item.values.ndim > 1 else item
                    for item in rows.terms
                ]
                part = EffectPosterior(system, variances[indices]).predict_sums(term_rows)
                if self._dummy_count:
                    r = system.compute_factors(variances[indices])[0][:, : self._dummy_count]
                    part = _add_absorbed_effects(part, r, rows)
                parts.append(part)
                order.append(indices)
        means, loadings = EffectPrediction.concatenate_nodes(parts, np.concatenate(order))
        scales = np.sqrt(divisors)[:, None, None]
        loadings = [item._replace(values=item.values / scales) for item in loadings]
        return EffectPrediction(means, loadings)

    def _list_inherited_terms(self, future: ForecastIndex, shares: Array) -> list[TermRows]:
        """Return minus the effects in the inner errors' forecast, which has `shares` of `_z`."""
        layout, count = self.layout, self.layout.primary_count
        entities = self.design.select_sample(self.design.dataset.timeline.entity)
        rows = np.empty(entities.max() + 1, dtype=int)
        rows[entities] = np.arange(len(entities))
        rows = rows[future.entity.ravel()]
        shares = -shares.reshape(len(shares), len(rows), -1)
        term_rows = [
            TermRows(term, layout.groups[rows], shares[..., term]) for term in range(count)
        ]
        for term, (blocks, slots) in enumerate(layout.term_slots, count):
            for slot in np.unique(slots):
                if shares[..., count + slot].any():
                    levels = np.zeros(layout.block_count, dtype=int)
                    levels[blocks[slots == slot]] = np.flatnonzero(slots == slot)
                    codes = levels[layout.blocks[rows]]
                    term_rows.append(TermRows(term, codes, shares[..., count + slot]))
        return term_rows

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        """Forecast the inner errors net of the effects, and add the future rows' effects."""
        if self.design.absorbed_rank:
            raise UndefinedResultError(
                "Forecasts cannot combine absorbed and random effects. Put C(name) in the "
                "formula instead of absorb=."
            )
        inner_values, _, divisors = self._split_values(values)
        weights = future.dataset.weights
        row_weights = np.ones(future.period.size) if weights is None else weights.to_numpy(float)
        term_rows = self.read_term_rows(future.dataset, row_weights, slice(None))
        is_serial, width = not self.inner.is_diagonal, columns.shape[1]
        stacked = np.hstack([columns, self._z]) if is_serial else columns
        errors = self.inner.forecast_errors(inner_values, stacked, future)
        if is_serial:
            term_rows += self._list_inherited_terms(future, errors.means[..., width:])
        effects = self.predict_effects(values, columns, EffectRows(term_rows))
        loadings, factor_codes = effects.to_series_loadings(future.period.shape)
        scales = np.sqrt(divisors)[:, None, None]
        return replace(
            errors,
            means=errors.means[..., :width] + effects.means.reshape(*loadings.shape[:-1], width),
            scales=errors.scales / scales,
            loadings=np.concatenate([loadings, errors.loadings / scales[..., None]], axis=-1),
            factor_codes=factor_codes,
        )
