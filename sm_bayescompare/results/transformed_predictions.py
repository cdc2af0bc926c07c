"""Predictions on the scale of y from models that transform it: medians and quantiles."""

from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..prediction.forecast import ForecastPredictive
from ..prediction.transformed import TransformedPredictive
from ..report import numbers
from .predictions import Forecast, Prediction


class TransformedPrediction(Prediction):
    """The predictive distribution of y under a Box-Cox fit, or an average over scales of y.

    It has medians and quantiles. `predicted_mean`, `se_mean` and `se_obs` raise
    `UndefinedResultError`, because the exponential of a Student t has no mean. Without `obs`,
    `conf_int` is for the median of y given the regressors.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, response=smb.BoxCox()).fit()
    >>> res.get_prediction({"AIRFLOW": [55, 70]}).predicted_median.round(1).tolist()
    [11.5, 25.5]
    """

    _centre_name = "median"

    def __init__(self, transformed: TransformedPredictive, notes: list[str]) -> None:
        self._set_transformed(transformed, notes)

    def _set_transformed(self, transformed: TransformedPredictive, notes: list[str]) -> None:
        self._transformed = transformed
        self._tables = {}
        scale_note = (
            f"These are medians and quantiles of {transformed.name}. Its predictive mean need not "
            "exist. Mass beyond the range of a transformation counts as the end of that range, "
            "such as 0 or inf."
        )
        self._notes = [scale_note, *notes]

    def _get_distribution(self) -> TransformedPredictive:
        return self._transformed

    def _raise_undefined_moment(self) -> NoReturn:
        raise UndefinedResultError(
            f"The model is for a transformation of {self._transformed.name}, so its predictive "
            "mean and sd need not exist: the exponential of a Student t has neither. Use "
            "predicted_median and conf_int()."
        )

    @property
    def predicted_mean(self) -> pd.Series:
        """Undefined: use `predicted_median`."""
        self._raise_undefined_moment()

    @property
    def se_mean(self) -> pd.Series:
        """Undefined: use `conf_int`."""
        self._raise_undefined_moment()

    @property
    def se_obs(self) -> pd.Series:
        """Undefined: use `conf_int`."""
        self._raise_undefined_moment()

    @cached_property
    def predicted_median(self) -> pd.Series:
        """The median of a new observation in each row."""
        medians = self._transformed.compute_quantiles([0.5], include_noise=True)[:, 0]
        return pd.Series(medians, self._transformed.index, name="median")

    def _compute_table(self, obs: bool, alpha: float | None) -> Array:
        assert alpha is not None
        limits = self._transformed.compute_quantiles([alpha / 2, 1 - alpha / 2], obs)
        return np.pad(limits, ((0, 0), (1, 0)), constant_values=np.nan)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the medians and their intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            For each row: a new observation's `median` and its interval `obs_ci_lower` and
            `obs_ci_upper`; and `median_ci_lower` and `median_ci_upper`, which omit the error term.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, response=smb.BoxCox()).fit()
        >>> res.get_prediction({"AIRFLOW": [70]}).summary_frame().round(1)
           median  median_ci_lower  median_ci_upper  obs_ci_lower  obs_ci_upper
        0    25.5             21.7             29.2          15.8          40.6
        """
        median_table, obs_table = self._tabulate_mean_and_obs(alpha)
        values = np.column_stack([self.predicted_median, median_table[:, 1:], obs_table[:, 1:]])
        names = ["median", "median_ci_lower", "median_ci_upper", "obs_ci_lower", "obs_ci_upper"]
        return pd.DataFrame(values, self._transformed.index, names)


class TransformedForecast(TransformedPrediction, Forecast):
    """The same medians and quantiles for future periods. Every interval includes the error term.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import nile
    >>> data = nile.load_pandas().data
    >>> res = smb.BayesianGLSCov("volume ~ 1", data, cov=smb.AR(1), response=smb.BoxCox()).fit()
    >>> res.get_forecast(steps=2).predicted_median.round().tolist()
    [825.0, 868.0]
    """

    def __init__(
        self, predictive: ForecastPredictive, transformed: TransformedPredictive, notes: list[str]
    ) -> None:
        Forecast.__init__(self, predictive, notes)
        self._set_transformed(transformed, self._notes)

    def _build_display_frame(self, alpha: float) -> pd.DataFrame:
        frame = self.summary_frame(alpha).iloc[:, :3]
        return frame.set_axis(["median", *numbers.format_interval_headers(alpha)], axis=1)

    def _get_plotted_series(self) -> tuple[pd.Series, pd.Index, pd.Series]:
        observed = pd.Series(self._transformed.observed, name=self._transformed.name)
        return *self._future_rows.get_first_series(observed), self.predicted_median
