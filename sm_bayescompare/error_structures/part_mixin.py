"""What a sum needs from each of its parts. The defaults are correct for any structure."""

from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.arrays import Array


class PartMixin:
    """The methods by which a bound error structure combines with others."""

    @cached_property
    def boundary_names(self: Any) -> list[str]:
        """The parameters that vanish on the boundary of their range, as variances do."""
        return list(self.names[:1]) if self.null_on_boundary else []

    def find_block_codes(self: Any) -> Array:
        """Number the sets of rows between which V is zero and `whiten` does not mix."""
        return np.arange(self.design.nobs) * self.is_diagonal

    def whiten_with_log_det(self: Any, values: Array, columns: Array) -> tuple[Array, Array]:
        """Return `whiten` and log|V|. `columns` may have a leading axis of nodes."""
        if self.is_diagonal:
            roots = self.whiten(values, np.ones((self.design.nobs, 1)))
            return columns * roots, -2 * np.log(roots).sum(axis=(1, 2))
        log_dets = self.compute_whitened_factor(self.clip_values(values))[1]
        if columns.ndim == 2:
            return self.whiten(values, columns), log_dets
        pairs = zip(values[:, None], columns)
        return np.concatenate([self.whiten(node, item) for node, item in pairs]), log_dets

    def compute_marginal_variances(self: Any, values: Array) -> Array:
        """Return the variance (nodes,) to which random effects are relative: 1 if V is diagonal."""
        if self.is_diagonal:
            return np.ones(len(values))
        return np.nanmean(self.compute_variances(values, self.design.dataset), axis=1)
