"""The result of `BayesianGLM.fit`."""

from typing import Any

import numpy as np
import pandas as pd

from ..comparison.fit_statistics import compute_slopes_test
from ..glm.comparison_prior import get_response
from ..inference.classical_fit import ClassicalFit
from ..report import numbers
from ..report.summary import Summary
from ..report.tables import Table
from .effects_mixin import EffectsMixin
from .estimates import to_index
from .regression import RegressionResult
from .regression_table import build_coefficient_notes, build_coefficient_tables, build_data_notes


class BayesianGLMResults(RegressionResult, EffectsMixin):
    """The posterior of a generalised linear model, which `BayesianGLM.fit` returns.

    `params`, `bse` and `conf_int` describe the posterior of the coefficients, on the scale of the
    link. `tvalues` and `pvalues` are statsmodels' z statistics and p-values.

    Attributes
    ----------
    model : BayesianGLM
        The model that was fitted.
    nobs : int
        The number of rows used.
    integration_error : float
        The estimated numerical error of the log evidence.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import spector
    >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data, family="logit").fit()
    >>> res.params.round(1).to_dict()
    {'Intercept': -12.4, 'GPA': 2.7, 'TUCE': 0.1, 'PSI': 2.3}
    """

    def _describe_source(self) -> tuple[str, ClassicalFit, list[str]]:
        specification = self._specification
        notes = specification.likelihood.build_coefficient_notes(specification, 0.05)
        if specification.likelihood.is_quasi:
            notes.append(
                "The posterior allows for overdispersion; the ML figures are plain Poisson."
            )
        return specification.label, specification.classical, notes

    def _build_header(self) -> Table:
        specification = self._specification
        design, response, classical = (
            specification.design,
            get_response(specification),
            specification.classical,
        )
        left: dict[str, Any] = {
            "Dep. Variable": design.response,
            "Model": type(self.model).__name__,
            "Family": response.structure.label,
            "No. Observations": design.nobs,
            "Rows dropped": design.dropped_count,
            "Df Residuals": classical.df_resid,
        }
        statistic, pvalue, log_bf10, _ = compute_slopes_test(specification)
        right = {
            "Wald chi2 (all slopes)": f"{statistic:#.4g}",
            "Prob (Wald chi2)": f"{pvalue:#.3g}",
            "BF10 (all slopes)": numbers.format_from_log(log_bf10),
            "Evidence": numbers.describe_evidence(log_bf10),
            "Log-Likelihood": f"{classical.log_likelihood:#.5g}",
        }
        if response.family.is_binary:
            right["Events"] = f"{response.counts.sum():,.0f} of {response.trials.sum():,.0f}"
        elif response.structure.name == "poisson":
            right["Dispersion"] = numbers.format_statistic(self.scale)
        return Table.from_mappings(left, right)

    def summary(self, alpha: float = 0.05) -> Summary:
        specification, frame = self._specification, self.summary_frame(alpha)
        tables = [self._build_header()]
        tables += build_coefficient_tables(specification, frame, self._is_extrapolated, alpha)
        if names := specification.bound_errors.names:
            estimates = specification.classical.error_values[0]
            cells = np.column_stack(
                [estimates, self.error_params, self.error_bse, self.error_conf_int(alpha)]
            )
            headers = ["ML estimate", "mean", "sd", *numbers.format_interval_headers(alpha)]
            table = pd.DataFrame(cells, to_index(names), to_index(headers))
            tables.append(Table.from_frame(table, title="The variance is mu + alpha mu^2"))
        notes = build_coefficient_notes(
            specification, self._fit, frame, self._log_bfs_and_errors, alpha
        )
        return Summary(
            "Bayesian GLM Results", tables, notes + build_data_notes(specification, frame)
        )
