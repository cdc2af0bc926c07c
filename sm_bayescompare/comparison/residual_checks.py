"""The cheap checks behind the summary's note that a fit's Bayes factors do not hold.

A departure counts if it is significant and also large enough to change a variance of the estimates,
so that a harmless one in a million rows gets no note.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..classical.residuals import Residuals
from ..error_structures.arma.structures import AR
from ..error_structures.base import ErrorStructure
from ..error_structures.heteroskedastic import Multiplicative
from ..error_structures.random_effects.structures import RandomEffects
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, sum_squares
from ..numerics.probe_rows import select_probe_rows
from .extended_models import find_part, list_parts
from .refit_call import format_entity, format_refit_call, format_sum, quote_text
lazy from .diagnostic_terms import build_variance_formula, select_variance_terms

# The level of each check. At most five run on one fit.
CHECK_LEVEL = 0.007
# A departure matters if it changes the variance of an estimate by this factor.
MIN_VARIANCE_RATIO = 1.5
# The lag-1 autocorrelation r at which (1 + r) / (1 - r), the ratio for a mean, reaches that factor.
MIN_AUTOCORRELATION = (MIN_VARIANCE_RATIO - 1) / (MIN_VARIANCE_RATIO + 1)
STRONG_AUTOCORRELATION = 0.5
MIN_RESIDUAL_DF = 5
# Below this, Durbin's correction for a lagged response is unstable.
MIN_UNEXPLAINED_SHARE = 0.4
# Leverages and medians are computed on at most this many rows.
MAX_PROBE_ROWS = 5_000
# With a smaller ratio of coefficients to rows, the autocorrelation's bias is negligible.
MAX_IGNORED_SHARE = 0.01
# A row with more leverage than this has no usable residual.
MAX_LEVERAGE = 0.999
# An outlier is this many standard deviations out. Together, outliers are at most a share of the
# rows and at least a share of the sum of squares.
MIN_OUTLIER_SDS = 6
MAX_OUTLIER_ROW_SHARE = 0.1
MIN_OUTLIER_SQUARES_SHARE = 0.15
MAX_LISTED_OUTLIERS = 10
HIGH_LEVERAGE = 0.5
MIN_COOK_DISTANCE = 1.0
NORMAL_MEDIAN_DEVIATION = 0.6745
MIN_CLUSTER_COUNT = 10
CORRELATED_COV_TYPES = ("HAC", "hac-groupsum", "cluster")


class Violation(NamedTuple):
    """An assumption that the residuals contradict, and the call that does not make it."""

    finding: str
    call: str
    advice: str = "Refit with"


def _compute_median(values: Array) -> float:
    """Compute the upper median, without the call overhead of `np.median`."""
    return np.partition(values, len(values) // 2)[len(values) // 2]


class _ResidualChecks:
    """Each `find_` method returns a violation or None."""

    def __init__(self, residuals: Residuals) -> None:
        self.residuals = residuals
        self.specification = residuals.specification
        self.design = residuals.design
        self.bound_errors = residuals.specification.bound_errors.covariance_errors
        self.is_robust = not residuals.specification.likelihood.has_density
        self.probe_rows = select_probe_rows(self.design.nobs, MAX_PROBE_ROWS)

    @cached_property
    def _root(self) -> Array:
        """A root (k, free coefficients) of the unwhitened (X'X)⁻¹."""
        if not self.bound_errors.parameters:
            estimates = self.specification.classical.estimates
            return estimates.root / np.sqrt(estimates.s2)
        basis = self.specification.restriction.space.basis
        return basis @ np.linalg.inv(np.linalg.qr(self.design.r[:, :-1] @ basis, mode="r"))

    def _compute_basis_rows(self, rows: Array | slice) -> Array:
        """Return some rows of an orthonormal basis of the weighted regressors."""
        design = self.design
        basis = design.within_columns[rows, :-1] @ self._root
        return basis if design.root_weights is None else basis * design.root_weights[rows, None]

    @cached_property
    def _probe_basis(self) -> Array:
        return self._compute_basis_rows(self.probe_rows)

    def _select_basis_rows(self, rows: Array | slice) -> Array:
        """Return `_compute_basis_rows(rows)`, from `_probe_basis` if that holds them."""
        if isinstance(self.probe_rows, slice):
            return self._probe_basis[rows]
        return self._probe_basis if rows is self.probe_rows else self._compute_basis_rows(rows)

    def _compute_hat_entries(self, first: Array | slice, second: Array | slice) -> Array:
        """Return the hat matrix at pairs of rows. The parts of two absorbed factors are added."""
        entries = np.vecdot(self._select_basis_rows(first), self._select_basis_rows(second))
        for codes, _ in self.design.absorbed_levels:
            loadings = self.residuals.compute_level_loadings(codes)
            has_same_level = codes[first] == codes[second]
            products = loadings[first] * loadings[second]
            entries += products * has_same_level
        return entries

    def _format_robust_call(self, is_serial: bool) -> str | None:
        """Return the call with a covariance that also covers the fit's structure, if one does."""
        column_names = self.bound_errors.structure.column_names
        codes = self.residuals.entity_codes
        is_serial = is_serial or self.bound_errors.uses_time
        if self.bound_errors.is_diagonal and not is_serial:
            covariance = '"HC3"'
        elif not self.bound_errors.is_diagonal and not self.bound_errors.uses_time:
            if len(column_names) != 1:
                return None
            covariance = f'"cluster", {{"groups": {quote_text(column_names[0])}}}'
        elif codes is not None and codes.max() + 1 >= MIN_CLUSTER_COUNT:
            return self._format_cluster_call()
        else:
            covariance = f'"HAC", {{"maxlags": {int(np.ceil(self.design.nobs ** (1 / 3)))}}}'
        return format_refit_call(self.specification, covariance=covariance)

    def _format_entity(self) -> str:
        return format_entity(self.design.dataset, self.residuals.time_columns.entity)

    def _format_cluster_call(self) -> str:
        covariance = f'"cluster", {{"groups": {self._format_entity()}}}'
        return format_refit_call(self.specification, covariance=covariance)

    def _format_sum_call(self, part: ErrorStructure, source: str) -> str | None:
        """Return the call that adds `part` to the fit's errors, or None if that sum is refused."""
        try:
            (self.bound_errors.structure + part).bind(self.design)
        except ValueError:
            return None
        return format_refit_call(self.specification, cov=format_sum(self.specification, source))

    def _format_higher_order_call(self) -> str | None:
        """Return the call that replaces the serial part by a longer AR, and retains the others."""
        if not (match := find_part(self.bound_errors, lambda part: part.uses_time)):
            return None
        part_count = len(list_parts(self.bound_errors.structure))
        sources = [f"res.model.cov.parts[{index}]" for index in range(part_count)]
        sources[match[0]] = f"smb.AR({len(match[1].parameters) + 1})"
        return format_refit_call(self.specification, cov=" + ".join(sources))

    def _format_variance_call(self) -> str | None:
        """Return the call that adds variances to a correlation structure, or else a robust one."""
        errors = self.bound_errors
        if errors.parameters and not find_part(errors, lambda part: part.is_diagonal):
            with suppress(UndefinedResultError):
                terms = select_variance_terms(self.residuals).terms
                formula = build_variance_formula(self.design, terms)
                source = f"smb.Multiplicative({quote_text(formula.text)})"
                if call := self._format_sum_call(Multiplicative(formula), source):
                    return call
        return self._format_robust_call(is_serial=False)

    def _compute_unexplained_share(self) -> float:
        """Compute 1 - R² of the lagged residual on the regressors, if those lag the response.

        The residuals' autocorrelation and its variance shrink by this factor (Durbin 1970).
        """
        if not self.design.regressors.lagged_response or self.bound_errors.parameters:
            return 1.0
        earlier = self.residuals.pairs[0]
        later_rows = self.residuals.split_pairs(np.arange(self.design.nobs))[1]
        explained = sum_squares(earlier @ self._select_basis_rows(later_rows)) / (earlier @ earlier)
        return float(max(1 - explained, MIN_UNEXPLAINED_SHARE))

    def _measure_autocorrelation(self, removes_entity_means: bool) -> float | None:
        """Return the lag-1 autocorrelation less its bias, or None if it is small or insignificant."""
        residuals, nobs = self.residuals, self.design.nobs
        (earlier, later), variance = residuals.pairs, residuals.variance
        if len(earlier) < MIN_RESIDUAL_DF:
            return None
        bias = 0.0
        if removes_entity_means:
            codes = residuals.entity_codes
            assert codes is not None
            loadings = residuals.compute_level_loadings(codes)
            values = residuals.values - loadings * residuals.entity_sums[codes]
            earlier, later = residuals.split_pairs(values)
            variance = values @ values / (nobs - len(residuals.entity_sums))
            bias = -np.multiply(*residuals.split_pairs(loadings)).mean()
        # A serial structure is fitted to the residuals' autocorrelation, with its bias.
        elif not self.bound_errors.uses_time and nobs - residuals.df > MAX_IGNORED_SHARE * nobs:
            probe_pairs = select_probe_rows(len(earlier), MAX_PROBE_ROWS)
            first, second = (rows[probe_pairs] for rows in residuals.split_pairs(np.arange(nobs)))
            bias = -self._compute_hat_entries(first, second).mean()
        correlation = earlier @ later / len(earlier) / variance - bias
        size = correlation if self.bound_errors.uses_time else abs(correlation)
        share = 1.0 if removes_entity_means else self._compute_unexplained_share()
        if size / share < MIN_AUTOCORRELATION:
            return None
        # The products vary more than under normality if neighbouring rows share a large variance.
        sd = max(1.0, np.std(earlier * later) / variance) * np.sqrt(share / len(earlier))
        is_significant = 2 * special.ndtr(-abs(correlation) / sd) < CHECK_LEVEL
        return float(np.clip(correlation, -1, 1)) if is_significant else None

    def _report_serial_correlation(self, correlation: float) -> Violation | None:
        finding = f"the errors are serially correlated (lag-1 autocorrelation {correlation:.2f})"
        if self.residuals.time_columns.time is None:
            finding = f"if the rows are in time order, {finding}"
        call = self._format_higher_order_call() or self._format_sum_call(AR(1), "smb.AR(1)")
        if not call and self.residuals.entity_codes is not None:
            call = self._format_cluster_call()
        call = call or self._format_robust_call(is_serial=True)
        return Violation(finding, call) if call else None

    @cached_property
    def _serial_correlation(self) -> float | None:
        design = self.design
        if self.residuals.time_columns.time is None and not design.regressors.follows_time:
            # Rows that are sorted by the response, or grouped by a factor, are not in time order.
            y = design.columns[self.probe_rows, -1]
            is_sorted = (y[1:] >= y[:-1]).all() or (y[1:] <= y[:-1]).all()
            is_grouped = design.absorbed_rank or self.bound_errors.parameters
            if is_sorted or (is_grouped and not self.bound_errors.uses_time):
                return None
        return self._measure_autocorrelation(removes_entity_means=False)

    def find_serial_correlation(self, min_size: float = 0.0) -> Violation | None:
        correlation = self._serial_correlation
        if correlation is None or abs(correlation) < min_size:
            return None
        return self._report_serial_correlation(correlation)

    def find_entity_effects(self) -> Violation | None:
        residuals, nobs = self.residuals, self.design.nobs
        codes, entity = residuals.entity_codes, residuals.time_columns.entity
        if codes is None or entity is None:
            return None
        count = len(residuals.entity_sums)
        between = residuals.entity_sums @ residuals.entity_sums
        if residuals.df < count or between / count < MIN_VARIANCE_RATIO * residuals.variance:
            return None
        # Satterthwaite's degrees of freedom allow for variances that differ between entities.
        variances = np.bincount(codes, residuals.values**2) / np.bincount(codes)
        df = (count - 1) / count * variances.sum() ** 2 / (variances @ variances)
        within_df = residuals.df - count + 1
        statistic = between / (count - 1) * within_df / max(nobs - between, np.finfo(float).eps)
        if special.fdtrc(df, within_df, statistic) >= CHECK_LEVEL:
            return None
        finding = "the errors are correlated within entities"
        has_times = residuals.time_columns.time is not None
        correlation = (
            self._measure_autocorrelation(removes_entity_means=True) if has_times else None
        )
        part: ErrorStructure = RandomEffects(entity.array)
        source = f"smb.RandomEffects({self._format_entity()})"
        if correlation is not None:
            finding = "the errors are serially correlated, and share an effect within entities"
            if not self.bound_errors.uses_time:
                part, source = part + AR(1), f"{source} + smb.AR(1)"
        call = None if self.is_robust else self._format_sum_call(part, source)
        if not call and correlation is not None and count < MIN_CLUSTER_COUNT:
            return self._report_serial_correlation(correlation)
        return Violation(finding, call or self._format_cluster_call())

    @cached_property
    def _probe_variances(self) -> Array:
        """The variances of the probe rows' residuals, over that of an error."""
        return 1 - self._compute_hat_entries(self.probe_rows, self.probe_rows)

    def find_heteroskedasticity(self) -> Violation | None:
        """Compare each coefficient's HC2 variance with its classical one."""
        is_usable = self._probe_variances > 1 - MAX_LEVERAGE
        root = self._root[self._root.any(axis=1)]
        squares = self.residuals.values[self.probe_rows][is_usable] ** 2
        if not len(root) or len(squares) < MIN_RESIDUAL_DF or not squares.any():
            return None
        squares /= self._probe_variances[is_usable]
        squares /= squares.mean()
        # Each estimate is a weighted sum of the errors, and these are the squared weights.
        directions = root / np.abs(root).max(axis=1, keepdims=True)
        weights = (directions @ self._probe_basis[is_usable].T) ** 2
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        ratios = weights @ squares
        is_large = (ratios > MIN_VARIANCE_RATIO) | (ratios < 1 / MIN_VARIANCE_RATIO)
        if not is_large.any():
            return None
        # Significance is judged on absolute values, which a few rows dominate less. Under one
        # variance, their weighted mean over their mean is roughly gamma with this variance.
        sizes = np.sqrt(squares) / np.sqrt(squares).mean()
        variances = (sum_squares(weights) - 1 / len(sizes)) * self.residuals.variance
        variances *= max(np.pi / 2 - 1, sizes.var())
        is_large &= variances > 0
        ratios, shapes = ratios[is_large], 1 / variances[is_large]
        lower_tails = special.gammainc(shapes, shapes * (weights[is_large] @ sizes))
        tails = np.where(ratios > 1, 1 - lower_tails, lower_tails)
        is_significant = 2 * tails * len(root) < CHECK_LEVEL
        if not is_significant.any() or not (call := self._format_variance_call()):
            return None
        ratio = max(ratios[is_significant], key=lambda ratio: max(ratio, 1 / max(ratio, 1e-300)))
        finding = (
            "the errors are heteroskedastic (a robust standard error is "
            f"{np.sqrt(ratio):.2g} times the classical one)"
        )
        return Violation(finding, call)

    def find_outliers(self) -> Violation | None:
        """Test the rows far from the median against the variance of the other rows."""
        values, nobs = self.residuals.values, self.design.nobs
        probe = values[self.probe_rows]
        centre = _compute_median(probe)
        limit = MIN_OUTLIER_SDS * _compute_median(np.abs(probe - centre)) / NORMAL_MEDIAN_DEVIATION
        indices = np.flatnonzero((values > centre + limit) | (values < centre - limit))
        df = self.residuals.df - len(indices)
        min_sum_squares = MIN_OUTLIER_SQUARES_SHARE * nobs
        is_rare = len(indices) <= max(1, MAX_OUTLIER_ROW_SHARE * nobs) and df > 0
        if not is_rare or sum_squares(values[indices]) < min_sum_squares:
            return None
        # The outliers shift the other residuals, so their mean is removed.
        others = np.delete(values, indices)
        sd = max(np.sqrt(others.var() * len(others) / df), np.finfo(float).eps)
        distances = np.abs(values[indices] - others.mean()) / sd
        min_distance = max(MIN_OUTLIER_SDS, -special.stdtrit(df, CHECK_LEVEL / (2 * nobs)))
        indices = indices[distances > min_distance]
        if sum_squares(values[indices]) < min_sum_squares:
            return None
        y = self.design.columns[:, -1]
        if np.isin(y, (y.min(), y.max())).all():
            return None  # the rare value of a binary response
        subject = (
            "1 row is an outlier" if len(indices) == 1 else f"{len(indices)} rows are outliers"
        )
        finding = f"{subject} (up to {distances.max():.0f} sds from the fit)"
        return self._report_rows(finding, indices)

    def find_leverage_row(self) -> Violation | None:
        """Test the rows whose leverage hides their error from `find_outliers`."""
        variances, df = self._probe_variances, self.residuals.df
        (positions,) = ((variances < 1 - HIGH_LEVERAGE) & (variances > 1 - MAX_LEVERAGE)).nonzero()
        if not len(positions):
            return None
        indices = np.arange(self.design.nobs)[self.probe_rows][positions]
        variances = variances[positions]
        squares = self.residuals.values[indices] ** 2 / (variances * self.residuals.variance)
        distances = squares * (1 - variances) / (variances * self._root.shape[1])
        # A squared studentized residual over df has a beta distribution.
        pvalues = special.betaincc(0.5, (df - 1) / 2, np.minimum(squares / df, 1))
        worst = distances.argmax()
        if distances[worst] < MIN_COOK_DISTANCE or pvalues[worst] * len(indices) > CHECK_LEVEL:
            return None
        finding = f"1 row decides the estimates (Cook's distance {distances[worst]:.3g})"
        return self._report_rows(finding, indices[[worst]])

    def _report_rows(self, finding: str, indices: Array) -> Violation | None:
        if len(indices) > MAX_LISTED_OUTLIERS:
            call = self._format_robust_call(is_serial=False)
            return Violation(finding, call) if call else None
        cov = "res.model.cov" if self.bound_errors.parameters else None
        subset = f"res.resid.index.delete({indices.tolist()})"
        call = format_refit_call(self.specification, cov=cov, subset=subset)
        labels = ", ".join(map(str, self.design.index[indices].tolist()))
        return Violation(finding, call, f"Check the data at index {labels}, and compare with")


def find_violation(residuals: Residuals) -> Violation | None:
    """Return the first violation that the fit's covariance does not allow for, or None.

    Correlation comes first, because the later checks assume independent errors.
    """
    if (
        residuals.df < MIN_RESIDUAL_DF
        or residuals.specification.likelihood.cov_type in CORRELATED_COV_TYPES
    ):
        return None
    checks = _ResidualChecks(residuals)
    # Without times the rows may be in no order, so a weak correlation is the last finding.
    has_order = residuals.time_columns.time is not None or residuals.design.regressors.follows_time
    min_size = 0.0 if has_order else STRONG_AUTOCORRELATION
    finders: list[Callable[[], Violation | None]] = [
        checks.find_entity_effects,
        partial(checks.find_serial_correlation, min_size),
    ]
    if not checks.is_robust:
        finders += [checks.find_heteroskedasticity, checks.find_outliers, checks.find_leverage_row]
    if not has_order:
        finders.append(checks.find_serial_correlation)
    return next(filter(None, (find() for find in finders)), None)
