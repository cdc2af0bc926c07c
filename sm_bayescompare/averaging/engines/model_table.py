"""A table of prior weights, with one entry for each model that has a positive weight."""

from dataclasses import dataclass, replace

import numpy as np

from ...numerics.arrays import Array

# A model's key is a bit set in one int64.
MAX_TABLE_GROUPS = 62
# Stands for log(0). It is finite, so that a block of such models has a scale, and it is far below
# any log evidence.
ZERO_LOG_WEIGHT = -1e12


def restore_infinities(logs: Array) -> Array:
    """Replace the log weights or log odds that contain `ZERO_LOG_WEIGHT` with infinities."""
    return np.where(np.abs(logs) > -ZERO_LOG_WEIGHT / 2, np.copysign(np.inf, logs), logs)


@dataclass(frozen=True)
class ModelTable:
    """Log weights by model. A model's key is `fixed_key` plus the `group_keys` of its groups.

    Attributes
    ----------
    keys, `log_weights` : (entries,)
        The keys in ascending order, and their log weights.
    `has_zeros`
        Whether some valid model has no entry.
    """

    keys: Array
    log_weights: Array
    group_keys: Array
    has_zeros: bool
    fixed_key: int = 0

    @classmethod
    def from_models(cls, models: Array, log_weights: Array) -> ModelTable:
        """Tabulate all valid `models` (models, groups) with `log_weights`, which may be -inf."""
        group_keys = 1 << np.arange(models.shape[1], dtype=np.int64)
        is_positive = log_weights > -np.inf
        keys = models[is_positive] @ group_keys
        order = np.argsort(keys)
        return cls(keys[order], log_weights[is_positive][order], group_keys, not is_positive.all())

    def get_log_weights(self, included: Array) -> Array:
        """Look up the models `included` (..., groups)."""
        keys = self.fixed_key + included @ self.group_keys
        indices = np.searchsorted(self.keys[:-1], keys)
        return np.where(self.keys[indices] == keys, self.log_weights[indices], ZERO_LOG_WEIGHT)

    def select_groups(self, fixed: Array, free: Array) -> ModelTable:
        """Return the table over the groups `free`, of the models that have the groups `fixed`."""
        fixed_key = self.fixed_key + int(fixed @ self.group_keys)
        return replace(self, group_keys=self.group_keys[free], fixed_key=fixed_key)

    def find_nearest_model(self, included: Array) -> Array:
        """Find the tabulated model with the fewest flips from `included`, or else return that."""
        other_bits = ~self.group_keys.sum()
        keys = self.keys[self.keys & other_bits == self.fixed_key]
        if not len(keys):
            return included
        distances = np.bitwise_count(keys ^ (included @ self.group_keys))
        return keys[distances.argmin()] & self.group_keys > 0
