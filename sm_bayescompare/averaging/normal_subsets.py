"""The posteriors of subsets under a normal-gamma prior, each on its own columns."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..numerics.arrays import Array
from ..numerics.factor import RFactor, compute_r, select_factor_nodes
from ..numerics.mixture import Mixture
from ..numerics.subspace import Subspace
from ..priors.bound_normal_priors import BoundConjugatePrior, BoundIndependentPrior, NormalPrior
from .layout import Layout


class NormalSubsets:
    """Binds the prior once to the full model, since each binding is cubic in all coefficients.

    A subset is then a model of its own coefficients and one more, which is zero. That one stands
    for all omitted coefficients, and carries their distance from the prior mean.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        full = layout.bind_prior(np.ones(len(layout.groups), dtype=bool))
        self.full = cast(BoundConjugatePrior | BoundIndependentPrior, full)
        self.is_conditional = layout.prior.to_conditional() is layout.prior
        normal = self.full.normal
        self._prior_rows = np.column_stack([normal.whitener, normal.whitener @ normal.mean])

    def compute_posterior(
        self, included: Array, factor: RFactor, nodes: Array
    ) -> tuple[Mixture, Array]:
        """Compute one model's posterior at `nodes` of `factor`, and its coefficients' indices."""
        layout, full = self.layout, self.full
        columns = layout.coefficient_indices[layout.space.to_column_mask(included[None])[0]]
        size, with_response = len(columns), np.append(columns, -1)
        whitener = compute_r(self._prior_rows[:, with_response])
        nu = full.nu
        if not self.is_conditional:
            whitener[-1] = 0.0
        elif isinstance(full, BoundConjugatePrior):
            nu += layout.design.column_count - size
        space = Subspace(np.eye(size + 1, size), np.zeros(size + 1))
        normal = NormalPrior(whitener, np.eye(size + 1)[-1], space)
        r = compute_r(np.insert(factor.r[nodes[:, None], :, with_response].mT, size, 0.0, axis=-1))
        bound_prior = replace(full, space=space, normal=normal, nu=nu)
        posterior = bound_prior.compute_posterior(select_factor_nodes(factor, nodes, r))
        return posterior.apply_affine(space.basis.T), columns
