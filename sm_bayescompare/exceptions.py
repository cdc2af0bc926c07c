"""The errors for results that do not exist."""

from collections.abc import Callable
from typing import Any


class UndefinedResultError(ValueError):
    """The arguments are valid, but the requested figure does not exist for this model or sample.

    Tables show NaN for such a figure. Every other exception propagates, so that no bug is hidden.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=smb.GPrior()).fit()
    >>> try:
    ...     results.bayes_factor("Intercept = 0")
    ... except smb.UndefinedResultError:
    ...     print("A flat intercept has no Bayes factor.")
    A flat intercept has no Bayes factor.
    """


class UntestableError(UndefinedResultError):
    """What is tested has no robust covariance, or no posterior. A table's note gives `cause`."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def build_missing_method_error(
    instance: object, method: Callable[..., Any], purpose: str
) -> UndefinedResultError:
    """Return the error for an optional interface method that `instance` does not override."""
    return UndefinedResultError(
        f"{purpose} needs the method {method.__name__}(), which {type(instance).__name__} does not "
        "implement. Add it to that class."
    )
