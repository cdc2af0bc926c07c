"""The checks that every prior and error structure must pass, including those that users write."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .error_structures.arma.structures import AR
from .error_structures.base import ErrorStructure
from .exceptions import UndefinedResultError
from .models.functions import compare
from .models.model import BayesianGLSCov, BayesianOLS
from .numerics.factor import RFactor
from .numerics.subspace import Subspace
from .priors.base import BoundPrior, Prior, PriorContext

FORMULA = "y ~ a + b"
# The tolerance of identities that hold up to rounding and the quadrature over g.
TOLERANCE = 1e-6
# The tolerance of identities between separate integrals over error parameters.
INTEGRAL_TOLERANCE = 1e-2
# Central differences have an error of the order of the squared step.
DIFFERENCE_STEP = 0.01
DIFFERENCE_TOLERANCE = 1e-3

# Functions of a fit and its data that return a result with a summary.
QUERIES: dict[str, Callable[[Any, pd.DataFrame], Any]] = {
    "summary": lambda fit, data: fit,
    "bayes_factor": lambda fit, data: fit.bayes_factor("a + b = 1"),
    "inequality": lambda fit, data: fit.bayes_factor("b > 0"),
    "non_nested_formula": lambda fit, data: fit.bayes_factor("y ~ a + c"),
    "sddr": lambda fit, data: fit.sddr("b = 0"),
    "hpd_test": lambda fit, data: fit.hpd_test("b = 0"),
    "encompass": lambda fit, data: fit.encompass("y ~ a + c"),
    "contrast": lambda fit, data: fit.contrast("a - b"),
    "anova": lambda fit, data: fit.anova(),
    "information_criteria": lambda fit, data: fit.information_criteria(),
    "model_average": lambda fit, data: fit.model_average(),
    "sensitivity": lambda fit, data: fit.bayes_factor("b = 0").sensitivity([0.5, 1]),
    "sequential": lambda fit, data: fit.bayes_factor("b = 0").sequential([len(data) - 5]),
    "get_prediction": lambda fit, data: fit.get_prediction(data[:3]),
    "get_forecast": lambda fit, data: fit.get_forecast(3, data[-3:].drop(columns="y")),
}


def check_prior(prior: Prior) -> dict[str, str]:
    """Check that a prior is coherent, on a seeded regression of y on an intercept, a and b.

    The posterior weights must sum to 1 at each node, and the evidence must include `log|V|`. The
    posterior's means and variances must agree with the derivatives of the evidence in y. The
    Bayes factor must equal the Savage-Dickey ratio, the odds of `compare` and the summary's row.
    The order of the rows and pickling must not matter. Every method of the results must return a
    summary or raise `UndefinedResultError`.

    Parameters
    ----------
    prior : Prior
        A prior for coefficients named Intercept, a, b and c, or any subset of them.

    Returns
    -------
    dict of str to str
        The error message of each question or check that is undefined under this prior.

    Raises
    ------
    AssertionError
        If a check fails. The message names the check.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> smb.check_prior(smb.HyperG())
    {}
    """
    data = _simulate_data(pd.RangeIndex(48))
    undefined_messages: dict[str, str] = {}
    bound_errors = BayesianGLSCov(FORMULA, data, cov=AR(1))._specification.bound_errors
    factor = bound_errors.compute_factor(np.array([[0.0], [0.5]]))
    flat_count = int(prior.flat_part != "nothing")
    counts = (3 - flat_count,) * 3
    space = Subspace.from_dimension(3)
    context = PriorContext(bound_errors.design.names, space, flat_count, None, *counts)
    with _run_check("posterior_weights", undefined_messages):
        _assert_close(prior.bind(context).compute_posterior(factor).weights.sum(axis=1), 1.0)
    with _run_check("log_jacobian", undefined_messages):
        compute_log_evidence = prior.bind(context).compute_log_evidence
        shifted_factor = replace(factor, log_det=factor.log_det + 2)
        _assert_close(compute_log_evidence(shifted_factor), compute_log_evidence(factor) - 1)
    with _run_check("posterior_moments", undefined_messages):
        _check_moments(prior.bind(context), factor)
    return undefined_messages | _check_results(prior, None, data, is_exchangeable=True)


def _check_moments(bound_prior: BoundPrior, factor: RFactor) -> None:
    """Compare the posterior with the first two derivatives of the log evidence (Tweedie's formula).

    With factor.r = [[R, u], [0, e]], the log likelihood has the gradient -(u - R beta) / sigma² in
    u. Its posterior mean and variance give those derivatives, for any prior that ignores y.
    """
    posterior = bound_prior.compute_posterior(factor)
    r, u = factor.r[:, :-1, :-1], factor.r[:, None, :-1, -1]
    weights, precisions = posterior.weights[..., None], 1 / posterior.s2[..., None]
    scores = (posterior.compute_locations() @ r.mT - u) * precisions
    variances = posterior.spread**2 @ ((r @ posterior.root) ** 2).mT
    second_moments = (variances - 1) * precisions + (1 + 2 / posterior.df) * scores**2
    gradient = (weights * scores).sum(axis=1)
    curvature = (weights * second_moments).sum(axis=1) - gradient**2
    for index in range(r.shape[-1]):
        shift = np.zeros_like(factor.r)
        shift[:, index, -1] = DIFFERENCE_STEP
        lower, centre, upper = (
            bound_prior.compute_log_evidence(replace(factor, r=factor.r + sign * shift))
            for sign in (-1, 0, 1)
        )
        assert centre.shape == (len(r),), "compute_log_evidence must return the shape (nodes,)."
        first, second = (upper - lower) / 2, upper - 2 * centre + lower
        _assert_close(first / DIFFERENCE_STEP, gradient[:, index], DIFFERENCE_TOLERANCE)
        _assert_close(second / DIFFERENCE_STEP**2, curvature[:, index], DIFFERENCE_TOLERANCE)


def check_error_structure(
    structure: ErrorStructure, data: pd.DataFrame | None = None
) -> dict[str, str]:
    """Check that an error structure is coherent, on a seeded regression of y on a and b.

    The log determinant, the R factor, the variances and `is_diagonal` must agree with the dense V
    that `whiten` implies. The checks of the results are those of `check_prior`, except that the
    order of the rows may matter unless V is diagonal.

    Parameters
    ----------
    structure : ErrorStructure
        The structure to check.
    data : DataFrame, optional
        The columns that the structure reads, on some dozens of complete rows. Any of y, a, b, c,
        the positive `size` and the three-level `group` that it lacks are simulated. By default
        all are, on 48 rows.

    Returns
    -------
    dict of str to str
        The error message of each question or check that is undefined under this structure.

    Raises
    ------
    AssertionError
        If a check fails. The message names the check.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> smb.check_error_structure(smb.Multiplicative("~ size"))
    {}
    """
    data = pd.DataFrame(index=range(48)) if data is None else data
    data = data.join(_simulate_data(data.index).drop(columns=data.columns, errors="ignore"))
    bound_errors = BayesianGLSCov(FORMULA, data, cov=structure)._specification.bound_errors
    design = bound_errors.design
    points = np.random.default_rng(0).uniform(-1, 1, (3, len(bound_errors.parameters)))
    values = bound_errors.build_transform()(points)[0]
    undefined_messages: dict[str, str] = {}
    with _run_check("whiten", undefined_messages):
        whitener = bound_errors.whiten(values, np.eye(design.nobs))
        covariance = np.linalg.inv(whitener.mT @ whitener)
        whitened = whitener @ design.columns
        _assert_close(bound_errors.whiten(values, design.columns), whitened)
    with _run_check("log_determinant", undefined_messages):
        # Under a spatial lag, the response is filtered before it is whitened.
        filters = bound_errors.filter_response(values, np.eye(design.nobs))
        log_dets = np.linalg.slogdet(covariance)[1] - 2 * np.linalg.slogdet(filters)[1]
        whitened[..., -1] = whitener @ filters @ design.columns[:, -1]
        _assert_close(bound_errors.compute_factor(values).log_det, log_dets)
    with _run_check("factor", undefined_messages):
        r = bound_errors.compute_factor(values).r
        _assert_close(r.mT @ r, whitened.mT @ whitened)
    if not bound_errors.predicts_effects:  # whose variances are net of those effects
        with _run_check("variances", undefined_messages):
            variances = bound_errors.compute_variances(values, design.dataset)
            _assert_close(variances, covariance.diagonal(axis1=1, axis2=2))
    if bound_errors.is_diagonal:
        with _run_check("is_diagonal", undefined_messages):
            _assert_close(np.triu(covariance, 1), 0.0)
    is_exchangeable = bound_errors.is_diagonal and bool(structure.column_names)
    return undefined_messages | _check_results(None, structure, data, is_exchangeable)


def _check_results(
    prior: Prior | None, structure: ErrorStructure | None, data: pd.DataFrame, is_exchangeable: bool
) -> dict[str, str]:
    """Run the checks that use only the public interface, and return the refusals."""

    def fit_model(frame: pd.DataFrame, prior: Any, structure: Any) -> Any:
        if structure is None:
            return BayesianOLS(FORMULA, frame, prior=prior).fit()
        return BayesianGLSCov(FORMULA, frame, cov=structure).fit()

    undefined_messages: dict[str, str] = {}
    tolerance = TOLERANCE if structure is None else INTEGRAL_TOLERANCE
    fit = fit_model(data, prior, structure)
    estimators = {
        "summary_row": lambda: fit.log_bayes_factors["b"],
        "savage_dickey": lambda: fit.sddr("b = 0").log_bf10,
        "compare": lambda: _compute_log_odds(fit, fit.model.fit_constrained("b = 0")),
    }
    for name, compute_log_bf10 in estimators.items():
        with _run_check(name, undefined_messages):
            expected = fit.bayes_factor("b = 0").log_bf10
            _assert_close(compute_log_bf10(), expected, tolerance)
    if is_exchangeable:
        with _run_check("row_order", undefined_messages):
            shuffled = fit_model(data.sample(frac=1, random_state=0), prior, structure)
            _assert_close([shuffled.params, shuffled.bse], [fit.params, fit.bse], tolerance)
    with _run_check("pickle", undefined_messages):
        restored = fit_model(data, *pickle.loads(pickle.dumps((prior, structure))))
        _assert_close([restored.params, restored.bse], [fit.params, fit.bse])
    for name, query in QUERIES.items():
        with _run_check(name, undefined_messages):
            if " at 0x" in str(query(fit, data).summary()):
                raise AssertionError("The summary shows a memory address. Define __repr__.")
    return undefined_messages


def _compute_log_odds(first: Any, second: Any) -> float:
    probabilities = compare({"first": first, "second": second}).probabilities
    return np.log(probabilities["first"] / probabilities["second"])


@contextmanager
def _run_check(name: str, undefined_messages: dict[str, str]) -> Iterator[None]:
    """Record an undefined result in `undefined_messages`, and convert other errors to AssertionError."""
    try:
        yield
    except UndefinedResultError as error:
        undefined_messages[name] = str(error)
    except Exception as error:
        message = f"The check {name!r} failed with {type(error).__name__}: {error}"
        raise AssertionError(message) from error


def _assert_close(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    actual, expected = np.broadcast_arrays(actual, expected)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


def _simulate_data(index: pd.Index) -> pd.DataFrame:
    a, b, c, log_size, errors = np.random.default_rng(0).normal(size=(5, len(index)))
    columns = {"y": 1 + a / 2 + b / 4 + errors, "a": a, "b": b + a / 2, "c": c}
    groups = np.resize(["u", "v", "w"], len(index))
    return pd.DataFrame(columns | {"size": np.exp(log_size / 2), "group": groups}, index)
