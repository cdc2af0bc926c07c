"""Predictive distributions as tables and plots."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..limits import validate_array_size
from ..numerics.arrays import Array, iter_batches
from ..prediction.forecast import ForecastPredictive
from ..prediction.losses import parse_loss
from ..prediction.outcomes import read_outcomes
from ..prediction.predictive import Predictive
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult
lazy from ..prediction.transformed import TransformedPredictive

# More rows are abridged in a summary, and plotted as a band in place of separate intervals.
MAX_DISPLAYED_ROWS = 40


class Prediction(AnalysisResult):
    """The posterior predictive distribution of new rows, which `get_prediction` returns.

    A row with a missing value has NaN for every figure.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
    >>> res.get_prediction({"AIRFLOW": [55, 70]}).predicted_mean.round(1).tolist()
    [12.0, 27.3]
    """

    _title = "Posterior prediction"
    _centre_name = "mean"  # the column of `summary_frame` that a plot shows
    _plot_labels = "obs", "95% predictive interval", "Response"  # the columns, legend and axis

    def __init__(self, predictive: Predictive, notes: list[str]) -> None:
        self._predictive = predictive
        self._notes = notes
        self._tables: dict[tuple[bool, float | None], Array] = {}

    def _tabulate_marginals(self, obs: bool, alpha: float | None = None) -> Array:
        """Return (rows, 3): the standard deviation and, unless `alpha` is None, the interval."""
        if alpha is not None:
            alpha = validation.validate_probability("alpha", alpha)
        if (key := (bool(obs), alpha)) not in self._tables:
            self._tables[key] = self._compute_table(*key)
        return self._tables[key].copy()

    def _compute_table(self, obs: bool, alpha: float | None) -> Array:
        table = np.full((len(self._predictive.index), 3), np.nan)
        for rows, marginals in self._predictive.iterate_marginals(obs):
            table[rows, 0] = marginals.std()
            if alpha is not None:
                table[rows, 1:] = marginals.compute_central_interval(alpha)
        return table

    @cached_property
    def predicted_mean(self) -> pd.Series:
        """The posterior mean of the response in each row."""
        return pd.Series(self._predictive.compute_means(), self._predictive.index, name="mean")

    @property
    def se_mean(self) -> pd.Series:
        """The posterior standard deviation of each row's mean, without the error term."""
        sds = self._tabulate_marginals(obs=False)[:, 0]
        return pd.Series(sds, self._predictive.index, name="mean_se")

    @property
    def se_obs(self) -> pd.Series:
        """The standard deviation of a new observation in each row, including the error term."""
        sds = self._tabulate_marginals(obs=True)[:, 0]
        return pd.Series(sds, self._predictive.index, name="obs_se")

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Compute equal-tailed intervals for each row's mean, or for a new observation.

        Parameters
        ----------
        obs : bool, default False
            Whether the interval is for a new observation, which includes its error term and so
            is wider. Otherwise it is for the mean.
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper limits.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.get_prediction({"AIRFLOW": [70]}).conf_int().round(1)
        array([[24.5, 30. ]])
        """
        return self._tabulate_marginals(obs, alpha)[:, 1:]

    def _get_distribution(self) -> Predictive | TransformedPredictive:
        """Return the predictive distribution on the reported scale."""
        return self._predictive

    def _evaluate_outcomes(self, y: Any, is_density: bool) -> pd.Series | pd.DataFrame:
        distribution = self._get_distribution()
        values, columns = read_outcomes(y, distribution.index)
        table = np.full(values.shape, np.nan)
        for rows, marginals in distribution.iterate_marginals(True):
            evaluate = marginals.compute_log_density if is_density else marginals.cdf
            for points in iter_batches(values.shape[1], 4 * len(rows) * len(marginals.weights)):
                with np.errstate(over="ignore"):
                    table[rows, points] = evaluate(values[rows, points])
        table[np.isnan(values)] = np.nan
        if not is_density:
            table = table.clip(max=1)  # the weights sum to 1 only up to rounding
        if columns is None:
            return pd.Series(
                table[:, 0], distribution.index, name="logpdf" if is_density else "cdf"
            )
        return pd.DataFrame(table, distribution.index, columns)

    def logpdf(self, y: Any) -> pd.Series | pd.DataFrame:
        """Compute the log predictive density of a new observation in each row.

        This is equation 4.2 of Osiewalski and Steel (1993). The densities are marginal, so their
        sum is not the joint density of the rows.

        Parameters
        ----------
        y : float, array_like, Series or DataFrame
            One value for all rows, or one for each. A Series or DataFrame is aligned by label.
            An array of shape (rows, points) or (1, points) is a grid.

        Returns
        -------
        Series or DataFrame
            A value for each row or, for a grid, a column for each point. It is NaN where `y` is.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> prediction = res.get_prediction({"AIRFLOW": [55, 70]})
        >>> prediction.logpdf([12, 20]).round(2).tolist()
        [-2.37, -3.8]
        """
        return self._evaluate_outcomes(y, is_density=True)

    def cdf(self, y: Any) -> pd.Series | pd.DataFrame:
        """Compute the probability that a new observation in each row is at most `y`.

        Parameters
        ----------
        y : float, array_like, Series or DataFrame
            One value for all rows, or one for each. A Series or DataFrame is aligned by label.
            An array of shape (rows, points) or (1, points) is a grid.

        Returns
        -------
        Series or DataFrame
            A value for each row or, for a grid, a column for each point. It is NaN where `y` is.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> prediction = res.get_prediction({"AIRFLOW": [55, 70]})
        >>> prediction.cdf(20).round(2).tolist()
        [0.96, 0.05]
        """
        return self._evaluate_outcomes(y, is_density=False)

    def sample(self, size: int = 1000, seed: Any = 0) -> pd.DataFrame:
        """Draw new observations of all rows jointly.

        The rows of one draw share a model and its parameters. Given those, a prediction's errors
        are independent, and a forecast's follow the error structure, so each draw is a whole path.

        Parameters
        ----------
        size : int, default 1000
            The number of independent draws.
        seed : int, Generator or None, default 0
            The seed of the random numbers. None gives different draws on each call.

        Returns
        -------
        DataFrame
            A row for each draw, and a column for each predicted row.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> prediction = res.get_prediction({"AIRFLOW": [55, 70]})
        >>> prediction.sample(500).shape
        (500, 2)
        """
        size = validation.validate_integer("size", size)
        distribution = self._get_distribution()
        validate_array_size(f"size={size:,}", size * len(distribution.index), "Draw fewer.")
        draws = distribution.draw_samples(size, np.random.default_rng(seed))
        return pd.DataFrame(draws, columns=distribution.index, copy=False)

    def decide(self, loss: Any, *, quantile: float | None = None) -> pd.Series:
        """Choose, for each row, the action with the minimum expected loss.

        This is equation 4.4 of Osiewalski and Steel (1993). A loss with no minimum, or with an
        infinite expectation, raises `UndefinedResultError`.

        Parameters
        ----------
        loss : {"squared", "absolute", "check"} or callable
            These give the mean, the median and a quantile. A function `loss(action, outcome)` is
            minimised numerically, and is much quicker if it works elementwise on arrays.
        quantile : float, optional
            For "check": the loss per unit by which the action is too low. A unit too high costs
            1 - `quantile`.

        Returns
        -------
        Series
            The best action for each row.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> prediction = res.get_prediction({"AIRFLOW": [55, 70]})
        >>> prediction.decide("check", quantile=0.9).round(1).tolist()
        [17.6, 33.0]
        >>> prediction.decide(lambda action, outcome: abs(action - outcome) ** 3).round(1).tolist()
        [12.0, 27.3]
        """
        distribution = self._get_distribution()
        actions = distribution.choose_actions(parse_loss(loss, quantile))
        return pd.Series(actions, distribution.index, name="action")

    def _tabulate_mean_and_obs(self, alpha: float) -> tuple[Array, Array]:
        return self._tabulate_marginals(False, alpha), self._tabulate_marginals(True, alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions and their intervals, with the column names of statsmodels.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            For each row: `mean`, its standard deviation `mean_se`, its interval `mean_ci_lower`
            and `mean_ci_upper`, and a new observation's interval `obs_ci_lower` and `obs_ci_upper`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.get_prediction({"AIRFLOW": [70]}).summary_frame().round(1)
           mean  mean_se  mean_ci_lower  mean_ci_upper  obs_ci_lower  obs_ci_upper
        0  27.3      1.4           24.5           30.0          18.3          36.3
        """
        mean_table, obs_table = self._tabulate_mean_and_obs(alpha)
        values = np.column_stack([self.predicted_mean, mean_table, obs_table[:, 1:]])
        mean_names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        names = [*mean_names, "obs_ci_lower", "obs_ci_upper"]
        return pd.DataFrame(values, self._predictive.index, names)

    def _build_plot_frame(self) -> pd.DataFrame:
        return self.summary_frame()

    def _build_display_frame(self, alpha: float) -> pd.DataFrame:
        return self.summary_frame(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table of predictions, for printing or export.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        Summary
            The table and notes. It prints as text, and has `as_html`, `as_latex` and `as_csv`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> res.get_prediction({"AIRFLOW": [70]}).summary().title
        'Posterior prediction'
        """
        table = Table.from_frame(self._build_display_frame(alpha))
        note = f"{100 * (1 - alpha):.6g}% equal-tailed intervals, with parameter uncertainty."
        return Summary(self._title, [table], [note, *self._notes], max_rows=MAX_DISPLAYED_ROWS)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot each row's mean and 95% predictive interval. More than 40 rows are sorted by mean.

        For `BayesianGLM` the interval is that of the mean.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> ax = res.get_prediction().plot()  # doctest: +SKIP
        """
        centre = self._centre_name
        prefix, interval, quantity = self._plot_labels
        names = [f"{prefix}_ci_lower", f"{prefix}_ci_upper"]
        frame = self._build_plot_frame()[[centre, *names]].dropna()
        if len(frame) <= MAX_DISPLAYED_ROWS:
            label = f"{centre.capitalize()} and {interval}"
            return plots.plot_intervals(ax, frame, self._title, label)
        frame = frame.sort_values(centre)
        ranks = np.arange(len(frame))
        curves = {centre: (ranks, frame[centre])}
        ax = plots.plot_curves(ax, curves, self._title, f"Rows, by predicted {centre}", quantity)
        limits = frame[names[0]], frame[names[1]]
        ax.fill_between(ranks, *limits, color=plots.LIGHT_COLOR, label=interval)
        return plots.add_legend(ax)


class Forecast(Prediction):
    """The predictive distribution of future periods, which `get_forecast` returns.

    As in statsmodels' time-series models, `mean_se` and the `mean_ci` columns of `summary_frame`
    describe the future observation itself, so the `mean_ci` and `obs_ci` columns are equal.

    Attributes
    ----------
    error : float
        The sampling error of the means, in predictive standard deviations. It is 0 unless the
        response is lagged and there are several steps.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import nile
    >>> res = smb.BayesianGLSCov("volume ~ 1", nile.load_pandas().data, cov=smb.AR(1)).fit()
    >>> res.get_forecast(steps=3).se_obs.round().tolist()
    [150.0, 170.0, 176.0]
    """

    _title = "Posterior forecast"

    def __init__(self, predictive: ForecastPredictive, notes: list[str]) -> None:
        super().__init__(predictive, list(notes))
        self.error = predictive.compute_sampling_error()
        self._future_rows = predictive.future_rows
        if self.error:
            self._notes.append(
                "Steps that feed on earlier ones average over seeded Sobol draws; the means have "
                f"errors of about {self.error:.0e} sd."
            )

    def _tabulate_mean_and_obs(self, alpha: float) -> tuple[Array, Array]:
        table = self._tabulate_marginals(True, alpha)
        return table, table

    def _build_display_frame(self, alpha: float) -> pd.DataFrame:
        frame = self.summary_frame(alpha).iloc[:, :4]
        return frame.set_axis(["mean", "sd", *numbers.format_interval_headers(alpha)], axis=1)

    def _get_plotted_series(self) -> tuple[pd.Series, pd.Index, pd.Series]:
        """Return the first entity's history and future times, and the point forecasts."""
        return *self._future_rows.get_first_series(), self.predicted_mean

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the recent observations, then the forecast with its 50%, 80% and 95% intervals.

        In a panel, the plot shows the first entity.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianGLSCov("volume ~ 1", nile.load_pandas().data, cov=smb.AR(1)).fit()
        >>> ax = res.get_forecast(steps=10).plot()  # doctest: +SKIP
        """
        history, future_index, centres = self._get_plotted_series()
        step_count = len(future_index)
        bands = {
            f"{level}%": self.conf_int(True, 1 - level / 100)[:step_count] for level in (95, 80, 50)
        }
        centres = centres.iloc[:step_count].set_axis(future_index)
        return plots.plot_fan_chart(ax, history, centres, bands, self._title)
