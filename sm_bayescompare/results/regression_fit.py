"""The attributes of a fitted model: its posterior and its classical figures."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..comparison.coefficients import compute_coefficient_log_bfs
from ..comparison.extrapolation import Extrapolation, build_extrapolation_mask, find_extrapolations
from ..comparison.fit_statistics import compute_error_sds
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.model_set import fit_posterior, fit_specification
from ..inference.posterior import Posterior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.marginals import Marginals
from .estimates import PosteriorResult, to_series
lazy from ..classical.statsmodels_results import build_frequentist_results
lazy from ..comparison.combinations import compute_marginal
lazy from ..comparison.outliers import compute_outlier_statistics
lazy from ..scoring.models import ScoredModel


class RegressionFit(PosteriorResult):
    """The base class that fits one specification. `RegressionResult` adds the questions."""

    def __init__(self, specification: Specification) -> None:
        specification.design.validate_estimable()
        self.nobs = specification.design.nobs
        self._names = specification.design.names
        self._specification = fit_specification(specification)
        self._fit = fit_posterior(self._specification)
        self._log_evidence = self._fit.log_evidence
        self.integration_error = self._fit.numerical_error

    @cached_property
    def _posterior(self) -> Posterior:
        return self._specification.likelihood.build_posterior(self._specification, self._fit)

    @cached_property
    def _untestable_causes(self) -> dict[str, str]:
        return self._specification.likelihood.find_untestable_causes(self._specification)

    @property
    def _reference_model(self) -> Specification:
        return self._specification

    def _build_prediction_notes(self) -> list[str]:
        return self._specification.likelihood.build_prediction_notes(self._specification)

    def _build_scored_model(self) -> tuple[str, ScoredModel]:
        return self._specification.label, ScoredModel.from_specification(self._specification)

    def _parse_hypothesis(self, argument: Any) -> Hypothesis:
        return self._specification.bound_errors.namespace.parse_hypothesis(argument)

    @property
    def error_params(self) -> pd.Series:
        """The posterior means of the error parameters, such as an autocorrelation."""
        nodes = self._fit.nodes
        return to_series(
            nodes.weights @ nodes.error_parameters, self._specification.bound_errors.names
        )

    @property
    def error_bse(self) -> pd.Series:
        """The posterior standard deviations of the error parameters."""
        return to_series(compute_error_sds(self._fit.nodes), self._specification.bound_errors.names)

    @cached_property
    def _error_marginals(self) -> dict[str, Marginals]:
        bound_errors = self._specification.bound_errors
        rows = np.eye(len(bound_errors.namespace.names))[len(self._names) :]
        return {
            name: compute_marginal(self._fit, row) for name, row in zip(bound_errors.names, rows)
        }

    def error_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute equal-tailed posterior intervals for the error parameters.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each error parameter, with the lower limit in column 0 and the upper in 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import macrodata
        >>> data = macrodata.load_pandas().data
        >>> formula = "diff(np.log(realinv)) ~ diff(np.log(realgdp))"
        >>> res = smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit()
        >>> res.error_conf_int().round(2)
                  0     1
        ar.L1 -0.24  0.04
        """
        validation.validate_probability("alpha", alpha)
        marginals = self._error_marginals
        intervals = [marginal.compute_central_interval(alpha)[0] for marginal in marginals.values()]
        return pd.DataFrame(intervals, list(marginals), [0, 1], dtype=float)

    @property
    def scale(self) -> float:
        """The posterior mean of sigma², the scale of the error variance."""
        return self._specification.likelihood.compute_scale(self._specification, self._fit)

    @property
    def df_resid(self) -> int:
        """The number of rows minus the number of free coefficients, including absorbed effects."""
        return self._specification.classical.df_resid

    @property
    def df_model(self) -> int:
        """The number of free coefficients, not counting a constant."""
        constant_count = self._specification.design.constant_coefficients.shape[1]
        return self._specification.classical.space.dimension - constant_count

    @property
    def cov_type(self) -> str:
        """The covariance type: "nonrobust", or the name of the robust covariance in use."""
        return self._specification.likelihood.cov_type

    @property
    def tvalues(self) -> pd.Series:
        """The classical t statistics: of OLS, or of GLS at the maximum-likelihood error parameters."""
        return to_series(self._specification.classical.tvalues, self._names)

    @property
    def pvalues(self) -> pd.Series:
        """The classical two-sided p-values for each coefficient being 0."""
        return to_series(self._specification.classical.pvalues, self._names)

    @property
    def rsquared(self) -> float:
        """The classical R², as statsmodels defines it."""
        return self._specification.classical.rsquared

    @cached_property
    def frequentist(self) -> Any:
        """The statsmodels result that gives the classical figures."""
        return build_frequentist_results(self)

    def _get_response_values(self) -> Array:
        return self._specification.design.columns[:, -1]

    @cached_property
    def _log_bfs_and_errors(self) -> tuple[Array, Array]:
        return compute_coefficient_log_bfs(self._specification, self._fit)

    @cached_property
    def _extrapolations(self) -> list[Extrapolation]:
        return find_extrapolations(self._specification)

    @property
    def _is_extrapolated(self) -> Array:
        return build_extrapolation_mask(self._specification.design, self._extrapolations)

    @property
    def _reported_log_bfs(self) -> Array:
        return np.where(self._is_extrapolated, np.nan, self._log_bfs_and_errors[0])

    @property
    def log_bayes_factors(self) -> pd.Series:
        """The natural log of BF10 against each coefficient being 0; NaN where it is undefined."""
        return to_series(self._log_bfs_and_errors[0], self._names).rename("log_bf10")

    @property
    def log_marginal_likelihood(self) -> float:
        """The log density of the data, averaged over the prior. It needs a proper prior."""
        specification = self._specification
        specification.likelihood.require_density("log_marginal_likelihood")
        specification.likelihood.require_sigma("log_marginal_likelihood")
        if specification.prior.flat_part != "nothing" or specification.design.absorbed_rank:
            raise UndefinedResultError(
                "The marginal likelihood is undefined: the prior is improper (flat) in some "
                "parameters, so it has an arbitrary constant. Use bayes_factor, in which that "
                "cancels, or prior=NormalGamma(...) without absorb=."
            )
        return self._log_evidence

    def get_outliers(self) -> pd.DataFrame:
        """Compute each row's posterior probability of being an outlier.

        A row is an outlier if its error lies beyond the limit within which normal errors keep all
        the rows in 95% of samples. Under an error structure, this is its whitened error. With
        normal errors, several outliers can hide one another; `errors=StudentT()` prevents that.

        Returns
        -------
        DataFrame
            A row for each row used. `probability` is that of being an outlier. `weight` is the
            row's posterior mean precision, relative to its prior one: 1 under normal errors, and
            near 0 for an outlier under Student-t errors. `leverage` is the diagonal of the hat
            matrix, and `standardized_error` is the posterior mean of the error over sigma.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> int(res.get_outliers()["probability"].idxmax())
        20
        """
        columns = compute_outlier_statistics(self._specification, self._fit)
        return pd.DataFrame(columns, self._specification.design.index)

    @property
    def _error_names(self) -> Sequence[str]:
        return self._specification.bound_errors.names

    def _draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        specification = self._specification
        return specification.likelihood.draw_samples(specification, self._fit, size, generator)
