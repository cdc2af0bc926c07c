"""The normal posterior of the random effects given the errors, for sigma = 1 (Henderson 1975)."""

from collections.abc import Sequence

import numpy as np

from ...numerics.arrays import Array
from ..effect_predictions import EffectPrediction, Loading, TermRows
from .system import EffectSystem, group_equal_rows


class EffectPosterior:
    """The effects' means, for each of the system's columns as the errors, and a covariance root.

    An effect is its mean, plus independent normals of its primary group and of its block.
    """

    def __init__(self, system: EffectSystem, variances: Array) -> None:
        self._layout = layout = system.layout
        self._sds = np.sqrt(variances)
        size, width = layout.primary_count, system.width
        sds = self._sds[:, None, None, :size]
        scaled = system.r.transpose(2, 0, 1) * sds
        upper = np.linalg.cholesky(np.eye(size) + scaled.mT @ scaled, upper=True)
        inverse = np.linalg.inv(upper)
        self._group_roots = sds.mT * inverse  # (nodes, groups, q, q)
        gains = self._group_roots @ inverse.mT @ scaled.mT @ system.between
        self._group_means = gains[..., width:]
        if not width:
            return
        shape = (len(variances), layout.block_count, width)
        self._slot_roots = np.empty((*shape, width))
        self._slot_means = np.empty((*shape, gains.shape[-1] - width))
        for nodes in group_equal_rows(variances[:, :size]):
            products = system.eliminate_primary(variances[nodes[0]])[1]
            slot_sds, upper, targets = system.factorize_slots(products, variances[nodes])
            inverse = np.linalg.inv(upper)
            self._slot_roots[nodes] = slot_sds * inverse
            self._slot_means[nodes] = slot_sds * inverse @ (inverse.mT @ targets)
        # A primary effect is estimated from what the secondary effects leave.
        blocks = layout.group_blocks if layout.block_count > 1 else slice(None)
        self._group_means = self._group_means - gains[..., :width] @ self._slot_means[:, blocks]
        self._cross_roots = -gains[..., :width] @ self._slot_roots[:, blocks]

    def predict_sums(self, term_rows: Sequence[TermRows]) -> EffectPrediction:
        """Return the distribution of the sum, in each row, of the effects times their regressors."""
        layout, loadings = self._layout, []
        means = np.zeros((len(self._sds), len(term_rows[0].codes), self._group_means.shape[-1]))
        for term, codes, values in term_rows:
            is_new = codes >= len(layout.term_factors[term].levels)
            levels, known = np.where(is_new, 0, codes), (values * ~is_new)[..., None]
            if term < layout.primary_count:
                means += known * self._group_means[:, levels, term]
                loadings.append(Loading(0, levels, known * self._group_roots[:, levels, term]))
                if len(layout.slot_terms):
                    roots = known * self._cross_roots[:, levels, term]
                    loadings.append(Loading(1, layout.group_blocks[levels], roots))
            else:
                blocks, slots = (
                    item[levels] for item in layout.term_slots[term - layout.primary_count]
                )
                means += known * self._slot_means[:, blocks, slots]
                loadings.append(Loading(1, blocks, known * self._slot_roots[:, blocks, slots]))
            if is_new.any():
                sds = self._sds[:, [term]]
                roots = np.expand_dims(values * is_new * sds, -1)
                loadings.append(Loading(2 + term, codes, roots))
        return EffectPrediction(means, loadings)
