"""Leave-one-out densities from a posterior that is sampled, or that mixes many models.

The reciprocal of a row's density given the others is the posterior mean of the components'
reciprocals (Gelfand and Dey 1994). The prior stays that of the whole sample.
"""

from collections.abc import Sequence

import numpy as np

from ..data.joining import find_row_order
from ..inference.posterior import NodePosterior
from ..numerics import student
from ..numerics.arrays import Array, log, log_sum_exp
from ..numerics.marginals import Marginals
from ..prediction.predictive import NewRowsPredictive
from .folds import Folds
from .scores import ERROR_MULTIPLE, Scores, compute_log_slopes, delete_rows

# A row is refitted if reweighting divides the effective number of components by more than this.
MAX_INEFFICIENCY = 10
# A component with a larger weight is enumerated, and not sampled.
MAX_SAMPLED_WEIGHT = 2e-3


def _compute_component_densities(
    nodes: NodePosterior, rows: Array, means: Marginals, observations: Marginals, is_mixed: bool
) -> Array:
    """Compute the log densities (rows, components) of `rows` given the others."""
    errors, df = nodes.bound_errors, nodes.mixture.df
    values = nodes.values.repeat(nodes.mixture.s2.shape[1], axis=0)
    y = errors.design.columns[rows, -1:]
    if errors.power_family is not None:
        y = errors.power_family.transform(y, errors.get_powers(values))
    variances = observations.scale**2 - means.scale**2
    sds = np.sqrt(variances)
    t_values, scales = delete_rows((y - means.location) / sds, means.scale**2 / variances, df)
    # A draw of all the parameters has df = inf, and then the errors' own tails.
    dfs = observations.df - np.isfinite(df)
    log_densities = student.compute_log_density(t_values**2, dfs) - np.log(scales * sds)
    log_slopes = compute_log_slopes(errors, values, is_mixed, rows)
    return log_densities if log_slopes is None else log_densities + log_slopes.T


def compute_reweighted_scores(
    parts: Sequence[NodePosterior], folds: Folds, is_mixed: bool
) -> Scores:
    """Score rows with independent errors. The result is NaN where reweighting is unreliable."""
    predictive = NewRowsPredictive(parts, None)
    first_design = parts[0].bound_errors.design
    codes = folds.codes[find_row_order(first_design, folds.design)]
    scores = Scores.from_folds(folds, is_mixed)
    batches = zip(
        predictive.iterate_model_marginals(False), predictive.iterate_model_marginals(True)
    )
    for (rows, means), (_, observations) in batches:
        weights = np.concatenate([marginals.weights for _, marginals in means])
        with np.errstate(all="ignore"):
            log_densities = [
                _compute_component_densities(nodes, rows, mean, observation, is_mixed)
                for (nodes, mean), (_, observation) in zip(means, observations)
            ]
            log_reciprocals = -np.hstack(log_densities)
            log_means = log_sum_exp(log(weights) + log_reciprocals)
            ratios = np.exp((log_reciprocals - log_means[:, None]).clip(max=300))
        is_reliable = ratios**2 @ weights < MAX_INEFFICIENCY
        reliable_rows = rows[is_reliable]
        reliable_codes = codes[reliable_rows]
        scores.log_densities[reliable_codes] = -log_means[is_reliable]
        variances = (ratios[is_reliable] - 1) ** 2 @ (weights * (weights < MAX_SAMPLED_WEIGHT)) ** 2
        scores.error = max(scores.error, ERROR_MULTIPLE * np.sqrt(variances.max(initial=0)))
    return scores
