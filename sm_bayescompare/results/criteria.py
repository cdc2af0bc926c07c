"""The result of `information_criteria`: AIC, BIC, DIC and the penalized expected deviance."""

import numpy as np
import pandas as pd

from ..comparison.criteria import compute_criteria
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..report import plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult

# The four criteria, then their parts.
LABELS = frozendict(
    aic="AIC",
    bic="BIC",
    dic="DIC",
    penalized_expected_deviance="Penalized expected deviance",
    mean_deviance="Mean deviance (Dbar)",
    p_d="Effective parameters (pD)",
    p_opt="Optimism (p_opt)",
)


class InformationCriteria(AnalysisResult):
    """Criteria on the deviance scale, where lower is better. Each is an attribute and a key.

    Attributes
    ----------
    aic, bic : float
        Akaike's and Schwarz's criteria. As in statsmodels, sigma² does not count as a parameter.
    dic : float
        The deviance information criterion, `mean_deviance` + `p_d`.
    penalized_expected_deviance : float
        Plummer's (2008) criterion, `mean_deviance` + `p_opt`.
    mean_deviance : float
        The posterior mean of -2 times the log likelihood.
    p_d : float
        The effective number of parameters: `mean_deviance` less the deviance at the posterior
        means of the coefficients, log sigma and any error parameters.
    p_opt : float
        The optimism of `mean_deviance` as an estimate of the leave-one-out deviance. It is
        infinite if some row cannot be predicted from the others.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> criteria = results.information_criteria()
    >>> print(f"{criteria.aic:.1f}", criteria["AIC"] == criteria.aic)
    111.7 True
    """

    aic: float
    bic: float
    dic: float
    penalized_expected_deviance: float
    mean_deviance: float
    p_d: float
    p_opt: float

    def __init__(self, specification: Specification, fit: PosteriorFit) -> None:
        self._specification = specification
        vars(self).update(compute_criteria(specification, fit))

    def __getitem__(self, name: str) -> float:
        return float({key: getattr(self, key) for key in LABELS}[name.lower()])

    def summary_frame(self) -> pd.DataFrame:
        return pd.DataFrame([{name: self[name] for name in LABELS}], [self._specification.label])

    def summary(self) -> Summary:
        frame = pd.DataFrame({"value": {label: self[name] for name, label in LABELS.items()}})
        notes = [
            "Lower is better. Compare only models of the same response on the same rows. "
            "smb.compare adjusts them for transformations of the response.",
            f"Prior: {self._specification.prior.describe()}.",
        ]
        if self._specification.likelihood.has_link:
            notes.append("p_opt is approximated from the rows' leverages.")
        elif self._specification.bound_errors.parameters:
            notes.append(
                "p_opt is for rows whitened at the error parameters' posterior mean, plus twice "
                "those parameters' share of pD."
            )
        if np.isinf(self.p_opt):
            notes.append("p_opt is infinite: some row cannot be predicted from the others.")
        header_table = Table.from_mappings({"Model": self._specification.label})
        return Summary("Information criteria", [header_table, Table.from_frame(frame)], notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot each criterion less the deviance at the maximum of the likelihood.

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
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> ax = results.information_criteria().plot()  # doctest: +SKIP
        """
        min_deviance = -2 * self._specification.classical.log_likelihood
        criteria = pd.Series({LABELS[name]: self[name] for name in list(LABELS)[:4]})
        penalties = criteria.replace(np.inf, np.nan) - min_deviance
        xlabel = "Criterion less the smallest deviance"
        return plots.plot_bars(ax, penalties, self._specification.label, xlabel)
