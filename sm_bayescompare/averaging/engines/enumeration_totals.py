"""Running totals over enumerated models, in memory that does not grow with their number."""

import numpy as np

from ...numerics.arrays import Array, iter_batches, log, log_sum_exp
from .problem import thin_weights

BITS_PER_WORD = 62  # of an int64, so that shifts stay positive
SAMPLE_SIZE = 2048
# A block whose largest weight is below exp(-50) of the total does not enter the sample.
NEGLIGIBLE_LOG_RATIO = 50
# A log weight that thinning raises by less than this differs only by rounding.
LOG_WEIGHT_TOLERANCE = 1e-9


def unpack_groups(bits: Array, groups: Array) -> Array:
    """Read the indices `groups` from bit sets (words, models), as booleans (groups, models)."""
    return (bits[groups // BITS_PER_WORD] >> groups[:, None] % BITS_PER_WORD) & 1 == 1


def unpack_models(bits: Array, group_count: int) -> Array:
    """Convert bit sets of shape (words, models) to a boolean array (models, groups)."""
    return unpack_groups(bits, np.arange(group_count)).T


def pack_model(included: Array) -> Array:
    """Convert one model's boolean vector to a bit set of shape (words, 1)."""
    words = np.zeros((len(included) // BITS_PER_WORD + 1, 1), dtype=np.int64)
    groups = np.flatnonzero(included)
    np.add.at(words[:, 0], groups // BITS_PER_WORD, 1 << groups % BITS_PER_WORD)
    return words


class EnumerationTotals:
    """Sums of posterior weights, the most probable models, and a weighted sample of models.

    The sums are logs, so they do not overflow, and odds stay exact when a probability rounds to 1.

    Attributes
    ----------
    log_included, log_excluded : (groups,)
        The weight of the models with and without each group.
    log_sizes : (groups + 1,)
        The weight of each number of groups.
    log_nodes, log_sigma2 : (nodes,)
        The weight of each node, and the weighted sum of sigma².
    log_pairs : (groups, groups) or None
        The weight of the models that include both groups.
    log_skipped
        An upper bound on the weight of the models that were skipped.
    top_bits, top_log_weights : (words, models) and (models,)
        The `top_count` most probable models, unordered.
    sample_bits, sample_log_weights, is_resampled : (words, models), (models,) and (models,)
        The sample. A resampled model also carries the weight of models that were discarded.
    """

    def __init__(self, group_count: int, node_count: int, top_count: int, pairs: bool) -> None:
        self.group_count = group_count
        self.top_count = top_count
        self.model_count = 0
        self.log_skipped = -np.inf
        self.log_included, self.log_excluded = np.full((2, group_count), -np.inf)
        self.log_sizes = np.full(group_count + 1, -np.inf)
        self.log_nodes, self.log_sigma2 = np.full((2, node_count), -np.inf)
        self.log_pairs = np.full((group_count, group_count), -np.inf) if pairs else None
        self.top_bits = np.zeros((group_count // BITS_PER_WORD + 1, 0), dtype=np.int64)
        self.top_log_weights = np.zeros(0)
        self.top_threshold = -np.inf
        self.sample_bits = self.top_bits.copy()
        self.sample_log_weights = np.zeros(0)
        self.is_resampled = np.zeros(0, dtype=bool)
        self._thinning_count = 0

    @property
    def log_total(self) -> float:
        return float(log_sum_exp(self.log_nodes))

    def add_models(
        self, bits: Array, log_weights: Array, weights: Array, log_scale: float, sizes: Array
    ) -> None:
        """Add a block of models, whose weights `log_nodes` already includes.

        `weights` is exp(log_weights - log_scale), and `sizes` holds each model's number of groups.
        """
        self.model_count += len(log_weights)
        size_weights = np.bincount(sizes, weights, self.group_count + 1)
        self.log_sizes = np.logaddexp(self.log_sizes, log(size_weights) + log_scale)
        (best,) = (log_weights > self.top_threshold).nonzero()
        if len(best) > self.top_count:
            best = best[np.argpartition(log_weights[best], -self.top_count)[-self.top_count :]]
        self._update_top_models(bits[:, best], log_weights[best])
        if self.model_count <= SAMPLE_SIZE:
            self._extend_sample(bits, log_weights, np.zeros(len(log_weights), dtype=bool))
        elif (log_ratio := self.log_total - log_scale) < NEGLIGIBLE_LOG_RATIO:
            spacing = np.exp(log_ratio) / (2 * SAMPLE_SIZE)
            retained, new_log_weights = thin_weights(weights, spacing, self._generate_offset())
            is_resampled = new_log_weights > np.log(weights[retained]) + LOG_WEIGHT_TOLERANCE
            self._extend_sample(bits[:, retained], new_log_weights + log_scale, is_resampled)
        if self.log_pairs is not None:
            for batch in iter_batches(len(log_weights), 4 * self.group_count):
                included = unpack_models(bits[:, batch], self.group_count).astype(float)
                pair_weights = included.T * weights[batch] @ included
                self.log_pairs = np.logaddexp(self.log_pairs, log(pair_weights) + log_scale)

    def _generate_offset(self) -> float:
        """Return the next point of the golden-ratio sequence, which is equidistributed in [0, 1)."""
        self._thinning_count += 1
        return self._thinning_count * 0.6180339887 % 1

    def _update_top_models(self, bits: Array, log_weights: Array) -> None:
        self.top_bits = np.hstack([self.top_bits, bits])
        self.top_log_weights = np.concatenate([self.top_log_weights, log_weights])
        if len(self.top_log_weights) >= self.top_count and len(log_weights):
            best = np.argpartition(self.top_log_weights, -self.top_count)[-self.top_count :]
            self.top_bits = self.top_bits[:, best]
            self.top_log_weights = self.top_log_weights[best]
            self.top_threshold = self.top_log_weights.min()

    def _extend_sample(self, bits: Array, log_weights: Array, is_resampled: Array) -> None:
        self.sample_bits = np.hstack([self.sample_bits, bits])
        self.sample_log_weights = np.concatenate([self.sample_log_weights, log_weights])
        self.is_resampled = np.concatenate([self.is_resampled, is_resampled])
        if len(self.sample_log_weights) > 8 * SAMPLE_SIZE:
            self.shrink_sample(2 * SAMPLE_SIZE)

    def shrink_sample(self, size: int) -> None:
        """Thin the sample to approximately `size` models, if it is larger."""
        if len(self.sample_log_weights) > size:
            log_weights = self.sample_log_weights - self.log_total
            retained, new_log_weights = thin_weights(
                np.exp(log_weights), 1 / size, self._generate_offset()
            )
            is_resampled = new_log_weights > log_weights[retained] + LOG_WEIGHT_TOLERANCE
            self.is_resampled = self.is_resampled[retained] | is_resampled
            self.sample_bits = self.sample_bits[:, retained]
            self.sample_log_weights = new_log_weights + self.log_total

    def merge_totals(self, other: EnumerationTotals) -> None:
        """Add the totals of a disjoint set of models."""
        self.model_count += other.model_count
        self.log_skipped = np.logaddexp(self.log_skipped, other.log_skipped)
        self.log_included = np.logaddexp(self.log_included, other.log_included)
        self.log_excluded = np.logaddexp(self.log_excluded, other.log_excluded)
        self.log_sizes = np.logaddexp(self.log_sizes, other.log_sizes)
        self.log_nodes = np.logaddexp(self.log_nodes, other.log_nodes)
        self.log_sigma2 = np.logaddexp(self.log_sigma2, other.log_sigma2)
        if self.log_pairs is not None and other.log_pairs is not None:
            self.log_pairs = np.logaddexp(self.log_pairs, other.log_pairs)
        self._update_top_models(other.top_bits, other.top_log_weights)
        self._extend_sample(other.sample_bits, other.sample_log_weights, other.is_resampled)
