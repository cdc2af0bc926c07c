"""Enumeration: split the tree into parallel tasks, and combine their results."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy import special

from ...progress import create_progress_bar
from .enumeration_totals import SAMPLE_SIZE, EnumerationTotals, unpack_models
from .parallel import map_in_order, open_executor
from .problem import ScaledSearchResult, SearchProblem
from .tree import Branches, BranchSelector, DepthFirstEnumerator, SubtreeSums, join_sums

# A task of this duration is short enough for Ctrl-C, and long enough to send to a cluster.
TASK_SECONDS = 0.25
MIN_PARALLEL_SECONDS = 0.01
# The tree is split once each task gets this many branches, or their factors are this large.
BRANCHES_PER_TASK = 8
MAX_UNSPLIT_ELEMENTS = 2**21
# In a longer run, the branches of all of a level's blocks count towards that split.
LONG_RUN_SECONDS = 2.5
TOP_MODEL_COUNT = 1000


def estimate_runtime(problem: SearchProblem, model_count: float) -> float:
    """Estimate the run time on two cores, in seconds.

    Nothing is timed, so the choice of method and the split into tasks are reproducible.
    """
    space = problem.space
    leaf_width = space.widths[-3:].mean() if space.group_count else 1.0
    model_seconds = 6e-8 * max(1.0, leaf_width) ** 2
    if space.is_capped:
        # Under a cap most models end near the root, where the factors are still large.
        cap = min(space.max_groups, space.max_columns)
        model_seconds *= max(1.0, (space.column_count / (cap + 1)) ** 2 / 4)
    node_count, layer_count = problem.r_factors.shape[:2]
    # A dilution prior's factor has no scores or moments.
    factor_count = node_count * layer_count + 0.3 * (space.unit_columns is not None)
    return float(model_count * model_seconds * factor_count + 2e-5 * space.column_count**2)


def _enumerate_subtrees(
    problem: SearchProblem,
    selector: BranchSelector | None,
    level: int,
    top_count: int,
    pairs: bool,
    branches: Branches,
) -> tuple[SubtreeSums, EnumerationTotals]:
    """Run one task: enumerate the models below `branches`."""
    totals = EnumerationTotals(
        problem.space.group_count, len(problem.log_weights), top_count, pairs
    )
    with np.errstate(under="ignore"):
        sums = DepthFirstEnumerator(problem, totals, None, selector).visit_branches(level, branches)
    totals.shrink_sample(2 * SAMPLE_SIZE)
    return sums, totals


def enumerate_models(
    problem: SearchProblem,
    model_count: float,
    executor: Executor | None = None,
    keep: int = TOP_MODEL_COUNT,
    pairs: bool = False,
    selector: BranchSelector | None = None,
    seconds: float | None = None,
) -> ScaledSearchResult:
    """Compute the posterior by evaluating about `model_count` models.

    The result lists the `keep` most probable models. If `pairs` is true, it also has the joint
    inclusion probabilities. A `selector` skips subtrees, and `seconds` then estimates the run time.
    """
    problem.score.prepare_scores()
    # After freeing one large array, glibc reuses the memory of smaller ones instead of returning it
    # to the system. That saves a third of the run time in page faults.
    np.empty(2**22 - 2**12)
    if seconds is None:
        seconds = estimate_runtime(problem, model_count)
    totals = EnumerationTotals(problem.space.group_count, len(problem.log_weights), keep, pairs)
    target_tasks = 2 * int(np.ceil(seconds / TASK_SECONDS / 2))
    target_branches = BRANCHES_PER_TASK * target_tasks

    def distribute_branches(level: int, branches: Branches) -> SubtreeSums | None:
        branch_count = len(branches)
        # The top of a large tree is visited in blocks, none of which reaches `target_branches`.
        level_count = branch_count * (enumerator.split_factor if seconds > LONG_RUN_SECONDS else 1)
        is_small = level_count < target_branches and branches.factors.size < MAX_UNSPLIT_ELEMENTS
        if is_small and problem.space.group_count - level > 1:
            return None
        task_count = max(2, round(target_tasks * branch_count / max(level_count, target_branches)))
        # Shuffling balances the load, which heredity and caps make unequal among branches.
        permutation = np.random.default_rng(0).permutation(branch_count)
        partition = np.array_split(permutation, min(branch_count, task_count))
        task = partial(_enumerate_subtrees, problem, selector, level, keep, pairs)
        task_sums = []
        for sums, task_totals in map_in_order(pool, task, (branches[rows] for rows in partition)):
            task_sums.append(sums)
            totals.merge_totals(task_totals)
            bar.update(task_totals.model_count)
        return join_sums(task_sums, partition, branches)

    delegate = distribute_branches if seconds >= MIN_PARALLEL_SECONDS else None
    enumerator = DepthFirstEnumerator(problem, totals, delegate, selector)
    with open_executor(executor) as pool, create_progress_bar(model_count, "model") as bar:
        root_sums = enumerator.enumerate_tree()
    return _build_result(root_sums, totals)


def _build_result(sums: SubtreeSums, totals: EnumerationTotals) -> ScaledSearchResult:
    """Normalise the root's `sums` and the `totals` by the total posterior weight."""
    # If every model was skipped, all sums are zero and stay so.
    is_empty = not totals.model_count
    log_total = 0.0 if is_empty else totals.log_total
    totals.shrink_sample(SAMPLE_SIZE)
    order = np.argsort(-totals.top_log_weights, kind="stable")
    normaliser = 0.0 if is_empty else 1 / sums.weights[0]
    weights = np.exp(totals.sample_log_weights - log_total)
    return ScaledSearchResult(
        log_odds=totals.log_included - (0.0 if is_empty else totals.log_excluded),
        mcse=np.zeros(totals.group_count),
        size_probabilities=np.exp(totals.log_sizes - log_total),
        node_weights=np.exp(totals.log_nodes) if is_empty else special.softmax(totals.log_nodes),
        sigma2=np.exp(totals.log_sigma2 - log_total),
        first_moments=-normaliser * sums.first_moments[:-1, 0].T,
        second_moments=normaliser * sums.second_moments[:-1, :-1, 0].transpose(2, 0, 1),
        inclusion_probabilities=np.exp(totals.log_included - log_total),
        top_models=unpack_models(totals.top_bits[:, order], totals.group_count),
        top_log_probabilities=totals.top_log_weights[order] - log_total,
        sampled_models=unpack_models(totals.sample_bits, totals.group_count),
        sample_weights=weights / weights.sum(),
        exact_probability=float(weights[~totals.is_resampled].sum()),
        pair_probabilities=None
        if totals.log_pairs is None
        else np.exp(totals.log_pairs - log_total),
        model_count=totals.model_count,
        log_total=totals.log_total,
        log_skipped=totals.log_skipped,
    )
