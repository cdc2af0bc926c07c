"""The Bayes factor of each coefficient against zero."""

import numpy as np

from ..exceptions import UndefinedResultError, UntestableError
from ..inference.coefficient_evidence import CoefficientEvidence
from ..inference.model_set import ModelSet
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..progress import create_progress_bar


def compute_log_bf_against_zero(
    specification: Specification, indices: list[int]
) -> tuple[float, float, str]:
    """Return log BF10 against these coefficients being 0, its error, and why it is untestable.

    It is NaN if it is undefined.
    """
    try:
        restricted = specification.restrict_to_zero(indices, "the tested coefficients = 0")
        model_set = ModelSet([specification, restricted])
        log_h1, log_h0 = model_set.log_evidences
    except UntestableError as error:
        return np.nan, 0.0, error.cause
    except UndefinedResultError:
        return np.nan, 0.0, ""
    return float(log_h1 - log_h0), model_set.numerical_error, ""


def compute_coefficient_log_bfs(
    specification: Specification, fit: PosteriorFit
) -> tuple[Array, Array]:
    """Return each coefficient's log BF10 and its error, by a closed form or else a new integral."""
    evidence = None
    if not specification.hypotheses:
        evidence = specification.likelihood.compute_coefficient_evidence(specification, fit)
    if evidence is None:
        size = specification.design.column_count
        is_fixed = ~specification.restriction.space.basis.any(axis=1)
        evidence = CoefficientEvidence(np.full(size, np.nan), np.zeros(size), is_fixed)
    log_bf10, errors, is_computed = evidence
    if remaining_indices := np.flatnonzero(~is_computed).tolist():
        with create_progress_bar(len(remaining_indices), "coefficient") as progress_bar:
            for index in remaining_indices:
                log_bf10[index], errors[index], _ = compute_log_bf_against_zero(
                    specification, [index]
                )
                progress_bar.update()
    return log_bf10, errors
