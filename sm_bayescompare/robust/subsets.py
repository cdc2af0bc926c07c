"""Robust estimates as a Gaussian regression, so that the searches over subsets run unchanged.

The prior takes the shape of the robust scale S* and the volume of the classical covariance C. The
evidence of a subset is then that of a g-prior, with S*⁻¹ as the candidates' cross-products.
"""

from dataclasses import dataclass

import numpy as np

from ..error_structures.iid import IID, BoundIID
from ..inference.likelihood import SubsetInputs
from ..numerics.arrays import Array
from ..numerics.factor import RFactor, compute_log_det, compute_r
from ..priors.base import BoundPrior, Mixing, Prior, PriorContext
from ..priors.bound_g_prior import BoundGPrior
from .bound_priors import RescaledMixing
from .estimators import clip_eigenvalues
from .union import UnionEstimates

# The residual scale of the shared coefficients is singular if they outnumber the clusters. This
# floor, in classical standard errors, makes it invertible.
MIN_RESIDUAL_SCALE = 1e-4


@dataclass(frozen=True, repr=False)
class _RescaledPrior(Prior):
    """`prior`, without pivots and with `rescaled` as its density of g."""

    prior: Prior
    rescaled: Mixing
    flat_part = "shared"

    @property
    def mixing(self) -> Mixing:
        return self.rescaled

    def bind(self, context: PriorContext) -> BoundPrior:
        counts = context.term_count, context.column_count, context.candidate_count
        return BoundGPrior(context.space, context.flat_count, self.rescaled.bind_counts(*counts))

    def select_coefficients(self, parent_names: list[str], names: list[str]) -> Prior:
        return self.prior  # a submodel that is fitted alone has its own sandwich

    def describe(self) -> str:
        return self.prior.describe()


class _BoundEstimates(BoundIID):
    """White noise whose factor is that of the union's robust estimates."""

    def __init__(self, union: UnionEstimates) -> None:
        super().__init__(IID(), union.fit.bound_errors.design)
        slopes, residual_root = union.flat_regression
        shared, tested = np.vsplit(
            np.column_stack([union.to_coordinates, union.estimate]), [union.flat_count]
        )
        residual_root = clip_eigenvalues(residual_root, MIN_RESIDUAL_SCALE)
        residual = np.sqrt(union.df) * np.eye(1, tested.shape[1], tested.shape[1] - 1)
        rows = [np.linalg.solve(residual_root, shared - slopes @ tested), union.whitener @ tested]
        r = union.sigma * compute_r(np.vstack([*rows, residual]))
        nobs = union.flat_count + union.df + union.min_added
        self._factor = RFactor(r[None], nobs, 0, np.zeros(1), np.zeros(1), np.zeros((1, 0)))

    def compute_factor(self, values: Array) -> RFactor:
        return self._factor


def build_subset_inputs(union: UnionEstimates, prior: Prior, notes: list[str]) -> SubsetInputs:
    """Return the errors and the prior under which a search gives the robust average."""
    assert prior.mixing
    log_ratio = -2 * float(compute_log_det(union.meat_root)) / union.tested_count
    mixing = RescaledMixing.from_fit(prior.mixing, union.fit, union.flat_count, log_ratio)
    return SubsetInputs(_BoundEstimates(union), _RescaledPrior(prior, mixing), notes)
