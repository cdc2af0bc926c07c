"""HPD regions under Student-t errors, from the coefficients' posterior given the rows' precisions.

Given those precisions the posterior is the Student t of weighted least squares. A mixture of such
components has an accurate density in the tails, which a kernel estimate from the draws has not.
"""

import copy
from dataclasses import replace

import numpy as np
from scipy import special

from ..hypotheses.hypothesis import Hypothesis
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array, iter_batches, normalize_logs
from ..numerics.mixture import Mixture
from ..numerics.sobol import floor_power_of_two
from ..priors.base import build_single_component
from ..student_t.fit import ERROR_MULTIPLE, StudentFit
from .hpd_regions import HPDRegions

# The components times the rows, and the limits on the components.
COMPONENT_COUNTS = 2**23, 64, 1024
# The error is the spread between so many disjoint parts of the mixture.
PART_COUNT = 4


def _build_conditional_mixture(fit: StudentFit, rows: Array) -> Mixture:
    """Return the equally weighted conditional posteriors of `rows` @ beta, in random order."""
    sample, search = fit.sample, fit.sampler.search
    regression, space = search.regression, search.space
    elements, minimum, maximum = COMPONENT_COUNTS
    count = floor_power_of_two(elements / regression.nobs, minimum, maximum)
    generator = np.random.default_rng(fit.sampler.seed)
    indices = generator.choice(len(sample.df), count, p=sample.weights / sample.weights.sum())
    df = regression.nobs - space.dimensions[0]
    means, roots, variances = [], [], []
    for batch in iter_batches(count, 8 * regression.nobs):
        draws = indices[batch]
        coefficients, error_df = sample.coefficients.T[draws], sample.df[draws, None]
        residuals = regression.compute_residuals(coefficients)
        rates = error_df + (residuals * np.exp(-sample.log_sigma[draws, None])) ** 2
        precisions = generator.chisquare(error_df + 1, rates.shape) / rates
        means.append(coefficients + regression.fit_residuals(space, precisions, residuals))
        lower = np.linalg.cholesky(space.restrict_grams(regression.compute_grams(precisions)))
        roots.append(space.bases @ np.linalg.inv(lower).mT)
        variances.append(np.vecdot(precisions, regression.compute_residuals(means[-1]) ** 2) / df)
    mean, root, s2 = map(np.concatenate, (means, roots, variances))
    mixture = build_single_component(mean, root, np.zeros(mean.shape), s2, df)
    return mixture.apply_affine(rows @ np.linalg.inv(regression.r))


class StudentHPDRegions(HPDRegions):
    """The regions of combinations of coefficients, in a fit without inequalities."""

    fit: StudentFit

    def __init__(
        self, specification: Specification, fit: PosteriorFit, hypothesis: Hypothesis
    ) -> None:
        super().__init__(specification, fit, hypothesis)
        self._draws = self.mixture
        self._components = _build_conditional_mixture(self.fit, self.rows[:, : self.column_count])
        self.mixture = self._select_components(slice(None))
        self.is_t_mixture = True

    def _select_components(self, indices: slice) -> Mixture:
        """Return some components, moved onto the mean of all the draws."""
        mixture = self._components.select_nodes(indices)
        mixture = replace(mixture, log_weights=normalize_logs(mixture.log_weights.T).T)
        return replace(mixture, offset=mixture.offset + self._draws.mean() - mixture.mean())

    def compute_tail_probability(self) -> tuple[float, float]:
        parts = [copy.copy(self) for _ in range(PART_COUNT)]
        for index, part in enumerate(parts):
            part.mixture = self._select_components(slice(index, None, PART_COUNT))
        tails = [part._compute_tail_mass(1.0)[0] for part in parts]
        probability, error = self._compute_tail_mass(1.0)
        # An error of the mean, in sds, changes a tail by up to this relative amount per sd.
        distance = 1 - special.ndtri(max(probability, 1e-300) / 2)
        errors = [
            error,
            np.std(tails, ddof=1) / np.sqrt(PART_COUNT),
            probability * distance * self.fit.sampling_error,
        ]
        return probability, min(ERROR_MULTIPLE * float(np.linalg.norm(errors)), 1.0)
