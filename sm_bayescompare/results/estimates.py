"""The estimates and predictions that fitted models and model averages share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..inference.likelihood import Likelihood
from ..inference.posterior import NodePosterior, Posterior
from ..inference.specification import Specification
from ..limits import validate_array_size
from ..numerics.arrays import Array
from ..numerics.marginals import Marginals
from ..numerics.ragged_marginals import RaggedMarginals
from .base import AnalysisResult, record_call
from .scoring_mixin import ScoringMixin
lazy from ..glm.predictive import GLMPredictive
lazy from ..glm.row_arguments import SINGLE_TRIAL
lazy from ..prediction.forecast import ForecastPredictive
lazy from ..prediction.predictive import NewRowsPredictive, Predictive
lazy from ..prediction.transformed import TransformedPredictive
lazy from .glm_predictions import GLMPrediction
lazy from .predictions import Forecast, Prediction
lazy from .transformed_predictions import TransformedForecast, TransformedPrediction

# Building an index of text costs more than the rest of a small Series.
_get_cached_index = lru_cache(maxsize=64)(pd.Index)


def to_index(names: Sequence[str]) -> pd.Index:
    """Return `names` as a new index."""
    return _get_cached_index(tuple(names)).view()


def to_series(values: Array, names: Sequence[str]) -> pd.Series:
    """Return a copy of `values`, labelled by `names`."""
    return pd.Series(values, to_index(names), copy=True)


class PosteriorResult(ScoringMixin, AnalysisResult):
    """The base class of results that have a posterior on the coefficients in `_names`."""

    _names: list[str]

    @property
    @abstractmethod
    def _posterior(self) -> Posterior: ...

    @property
    @abstractmethod
    def _error_names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def _reference_model(self) -> Specification:
        """A model whose rows are those of `predict`, and whose likelihood is of the common kind."""

    @property
    def _likelihood(self) -> Likelihood:
        return self._reference_model.likelihood

    @abstractmethod
    def _draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Draw `size` rows of [coefficients, sigma², error parameters]."""

    @abstractmethod
    def _get_response_values(self) -> Array:
        """Return the response of the fitted rows, on the scale of `predict`."""

    @property
    def _moments(self) -> tuple[Array, Array]:
        """The posterior mean and covariance."""
        return self._posterior.mean, self._posterior.covariance

    @cached_property
    def _untestable_causes(self) -> dict[str, str]:
        """By name, why some coefficients have an estimate but no sd, interval or draws."""
        return {}

    def _mask_untestable(self, values: Array) -> Array:
        """Return `values` (coefficients, ...) with NaN for the untestable coefficients."""
        if not self._untestable_causes:
            return values
        masked = values.copy(order="K")
        masked[[name in self._untestable_causes for name in self._names]] = np.nan
        return masked

    @property
    def _sds(self) -> Array:
        return self._mask_untestable(np.sqrt(self._moments[1].diagonal()))

    def _compute_intervals(self, alpha: float) -> Array:
        alpha = validation.validate_probability("alpha", alpha)
        return self._mask_untestable(self._get_marginals().compute_central_interval(alpha))

    def _get_marginals(self) -> Marginals | RaggedMarginals:
        return self._posterior.marginals

    def _build_prediction_notes(self) -> list[str]:
        return []

    def _select_prediction_nodes(self, using: str) -> Sequence[NodePosterior]:
        validation.validate_choice("using", using, ("average",))
        return self._posterior.refined_parts

    def _transform_predictive(self, predictive: Predictive) -> TransformedPredictive | None:
        """Return `predictive` on the scale of y, or None if it is on that scale already."""
        if any(nodes.bound_errors.response for nodes in predictive.posteriors):
            return TransformedPredictive(predictive, inverts_formulas=False)
        return None

    def _build_link_predictive(
        self,
        parts: Sequence[NodePosterior],
        data: Any,
        which: str,
        needs_trials: bool,
        **arguments: Any,
    ) -> GLMPredictive | None:
        """Return the predictions through the model's link, or None if it is a linear model."""
        validation.validate_choice("which", which, ("mean", "linear"))
        likelihood = self._likelihood
        if likelihood.has_link:
            is_linear = which == "linear"
            if arguments.get("trials") is None and (is_linear or not needs_trials):
                arguments["trials"] = SINGLE_TRIAL
            return GLMPredictive(parts, data, arguments, is_linear, likelihood.is_quasi)
        names = [name for name, value in arguments.items() if value is not None]
        if names or which == "linear":
            raise ValueError(f"{[*names, 'which'][0]}= applies only to BayesianGLM. Omit it.")
        return None

    @property
    def params(self) -> pd.Series:
        """The posterior means of the coefficients."""
        return to_series(self._moments[0], self._names)

    @property
    def bse(self) -> pd.Series:
        """The posterior standard deviations of the coefficients."""
        return to_series(self._sds, self._names)

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance matrix of the coefficients.

        Returns
        -------
        DataFrame
            A row and a column for each coefficient.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.cov_params().round(2)
                   Intercept  AIRFLOW
        Intercept      41.67    -0.67
        AIRFLOW        -0.67     0.01
        """
        covariance = self._mask_untestable(self._mask_untestable(self._moments[1]).T).T
        return pd.DataFrame(covariance, self._names, self._names, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute equal-tailed posterior (credible) intervals for the coefficients.

        A coefficient lies below its interval with probability alpha/2, and likewise above it.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each coefficient, with the lower limit in column 0 and the upper in 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.conf_int().round(2)
                       0      1
        Intercept -56.91 -31.35
        AIRFLOW     0.81   1.23
        """
        return pd.DataFrame(self._compute_intervals(alpha), to_index(self._names))

    def hpd_interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute the shortest interval with posterior probability 1 - alpha for each coefficient.

        For a symmetric posterior with one mode, this highest posterior density (HPD) interval
        equals that of `conf_int`.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each coefficient, with the lower limit in column 0 and the upper in 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.hpd_interval(alpha=0.1).round(2)
                       0      1
        Intercept -54.69 -33.57
        AIRFLOW     0.85   1.19
        """
        alpha = validation.validate_probability("alpha", alpha)
        intervals = self._get_marginals().compute_shortest_interval(alpha)
        return pd.DataFrame(self._mask_untestable(intervals), self._names)

    def sample(self, size: int = 1000, seed: Any = 0) -> pd.DataFrame:
        """Draw independent samples from the posterior.

        Parameters
        ----------
        size : int, default 1000
            The number of draws.
        seed : int or numpy.random.Generator, default 0
            The same integer gives the same draws.

        Returns
        -------
        DataFrame
            A row for each draw. The columns are the coefficients, `sigma2` (`sigma2_` if a
            coefficient has that name) and any error parameters. In an average, a parameter is 0 in
            a model that lacks it, or NaN if 0 is not the value that removes it, as for `df`.
            A robust average has no posterior for `sigma2`, which is NaN. `BayesianGLM` has no
            such column.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> draws = res.sample(500)
        >>> len(draws), draws.columns.tolist()
        (500, ['Intercept', 'AIRFLOW', 'sigma2'])
        """
        size = validation.validate_integer("size", size)
        variance_name = "sigma2_" if "sigma2" in self._names else "sigma2"
        names = [*self._names, variance_name, *self._error_names]
        validate_array_size(f"size={size:,}", size * len(names), "Draw fewer.")
        draws = self._draw_samples(size, np.random.default_rng(seed))
        draws[:, [self._names.index(name) for name in self._untestable_causes]] = np.nan
        frame = pd.DataFrame(draws, columns=names, copy=False)
        has_sigma = self._likelihood.has_sigma
        return frame if has_sigma else frame.drop(columns=variance_name)

    @property
    def fittedvalues(self) -> pd.Series:
        """The posterior mean of the regression function at each row used; a median if `predict` is."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The residuals: the response minus `fittedvalues`, which is multiplied by any trials."""
        if self._likelihood.has_link:
            predictive = GLMPredictive(self._select_prediction_nodes("average"), None)
            counts = predictive.groups[0].response.counts
            return pd.Series(counts - predictive.compute_means(), predictive.index)
        return self._get_response_values() - self.predict()

    def predict(
        self,
        data: Any = None,
        *,
        using: str = "average",
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.Series:
        """Compute the posterior mean of the response for new rows, or for the fitted rows.

        Under `response=BoxCox()`, and in an average over transformations of the response, it is
        the predictive median of the untransformed response. For a binomial `BayesianGLM` it is the
        probability of one trial.

        Parameters
        ----------
        data : table, optional
            The regressors of the new rows; by default the rows that were fitted. `lag` and `diff`
            use only the rows of this table.
        using : {"average", "best", "median"}, default "average"
            For a model average, whether to use all models, the most probable model, or the model
            of the terms with inclusion probability >= 0.5. A single fit takes only "average".
        which : {"mean", "linear"}, default "mean"
            For `BayesianGLM`, whether to predict the probability or count, or the linear predictor.
        offset, exposure : column name, array or number, optional
            For `BayesianGLM`, the rows' values. The default is the column that the fit used.

        Returns
        -------
        Series
            The prediction for each row. A row with a missing value gives NaN.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.predict({"AIRFLOW": [55, 70]}).round(1).tolist()
        [12.0, 27.3]
        """
        parts = self._select_prediction_nodes(using)
        arguments = {"offset": offset, "exposure": exposure}
        if linked := self._build_link_predictive(parts, data, which, False, **arguments):
            return pd.Series(linked.moments[:, 0], linked.index)
        predictive = NewRowsPredictive(parts, data)
        if transformed := self._transform_predictive(predictive):
            return pd.Series(transformed.compute_quantiles([0.5], True)[:, 0], predictive.index)
        return pd.Series(predictive.compute_means(), predictive.index)

    @record_call
    def get_prediction(
        self,
        data: Any = None,
        *,
        weights: Any = None,
        using: str = "average",
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> Prediction:
        """Compute the predictive distribution of new rows.

        Their errors are taken as unrelated to those of the sample. To continue a time series, use
        `get_forecast`.

        Parameters
        ----------
        data : table, optional
            The regressors of the new rows; by default the rows that were fitted. `lag` and `diff`
            use only the rows of this table.
        weights : column name or array, optional
            The weights of the new rows. The default is the fit's weight column if `data` has it,
            and otherwise 1. Weights that were computed from a column must be passed.
        using : {"average", "best", "median"}, default "average"
            For a model average, whether to use all models, the most probable model, or the model
            of the terms with inclusion probability >= 0.5. A single fit takes only "average".
        which : {"mean", "linear"}, default "mean"
            For `BayesianGLM`, whether to predict the probability or count, or the linear predictor.
        offset, exposure, trials : column name, array or number, optional
            For `BayesianGLM`, the rows' values. The default is the column that the fit used.

        Returns
        -------
        Prediction
            The mean of each row, with intervals for that mean and for a new observation. Where
            `predict` gives medians, it is a `TransformedPrediction`. For `BayesianGLM` it is a
            `GLMPrediction`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.get_prediction({"AIRFLOW": [70]}).conf_int(obs=True).round(1)
        array([[18.3, 36.3]])
        """
        parts = self._select_prediction_nodes(using)
        arguments = {"offset": offset, "exposure": exposure, "trials": trials}
        if linked := self._build_link_predictive(parts, data, which, True, **arguments):
            if weights is not None:
                raise ValueError("BayesianGLM takes no weights=. Pass trials= or exposure=.")
            return GLMPrediction(linked, self._build_prediction_notes())
        predictive = NewRowsPredictive(parts, data, weights)
        predictive.validate_variances()
        if transformed := self._transform_predictive(predictive):
            return TransformedPrediction(transformed, self._build_prediction_notes())
        return Prediction(predictive, self._build_prediction_notes())

    @record_call
    def get_forecast(
        self, steps: int = 1, data: Any = None, *, weights: Any = None, using: str = "average"
    ) -> Forecast:
        """Compute the predictive distribution of the periods after the last one fitted.

        It uses the serial correlation of the errors. If the response is lagged, each step depends
        on the steps before it.

        Parameters
        ----------
        steps : int, default 1
            The number of periods to forecast.
        data : table, optional
            The future values of the regressors: a row for each step, and in a panel for each
            entity. Leave it out if the model needs no future values.
        weights : column name or array, optional
            The weights of the new rows. The default is the fit's weight column if `data` has it,
            and otherwise 1. Weights that were computed from a column must be passed.
        using : {"average", "best", "median"}, default "average"
            For a model average, whether to use all models, the most probable model, or the model
            of the terms with inclusion probability >= 0.5. A single fit takes only "average".

        Returns
        -------
        Forecast
            The mean, standard deviation and interval of each future observation. Where `predict`
            gives medians, it is a `TransformedForecast`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianGLSCov("volume ~ 1", nile.load_pandas().data, cov=smb.AR(1)).fit()
        >>> res.get_forecast(steps=3).predicted_mean.round().tolist()
        [826.0, 869.0, 892.0]
        """
        parts = self._select_prediction_nodes(using)
        self._likelihood.require_sigma("get_forecast")
        steps = validation.validate_integer("steps", steps)
        predictive = ForecastPredictive(parts, steps, data, weights)
        if transformed := self._transform_predictive(predictive):
            return TransformedForecast(predictive, transformed, self._build_prediction_notes())
        return Forecast(predictive, self._build_prediction_notes())
