"""Statistics of one fitted model: the error parameters' spread, and the tests that its summary reports."""

from typing import NamedTuple

import numpy as np

from ..exceptions import UndefinedResultError, UntestableError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.posterior import NodePosterior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from .model_pair import ModelPair


def compute_error_sds(nodes: NodePosterior) -> Array:
    """Return the posterior standard deviation of each error parameter."""
    deviations = nodes.error_parameters - nodes.weights @ nodes.error_parameters
    return np.sqrt(nodes.weights @ deviations**2)


class SlopesTest(NamedTuple):
    """The test that all slopes are 0. Without a Bayes factor, `cause` may say why."""

    statistic: float = np.nan
    pvalue: float = np.nan
    log_bf10: float = np.nan
    cause: str = ""


def compute_slopes_test(specification: Specification) -> SlopesTest:
    """Compute the F test and the Bayes factor against all slopes being 0."""
    slope_rows = specification.design.slope_rows
    if not len(slope_rows):
        return SlopesTest()
    rows = np.pad(slope_rows, ((0, 0), (0, len(specification.bound_errors.names))))
    hypothesis = Hypothesis.from_constraints("all slopes = 0", rows, np.zeros(len(rows)))
    model_pair = ModelPair.from_argument(specification, hypothesis)
    try:
        test = model_pair.classical_test
        return SlopesTest(test.statistic, test.pvalue, model_pair.log_bf10)
    except UntestableError as error:
        return SlopesTest(test.statistic, test.pvalue, cause=error.cause)
    except UndefinedResultError:
        return SlopesTest()  # a constraint contradicts the hypothesis
