"""The frequentist fit: least squares at the exact maximum-likelihood error parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..data.design import Design
from ..error_structures.base import BoundErrorStructure
from ..error_structures.parameter_transform import ParameterTransform
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, sum_squares
from ..numerics.factor import RFactor, compress_rows, compute_r
from ..numerics.modes import Mode
from ..numerics.student import cdf
from ..priors.bound_g_prior import BoundGPrior
from .restriction import Restriction


@dataclass(frozen=True)
class LeastSquaresEstimates:
    """Least-squares estimates with classical covariance root @ root' and sandwich root @ meat @ root'."""

    values: Array  # (k,)
    root: Array  # (k, free coefficients)
    meat: Array  # (free coefficients, free coefficients); the identity unless robust
    df: int  # of the t and F tests
    s2: float  # the unbiased estimate of sigma²


@dataclass(frozen=True)
class ClassicalTest:
    """The frequentist test that a summary shows beside a Bayes factor."""

    name: str
    statistic: float
    pvalue: float
    df: int = 0  # the number of restrictions


NO_TEST = ClassicalTest("none applies", np.nan, np.nan)
NO_DF_TEST = ClassicalTest("none: no degrees of freedom are left", np.nan, np.nan)
UNBOUNDED_TEST = ClassicalTest("none: the likelihood is unbounded", np.nan, np.nan)

# AR(p) errors can fit p + p // 2 residuals exactly: the amplitudes and frequencies of unit roots.
DF_PER_ERROR_PARAMETER = 1.5
# At a singular V, a standard error is below this share of its least-squares value, and a row's
# leverage is within this distance of 1.
SINGULARITY_TOLERANCE = 1e-4


def build_f_test(name: str, statistic: float, numerator_df: int, df: float) -> ClassicalTest:
    """Build the test that refers `statistic` to F(`numerator_df`, `df`)."""
    pvalue = float(special.fdtrc(numerator_df, df, statistic))
    return ClassicalTest(f"{name}({numerator_df}, {df:.0f})", statistic, pvalue, numerator_df)


class ClassicalFit:
    """GLS at the error parameters that maximize the profile likelihood, computed on first use.

    Equalities are imposed, and inequalities are ignored. A robust covariance overrides
    `_compute_meat`, `_apply_meat` and `_test_contrasts`.
    """

    uses_t = True  # whether p-values use Student's t rather than the normal distribution
    uses_likelihood_root = False  # whether z is that, and not an estimate over its standard error
    statistic_label = "F"  # of `test_restrictions`
    z_label = "robust z"  # of `tvalues`, unless `uses_t`

    def __init__(self, bound_errors: BoundErrorStructure, restriction: Restriction) -> None:
        self.bound_errors = bound_errors
        self.space = restriction.space
        self.transform = ParameterTransform(
            bound_errors.get_unrestricted_parameters(),
            bound_errors.to_reported,
            restriction.error_equalities,
            find_start_values=bound_errors.find_start_values,
        )
        design = bound_errors.design
        self.df_resid = design.nobs - design.absorbed_rank - self.space.dimension
        self.df = self.df_resid

    def compute_profile(self, factor: RFactor) -> Array:
        """Compute the log likelihood at each node, maximized over the coefficients and sigma."""
        sse = compute_r(self.space.restrict_factor(factor))[:, -1, -1] ** 2
        return -factor.nobs / 2 * (np.log(2 * np.pi * sse / factor.nobs) + 1) - factor.log_det / 2

    def compute_objective(self, points: Array) -> Array:
        """Compute the profile at unconstrained `points`, with -inf outside the parameter space."""
        values, log_prior = self.transform(points)
        profile = self.compute_profile(self.bound_errors.compute_factor(values))
        return np.where(log_prior > -np.inf, profile, -np.inf)

    @cached_property
    def profile_mode(self) -> Mode | None:
        """The maximum of the profile likelihood in unconstrained coordinates, if there is one."""
        if not self.transform.dimension:
            return None
        return next(iter(self.transform.find_modes(self.compute_objective, 1e-10, 1e-6)), None)

    @property
    def mode_point(self) -> Array:
        """The point of `profile_mode`, or else the origin."""
        mode = self.profile_mode
        return np.zeros(self.transform.dimension) if mode is None else mode.point

    @cached_property
    def _maximum(self) -> tuple[Array, bool]:
        """The maximizing error parameters (1, d), and whether they are in the parameter space."""
        values, log_prior = self.transform(self.mode_point[None])
        return values, bool(log_prior[0] > -np.inf)

    @property
    def error_values(self) -> Array:
        """The maximum-likelihood error parameters, as one node (1, d)."""
        return self._maximum[0]

    @property
    def error_df(self) -> float:
        """The degrees of freedom of the errors' distribution, which are inf if it is normal."""
        return np.inf

    def has_same_distribution(self, other: ClassicalFit) -> bool:
        """Return whether two fits with no free error parameter have one family of distributions."""
        return self.error_df == other.error_df

    def build_statsmodels_results(self) -> Any:
        """Return the statsmodels result with these figures, or None if it is a linear regression."""
        return None

    @property
    def row_weights(self) -> Array:
        """The further weights of the whitened rows with which least squares gives the estimates."""
        return np.ones(self.bound_errors.design.nobs)

    @cached_property
    def design(self) -> Design:
        """The design with the response that is explained at `error_values`."""
        return self.bound_errors.transform_design(self.error_values)

    @cached_property
    def factor(self) -> RFactor:
        """The factor of the data, whitened at `error_values`."""
        return self.bound_errors.compute_factor(self.error_values)

    @cached_property
    def log_likelihood(self) -> float:
        """The maximum log likelihood, or -inf if the restrictions leave no valid error parameters."""
        return float(self.compute_profile(self.factor)[0]) if self._maximum[1] else -np.inf

    @cached_property
    def estimates(self) -> LeastSquaresEstimates:
        """The GLS estimates, which are the location and scale of the posterior under a flat prior."""
        posterior = BoundGPrior.build_flat(self.space).compute_posterior(self.factor)
        values = posterior.compute_locations()[0, 0]
        s2 = float(posterior.s2[0, 0])
        meat = self._compute_meat(posterior.root[0], values, s2)
        return LeastSquaresEstimates(values, posterior.root[0] * np.sqrt(s2), meat, self.df, s2)

    @cached_property
    def has_test_df(self) -> bool:
        """Whether the error parameters leave degrees of freedom for standard errors and tests.

        Otherwise the likelihood can be unbounded at a singular V, where every test rejects.
        """
        if not self.transform.dimension:
            return True
        has_enough_rows = self.df_resid > DF_PER_ERROR_PARAMETER * self.transform.dimension
        return has_enough_rows and not self._has_zero_variance_rows()

    def _has_zero_variance_rows(self) -> bool:
        """Return whether the maximum fits some rows exactly, and takes their variance to zero."""
        errors, root = self.bound_errors, self.estimates.root
        if not (errors.is_diagonal and errors.covariance_errors.parameters):
            return False
        r = self.design.r
        least_squares_sigma = abs(r[-1, -1]) / np.sqrt(self.df_resid)
        scales = np.linalg.svd(r[:, :-1] @ root, compute_uv=False)
        if scales.min(initial=np.inf) > SINGULARITY_TOLERANCE * least_squares_sigma:
            return False
        regressors = errors.whiten_data(self.error_values)[:, :-1] @ root
        leverages = sum_squares(regressors) / self.estimates.s2
        leverages += errors.compute_effect_leverages(self.error_values)
        return bool(leverages.max() > 1 - SINGULARITY_TOLERANCE)

    def _compute_meat(self, root: Array, values: Array, s2: float) -> Array:
        """Compute the covariance of the estimates in the coordinates of `root`, divided by `s2`."""
        return np.eye(self.space.dimension)

    def _apply_meat(self, roots: Array) -> Array:
        """Compute roots @ meat."""
        return roots

    @cached_property
    def covariance(self) -> Array:
        """The covariance (k, k) of the estimates."""
        return self._apply_meat(self.estimates.root) @ self.estimates.root.T

    def compute_combinations(self, rows: Array) -> Array:
        """Compute rows @ [estimates, error parameters], of which the last may be infinite."""
        parameters = np.append(self.estimates.values, self.factor.error_parameters)
        return np.vecdot(rows, np.where(rows != 0, parameters, 0.0))

    def compute_standard_errors(self, rows: Array | None = None) -> Array:
        """Compute the standard errors of rows @ estimates; by default, of the estimates."""
        roots = self.estimates.root if rows is None else rows @ self.estimates.root
        variances = np.vecdot(self._apply_meat(roots), roots)
        return np.sqrt(np.where((variances >= 0) & self.has_test_df, variances, np.nan))

    def compute_conditional_errors(self, rows: Array) -> Array:
        """Compute the standard errors of rows @ estimates, with the error parameters fixed."""
        return self.compute_standard_errors(rows)

    def build_notes(self) -> list[str]:
        """Describe the classical columns, if they are not those of least squares or GLS."""
        return []

    def build_statsmodels_overrides(self) -> dict[str, Any]:
        """Return the attributes of a statsmodels result that it cannot compute for this fit."""
        if self.has_test_df:
            return {}
        return {"cov_params_default": np.full((self.space.dimension,) * 2, np.nan)}

    @cached_property
    def tvalues(self) -> Array:
        """The t statistics, with NaN for a coefficient that an equality fixes."""
        standard_errors = self.compute_standard_errors()
        return self.estimates.values / np.where(standard_errors > 0, standard_errors, np.nan)

    def compute_upper_tail(self, statistics: Array) -> Array:
        """Compute the one-sided p-values of t `statistics`."""
        if not self.has_test_df:
            return np.full_like(statistics, np.nan)
        return cdf(-statistics, self.df if self.uses_t else np.inf)

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values of `tvalues`."""
        return 2 * self.compute_upper_tail(np.abs(self.tvalues))

    def test_coefficient(self, index: int) -> ClassicalTest:
        """Compute the F test that the coefficient at `index` is zero."""
        if not self.has_test_df:
            return replace(NO_DF_TEST, df=1)
        return build_f_test("F", float(self.tvalues[index]) ** 2, 1, self.df)

    def test_restrictions(self, rows: Array, values: Array, name: str = "F") -> ClassicalTest:
        """Compute the Wald test of rows @ coefficients = values, for independent `rows`."""
        if not self.has_test_df:
            return replace(NO_DF_TEST, df=len(rows))
        q, r = np.linalg.qr((rows @ self.estimates.root).T)
        contrasts = np.linalg.solve(r.T, rows @ self.estimates.values - values)
        return self._test_contrasts(q, contrasts, name)

    def validate_test_rank(self, rows: Array) -> None:
        """Raise UndefinedResultError if the estimates of independent `rows` are linearly dependent."""
        return

    def _test_contrasts(self, directions: Array, contrasts: Array, name: str) -> ClassicalTest:
        """Test `contrasts` along orthonormal `directions`, given in classical standard errors."""
        count = len(contrasts)
        return build_f_test(name, float(sum_squares(contrasts)) / count, count, self.df)

    @cached_property
    def rsquared(self) -> float:
        """R² of the whitened data, as statsmodels defines it."""
        design = self.bound_errors.design
        if design.absorbed_rank:
            # The factor excludes the variation that the effects explain, so use the rows.
            y = self.design.columns[:, -1]
            columns = design.apply_weights(np.array([np.ones(len(y)), y - y.mean()]).T)
            null_model = compress_rows(self.bound_errors.whiten(self.error_values, columns)[0])
        else:
            r = self.factor.r[0]
            null_model = np.column_stack([r[:, :-1] @ design.constant_coefficients, r[:, -1]])
        return float(1 - self.estimates.s2 * self.df_resid / compute_r(null_model)[-1, -1] ** 2)

    @property
    def is_centred(self) -> bool:
        """Whether `rsquared` is centred, because a constant is fitted or absorbed."""
        design = self.bound_errors.design
        return bool(design.constant_coefficients.size or design.absorbed_rank)

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the degrees of freedom."""
        df_total = self.bound_errors.design.nobs - self.is_centred
        return 1 - (1 - self.rsquared) * df_total / self.df_resid

    def regress_on_lagged_residuals(
        self, lags: int, values: Array
    ) -> tuple[Array, Array, ClassicalTest]:
        """Regress the residuals, whitened at `values` (1, d), on the regressors and their own lags.

        Return the lags' estimates, their standard errors, and the F form of the test of Breusch
        (1978) and Godfrey (1978). A lagged residual that is not in the sample counts as zero.
        """
        design = self.bound_errors.design
        df = self.df_resid - lags
        max_lags = self.df_resid - self.transform.dimension - 1
        if lags > max_lags:
            raise UndefinedResultError(
                f"{lags} lags leave no degrees of freedom. Use fewer than {max_lags + 1}."
            )
        whitened = self.bound_errors.whiten_data(values)
        factor = self.bound_errors.compute_factor(values)
        coefficients = BoundGPrior.build_flat(self.space).compute_posterior(factor).mean()
        residuals = np.zeros(len(design.dataset) + 1)  # the last entry stands for an absent row
        residuals[design.rows] = whitened @ np.append(-coefficients, 1)
        lagged_rows = map(design.dataset.timeline.find_lagged_rows, range(1, lags + 1))
        lagged = np.column_stack([residuals[rows[design.rows]] for rows in lagged_rows])
        if not lagged.any(axis=0).all():
            raise UndefinedResultError(
                f"No row has another {lags} periods before it. Use fewer lags, or check time= "
                "and entity=."
            )
        lagged = self.bound_errors.remove_effects(values, lagged)
        regressors = whitened[:, :-1] @ self.space.basis
        r = compute_r(np.column_stack([regressors, lagged, residuals[design.rows]]))
        r = r[-lags - 1 :, -lags - 1 :]  # with the regressors projected out
        s2 = r[-1, -1] ** 2 / df
        inverse = np.linalg.inv(r[:-1, :-1])
        statistic = float(sum_squares(r[:-1, -1]) / lags / s2)
        test = build_f_test("Breusch-Godfrey F", statistic, lags, df)
        return inverse @ r[:-1, -1], np.sqrt(s2 * sum_squares(inverse)), test
