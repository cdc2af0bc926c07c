"""The package's top-level functions."""

from collections.abc import Sequence
from typing import Any

from ..comparison.rivals import find_specification
from ..data.formulas.formula import Formula, get_caller_scope
from ..inference.model_set import fit_specification
from ..priors.base import Prior
from ..priors.model_priors import wrap_functions
from ..results.base import Call, record_call
from .arguments import (
    validate_prior,
)
from .common_rows import specify_glms, specify_linear_models
from .model import build_result
from .model_sets import build_weighted_model_set, split_labels
lazy from ..results.comparison import Comparison
lazy from ..results.power import PowerStudy
lazy from ..results.side_by_side import SideBySide, build_columns


def compare(
    models: Any, *, data: Any = None, model_prior: Any = None, **options: Any
) -> Comparison:
    """Compute the posterior probabilities of several models of one response.

    The models may transform it differently, as "y ~ x" and "np.log(y) ~ x" do. Each transformation
    must be pointwise and strictly monotone, and the result is free of the response's units.

    Parameters
    ----------
    models : list, or dict by label
        Two or more fitted results, or two or more formulas. Formulas are fitted on the rows that
        all of them can use, which must be at least half of the rows that any of them can use.
    data : table, optional
        The data for the formulas. Leave it out with fitted results.
    model_prior : model prior, function, list or dict, optional
        The probability of each model before seeing the data: a list in the order of `models`, or
        a dict by label. The default, `Uniform()`, makes them equal.
    **options
        For formulas only: `prior`, `cov`, `weights`, `subset`, `time`, `freq`, `entity`, `absorb`,
        `missing` and `response`, as in `BayesianGLSCov`. Or, for a robust covariance, `cov_type`,
        `cov_kwds` and `use_t`, as in `BayesianOLS.fit`. Or `errors`, as in `BayesianOLS`. By
        default the errors are independent and normal. With `family`, the options are those of
        `BayesianGLM` and its `fit`.

    Returns
    -------
    Comparison
        The posterior probability of each model, and the Bayes factors between them.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> formulas = ["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ AIRFLOW + WATERTEMP"]
    >>> print(smb.compare(formulas, data=stackloss.load_pandas().data).decide())
    STACKLOSS ~ AIRFLOW + WATERTEMP
    """
    labels, items = split_labels(models, "models")
    if items and all(isinstance(item, str) for item in items) and data is not None:
        scope = get_caller_scope(1)
        formulas = [Formula.capture(item, scope) for item in items]
        specify = specify_glms if "family" in options else specify_linear_models
        specifications = specify(formulas, data, **options)
    else:
        specifications = list(filter(None, map(find_specification, items)))
        if options and data is None and len(specifications) == len(items):
            raise TypeError(
                f"compare takes {next(iter(options))!r} only with formulas and data; fitted "
                "results bring their own settings."
            )
        if len(specifications) < len(items) or data is not None:
            raise ValueError(
                "compare takes either fitted results alone, or formulas together with data=."
            )
    specifications = list(map(fit_specification, specifications))
    model_prior = wrap_functions(model_prior)
    comparison = Comparison(
        build_weighted_model_set(specifications, labels, model_prior, build_result)
    )
    labelled_models = dict(zip(comparison.probabilities.index, specifications))
    comparison._call = Call("compare", False, (labelled_models,), {"model_prior": model_prior})
    return comparison


@record_call
def power_study(
    coefficients: Any,
    nobs: Any,
    *,
    reps: int = 10_000,
    prior: Prior | None = None,
    seed: Any = 0,
    correlation: Any = 0.0,
    sigma: float = 1.0,
    threshold: float = 1.0,
    alpha: float = 0.05,
) -> PowerStudy:
    """Simulate how often the Bayes factor and the t test reject that a coefficient is zero.

    This is the experiment of Ojo (2021). For a nonzero coefficient the rejection rate is the
    power; for a zero coefficient it is the rate of false positives.

    Parameters
    ----------
    coefficients : sequence, or mapping by name
        The true values, with the intercept first. In a mapping the intercept is named
        "Intercept", and is 0 if it is left out.
    nobs : int or sequence of int
        The sample sizes to simulate.
    reps : int, default 10,000
        The number of data sets at each sample size, each with new regressors and errors.
    prior : Prior, optional
        The prior on the coefficients. Under the default, `Reference()`, estimates use a flat
        prior, and each Bayes factor gives the tested coefficients a Cauchy (Zellner-Siow) prior.
    seed : int or numpy.random.Generator, default 0
        The seed of the simulation.
    correlation : float or matrix, default 0.0
        The correlation between each pair of regressors, which are standard normal. A matrix may
        be any covariance matrix.
    sigma : float, default 1.0
        The standard deviation of the normal errors.
    threshold : float, default 1.0
        The Bayes factor rejects zero when BF10 > `threshold`.
    alpha : float, default 0.05
        The t test rejects zero when its p-value < `alpha`.

    Returns
    -------
    PowerStudy
        The rejection rates of both tests, by sample size and coefficient.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> study = smb.power_study([0.1, 0.4, 0.0], [30, 1000], reps=20_000)
    >>> bool(study.bayes_factor.loc[1000, "x2"] < 0.01)
    True
    """
    return PowerStudy(
        coefficients, nobs, reps, validate_prior(prior), seed, correlation, sigma, threshold, alpha
    )


def summary_col(results: Any, model_names: Sequence[str] | None = None) -> SideBySide:
    """Tabulate several fits side by side, with p-values, Bayes factors and model probabilities.

    Parameters
    ----------
    results : list, or dict by label
        Fitted results and model averages of this package, and results of statsmodels.
    model_names : list of str, optional
        A different heading for each fit. By default the dict's labels, or else (1), (2), ...

    Returns
    -------
    SideBySide
        A table with a column for each fit, which prints as text and exports to other formats.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> small = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
    >>> large = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> table = smb.summary_col([small, large], model_names=["Small", "Large"])
    >>> "WATERTEMP" in table.summary().as_text()
    True
    """
    labels, fits = split_labels(results, "results")
    default_labels = [f"({index + 1})" for index in range(len(fits))]
    labels = list(map(str, model_names or labels or default_labels))
    if not fits or len(set(labels)) != len(fits) or len(labels) != len(fits):
        raise ValueError(
            "summary_col needs at least one fit, and a different name for each; there are "
            f"{len(fits)} fits and the names {labels}."
        )
    columns = dict(zip(labels, build_columns(fits)))
    table = SideBySide(columns)
    table._call = Call("summary_col", False, (columns,), {})
    return table
