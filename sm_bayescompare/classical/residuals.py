"""The residuals of a classical fit, with their order in time and their entities."""

from functools import cached_property

import numpy as np
import pandas as pd

from ..data.time.times import TimeColumns, parse_times
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification
from ..numerics.arrays import Array, iter_batches

# Entity sums of residuals below this share of their norm are zero but for rounding.
ENTITY_SUM_TOLERANCE = 1e-6


class Residuals:
    """The weighted and whitened residuals of a classical fit, net of any absorbed effects.

    `values` has unit mean square, so that no statistic overflows. Entities and times are those
    that the user stated or the index gives. If they are ambiguous, rows are in their given order.
    """

    def __init__(self, specification: Specification, coefficients: Array | None = None) -> None:
        self.specification = specification
        self.design = design = specification.design
        classical, bound_errors = specification.classical, specification.bound_errors
        self.df = classical.df_resid
        coefficients = classical.estimates.values if coefficients is None else coefficients
        values = classical.design.within_columns @ np.append(-coefficients, 1)
        column = design.apply_weights(values[:, None])
        if not specification.likelihood.is_normal:
            # The scores, which unlike the residuals have a finite variance.
            column = column * classical.row_weights[:, None]
        elif bound_errors.covariance_errors.parameters:
            whitened = bound_errors.whiten(classical.error_values, column)[0]
            column = bound_errors.remove_effects(classical.error_values, whitened)
        self.values = np.require(column[:, 0], requirements="W")
        self.values /= np.sqrt(self.values @ self.values / design.nobs)
        self.variance = design.nobs / self.df  # the unbiased estimate, on the scale of `values`

    @cached_property
    def time_columns(self) -> TimeColumns:
        dataset = self.design.dataset
        try:
            return dataset.time_columns
        except ValueError:
            return TimeColumns(dataset.time, dataset.entity)

    @cached_property
    def entity_codes(self) -> Array | None:
        """The entity of each row, numbered by first appearance; None for a single series."""
        if self.time_columns.entity is None:
            return None
        codes = self.design.encode_groups(self.time_columns.entity)[0]
        if codes.min() < 0:  # The rows with a missing entity form one more entity.
            codes = pd.factorize(codes)[0]
        return codes if codes.any() else None

    @cached_property
    def _times(self) -> Array | None:
        """Values that sort as the times of the rows do; None without readable times."""
        time = self.time_columns.time
        if time is None:
            return None
        if isinstance(time.dtype, np.dtype) and time.dtype.kind in "iufmM":
            return self.design.select_sample(time.to_numpy())
        try:
            return self.design.select_sample(pd.factorize(parse_times(time), sort=True)[0])
        except ValueError:
            return None

    @cached_property
    def _order(self) -> Array | slice:
        """The indexer that sorts the rows by entity, then by time."""
        times, codes = self._times, self.entity_codes
        is_sorted = np.True_ if times is None else times[1:] >= times[:-1]
        if codes is not None:
            earlier, later = codes[:-1], codes[1:]
            is_sorted = np.where(later == earlier, is_sorted, later > earlier)
        if is_sorted.all():
            return slice(None)
        return np.lexsort([key for key in (times, codes) if key is not None])

    @cached_property
    def _is_same_entity(self) -> Array | slice:
        """The indexer of the pairs of adjacent sorted rows that are in one entity."""
        if self.entity_codes is None:
            return slice(None)
        codes = self.entity_codes[self._order]
        return codes[1:] == codes[:-1]

    def split_pairs(self, values: Array) -> tuple[Array, Array]:
        """Return `values` at the earlier and the later row of each successive pair in an entity."""
        ordered = values[self._order]
        return ordered[:-1][self._is_same_entity], ordered[1:][self._is_same_entity]

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        return self.split_pairs(self.values)

    def compute_durbin_watson(self) -> float:
        """Compute the statistic within entities, as Bhargava, Franzini and Narendranathan (1982)."""
        earlier, later = self.pairs
        if not len(earlier):
            return np.nan
        return float(earlier @ earlier + later @ later - 2 * (earlier @ later)) / self.design.nobs

    def test_jarque_bera(self) -> ClassicalTest:
        """Test the skewness and kurtosis against those of a normal distribution."""
        nobs, mean = self.design.nobs, self.values.mean()
        sums = np.zeros(3)
        for rows in iter_batches(nobs, 64):
            deviations = self.values[rows] - mean
            squares = deviations * deviations
            sums += deviations @ deviations, squares @ deviations, squares @ squares
        second, third, fourth = sums / nobs
        with np.errstate(invalid="ignore", divide="ignore"):
            statistic = nobs / 6 * (third**2 / second**3 + (fourth / second**2 - 3) ** 2 / 4)
        return ClassicalTest("Jarque-Bera, chi2(2)", statistic, np.exp(-statistic / 2), 2)

    def compute_level_loadings(self, codes: Array) -> Array:
        """Return each row's entry in the unit-length, weighted dummy of its level in `codes`."""
        design = self.design
        root_weights = 1.0 if design.root_weights is None else design.root_weights
        return root_weights * (np.bincount(codes, design.weights) ** -0.5)[codes]

    @cached_property
    def entity_sums(self) -> Array:
        """The inner products of the residuals with the entities' unit-length dummies."""
        codes, root_weights = self.entity_codes, self.design.root_weights
        assert codes is not None
        weighted = self.values if root_weights is None else self.values * root_weights
        return np.bincount(codes, weighted) / np.sqrt(np.bincount(codes, self.design.weights))

    @property
    def has_entity_effects(self) -> bool:
        """Whether the regressors or the absorbed effects give each entity its own intercept."""
        if self.entity_codes is None:
            return False
        norm = np.linalg.norm(self.entity_sums)
        return bool(norm < ENTITY_SUM_TOLERANCE * np.sqrt(self.design.nobs))
