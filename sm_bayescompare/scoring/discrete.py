"""Scores of binary outcomes and counts."""

from collections.abc import Sequence

import numpy as np

from ..data.joining import find_row_order
from ..glm.draws import compute_effective_count
from ..glm.predictive import GLMPredictive
from ..inference.posterior import NodePosterior
from ..numerics.arrays import log, log_sum_exp
from .folds import Folds
from .reweighting import MAX_INEFFICIENCY
from .scores import ERROR_MULTIPLE, Scores


def compute_discrete_scores(parts: Sequence[NodePosterior], folds: Folds) -> Scores:
    """Score each row by reweighting the draws. The result is NaN where that is unreliable."""
    predictive, scores = GLMPredictive(parts, None), Scores.from_folds(folds, False)
    design = predictive.groups[0].response.design
    codes = folds.codes[find_row_order(design, folds.design)]
    draw_count = compute_effective_count(predictive.groups)
    for rows, mixture in predictive.iterate_marginals(True):
        log_reciprocals = -mixture.compute_point_log_masses(design.columns[rows, -1:])
        with np.errstate(all="ignore"):
            log_means = log_sum_exp(log(mixture.weights) + log_reciprocals)
            inefficiencies = np.exp(2 * (log_reciprocals - log_means[:, None])) @ mixture.weights
        is_reliable = inefficiencies < MAX_INEFFICIENCY
        scores.log_densities[codes[rows[is_reliable]]] = -log_means[is_reliable]
        variance = (inefficiencies[is_reliable].max(initial=1) - 1) / draw_count
        scores.error = max(scores.error, ERROR_MULTIPLE * np.sqrt(variance))
    return scores


def randomize_cdf_values(scores: Scores) -> None:
    """Move each cdf value to a seeded point of its jump, which is uniform if the model is right."""
    uniforms = np.random.default_rng(0).random(len(scores.cdf_values))
    scores.cdf_values = (scores.cdf_values - uniforms * np.exp(scores.log_densities)).clip(0, 1)
    scores.notes.append(
        "The response is discrete, so pit and coverage use a seeded random point within the cdf's "
        "jump at each observation."
    )
