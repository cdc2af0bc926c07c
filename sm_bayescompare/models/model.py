"""The two model classes."""

import sys
from collections import ChainMap
from dataclasses import replace
from types import FrameType
from typing import Any, Self

from ..data.column_regressors import ColumnRegressors, build_table
from ..data.dataset import Dataset
from ..data.design import Design, build_design, find_common_rows
from ..data.formulas.formula import Formula, get_caller_scope
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.regressors import Regressors
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..error_structures.box_cox.structure import BoxCox
from ..error_structures.iid import IID
from ..glm.response import GLMResponse
from ..inference.likelihood import Likelihood
from ..inference.nickell_bias import validate_nickell_bias
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..priors.base import Prior
from ..results.base import Storable, record_call
from ..results.regression import BayesianGLSCovResults, BayesianOLSResults, RegressionResult
from ..student_t.errors import StudentT
from .arguments import (
    attach_response,
    build_likelihood,
    validate_errors,
    validate_prior,
    validate_structure,
)
lazy from ..comparison.lag_lengths import build_lag_models
lazy from ..results.average import ModelAverage
lazy from ..results.comparison import Comparison
lazy from ..results.glm import BayesianGLMResults
lazy from .from_statsmodels import read_specification, validate_same_estimates
lazy from .glm import BayesianGLM
lazy from .model_sets import average_listed_models, build_hypothesis_set, build_weighted_model_set
lazy from .subsets import average_subsets


class Model(Storable):
    """The base class of `BayesianOLS` and `BayesianGLSCov`: data, a prior and an error structure."""

    _specification: Specification

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        model = super().__new__(cls)
        # This method sees the real caller, however a subclass forwards __init__. `_capture_formula`
        # removes the entry. pickle and copy pass no arguments and do not call __init__.
        if arguments or options:
            vars(model)["_pending_call"] = (get_caller_scope(1), [*arguments, *options.values()])
        return model

    def _capture_formula(self, formula: Any, init_caller: FrameType) -> Any:
        """Return a formula string as a `Formula` with its variables; return anything else as it is.

        `init_caller` is the frame that called `__init__`: the user's, or a subclass's `__init__`.
        Its locals come first. Its globals precede the user's scope only if it wrote the formula.
        """
        user_scope, arguments = vars(self).pop("_pending_call", ({}, []))
        if not isinstance(formula, str):
            return formula
        outer_scopes = [init_caller.f_globals, user_scope]
        if any(argument is formula for argument in arguments):
            outer_scopes.reverse()
        return Formula.capture(formula, ChainMap(init_caller.f_locals, *outer_scopes))

    def _initialize(
        self, formula: Any, data: Any, prior: Any, structure: ErrorStructure, **roles: Any
    ) -> None:
        """Build the specification from a `Formula` and a table, or from a response and regressors."""
        prior = validate_prior(prior)
        structure = attach_response(structure, roles.pop("response"), prior)
        regressors: Regressors
        if isinstance(formula, Formula):
            dataset = Dataset(data, True, **roles)
            regressors = FormulaRegressors(formula, dataset)
        else:
            dataset = Dataset(build_table(formula, data), True, **roles)
            regressors = ColumnRegressors(dataset)
        row_mask = find_common_rows([regressors], structure.find_complete_rows(dataset))
        design = build_design(regressors, row_mask)
        prior.validate_names(design.names)
        self._bind_specification(structure.bind(design), prior)

    def _bind_specification(self, bound_errors: BoundErrorStructure, prior: Prior) -> None:
        likelihood = build_likelihood(bound_errors, prior)
        self._specification = Specification(bound_errors, prior, likelihood=likelihood)
        validate_nickell_bias(self._specification)

    @classmethod
    def _from_specification(cls, specification: Specification) -> Self:
        model = cls.__new__(cls)
        model._bind_specification(specification.bound_errors, specification.prior)
        return model

    @classmethod
    def from_formula(cls, formula: str, data: Any, subset: Any = None, **options: Any) -> Self:
        """Create a model from a formula. This is the constructor under its statsmodels name.

        Parameters
        ----------
        formula : str
            A patsy formula, such as "y ~ x1 + x2".
        data : table
            A pandas, polars or pyarrow table, or a dict of columns.
        subset : array of bool, or index labels, optional
            The rows to fit; by default all.
        **options
            The other arguments of the constructor, such as `prior` and `weights`.

        Returns
        -------
        BayesianOLS or BayesianGLSCov
            A model of the class on which this is called.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> smb.BayesianOLS.from_formula("STACKLOSS ~ AIRFLOW", data).exog_names
        ['Intercept', 'AIRFLOW']
        """
        return cls(Formula.capture(formula, get_caller_scope(1)), data, subset=subset, **options)

    @property
    def _design(self) -> Design:
        return self._specification.design

    @property
    def prior(self) -> Prior:
        """The prior on the coefficients."""
        return self._specification.prior

    @property
    def response(self) -> BoxCox | None:
        """The transformation of the response that is estimated, if there is one."""
        return self._specification.bound_errors.response

    @property
    def formula(self) -> str:
        """The formula; for a model built from arrays, one that lists their columns."""
        return self._design.text

    @property
    def endog(self) -> Array:
        """The response on the rows used."""
        return self._design.columns[:, -1].copy()

    @property
    def exog(self) -> Array:
        """The regressors on the rows used, with a column for each coefficient."""
        return self._design.columns[:, :-1].copy()

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._design.response

    @property
    def exog_names(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._design.names)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._design.nobs

    def _build_default_specification(self) -> Specification:
        """Return the specification that `fit()` uses when it has no arguments."""
        return self._specification

    def _build_constrained_specification(self, hypothesis: Any) -> Specification:
        parsed = self._specification.bound_errors.namespace.parse_hypothesis(hypothesis)
        return replace(self._specification, hypotheses=(parsed,))

    @record_call
    def model_average(self, *, model_prior: Any = None, **options: Any) -> ModelAverage:
        """Average over all subsets of the terms, weighting each by its posterior probability.

        A factor or a spline enters or leaves with all of its columns. The model need not be
        fitted first, so there may be more candidate terms than rows.

        Parameters
        ----------
        model_prior : model prior, function or dict, optional
            The prior probability of each subset. The default, `BetaBinomial(1, 1)`, makes every
            number of optional terms equally likely. It is renormalised over the models that the
            options allow. A dict maps formulas to probabilities, and a function maps a tuple of
            term names to an unnormalised probability.
        **options
            Any of the following.

            keep : list of terms, optional
                These terms are in every model. The default prior does not shrink them; other
                priors do.
            together : list of lists of terms, optional
                The terms of each list enter and leave together, and count as one.
            heredity : bool, default True
                Whether an interaction needs its main effects, and `I(x ** 2)` needs `x`. Even if
                False, a term needs those that it is coded against: for a factor, `f:x` needs `x`.
            max_size : int, optional
                The maximum number of optional terms in a model. By default there is none, unless
                the candidates outnumber the rows: then it is what the rows can support.
            cov : list of error structures, optional
                Average over these as well, by default with equal prior probabilities.
            method : {"auto", "enumerate", "sample"}, default "auto"
                Whether to evaluate every subset that matters, or to sample subsets by Markov chain
                Monte Carlo. "auto" chooses whichever should be faster.
            tol : float, default 0.005
                Sampling stops when no inclusion probability has a larger Monte Carlo error.
                An enumeration that skips subsets proves an error of at most min(tol, 1e-4), or
                of at most `tol` if that would exceed its time limit.
            max_steps : int, default 20,000,000
                The maximum number of sampling steps, summed over all chains.
            seed : int or numpy.random.Generator, default 0
                The seed of the sampler.
            executor : concurrent.futures.Executor, optional
                Runs the search in parallel, with the same result. By default threads are used.

        Returns
        -------
        ModelAverage
            The probability of each model and each term, and the averaged estimates.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> model.model_average().best_model().model.exog_names
        ['Intercept', 'AIRFLOW', 'WATERTEMP']
        """
        return self._average_models(self._build_default_specification(), None, model_prior, options)

    # The next two methods implement `results.regression.RegressionModel`.

    def _average_models(
        self, specification: Specification, others: Any, model_prior: Any, options: dict[str, Any]
    ) -> ModelAverage:
        if others is None:
            return average_subsets(specification, build_result, model_prior=model_prior, **options)
        return average_listed_models(specification, others, model_prior, options, build_result)

    def _compare_hypotheses(
        self, specification: Specification, hypotheses: Any, complement: bool, model_prior: Any
    ) -> Comparison:
        return Comparison(
            build_hypothesis_set(specification, hypotheses, complement, model_prior, build_result)
        )

    def _compare_lags(
        self, specification: Specification, variables: Any, model_prior: Any
    ) -> Comparison:
        models = build_lag_models(specification, variables)
        return Comparison(
            build_weighted_model_set([*models.values()], [*models], model_prior, build_result)
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._specification.label}; {self.nobs} rows>"


class BayesianOLS(Model):
    """Linear regression with independent errors: normal with variance sigma², or Student t.

    For correlated errors, or variances that must be estimated, use `BayesianGLSCov`.

    Parameters
    ----------
    formula : str or array
        A patsy formula, such as "y ~ x1 + np.log(x2)". It can use the columns of `data`, the
        caller's variables, `np`, `lag(x, k=1)` and `diff(x, k=1)`. "y ~ ." means all other
        columns. An array is taken as the response, like `endog`.
    data : table or array
        A pandas, polars or pyarrow table, or a dict of columns. If `formula` is an array, these
        are the regressors, like `exog`.
    prior : Prior, optional
        The prior on the coefficients. Under the default, `Reference()`, estimates use a flat
        prior, and each Bayes factor gives the tested coefficients a Cauchy (Zellner-Siow) prior.
    errors : StudentT, optional
        Heavy-tailed errors, under which outliers in the response have little influence. By default
        the errors are normal.
    weights : column name or array, optional
        The error variance of a row is proportional to 1/weight. A row of weight zero is dropped.
        By default every weight is 1.
    subset : array of bool, or index labels, optional
        The rows to fit; by default all. `lag` and `diff` see the rows outside it, but `center`,
        splines and factor levels do not.
    time : column name or array, optional
        The time of each row, which `lag`, `diff` and serially correlated errors follow. By
        default it is the index if that holds dates, and otherwise the row order.
    freq : pandas frequency, number or "observed", optional
        The length of one period. By default it is inferred from the times. With "observed",
        successive times are successive periods.
    entity : column name or array, optional
        In a panel, the firm, country or other unit of each row. Lags and serial correlation stay
        within an entity. By default a two-level index is read as entity and time.
    absorb : column name, or a list of two, optional
        Factors with fixed effects: each level has its own intercept, which has a flat prior, is
        in every model and is not reported. Columns that these effects explain are left out.
    missing : {"drop", "raise"}, default "drop"
        Whether a row with a missing value is dropped, or raises ValueError.
    response : BoxCox, optional
        Estimate a power of the response, `error_params["lambda"]`. By default it is not transformed.
    endog : array, optional
        The response, in place of `formula`.
    exog : array, optional
        The regressors, in place of `data`. As in statsmodels, no constant is added.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()
    >>> round(res.bayes_factor("ACIDCONC = 0").bf01, 2)
    3.82
    """

    # The defaults of `fit` for (cov_type, cov_kwds, use_t), which `from_results` replaces.
    _covariance: tuple[str, Any, bool | None] = ("nonrobust", None, None)

    def __init__(
        self,
        formula: Any = None,
        data: Any = None,
        *,
        prior: Prior | None = None,
        errors: StudentT | None = None,
        weights: Any = None,
        subset: Any = None,
        time: Any = None,
        freq: Any = None,
        entity: Any = None,
        absorb: Any = None,
        missing: str = "drop",
        response: BoxCox | None = None,
        endog: Any = None,
        exog: Any = None,
    ) -> None:
        self._initialize(
            self._capture_formula(endog if formula is None else formula, sys._getframe(1)),
            exog if data is None else data,
            prior,
            validate_errors(errors),
            weights=weights,
            subset=subset,
            time=time,
            freq=freq,
            entity=entity,
            absorb=absorb,
            missing=missing,
            response=response,
        )

    @classmethod
    def from_results(cls, fit: Any, *, prior: Prior | None = None) -> BayesianOLS:
        """Create the model of a fitted statsmodels OLS or WLS.

        Parameters
        ----------
        fit : statsmodels regression results
            The result of `OLS(...).fit()` or `WLS(...).fit()`, from a formula or from arrays.
        prior : Prior, optional
            The prior on the coefficients. Under the default, `Reference()`, estimates use a flat
            prior, and each Bayes factor gives the tested coefficients a Cauchy (Zellner-Siow) prior.

        Returns
        -------
        BayesianOLS
            A model with the same rows, columns and weights. Its `fit()` uses the same `cov_type`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> import statsmodels.formula.api as smf
        >>> ols = smf.ols("STACKLOSS ~ AIRFLOW", data).fit(cov_type="HC1")
        >>> smb.BayesianOLS.from_results(ols).fit().cov_type
        'HC1'
        """
        design, covariance = read_specification(fit, get_caller_scope(1))
        model = cls._from_specification(Specification(IID().bind(design), validate_prior(prior)))
        model._specification.prior.validate_names(design.names)
        validate_same_estimates(model._specification, fit)
        model._covariance = covariance
        return model

    def _build_likelihood(
        self, cov_type: str | None = None, cov_kwds: Any = None, use_t: bool | None = None
    ) -> Likelihood:
        if cov_type is None:
            cov_type, default_cov_kwds, default_use_t = self._covariance
            cov_kwds = cov_kwds or default_cov_kwds
            use_t = default_use_t if use_t is None else use_t
        return build_likelihood(
            self._specification.bound_errors, self.prior, cov_type, cov_kwds, use_t
        )

    def _build_default_specification(self) -> Specification:
        return replace(self._specification, likelihood=self._build_likelihood())

    def fit(
        self, cov_type: str | None = None, cov_kwds: Any = None, use_t: bool | None = None
    ) -> BayesianOLSResults:
        """Compute the posterior.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "hac-groupsum", "cluster"}, optional
            The covariance of the estimates, as in statsmodels. "HC0" to "HC3" allow for unequal
            variances, "HAC" also for serial correlation, "hac-groupsum" (Driscoll-Kraay) also for
            shocks to all entities, and "cluster" for correlation within groups. The classical
            figures are statsmodels'. The posterior and Bayes factors are approximate, and are
            corrected for few or unequal clusters. The default is "nonrobust", or after
            `from_results` that of the statsmodels fit.
        cov_kwds : dict, optional
            The options of `cov_type`, as in statsmodels: "HAC" and "hac-groupsum" need `maxlags`,
            and "cluster" needs `groups`, which may be one or two column names. The first two
            respect the gaps between times unless `keep_gaps` is False.
        use_t : bool, optional
            Whether robust p-values use Student's t distribution. As in statsmodels, the default
            is the normal distribution.

        Returns
        -------
        BayesianOLSResults
            The posterior and the least-squares fit, with methods for tests and predictions.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> round(float(model.fit().params["AIRFLOW"]), 3)
        0.716
        """
        likelihood = self._build_likelihood(cov_type, cov_kwds, use_t)
        return BayesianOLSResults(self, replace(self._specification, likelihood=likelihood))

    def fit_constrained(
        self,
        hypothesis: Any,
        cov_type: str | None = None,
        cov_kwds: Any = None,
        use_t: bool | None = None,
    ) -> BayesianOLSResults:
        """Compute the posterior under linear equalities or inequalities.

        Parameters
        ----------
        hypothesis : str or (R, q)
            The constraints, such as "a + b = 1" or "-1 < lag(y) < 1". A matrix R and a vector q
            mean R @ coefficients = q.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "hac-groupsum", "cluster"}, optional
            The covariance of the estimates, as in statsmodels. "HC0" to "HC3" allow for unequal
            variances, "HAC" also for serial correlation, "hac-groupsum" (Driscoll-Kraay) also for
            shocks to all entities, and "cluster" for correlation within groups. The classical
            figures are statsmodels'. The posterior and Bayes factors are approximate, and are
            corrected for few or unequal clusters. The default is "nonrobust", or after
            `from_results` that of the statsmodels fit.
        cov_kwds : dict, optional
            The options of `cov_type`, as in statsmodels: "HAC" and "hac-groupsum" need `maxlags`,
            and "cluster" needs `groups`, which may be one or two column names. The first two
            respect the gaps between times unless `keep_gaps` is False.
        use_t : bool, optional
            Whether robust p-values use Student's t distribution. As in statsmodels, the default
            is the normal distribution.

        Returns
        -------
        BayesianOLSResults
            The constrained posterior. Its classical figures impose the equalities only.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> res = model.fit_constrained("AIRFLOW + WATERTEMP = 2")
        >>> round(float(res.params["AIRFLOW"] + res.params["WATERTEMP"]), 3)
        2.0
        """
        specification = self._build_constrained_specification(hypothesis)
        likelihood = self._build_likelihood(cov_type, cov_kwds, use_t)
        return BayesianOLSResults(self, replace(specification, likelihood=likelihood))


class BayesianGLSCov(Model):
    """Linear regression with correlated errors or unequal variances.

    The errors are normal with covariance sigma² V(eta). The error structure defines the matrix V
    and its parameters eta, such as an autocorrelation. Every posterior and Bayes factor averages
    over eta, and so includes the uncertainty about it.

    Parameters
    ----------
    formula : str or array
        A patsy formula, such as "y ~ x1 + np.log(x2)". It can use the columns of `data`, the
        caller's variables, `np`, `lag(x, k=1)` and `diff(x, k=1)`. "y ~ ." means all other
        columns. An array is taken as the response, like `endog`.
    data : table or array
        A pandas, polars or pyarrow table, or a dict of columns. If `formula` is an array, these
        are the regressors, like `exog`.
    cov : ErrorStructure
        The form of V: `AR`, `MA`, `ARMA`, `SeasonalAR`, `Groupwise`, `Multiplicative`,
        `Equicorrelated`, `Custom` or `IID`.
    prior : Prior, optional
        The prior on the coefficients. Under the default, `Reference()`, estimates use a flat
        prior, and each Bayes factor gives the tested coefficients a Cauchy (Zellner-Siow) prior.
    weights : column name or array, optional
        The error variance of a row is proportional to 1/weight. A row of weight zero is dropped.
        By default every weight is 1.
    subset : array of bool, or index labels, optional
        The rows to fit; by default all. `lag` and `diff` see the rows outside it, but `center`,
        splines and factor levels do not.
    time : column name or array, optional
        The time of each row, which `lag`, `diff` and serially correlated errors follow. By
        default it is the index if that holds dates, and otherwise the row order.
    freq : pandas frequency, number or "observed", optional
        The length of one period. By default it is inferred from the times. With "observed",
        successive times are successive periods.
    entity : column name or array, optional
        In a panel, the firm, country or other unit of each row. Lags and serial correlation stay
        within an entity. By default a two-level index is read as entity and time.
    absorb : column name, or a list of two, optional
        Factors with fixed effects: each level has its own intercept, which has a flat prior, is
        in every model and is not reported. Columns that these effects explain are left out.
    missing : {"drop", "raise"}, default "drop"
        Whether a row with a missing value is dropped, or raises ValueError.
    response : BoxCox, optional
        Estimate a power of the response, `error_params["lambda"]`. By default it is not transformed.
    endog : array, optional
        The response, in place of `formula`.
    exog : array, optional
        The regressors, in place of `data`. As in statsmodels, no constant is added.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import macrodata
    >>> data = macrodata.load_pandas().data
    >>> formula = "diff(np.log(realinv)) ~ diff(np.log(realgdp))"
    >>> res = smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit()
    >>> round(float(res.error_params["ar.L1"]), 3)
    -0.101
    """

    def __init__(
        self,
        formula: Any = None,
        data: Any = None,
        *,
        cov: ErrorStructure,
        prior: Prior | None = None,
        weights: Any = None,
        subset: Any = None,
        time: Any = None,
        freq: Any = None,
        entity: Any = None,
        absorb: Any = None,
        missing: str = "drop",
        response: BoxCox | None = None,
        endog: Any = None,
        exog: Any = None,
    ) -> None:
        self._initialize(
            self._capture_formula(endog if formula is None else formula, sys._getframe(1)),
            exog if data is None else data,
            prior,
            validate_structure(cov),
            weights=weights,
            subset=subset,
            time=time,
            freq=freq,
            entity=entity,
            absorb=absorb,
            missing=missing,
            response=response,
        )

    @property
    def cov(self) -> ErrorStructure:
        """The error structure."""
        return self._specification.bound_errors.covariance_errors.structure

    def fit(self) -> BayesianGLSCovResults:
        """Compute the posterior.

        Up to three error parameters are integrated by quadrature, and up to 50 by sampling.

        Returns
        -------
        BayesianGLSCovResults
            The posterior and the classical GLS fit, with methods for tests and predictions.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import macrodata
        >>> data = macrodata.load_pandas().data
        >>> formula = "diff(np.log(realinv)) ~ diff(np.log(realgdp))"
        >>> res = smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit()
        >>> res.error_params.index.tolist()
        ['ar.L1']
        """
        return BayesianGLSCovResults(self, self._specification)

    def fit_constrained(self, hypothesis: Any) -> BayesianGLSCovResults:
        """Compute the posterior under linear equalities or inequalities.

        Parameters
        ----------
        hypothesis : str or (R, q)
            The constraints on coefficients and error parameters, such as "a + b = 1" or
            "ar.L1 > 0". A matrix R and a vector q mean R @ coefficients = q.

        Returns
        -------
        BayesianGLSCovResults
            The constrained posterior. Its classical figures impose the equalities only.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import macrodata
        >>> data = macrodata.load_pandas().data
        >>> formula = "diff(np.log(realinv)) ~ diff(np.log(realgdp))"
        >>> res = smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit_constrained("ar.L1 > 0")
        >>> round(float(res.error_params["ar.L1"]), 2)
        0.03
        """
        return BayesianGLSCovResults(self, self._build_constrained_specification(hypothesis))


def build_result(specification: Specification) -> RegressionResult:
    """Fit a specification, with the model and result classes that suit its error structure."""
    specification = specification.detach_parent()
    if specification.design.nickell_bias:  # A comparison may have dropped the correction.
        likelihood = specification.likelihood.with_lag_correction(True)
        specification = replace(specification, likelihood=likelihood)
    if isinstance(specification.bound_errors.structure, GLMResponse):
        return BayesianGLMResults(BayesianGLM._from_specification(specification), specification)
    if not (specification.error_label and specification.likelihood.is_normal):
        return BayesianOLSResults(BayesianOLS._from_specification(specification), specification)
    return BayesianGLSCovResults(BayesianGLSCov._from_specification(specification), specification)
