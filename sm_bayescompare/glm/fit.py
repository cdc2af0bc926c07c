"""One generalised linear model under one bound prior: its evidence and its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior, Posterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import Restriction
from ..numerics import student
from ..numerics.arrays import Array, sum_squares
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from ..numerics.polytope import Polytope
from ..numerics.rule import Rule
from ..numerics.sobol import REPLICATE_COUNT
from .classical import ALPHA_RESTRICTION_MESSAGE
from .comparison_prior import BoundGLMPrior
from .integral import ERROR_MULTIPLE
from .response import BoundGLM, refuse_for_glm
from .sampling import TOLERANCE

MAX_UNFLAGGED_ERROR = 3 * TOLERANCE


@dataclass(frozen=True, eq=False)
class GLMNodes(NodePosterior):
    """Weighted draws of the coefficients and of any alpha. Their sigma is 1."""

    bound_errors: BoundGLM

    def require_normal_errors(self, purpose: str) -> None:
        refuse_for_glm(purpose, "the response is not normal")


def _to_log_alpha(polytopes: Sequence[Polytope], size: int) -> list[Polytope]:
    """Replace each bound on alpha, the column after `size` coefficients, by one on log alpha."""
    converted = []
    for part in polytopes:
        slopes = part.rows[:, size:].sum(axis=1)
        if (part.rows[:, :size].any(axis=1) & (slopes != 0)).any():
            raise UndefinedResultError(
                "An inequality cannot relate alpha to a coefficient. State one on each separately."
            )
        bounds, mask = part.bounds.copy(), slopes != 0
        bounds[mask] = slopes[mask] * np.log((bounds[mask] / slopes[mask]).clip(min=1e-300))
        converted.append(Polytope(part.rows, bounds))
    return converted


class GLMFit(PosteriorFit):
    """A `PosteriorFit` whose nodes are weighted draws of all the parameters."""

    bound_errors: BoundGLM
    bound_prior: BoundGLMPrior
    has_point_nodes = True
    df = np.inf

    def __init__(
        self, bound_errors: BoundGLM, bound_prior: BoundGLMPrior, restriction: Restriction
    ) -> None:
        polytopes, size = [*filter(None, restriction.polytopes)], bound_errors.design.column_count
        restricts_alpha = len(restriction.error_equalities) or restriction.space.drift is not None
        if restricts_alpha or any(part.rows[:, size:].any() for part in polytopes):
            raise UndefinedResultError(ALPHA_RESTRICTION_MESSAGE)
        super().__init__(bound_errors, bound_prior, bound_errors.build_transform(), polytopes)
        self.restriction = restriction
        self.problem_integral, self.prior = bound_prior.build_integral(bound_errors, polytopes)

    @cached_property
    def _log_estimate(self) -> tuple[float, float]:
        value, error = self.problem_integral.log_estimate
        if not self.bound_prior.is_relative:
            return value, error
        null_value, null_error = self.bound_prior.null.log_estimate
        return value - null_value, float(np.hypot(error, null_error))

    @cached_property
    def log_evidence(self) -> float:
        return self._log_estimate[0]

    @property
    def numerical_error(self) -> float:
        return self._log_estimate[1]

    @cached_property
    def _affine_map(self) -> tuple[Array, Array]:
        """The matrix and the shift that map a point's coordinates to beta."""
        integral, space = self.problem_integral, self.restriction.space
        problem = integral.problem
        matrix, shift = problem.basis, problem.origin
        if (stretch := self.bound_prior.null.stretch) is not None:
            mode = problem.to_coefficients(integral.mode.point)
            matrix, shift = stretch @ matrix, mode + stretch @ (shift - mode)
        # The equalities then hold exactly.
        to_beta = space.basis @ np.linalg.inv(problem.sample.r)[space.free_indices]
        return to_beta @ matrix, space.offset + to_beta @ shift

    def to_coefficients(self, points: Array) -> Array:
        """Map points of the integral to the coefficients beta."""
        matrix, shift = self._affine_map
        return points[..., : matrix.shape[1]] @ matrix.T + shift

    def convert_regions(self, polytopes: Sequence[Polytope]) -> list[Polytope]:
        """Express polytopes of [beta, alpha] in the points of the integral."""
        (matrix, shift), size = self._affine_map, self._column_count
        regions = []
        for part in _to_log_alpha(polytopes, size):
            rows = np.hstack([part.rows[:, :size] @ matrix, part.rows[:, size:]])
            regions.append(Polytope(rows, part.bounds - part.rows[:, :size] @ shift))
        return regions

    @cached_property
    def nodes(self) -> GLMNodes:
        integral = self.problem_integral
        draws = integral.draws
        # A draw without weight may be infinite.
        points = np.where(draws.weights[:, None] > 0, draws.points, integral.mode.point)
        alpha = np.exp(integral.problem.get_log_alpha(points))[:, None]
        mixture = Mixture.from_points(
            self.to_coefficients(points), np.ones(len(points)), draws.log_weights
        )
        return GLMNodes(self.bound_errors, mixture, alpha[:, : len(self.bound_errors.names)])

    @cached_property
    def rule(self) -> Rule:
        draws = self.problem_integral.draws
        replicates = np.arange(REPLICATE_COUNT).repeat(len(draws.points) // REPLICATE_COUNT)
        return Rule(draws.points, draws.log_terms, replicates, [])

    @property
    def sampling_error(self) -> float:
        integral = self.problem_integral
        if integral.is_normal:
            return (
                np.sqrt(integral.approximation.kappa_sum)
                * (not integral.approximation.mean_shift.any())
                / 2
            )
        beta = self.nodes.mixture.offset[:, self.restriction.space.free_indices]
        sds = np.sqrt(integral.draws.weights @ (beta - integral.draws.weights @ beta) ** 2)
        return float((integral.draws.compute_mean_errors(beta) / sds).max(initial=0))

    def compute_marginals(self, rows: Array) -> Marginals:
        """Return the posterior of `rows` @ beta, as weighted points.

        Each value is replaced by the proposal's exact quantile at its rank, so that only the
        weights carry sampling error.
        """
        draws = self.problem_integral.draws
        values = rows @ self.nodes.mixture.offset.T
        if proposal := draws.elliptical:
            matrix, count = rows @ self._affine_map[0], len(draws.points)
            scales = np.sqrt(sum_squares(matrix @ proposal.axes[: matrix.shape[1]]))
            lower = student.compute_quantile((np.arange(count // 2) + 0.5) / count, proposal.df)
            quantiles = np.outer(scales, np.append(lower, -lower[::-1]))
            quantiles += (rows @ self.to_coefficients(proposal.centre))[:, None]
            np.put_along_axis(values, values.argsort(axis=1), quantiles, axis=1)
        return Marginals.from_points(values, draws.weights)

    def build_notes(self) -> list[str]:
        integral = self.problem_integral
        notes = (
            [f"Prior of alpha: {self.bound_errors.prior_note}."] if self.bound_errors.names else []
        )
        if integral.is_normal:
            return [*notes, "With this much information the posterior is treated as normal."]
        draws = integral.draws
        note = (
            f"Sampled on {len(draws.points):,} seeded Sobol points: the means have errors of about "
            f"{self.sampling_error:.0e} sd, and the limits of intervals about three times that."
        )
        if draws.log_estimate[1] > MAX_UNFLAGGED_ERROR:
            note = (
                f"NOT CONVERGED: only {draws.efficiency:.1%} of the draws are effective, so the errors "
                f"may be larger than stated. Use fewer terms. {note}"
            )
        return [*notes, note]

    def compute_log_probability(self, restriction: Restriction) -> tuple[float, float]:
        if not (polytopes := [*filter(None, restriction.polytopes)]):
            return 0.0, 0.0
        integral = self.problem_integral
        inside, error = integral.draw_within(self.convert_regions(polytopes)).log_estimate
        total, total_error = integral.log_estimate
        return min(inside - total, 0.0), float(np.hypot(ERROR_MULTIPLE * error, total_error))


@dataclass(frozen=True, eq=False, kw_only=True)
class GLMPosterior(Posterior):
    """The reported posterior of one fit, whose quantiles use `GLMFit.compute_marginals`."""

    fit: GLMFit

    @cached_property
    def marginals(self) -> Marginals:
        return self.fit.compute_marginals(np.eye(self.column_count))
