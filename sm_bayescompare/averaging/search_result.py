"""The output of a search over subsets, in the design's coefficients."""

from dataclasses import dataclass

from ..numerics.arrays import Array


@dataclass(frozen=True)
class SearchResult:
    """Posterior summaries, which are saved with the average because a search can be slow.

    The fields not listed here are those of `ScaledSearchResult`.

    Attributes
    ----------
    method
        "enumerate" or "sample".
    groups
        The terms of each group.
    mean, covariance : (coefficients,) and (coefficients, coefficients)
        The coefficients' posterior moments, or None if they are those of `sampled_models`.
    `has_infinite_variance` : (coefficients,) or bool
        The variances that are infinite, whatever `covariance` says.
    `structure_probabilities`, `structure_mcse` : (structures,)
        The probability of each error structure, and its Monte Carlo standard error.
    `integration_error`
        The estimated error of the quadrature in the error parameters.
    `error_bound`
        An upper bound on the probability of the models that were skipped; NaN if sampled.
    `log_threshold`
        The threshold with which `SkippingEnumeration` evaluates the same models again.
    `sample_sigma2`, `sample_structure_indices` : (models,)
        Under SSVS, the sigma² and the structure index of each sampled state.
    `sample_error_parameters`
        Under SSVS, the error parameters of each structure's states, as (states, parameters).
    """

    method: str
    groups: list[list[str]]
    model_count: int
    converged: bool
    log_odds: Array
    mcse: Array
    size_probabilities: Array
    inclusion_probabilities: Array
    pair_probabilities: Array | None
    mean: Array | None
    covariance: Array | None
    has_infinite_variance: Array | bool
    structure_probabilities: Array
    structure_mcse: Array
    integration_error: float
    top_models: Array
    top_log_probabilities: Array
    sampled_models: Array
    sample_weights: Array
    exact_probability: float
    error_bound: float
    log_threshold: float
    sample_sigma2: Array | None = None
    sample_structure_indices: Array | None = None
    sample_error_parameters: list[Array] | None = None
