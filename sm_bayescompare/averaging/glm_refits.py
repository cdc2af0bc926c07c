"""The evidence and the draws of single subsets of a generalised linear model."""

from functools import cached_property

import numpy as np

from ..glm.comparison_prior import BoundGLMPrior, NullModel
from ..glm.fit import GLMNodes
from ..glm.integral import ERROR_MULTIPLE, ProblemIntegral
from ..glm.response import BoundGLM
from ..glm.sampling import MILD_KAPPA_SUM, MIN_SIZE, Draws, Sampler, draw_normal_points
from ..numerics.arrays import Array, normalize_logs
from ..numerics.mixture import Mixture
from ..numerics.sobol import REPLICATE_COUNT, floor_power_of_two, sample_indices
from ..student_t.posterior import MIN_LOG_WEIGHT
from .layout import Layout

# A subset with this probability is leading: it is integrated as accurately as a listed model.
MIN_LEADING_SHARE = 0.01
# Any other keeps Laplace's value up to this error, and is else sampled to this standard error.
MAX_COARSE_ERROR, COARSE_TOLERANCE = 0.03, 0.015
# Up to this kappa, a t at the mode meets that tolerance with a tenth of a refitted one's draws.
MAX_COARSE_KAPPA = 0.25
# A subset keeps its share of so many draws. Resampling adds an error below 0.01 sd to a mean.
DRAW_COUNT, MIN_DRAW_COUNT = 2**15, 16
# A subset that dominates a term's conditional posterior keeps this many, however improbable.
CONDITIONAL_DRAW_COUNT = 2**10


def _resample_draws(draws: Draws, count: int) -> Draws:
    """Return at most `count` draws, without those of zero weight, which may be infinite."""
    indices = np.flatnonzero(draws.weights)
    if len(indices) <= count:
        return Draws(draws.points[indices], draws.log_terms[indices])
    # Stratifying by the distance from the median preserves the tails.
    points = draws.points[indices]
    order = indices[np.abs(points - np.median(points, axis=0)).max(axis=1).argsort()]
    selected = sample_indices(draws.weights[order], (np.arange(count) + 0.5) / count)
    return Draws(draws.points[order[selected]], np.zeros(count))


class SubsetFit:
    """One subset, under the prior that it has in the average."""

    def __init__(self, response: BoundGLM, prior: BoundGLMPrior) -> None:
        self.prior = prior
        self.integral: ProblemIntegral = prior.build_integral(response, ())[0]
        self._seed = response.structure.seed

    @property
    def _is_laplace_sufficient(self) -> bool:
        return self.integral.approximation.error <= MAX_COARSE_ERROR

    @cached_property
    def _coarse_sample(self) -> tuple[tuple[float, float], Draws]:
        integral, approximation = self.integral, self.integral.approximation
        if (
            approximation.kappa_sum <= MILD_KAPPA_SUM
            and approximation.max_kappa <= MAX_COARSE_KAPPA
        ):
            approximation = approximation._replace(max_kappa=0.0)
        arguments = integral.problem, integral.mode, approximation
        sampler = Sampler(*arguments, integral.compute_log_density, self._seed)
        draws = sampler.draw_points(MIN_SIZE, COARSE_TOLERANCE)
        value, standard_error = draws.log_estimate
        estimate = value, ERROR_MULTIPLE * standard_error
        return estimate, _resample_draws(draws, REPLICATE_COUNT * MIN_SIZE)

    def estimate_log_evidence(self, is_leading: bool) -> tuple[float, float]:
        """Return the log evidence and its error."""
        if is_leading:
            return self.integral.log_estimate
        if self._is_laplace_sufficient:
            return self.integral.approximation[:2]
        return self._coarse_sample[0]

    def draw_parameters(self, count: int, is_leading: bool) -> tuple[Array, Array, Array]:
        """Return up to `count` draws of the coefficients and of log alpha, and their log weights."""
        integral, basis = self.integral, self.prior.space.basis
        if is_leading:
            draws = integral.draws
        elif self._is_laplace_sufficient:
            # Matching the covariance needs more antithetic pairs than dimensions.
            count = max(count, 8 * len(integral.mode.point))
            size = floor_power_of_two(count / REPLICATE_COUNT, 2, MIN_SIZE)
            draws = draw_normal_points(integral.mode, integral.approximation, size, self._seed)
        else:
            draws = self._coarse_sample[1]
        draws, problem = _resample_draws(draws, count), integral.problem
        # Mapping through `basis` leaves the excluded coefficients exactly 0.
        q, triangle = np.linalg.qr(problem.sample.r @ basis)
        to_beta = basis @ np.linalg.solve(triangle, q.T)
        beta = problem.to_coefficients(draws.points) @ to_beta.T
        return beta, problem.get_log_alpha(draws.points), draws.log_weights


class SubsetFits:
    """A cache of the fits of subsets. The kept columns are the null model of them all."""

    def __init__(self, layout: Layout, response: BoundGLM, is_quasi: bool) -> None:
        self._layout = layout
        self._response = response
        self._fits: dict[bytes, SubsetFit] = {}
        zeros, flat_basis = np.zeros(len(layout.basis)), layout.basis[:, : layout.flat_count]
        ratio = 1.0
        if is_quasi:
            dispersion = response.measure_dispersion(zeros, layout.basis)
            ratio = dispersion.compute_ratio(response.sample.r @ flat_basis)
        self._null = NullModel(response, response.fit_subspace(zeros, flat_basis, ratio), ratio)

    def bind_prior(self, included: Array) -> BoundGLMPrior:
        prior = self._layout.bind_prior(included)
        return BoundGLMPrior(prior.space, prior.flat_count, prior.mixing, None, null=self._null)

    def fit_subset(self, included: Array) -> SubsetFit:
        if (key := included.tobytes()) not in self._fits:
            self._fits[key] = SubsetFit(self._response, self.bind_prior(included))
        return self._fits[key]

    def pool_draws(self, models: Array, weights: Array) -> GLMNodes:
        """Concatenate the draws of `models` (models, groups), which have the probabilities `weights`."""
        weights = weights.clip(min=np.exp(MIN_LOG_WEIGHT))
        joint = models * weights[:, None]
        conditional_shares = (joint / (joint.sum(axis=0) + 1e-300)).max(axis=1, initial=0)
        counts = np.maximum(DRAW_COUNT * weights, CONDITIONAL_DRAW_COUNT * conditional_shares)
        parts = []
        for included, weight, count in zip(models, weights, counts.clip(min=MIN_DRAW_COUNT)):
            is_leading = count >= MIN_LEADING_SHARE * DRAW_COUNT
            *draws, log_weights = self.fit_subset(included).draw_parameters(int(count), is_leading)
            parts.append((*draws, log_weights + np.log(weight)))
        beta, log_alpha, log_weights = map(np.concatenate, zip(*parts))
        mixture = Mixture.from_points(beta, np.ones(len(beta)), normalize_logs(log_weights))
        alpha = np.exp(log_alpha)[:, None]
        return GLMNodes(self._response, mixture, alpha[:, : len(self._response.names)])
