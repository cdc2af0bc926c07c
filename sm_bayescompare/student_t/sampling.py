"""Adaptive importance sampling of one model's posterior, on seeded Sobol points."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from ..exceptions import UntestableError
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.polytope import Polytope
from ..numerics.sobol import REPLICATE_COUNT, floor_power_of_two, pool_log_estimates
from .densities import compute_log_df_prior, compute_log_likelihood
from .modes import MAX_DF, ModeSearch, join_maxima
from .newton import Maxima
from .proposal import Draws, Proposal, select_components

#: Maps coefficients b (k, draws), log sigma and df to the log density of a proper prior.
type LogPrior = Callable[[Array, Array, Array], Array]

# The standard error of a log evidence at which sampling stops.
TOLERANCE = 0.005
# Beyond this many coefficients the tolerance grows, which keeps the number of draws constant.
MAX_ACCURATE_DIMENSION = 10
PILOT_COUNT, MIN_PILOT_SIZE, PILOT_SIZE_PER_DIMENSION = 2, 128, 16
# The limits on the draws of one replicate, and on all draws times the rows.
MAX_SIZE = 8192
MAX_ELEMENTS = 2**30
MIN_SIZE = 32
# With fewer rows per coefficient, the posterior is too far from normal to try without adaptation.
MIN_ROWS_PER_DIMENSION = 8
# Below this effective share of the draws, the replicates can understate the error.
MIN_EFFICIENCY = 0.5
# Replicates can agree by chance, or all miss the largest weights. So the error is at least that of
# random draws times this efficiency over the sample's, up to the maximum ratio.
UNIT_RATIO_EFFICIENCY, MAX_ERROR_RATIO = 0.15, 2.0
# Sobol points gain less across the boundary of a region.
MIN_TRUNCATED_ERROR_RATIO = 0.6
# With fewer effective draws, even the error is unknown.
MIN_EFFECTIVE_DRAWS = 200
# The scrambles that one seed uses: those of the first attempt, the pilots and the later attempts.
SCRAMBLES_PER_SEED = 16


@dataclass(frozen=True, eq=False)
class Sample:
    """Importance-weighted draws, whose terms sum to the evidence with density 1 on theta and s."""

    coefficients: Array  # b, (k, draws)
    log_sigma: Array
    df: Array
    log_terms: Array
    omitted_modes: Maxima  # those without a proposal component

    @cached_property
    def _estimate(self) -> tuple[float, float]:
        sums = log_sum_exp(self.log_terms.reshape(REPLICATE_COUNT, -1))
        return pool_log_estimates(sums + np.log(REPLICATE_COUNT))

    @property
    def log_evidence(self) -> float:
        return self._estimate[0]

    @cached_property
    def standard_error(self) -> float:
        """The standard error of `log_evidence`; inf if no draw has weight."""
        if self.log_evidence == -np.inf:
            return np.inf
        independent_variance = max(1 / self.efficiency - 1, 0) / len(self.df)
        min_ratio = MIN_TRUNCATED_ERROR_RATIO if self.log_terms.min() == -np.inf else 0.0
        ratio = np.clip(UNIT_RATIO_EFFICIENCY / self.efficiency, min_ratio, MAX_ERROR_RATIO)
        return max(self._estimate[1], ratio * independent_variance**0.5)

    @cached_property
    def weights(self) -> Array:
        return np.exp(self.log_terms - self.log_evidence)

    @cached_property
    def efficiency(self) -> float:
        """The effective sample size over the number of draws."""
        return 1 / float(self.weights @ self.weights) / len(self.weights)

    def select_leading_draws(self, size: int) -> Sample:
        """Return the first `size` draws of each replicate, which are themselves Sobol points."""
        indices = np.arange(len(self.df)).reshape(REPLICATE_COUNT, -1)[:, :size].ravel()
        log_terms = self.log_terms[indices] + np.log(len(self.df) / len(indices))
        draws = self.coefficients[:, indices], self.log_sigma[indices], self.df[indices]
        return Sample(*draws, log_terms, self.omitted_modes)

    def apply_prior(self, compute_log_prior: LogPrior) -> Sample:
        """Return the draws reweighted by a proper prior."""
        log_priors = compute_log_prior(self.coefficients, self.log_sigma, self.df)
        return replace(self, log_terms=self.log_terms + log_priors)


def apply_prior_to_modes(search: ModeSearch, modes: Maxima, compute_log_prior: LogPrior) -> Maxima:
    """Return `modes` with their masses multiplied by a prior's density."""
    points = modes.points.T
    df = search.objective.to_df(points[-1])
    return modes._replace(
        log_masses=modes.log_masses + compute_log_prior(points[:-2], points[-2], df)
    )


def find_inside(regions: Sequence[Polytope], coefficients: Array, df: Array) -> Array:
    """Return whether each draw of [b, df] is in any of `regions`."""
    points = np.vstack([coefficients, df])
    masks = [(region.rows @ points > region.bounds[:, None]).all(axis=0) for region in regions]
    return np.any(masks, axis=0)


def _validate_sample(sample: Sample, search: ModeSearch) -> Sample:
    count = 0.0 if sample.log_evidence == -np.inf else sample.efficiency * len(sample.df)
    if count < MIN_EFFECTIVE_DRAWS:
        cause = f"only {count:.0f} of {len(sample.df):,} importance draws are effective"
        raise UntestableError(
            f"With Student-t errors, this posterior of {search.space.dimensions[0]} coefficients and "
            f"{search.regression.nobs:,} rows cannot be computed: {cause}. Use fewer terms or "
            "inequalities, fix a larger df, or use normal errors with a robust cov_type.",
            cause,
        )
    return sample


def _refit_proposal(proposal: Proposal, draws: Draws, sample: Sample) -> Proposal:
    is_empty = sample.log_evidence == -np.inf
    return proposal if is_empty else proposal.refit_components(draws, sample.weights)


@dataclass(frozen=True, eq=False)
class Sampler:
    """One model's posterior, within the union of `regions` of [b, df] if there are any."""

    search: ModeSearch
    seed: int
    regions: Sequence[Polytope] = ()
    compute_log_prior: LogPrior | None = None  # None if the prior is flat

    def _weight_draws(self, draws: Draws, omitted_modes: Maxima) -> Sample:
        search, space = self.search, self.search.space
        coefficients = space.offsets.T + space.bases[0, :, : len(draws.theta)] @ draws.theta
        log_terms = -draws.log_densities - np.log(len(draws.log_densities))
        if search.df is None:
            u = draws.scalars[0].clip(max=np.log(100 * MAX_DF))
            df = search.objective.to_df(u)
            log_terms += compute_log_df_prior(u)
        else:
            df = np.full(len(log_terms), search.df)
        log_sigma = draws.scalars[-1] - 1 / df
        sums = search.regression.sum_log_kernels(coefficients, np.exp(log_sigma) * np.sqrt(df))
        log_terms += compute_log_likelihood(
            search.regression.nobs, log_sigma, search.df or df, sums
        )
        if self.regions:
            log_terms[~find_inside(self.regions, coefficients, df)] = -np.inf
        sample = Sample(coefficients, log_sigma, df, log_terms, omitted_modes)
        return sample.apply_prior(self.compute_log_prior) if self.compute_log_prior else sample

    def _build_proposal(self, modes: Maxima) -> tuple[Proposal, Maxima]:
        """Return the proposal from the important `modes`, and the other modes."""
        if self.compute_log_prior:
            modes = apply_prior_to_modes(self.search, modes, self.compute_log_prior)
        omitted = np.delete(np.arange(len(modes.values)), select_components(modes.log_masses))
        return Proposal.from_modes(self.search, modes), modes.select_maxima(omitted)

    def _adapt_proposal(self, scrambles: Iterator[int], max_size: int) -> tuple[Proposal, Maxima]:
        """Return a proposal that is fitted to pilot samples, and the modes that it omits."""
        search = self.search
        if self.regions:
            modes = join_maxima([search.find_region_modes(region) for region in self.regions])
        else:
            modes = join_maxima([search.modes, search.grid_modes])
        proposal, omitted = self._build_proposal(modes)
        size = floor_power_of_two(
            PILOT_SIZE_PER_DIMENSION * proposal.shape.dimension, MIN_PILOT_SIZE, MAX_SIZE
        )
        for _ in range(PILOT_COUNT):
            draws = proposal.draw_samples(min(size, max_size), next(scrambles))
            proposal = _refit_proposal(proposal, draws, self._weight_draws(draws, omitted))
        return proposal, omitted

    def draw_sample(self, size: int, tolerance: float = TOLERANCE) -> Sample:
        """Draw at least `size` points per replicate, and more until the error is in `tolerance`."""
        nobs, dimension = self.search.regression.nobs, self.search.space.dimensions[0]
        tolerance *= np.sqrt(max(dimension / MAX_ACCURATE_DIMENSION, 1))
        scrambles = count(SCRAMBLES_PER_SEED * self.seed)
        max_size = floor_power_of_two(MAX_ELEMENTS / nobs / REPLICATE_COUNT, size, MAX_SIZE)
        is_adapted = bool(self.regions) or nobs < MIN_ROWS_PER_DIMENSION * (dimension + 2)
        if is_adapted:
            proposal, omitted = self._adapt_proposal(scrambles, max_size)
            size = min(2 * size, max_size)
        else:
            proposal, omitted = self._build_proposal(self.search.modes)
        while True:
            draws = proposal.draw_samples(size, next(scrambles))
            sample = self._weight_draws(draws, omitted)
            if not (is_adapted or sample.efficiency > MIN_EFFICIENCY):
                (proposal, omitted), is_adapted = self._adapt_proposal(scrambles, max_size), True
                continue
            if sample.standard_error < tolerance:
                return sample
            if size == max_size:
                return _validate_sample(sample, self.search)
            if is_adapted:
                proposal = _refit_proposal(proposal, draws, sample)
            size = min(size * (2 if sample.standard_error < 1.3 * tolerance else 4), max_size)
