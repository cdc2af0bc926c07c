"""Exact enumeration of a partitioned problem: each part alone, then their weighted union."""

import operator
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from ...numerics.arrays import Array, log_sum_exp, normalize_logs
from .enumeration import MIN_PARALLEL_SECONDS, TOP_MODEL_COUNT, enumerate_models, estimate_runtime
from .enumeration_totals import LOG_WEIGHT_TOLERANCE, SAMPLE_SIZE
from .parallel import map_in_order, open_executor
from .partition import PartitionedProblem
from .problem import ScaledSearchResult, SearchProblem, thin_weights
from .space import ModelSpace, Part

# A part with a smaller share of the weight changes the moments by less than their rounding.
MAX_REMOTE_LOG_RATIO = -40
# A shorter enumeration is mostly interpreted code, which threads do not speed up.
MIN_TASK_SECONDS = 0.002


def enumerate_parts(
    problem: SearchProblem,
    model_count: float,
    executor: Executor | None = None,
    keep: int = TOP_MODEL_COUNT,
    pairs: bool = False,
) -> ScaledSearchResult:
    """Do what `enumerate_models` does, for a problem that may be partitioned."""
    if not isinstance(problem, PartitionedProblem):
        return enumerate_models(problem, model_count, executor, keep, pairs)
    counts = [min(model_count, 2.0**part.space.group_count) for part in problem.subproblems]
    # Of a remote part, only the total weight is likely to matter.
    remote_keep = 1 if counts[0] >= keep else keep
    tasks = [
        partial(
            enumerate_models,
            replace(subproblem, needs_moments=False),
            count,
            keep=remote_keep,
            pairs=pairs,
        )
        if part.is_remote
        else partial(enumerate_models, subproblem, count, keep=keep, pairs=pairs)
        for part, subproblem, count in zip(problem.parts, problem.subproblems, counts)
    ]
    problem.score.prepare_scores()
    seconds = np.array([estimate_runtime(*pair) for pair in zip(problem.subproblems, counts)])
    # A large part splits into tasks itself, and a medium one is a single task.
    (medium,) = ((seconds >= MIN_TASK_SECONDS) & (seconds < MIN_PARALLEL_SECONDS)).nonzero()
    with open_executor(executor) as pool:
        by_index = dict(zip(medium, map_in_order(pool, operator.call, [tasks[i] for i in medium])))
        results = [by_index.get(index) or task(executor=pool) for index, task in enumerate(tasks)]
    results = [embed_result(problem.space, *pair) for pair in zip(problem.parts, results)]
    # Moments given inclusion are exact too, so a part must be remote among each group's models.
    log_masses = np.array(list(map(_compute_log_masses, results)))
    is_remote = np.array([part.is_remote for part in problem.parts])
    limits = log_masses[~is_remote].max(axis=0) + MAX_REMOTE_LOG_RATIO
    for index in np.flatnonzero(is_remote).tolist():
        if (log_masses[index] > limits).any() or _omits_top_models(
            results[index], results[0], keep
        ):
            result = enumerate_models(
                problem.subproblems[index], counts[index], executor, keep, pairs
            )
            results[index] = embed_result(problem.space, problem.parts[index], result)
    return merge_results(results, keep)


def _compute_log_masses(result: ScaledSearchResult) -> Array:
    """Compute the log weight of the models with each group, and then of all models."""
    return result.log_total - np.logaddexp(0, -np.append(result.log_odds, np.inf))


def _omits_top_models(result: ScaledSearchResult, best: ScaledSearchResult, keep: int) -> bool:
    """Return whether `result` may lack models that rank among the `keep` that `best` lists."""
    if len(result.top_models) >= min(keep, result.model_count):
        return False
    log_weight = result.log_total + result.top_log_probabilities[0]
    is_ranked = log_weight >= best.log_total + best.top_log_probabilities[-1]
    return bool(is_ranked or len(best.top_models) < keep)


def embed_result(space: ModelSpace, part: Part, result: ScaledSearchResult) -> ScaledSearchResult:
    """Express the result of one part in the groups and columns of the whole `space`."""
    free = space.find_free_groups(part)
    (columns,) = space.to_column_mask(free[None])[0].nonzero()

    def embed_groups(values: Array, fixed_values: Array) -> Array:
        embedded = np.tile(fixed_values.astype(values.dtype), (*values.shape[:-1], 1))
        embedded[..., free] = values
        return embedded

    first = np.zeros((len(result.sigma2), space.column_count))
    second = np.zeros((*first.shape, space.column_count))
    if len(result.first_moments):
        first[:, columns] = result.first_moments
        second[:, columns[:, None], columns] = result.second_moments
    sizes = np.zeros(space.group_count + 1)
    sizes[part.flat.sum() :][: len(result.size_probabilities)] = result.size_probabilities
    inclusion = embed_groups(result.inclusion_probabilities, part.flat)
    pairs = None
    if result.pair_probabilities is not None:
        pairs = np.outer(inclusion, inclusion)
        pairs[np.ix_(free, free)] = result.pair_probabilities
    return replace(
        result,
        log_odds=embed_groups(result.log_odds, np.where(part.flat, np.inf, -np.inf)),
        mcse=np.zeros(space.group_count),
        size_probabilities=sizes,
        first_moments=first,
        second_moments=second,
        inclusion_probabilities=inclusion,
        top_models=embed_groups(result.top_models, part.flat),
        sampled_models=embed_groups(result.sampled_models, part.flat),
        pair_probabilities=pairs,
    )


def _merge_samples(results: Sequence[ScaledSearchResult], weights: Array) -> tuple[Array, ...]:
    """Return the pooled sample of models, its weights, and the probability that is exact."""
    models = np.vstack([result.sampled_models for result in results])
    owners = np.repeat(np.arange(len(results)), [len(result.sample_weights) for result in results])
    sample_weights = np.concatenate([result.sample_weights for result in results]) * weights[owners]
    exact = weights * [result.exact_probability for result in results]
    # Skipping leaves small blocks of improbable models, which enter the sample whole. Unless all
    # blocks do, they would misrepresent the posterior given the inclusion of an improbable group.
    is_skipping = any(result.log_skipped > -np.inf for result in results)
    count = sum(result.model_count for result in results) if is_skipping else len(models)
    if count <= SAMPLE_SIZE:
        return models, sample_weights, exact.sum()
    retained, log_weights = thin_weights(sample_weights, 1 / SAMPLE_SIZE, 0.5)
    unchanged = retained[log_weights <= np.log(sample_weights[retained]) + LOG_WEIGHT_TOLERANCE]
    # The exact weights of a part are its largest, and so are those that thinning leaves unchanged.
    exact = np.minimum(exact, np.bincount(owners[unchanged], sample_weights[unchanged], len(exact)))
    return models[retained], np.exp(normalize_logs(log_weights)), exact.sum()


def merge_results(results: Sequence[ScaledSearchResult], keep: int) -> ScaledSearchResult:
    """Mix results on disjoint sets of models by their total weights. Their nodes become cells."""
    log_totals = np.array([result.log_total for result in results])
    log_weights = normalize_logs(log_totals)
    weights = np.exp(log_weights)

    def stack_weighted(name: str) -> Array:
        return np.array([weight * getattr(part, name) for weight, part in zip(weights, results)])

    log_odds = np.array([result.log_odds for result in results]).T
    log_included = log_sum_exp(log_weights - np.logaddexp(0, -log_odds))
    log_excluded = log_sum_exp(log_weights - np.logaddexp(0, log_odds))
    top_log_probabilities = np.concatenate(
        [result.top_log_probabilities + shift for result, shift in zip(results, log_weights)]
    )
    top = np.argsort(-top_log_probabilities, kind="stable")[:keep]
    sampled_models, sample_weights, exact_probability = _merge_samples(results, weights)
    has_pairs = results[0].pair_probabilities is not None
    return ScaledSearchResult(
        log_odds=log_included - log_excluded,
        mcse=results[0].mcse,
        size_probabilities=stack_weighted("size_probabilities").sum(axis=0),
        node_weights=stack_weighted("node_weights").ravel(),
        sigma2=stack_weighted("sigma2").ravel(),
        first_moments=np.concatenate(stack_weighted("first_moments")),
        second_moments=np.concatenate(stack_weighted("second_moments")),
        inclusion_probabilities=np.exp(log_included),
        top_models=np.vstack([result.top_models for result in results])[top],
        top_log_probabilities=top_log_probabilities[top],
        sampled_models=sampled_models,
        sample_weights=sample_weights,
        exact_probability=float(exact_probability),
        pair_probabilities=stack_weighted("pair_probabilities").sum(axis=0) if has_pairs else None,
        model_count=sum(result.model_count for result in results),
        log_total=float(log_sum_exp(log_totals)),
        log_skipped=float(log_sum_exp([result.log_skipped for result in results])),
    )
