"""The determinants of a dilution prior, as an ensemble of models changes by single flips."""

import numpy as np

from ...numerics.arrays import Array
from .problem import SearchProblem
from .sweep_matrix import SweepMatrix


class FlipDeterminants(SweepMatrix):
    """Each chain's swept correlation matrix. `problem` is from `build_prior_problem`."""

    def __init__(self, problem: SearchProblem, included: Array) -> None:
        super().__init__(problem, included, np.zeros(len(included), dtype=int))

    def compute_log_ratios(self) -> Array:
        """Compute the change in the log determinant from each flip, as (chains, groups).

        It is -inf where the new model's correlation matrix is numerically singular.
        """
        _, log_dets, aliased = self.fit_neighbours()
        assert log_dets is not None
        return np.where(aliased, -np.inf, log_dets[..., 0] - self.log_det)
