"""`compute_loo` and `run_backtest`, for single fits and averages alike."""

from abc import ABC, abstractmethod
from typing import Any

from .base import record_call
lazy from ..scoring.folds import build_backtest_folds, build_loo_folds
lazy from ..scoring.models import ScoredModel
lazy from .scores import Backtest, LeaveOneOut


class ScoringMixin(ABC):
    """The out-of-sample scores of a result that predicts."""

    @abstractmethod
    def _build_scored_model(self) -> tuple[str, ScoredModel]:
        """Return the result's label, and what scoring needs from it."""

    @record_call
    def compute_loo(self) -> LeaveOneOut:
        """Score how well each row is predicted by a fit that omits it.

        With serial errors or a lagged response, a row is predicted from the earlier periods only.
        With random effects or clusters, whole groups are left out.

        Returns
        -------
        LeaveOneOut
            The log predictive densities `pointwise`, their sum `elpd`, and its standard error `se`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> round(res.compute_loo().elpd, 1)
        -58.5
        """
        label, model = self._build_scored_model()
        folds = build_loo_folds(model.specifications)
        return LeaveOneOut(label, folds, model.compute_scores(folds, has_details=False))

    @record_call
    def run_backtest(self, start: Any, horizon: int = 1) -> Backtest:
        """Forecast each period from `start` on, from a fit to the periods before it.

        Parameters
        ----------
        start : time or int
            The first period that is held out, such as "2015-01-01" or 1990. An integer that is not
            a time is the number of periods of the data before it.
        horizon : int, default 1
            The number of periods from the last one fitted to the one forecast.

        Returns
        -------
        Backtest
            The log scores, errors and coverage of the forecasts.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianOLS("volume ~ lag(volume)", nile.load_pandas().data, time="year").fit()
        >>> round(res.run_backtest(1921, horizon=1).rmse)
        121
        """
        label, model = self._build_scored_model()
        folds = build_backtest_folds(model.specifications[0].design, start, horizon)
        return Backtest(label, folds, model.compute_scores(folds, has_details=True))
