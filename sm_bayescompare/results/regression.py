"""The results of `fit`. Each question is delegated to the class that answers it."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from .. import validation
from ..comparison.fit_statistics import compute_slopes_test
from ..comparison.model_pair import ModelPair
from ..comparison.rivals import build_rivals
from ..inference.model_set import fit_posterior
from ..inference.nickell_bias import require_least_squares
from ..inference.specification import Specification
from ..numerics.arrays import exp
from ..report import numbers, plots
from ..report.summary import Summary
from .base import record_call
from .estimates import to_index
from .extrapolation_note import build_extrapolation_note
from .notes import build_posterior_notes, build_untestable_notes, find_disagreements
from .regression_fit import RegressionFit
from .regression_table import (
    ResidualSummary,
    build_coefficient_notes,
    build_coefficient_tables,
    build_data_notes,
    build_error_tables,
    build_header,
    describe_residuals,
)
lazy from ..comparison.joint_posterior import FitPosterior
lazy from ..comparison.mundlak import build_mundlak_pair
lazy from .anova import Anova
lazy from .average import ModelAverage
lazy from .bayes_factor import BayesFactor
lazy from .comparison import Comparison
lazy from .contrast import Contrast
lazy from .criteria import InformationCriteria
lazy from .diagnostics import Diagnostics
lazy from .encompass import Encompassing
lazy from .group_effects import RandomEffectEstimates
lazy from .hpd import HPDTest
lazy from .impacts import Impacts
lazy from .marginal_plots import plot_marginals
lazy from .probability import Probability, compute_conditional_probability
lazy from .residual_test import ResidualTest
lazy from .sddr import SavageDickey


class RegressionModel(Protocol):
    """What a result needs from its model: the questions whose answers contain new fitted models."""

    def _average_models(
        self, specification: Specification, others: Any, model_prior: Any, options: dict[str, Any]
    ) -> ModelAverage:
        """Average over `specification` and `others`, or over its subsets if `others` is None."""

    def _compare_lags(
        self, specification: Specification, variables: Any, model_prior: Any
    ) -> Comparison:
        """Compare the lag lengths of `variables`, up to those of `specification`."""

    def _compare_hypotheses(
        self, specification: Specification, hypotheses: Any, complement: bool, model_prior: Any
    ) -> Comparison:
        """Compare the restrictions of `specification` by each of `hypotheses`."""


class RegressionResult(RegressionFit):
    """The base class of fitted models: a posterior, the classical fit, and tests on them."""

    def __init__(self, model: RegressionModel, specification: Specification) -> None:
        super().__init__(specification)
        self.model = model

    @record_call
    def contrast(self, combination: Any) -> Contrast:
        """Compute the posterior of linear or nonlinear expressions of the parameters.

        Parameters
        ----------
        combination : str or array
            One or more expressions of coefficients and error parameters, such as "a + b" or
            "a / (1 - lag(y)), lag(y) + ma.L1". They may use ``+ - * / **``, exp, log, sqrt and abs.
            An array has a row for each linear combination and a column for each coefficient.

        Returns
        -------
        Contrast
            The posterior median and interval of each expression, and its moments if they exist.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.contrast("WATERTEMP - AIRFLOW").conf_int().round(2)
                                 0     1
        -AIRFLOW + WATERTEMP -0.42  1.58
        """
        specification, fit = self._specification, self._fit
        build_notes = partial(build_posterior_notes, specification, fit)
        return Contrast(
            FitPosterior(specification, fit), combination, specification.label, build_notes
        )

    def prob(self, hypothesis: str) -> Probability:
        """Compute the posterior probability that inequalities hold.

        Parameters
        ----------
        hypothesis : str
            Inequalities, such as "a > b > 0" or "a / (1 - b) > 2". If it also has linear
            equalities, as in "a > 0, b = 0", the probability is conditional on them.

        Returns
        -------
        Probability
            A float that also has its natural `log` and its numerical `error`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> round(res.prob("WATERTEMP > AIRFLOW"), 2)
        0.88
        """
        posterior = FitPosterior(self._specification, self._fit)
        return compute_conditional_probability(posterior, hypothesis)

    @record_call
    def bayes_factor(
        self,
        other: Any,
        *,
        against: str | None = None,
        method: str = "exact",
        prior_odds: float = 1.0,
    ) -> BayesFactor:
        """Compute the Bayes factor against another model or a restriction, or for inequalities.

        BF10 is the density of the data under hypothesis 1 (H1) divided by that under hypothesis 0
        (H0). A value above 1 favours H1.

        Parameters
        ----------
        other : result, formula, hypothesis str or (R, q)
            For a fitted result, a formula or equalities such as "a = 0", H1 is this result and
            H0 is `other`. For inequalities such as "a > 0", H1 is `other`. A formula is fitted on
            the same rows, with the same prior and error structure. It may transform the response,
            as in "np.log(y) ~ x". A matrix R and a vector q mean R @ coefficients = q.
        against : {"complement", "null", "full"}, optional
            For inequalities only, the choice of H0: that they do not all hold ("complement", the
            default), that they hold as equalities ("null"), or this result ("full").
        method : str, default "exact"
            "exact" uses the model's prior. The alternatives are the approximations
            "zellner-siow-1980", "bic" and "laplace", O'Hagan's "fractional" Bayes factor, and
            Spiegelhalter and Smith's "imaginary-sample".
        prior_odds : float, default 1.0
            P(H1)/P(H0) before seeing the data. It changes the posterior `probabilities`, but not
            the Bayes factor.

        Returns
        -------
        BayesFactor
            `bf10`, its reciprocal `bf01`, and the matching classical test.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> round(res.bayes_factor("ACIDCONC = 0").bf01, 2)
        3.82
        >>> round(res.bayes_factor("STACKLOSS ~ AIRFLOW + WATERTEMP").bf01, 2)
        3.82
        """
        model_pair = ModelPair.from_argument(self._specification, other, against)
        return BayesFactor(model_pair, method, prior_odds)

    @record_call
    def sddr(self, hypothesis: Any, *, prior_odds: float = 1.0) -> SavageDickey:
        """Compute the Savage-Dickey density ratio for equalities.

        It is the posterior density at the tested value divided by the prior density there. A ratio
        above 1 means that the data support the value.

        Parameters
        ----------
        hypothesis : str or (R, q)
            The equalities of H0, such as "a = 0" or "a = b, c = 1". A matrix R and a vector q
            mean R @ coefficients = q.
        prior_odds : float, default 1.0
            P(H1)/P(H0) before seeing the data, where H1 is this result. It changes the posterior
            `probabilities`, but not the ratio.

        Returns
        -------
        SavageDickey
            The two densities and the Bayes factor.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> round(res.sddr("ACIDCONC = 0").bf01, 2)
        3.82
        """
        return SavageDickey(self._specification, self._parse_hypothesis(hypothesis), prior_odds)

    @record_call
    def hpd_test(self, hypothesis: Any, alpha: float = 0.05) -> HPDTest:
        """Test whether a point lies in the highest posterior density (HPD) region.

        That is the smallest region with posterior probability 1 - alpha. Unlike a Bayes factor,
        the test puts no prior probability on the point itself.

        Parameters
        ----------
        hypothesis : str or (R, q)
            The equalities that define the point, such as "a = 0, b = 1". A matrix R and a vector
            q mean R @ coefficients = q.
        alpha : float, default 0.05
            The posterior probability outside the region.

        Returns
        -------
        HPDTest
            Whether the point is rejected, and the matching classical test.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.hpd_test("ACIDCONC = 0").reject
        False
        """
        return HPDTest(self._specification, self._fit, self._parse_hypothesis(hypothesis), alpha)

    @record_call
    def encompass(
        self,
        other: Any,
        *,
        params: Any = None,
        transition: Any = "optimal",
        sigma2: float | None = None,
    ) -> Encompassing:
        """Test whether this model can explain the posterior of a rival model.

        If this model is right, it predicts what the rival should estimate. The test measures how
        far the rival's actual posterior is from that prediction.

        Parameters
        ----------
        other : result or formula
            The rival. A formula is fitted on the same rows, with the same prior and error
            structure.
        params : list of str, optional
            The rival's coefficients or terms to explain. By default all, or with
            `transition="identity"` those that the two models share.
        transition : {"optimal", "identity"} or (r, R, V), default "optimal"
            How this model's coefficients delta predict the rival's: as N(r + R delta, sigma² V).
            "optimal" derives r, R and V from the two models. "identity" predicts that shared
            coefficients are equal, which gives the Bayesian Hausman test.
        sigma2 : float, optional
            The error variance, if it is known. By default it is estimated.

        Returns
        -------
        Encompassing
            The divergence between the predicted and actual posteriors, and its significance.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> round(res.encompass("STACKLOSS ~ WATERTEMP").pvalue, 3)
        0.002
        """
        models = build_rivals(self._specification, [other])
        specification, rival = (require_least_squares(model, "encompass") for model in models)
        return Encompassing(specification, rival, params, transition, sigma2)

    @record_call
    def compare_hypotheses(
        self, hypotheses: Any, *, complement: bool = False, model_prior: Any = None
    ) -> Comparison:
        """Compute the posterior probabilities of several hypotheses about this model.

        Parameters
        ----------
        hypotheses : list, or dict by label
            Equalities or inequalities, such as ["a < 0", "a = 0", "a > 0"].
        complement : bool, default False
            Whether to add the hypothesis that none of `hypotheses` holds.
        model_prior : model prior, list or dict, optional
            The probability of each hypothesis before seeing the data. The default, `Uniform()`,
            makes them equal.

        Returns
        -------
        Comparison
            The posterior probability of each hypothesis, and the Bayes factors between them.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> hypotheses = ["ACIDCONC < 0", "ACIDCONC = 0", "ACIDCONC > 0"]
        >>> print(res.compare_hypotheses(hypotheses).decide())
        ACIDCONC = 0
        """
        specification = self._specification
        return self.model._compare_hypotheses(specification, hypotheses, complement, model_prior)

    @record_call
    def compare_lags(self, variables: Any = None, *, model_prior: Any = None) -> Comparison:
        """Compute the posterior probability of each lag length, from 0 to that of this fit.

        Every model uses the rows of this fit. Lag 0 and leads stay in all of them.

        Parameters
        ----------
        variables : str or list of str, optional
            The lagged variables whose lengths vary, in every combination. By default all do.
        model_prior : model prior, list or dict, optional
            The probability of each model before seeing the data. By default they are equal.

        Returns
        -------
        Comparison
            Its labels give the lag lengths, as in "y: 2, x: 1".

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianOLS("volume ~ lag(volume, range(1, 5))", nile.load_pandas().data).fit()
        >>> print(res.compare_lags().decide())
        volume: 1
        """
        return self.model._compare_lags(self._specification, variables, model_prior)

    @record_call
    def model_average(
        self, others: Sequence[Any] | None = None, *, model_prior: Any = None, **options: Any
    ) -> ModelAverage:
        """Average over this and some other models, or over all subsets of this model's terms.

        Each model is weighted by its posterior probability.

        Parameters
        ----------
        others : list or dict of results and formulas, optional
            The other models. By default the average is over all subsets of the terms.
        model_prior : model prior, list or dict, optional
            The probability of each model before seeing the data. With `others` the default is
            `Uniform()`, which makes them equal. Without, it is `BetaBinomial(1, 1)`, which makes
            every number of terms equally likely.
        **options
            For subsets only: `keep`, `max_size` and the other options of
            `BayesianOLS.model_average`.

        Returns
        -------
        ModelAverage
            The probability of each model and each term, and the averaged estimates.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> average = res.model_average(["STACKLOSS ~ AIRFLOW + WATERTEMP"])
        >>> round(float(average.params["WATERTEMP"]), 2)
        1.15
        """
        return self.model._average_models(self._specification, others, model_prior, options)

    @record_call
    def anova(self, typ: int = 2) -> Anova:
        """Test each term by a Bayes factor and an F test. A factor's columns are tested together.

        Parameters
        ----------
        typ : {1, 2, 3}, default 2
            As in statsmodels' `anova_lm`, the terms that are in both models when one is tested:
            1 for those before it, 2 for all that do not contain it, and 3 for all others.

        Returns
        -------
        Anova
            A table with a row for each term.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.anova().summary_frame()["log_bf10"].round(1).to_dict()
        {'AIRFLOW': 6.2, 'WATERTEMP': 2.7, 'ACIDCONC': -1.3}
        """
        return Anova(self._specification, typ, lambda: self._log_bfs_and_errors)

    @record_call
    def information_criteria(self) -> InformationCriteria:
        """Compute AIC, BIC, DIC and the penalized expected deviance.

        Returns
        -------
        InformationCriteria
            The criteria. Among models of the same data, a lower value is better.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> round(res.information_criteria().aic, 1)
        112.6
        """
        model = require_least_squares(self._specification, "information_criteria")
        return InformationCriteria(model, fit_posterior(model))

    @record_call
    def residual_test(self, lags: int = 1, alpha: float = 0.05) -> ResidualTest:
        """Test for autocorrelation in the residuals, by the method of Bauwens and Rasquero.

        Parameters
        ----------
        lags : int, default 1
            The number of lagged residuals to add as regressors.
        alpha : float, default 0.05
            The test rejects if zero is outside the highest posterior density region of their
            coefficients that has probability 1 - alpha.

        Returns
        -------
        ResidualTest
            The posterior of the lags' coefficients, and Breusch and Godfrey's F test.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.residual_test(lags=2).reject
        False
        """
        model = require_least_squares(self._specification, "residual_test")
        return ResidualTest(model, fit_posterior(model), lags, alpha)

    @record_call
    def run_diagnostics(self) -> Diagnostics:
        """Weigh the assumptions of a fit, each against a model that relaxes it.

        The checks are for heteroskedasticity, serial correlation (if the rows have times), group
        effects (if they have entities), heavy tails and curvature. An error structure gets each
        missing part by `+`, and random effects get Mundlak's test. A fit with Student-t errors,
        a Box-Cox response or a robust covariance raises `UndefinedResultError`.

        Returns
        -------
        Diagnostics
            For each check, a Bayes factor, a classical test, and the call that fits the alternative.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianOLS("volume ~ 1", nile.load_pandas().data, time="year").fit()
        >>> print(res.run_diagnostics().calls["serial correlation"])
        smb.BayesianGLSCov("volume ~ 1", data, cov=smb.AR(1), time="year").fit()
        """
        return Diagnostics(require_least_squares(self._specification, "run_diagnostics"))

    @record_call
    def get_random_effects(self) -> RandomEffectEstimates:
        """Compute the posterior of each group's effects, under `RandomEffects` or `Equicorrelated`.

        Returns
        -------
        RandomEffectEstimates
            Each effect's mean, sd, interval and BLUP, and each term's standard deviation.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> len(res.get_random_effects().params)
        11
        """
        return RandomEffectEstimates(self._specification, self._fit)

    @record_call
    def test_fixed_effects(self, *, prior_odds: float = 1.0) -> BayesFactor:
        """Weigh whether the random effects are correlated with the regressors (Mundlak 1978).

        H1 adds the group means of the regressors, which gives the slopes of fixed effects. H0 is
        this fit, whose effects are uncorrelated with the regressors.

        Parameters
        ----------
        prior_odds : float, default 1.0
            P(H1)/P(H0) before seeing the data. It changes only the posterior `probabilities`.

        Returns
        -------
        BayesFactor
            A `bf10` above 1 favours fixed effects. The classical test is that of the group means.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> res.test_fixed_effects().probabilities.index[0]
        'effects correlated with the regressors, through mean(value)'
        """
        return BayesFactor(build_mundlak_pair(self._specification), prior_odds=prior_odds)

    @record_call
    def get_impacts(self, alpha: float = 0.05) -> Impacts:
        """Compute each regressor's direct, indirect and total effect under a spatial lag.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each posterior interval.

        Returns
        -------
        Impacts
            The posterior of the effects, beside their maximum-likelihood estimates.

        Examples
        --------
        >>> import numpy as np
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> W = (np.eye(21, k=1) + np.eye(21, k=-1)) / 2
        >>> res = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.SpatialLag(W)).fit()
        >>> res.get_impacts().params.columns.tolist()
        ['direct', 'indirect', 'total']
        """
        return Impacts(self._specification, self._fit, alpha)

    @cached_property
    def _residual_summary(self) -> ResidualSummary:
        return describe_residuals(self._specification)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the figures of the coefficient table, at full precision.

        Parameters
        ----------
        alpha : float, default 0.05
            The posterior probability outside each interval, and the level of the classical tests.

        Returns
        -------
        DataFrame
            A row for each coefficient. `coef`, `std_err`, `t` and `pvalue` are classical. `mean`,
            `sd`, `lower` and `upper` describe the posterior. `bf10` and `log_bf10` are the evidence
            against 0, and `disagree` is True where it and the p-value point in opposite directions.
            The evidence is NaN where it is undefined, and for an effect far outside the data.
            A robust fit also has `df`, the degrees of freedom of each coefficient's posterior.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.summary_frame().loc[["ACIDCONC"], ["coef", "pvalue", "bf10"]].round(2)
                  coef  pvalue  bf10
        ACIDCONC -0.15    0.34  0.26
        """
        classical = self._specification.classical
        log_bf10 = self._reported_log_bfs
        lower, upper = self._compute_intervals(alpha).T
        columns = {
            "coef": classical.estimates.values,
            "std_err": classical.compute_standard_errors(),
            "t": classical.tvalues,
            "pvalue": classical.pvalues,
            "mean": self._moments[0],
            "sd": self._sds,
            "lower": lower,
            "upper": upper,
            "log_bf10": log_bf10,
            "bf10": exp(log_bf10),
            "disagree": find_disagreements(classical.pvalues, log_bf10, alpha),
        }
        if self._posterior.dfs is not None:
            columns["df"] = self._posterior.dfs
        return pd.DataFrame(columns, to_index(self._names))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the regression table, with a Bayes factor beside each p-value.

        Parameters
        ----------
        alpha : float, default 0.05
            The posterior probability outside each interval, and the level of the classical tests.

        Returns
        -------
        Summary
            The tables and notes. It prints as text, and has `as_html`, `as_latex` and `as_csv`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> res.summary().title
        'Bayesian Regression Results'
        """
        specification = self._specification
        frame = self.summary_frame(alpha)
        slopes_test = compute_slopes_test(specification)
        model_name = type(self.model).__name__
        tables = [build_header(specification, model_name, self._residual_summary, slopes_test)]
        tables += build_coefficient_tables(specification, frame, self._is_extrapolated, alpha)
        notes = [self._residual_summary.note]
        notes.append(build_extrapolation_note(specification.design, self._extrapolations))
        slopes_cause = {"all slopes together": slopes_test.cause}
        notes += build_untestable_notes(self._untestable_causes | slopes_cause)
        notes += build_coefficient_notes(
            specification, self._fit, frame, self._log_bfs_and_errors, alpha
        )
        if not specification.has_plain_errors:
            errors = pd.DataFrame(
                np.column_stack([self.error_params, self.error_bse, self.error_conf_int(alpha)]),
                to_index(specification.bound_errors.names),
                to_index(["mean", "sd", *numbers.format_interval_headers(alpha)]),
            )
            error_tables, error_notes = build_error_tables(specification, errors, alpha)
            tables += error_tables
            notes += error_notes
        notes += build_data_notes(specification, frame)
        return Summary("Bayesian Regression Results", tables, notes)

    def plot(self, ax: plots.Axes | None = None, kind: str = "coefficients") -> plots.Axes:
        """Plot the coefficients, their Bayes factors, the outliers or the error parameters.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.
        kind : {"coefficients", "bayes_factors", "outliers", "errors"}, default "coefficients"
            Posterior means with 95% intervals, the evidence for each coefficient, each row's
            probability of being an outlier against its leverage, or the posterior density of each
            error parameter if the model has any.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
        >>> ax = res.plot(kind="bayes_factors")  # doctest: +SKIP
        """
        choices = ["coefficients", "bayes_factors", "outliers"]
        if self._specification.bound_errors.names:
            choices.append("errors")
        validation.validate_choice("kind", kind, choices)
        if kind == "errors":
            title = "Posterior of the error parameters"
            return plot_marginals(
                ax, self._error_marginals, title, ", ".join(self._error_marginals)
            )
        if kind == "outliers":
            return plots.plot_outliers(ax, self.get_outliers())
        if kind == "bayes_factors":
            title = "Evidence for each coefficient"
            return plots.plot_evidence_bars(
                ax, self.log_bayes_factors.mask(self._is_extrapolated), title
            )
        intervals = pd.concat([self.params, self.conf_int()], axis=1)
        return plots.plot_intervals(ax, intervals, self._specification.label)


class BayesianOLSResults(RegressionResult):
    """The posterior of a regression with independent errors, which `BayesianOLS.fit` returns.

    `params`, `bse` and `conf_int` describe the posterior. `tvalues`, `pvalues` and `rsquared` are
    the classical figures of least squares.

    Attributes
    ----------
    model : BayesianOLS
        The model that was fitted.
    nobs : int
        The number of rows used.
    integration_error : float
        The estimated numerical error of the log evidence (the log marginal likelihood).

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
    >>> res.params.round(2).to_dict()
    {'Intercept': -44.13, 'AIRFLOW': 1.02}
    """


class BayesianGLSCovResults(RegressionResult):
    """The posterior of a regression with an error structure, which `BayesianGLSCov.fit` returns.

    `params`, `bse` and `conf_int` describe the posterior of the coefficients, and `error_params`,
    `error_bse` and `error_conf_int` that of the error parameters. `tvalues` and `pvalues` are the
    classical figures of GLS at the maximum-likelihood error parameters.

    Attributes
    ----------
    model : BayesianGLSCov
        The model that was fitted.
    nobs : int
        The number of rows used.
    integration_error : float
        The estimated error of the log evidence (the log marginal likelihood) from integrating
        over the error parameters.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import macrodata
    >>> data = macrodata.load_pandas().data
    >>> formula = "diff(np.log(realinv)) ~ diff(np.log(realgdp))"
    >>> res = smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit()
    >>> res.error_params.round(2).to_dict()
    {'ar.L1': -0.1}
    """
