"""One model with Student-t errors under one bound prior: its evidence and its posterior."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import Restriction
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..numerics.factor import RFactor
from ..numerics.polytope import Polytope
from ..numerics.rule import Rule
from ..numerics.sobol import REPLICATE_COUNT
from ..numerics.subspace import compute_null_space
from ..priors.base import BoundPrior
from ..priors.bound_g_prior import BoundGPrior
from .classical import StudentClassicalFit
from .densities import DF_RATE, DF_SHAPE, MIN_DF
from .errors import BoundStudentT
from .posterior import StudentNodes
from .prior import StudentPrior
from .sampling import TOLERANCE, Sample, Sampler, apply_prior_to_modes, find_inside

# An error is reported as so many standard errors, which 8 replicates exceed in 1 run of 100.
ERROR_MULTIPLE = 3.5
# Reweighted draws are replaced by new ones beyond this standard error, or this omitted mass.
MAX_REWEIGHTED_ERROR = 2 * TOLERANCE
MAX_OMITTED_SHARE = 1e-3
MAX_UNFLAGGED_ERROR = 4 * TOLERANCE
# A region with less probability holds too few of the existing draws, and is sampled separately.
MIN_REGION_PROBABILITY = 0.05
# A draw with exp(-30) of the largest weight adds nothing but rounding error to a moment.
NEGLIGIBLE_LOG_RATIO = 30


def _compute_df_mass(polytopes: list[Polytope]) -> float:
    """Compute the prior probability of disjoint intervals of df."""
    total = 0.0
    for polytope in polytopes:
        slopes = polytope.rows[:, -1]
        limits = polytope.bounds / slopes
        interval = limits[slopes > 0].max(initial=MIN_DF), limits[slopes < 0].min(initial=np.inf)
        tails = special.gammaincc(DF_SHAPE, DF_RATE * (np.array(interval) - MIN_DF).clip(min=0))
        total += max(tails[0] - tails[1], 0.0)
    return total


def restrict_to_span(errors: BoundStudentT, restriction: Restriction, basis: Array) -> Restriction:
    """Return `restriction` with its coefficients confined to the columns of `basis` instead."""
    rows = compute_null_space(basis.T, errors.design.column_norms).T
    rows = np.pad(rows, ((0, 0), (0, len(errors.names))))
    hypothesis = Hypothesis.from_constraints("", rows, np.zeros(len(rows)))
    spanned = Restriction.from_hypotheses(errors, [hypothesis])
    return replace(spanned, error_equalities=restriction.error_equalities)


class StudentFit(PosteriorFit):
    """A `PosteriorFit` whose nodes are importance-weighted draws of all the parameters."""

    bound_errors: BoundStudentT
    bound_prior: BoundGPrior
    has_point_nodes = True

    def __init__(
        self, bound_errors: BoundStudentT, bound_prior: BoundPrior, restriction: Restriction
    ) -> None:
        assert isinstance(bound_prior, BoundGPrior)
        transform = bound_errors.build_transform(restriction.error_equalities)
        super().__init__(
            bound_errors, bound_prior, transform, [*filter(None, restriction.polytopes)]
        )
        self.restriction = restriction
        self.posteriors = bound_errors.flat_posteriors
        self.sampler = self.posteriors.build_sampler(restriction)
        size, polytopes = self._column_count, list(self.polytopes)
        self._log_df_mass = 0.0
        if any(polytope.rows[:, size:].any() for polytope in polytopes):
            if any(polytope.rows[:, :size].any() for polytope in polytopes):
                raise UndefinedResultError(
                    "With errors=StudentT(), a model cannot have inequalities on both df and the "
                    "coefficients. State them separately, or use prob()."
                )
            self._log_df_mass = float(np.log(_compute_df_mass(polytopes) + 1e-300))
            polytopes = []
        polytopes = [Polytope(part.rows[:, :size], part.bounds) for part in polytopes]
        design = bound_errors.design
        self.prior = StudentPrior(
            design.r[:, :-1], design.nobs, self.posteriors.regression.r, bound_prior, polytopes
        )

    @property
    def proper_sampler(self) -> Sampler:
        """The sampler whose target includes the prior of the tested coefficients."""
        if not self.prior.count:
            return self.sampler
        return replace(self.sampler, compute_log_prior=self.prior.compute_log_prior)

    def _is_accurate(self, sample: Sample, flat: Sample) -> bool:
        """Return whether reweighting the `flat` draws to `sample` has kept their accuracy."""
        if not sample.standard_error < max(MAX_REWEIGHTED_ERROR, 2 * flat.standard_error):
            return False
        if not len((modes := flat.omitted_modes).values):
            return True
        modes = apply_prior_to_modes(self.sampler.search, modes, self.prior.compute_log_prior)
        return bool(log_sum_exp(modes.log_masses) < sample.log_evidence + np.log(MAX_OMITTED_SHARE))

    def draw_sample(self, size: int, flat_size: int) -> Sample:
        """Reweight a flat prior's sample of `flat_size`, or draw `size` anew if that is inaccurate."""
        flat = self.posteriors.get_sample(self.sampler, flat_size)
        if not self.prior.count:
            return flat
        compute_log_prior = self.prior.compute_log_prior
        if size < flat_size:
            sample = flat.select_leading_draws(2 * size).apply_prior(compute_log_prior)
            if sample.standard_error < TOLERANCE and self._is_accurate(sample, flat):
                return sample
        if self._is_accurate(sample := flat.apply_prior(compute_log_prior), flat):
            return sample
        return self.proper_sampler.draw_sample(size)

    @cached_property
    def _evidence_sample(self) -> Sample:
        # An unrestricted model has usually been fitted, so its larger sample costs nothing.
        is_fitted = self.bound_prior.space.dimension == self._column_count and not self.polytopes
        select_size = self.posteriors.select_size
        return self.draw_sample(select_size(is_reported=False), select_size(is_reported=is_fitted))

    @cached_property
    def sample(self) -> Sample:
        """The draws behind the reported posterior."""
        size = self.posteriors.select_size(is_reported=True)
        return self.draw_sample(size, size)

    @property
    def log_constant(self) -> float:
        """The log evidence less that of a sample. The prior of sigma is 2/sigma, as for normal errors."""
        log_density = self.prior.log_constant + self.bound_prior.log_flat_density + np.log(2)
        return log_density + self.posteriors.log_jacobian - self._log_df_mass

    @cached_property
    def log_evidence(self) -> float:
        return self._evidence_sample.log_evidence + self.log_constant

    @property
    def numerical_error(self) -> float:
        return ERROR_MULTIPLE * self._evidence_sample.standard_error

    @cached_property
    def rule(self) -> Rule:
        sample = self.sample
        replicates = np.repeat(np.arange(REPLICATE_COUNT), len(sample.df) // REPLICATE_COUNT)
        return Rule(sample.df[:, None], sample.log_terms, replicates, [])

    @cached_property
    def df(self) -> float:
        """The df of the coefficients' far tails, in which sigma grows to explain every row."""
        return self.bound_errors.design.nobs - self.bound_prior.flat_count

    def to_nodes(self, sample: Sample) -> StudentNodes:
        """Convert the draws that have weight to the design's coefficients."""
        mask = sample.log_terms > sample.log_terms.max() - NEGLIGIBLE_LOG_RATIO
        space = self.restriction.space
        free_rows = np.linalg.inv(self.posteriors.regression.r)[space.free_indices]
        # The equalities then hold exactly.
        beta = space.offset + (space.basis @ free_rows @ sample.coefficients[:, mask]).T
        sigma, log_weights = np.exp(sample.log_sigma[mask]), normalize_logs(sample.log_terms[mask])
        return StudentNodes.from_draws(self.bound_errors, beta, sigma, sample.df[mask], log_weights)

    @cached_property
    def nodes(self) -> StudentNodes:
        return self.to_nodes(self.sample)

    @property
    def sampling_error(self) -> float:
        sample = self.sample
        draws = np.linalg.inv(self.posteriors.regression.r) @ sample.coefficients
        draws = draws[self.restriction.space.free_indices]
        deviations = draws - (draws @ sample.weights)[:, None]
        terms = deviations * sample.weights
        sums = terms.reshape(len(terms), REPLICATE_COUNT, len(sample.df) // REPLICATE_COUNT).sum(
            axis=2
        )
        variances = REPLICATE_COUNT * sums.var(axis=1, ddof=1) / np.vecdot(terms, deviations)
        return float(np.sqrt(variances.max(initial=0)))

    def compute_modal_factor(self, bound_errors: BoundErrorStructure) -> RFactor:
        assert bound_errors is self.bound_errors  # a submodel keeps all the design's columns
        return StudentClassicalFit(self.bound_errors, self.restriction).factor

    def build_notes(self) -> list[str]:
        notes = [
            f"Sampled on {len(self.sample.df):,} seeded Sobol points: the means have errors of about "
            f"{self.sampling_error:.0e} sd, and the limits of intervals about three times that."
        ]
        if self.sample.standard_error > MAX_UNFLAGGED_ERROR:
            notes[0] = (
                f"NOT CONVERGED: only {self.sample.efficiency:.1%} of the draws are effective, so the "
                f"errors may be larger than stated. Use fewer terms, or fix a larger df. {notes[0]}"
            )
        if self.transform.dimension:
            notes.insert(0, f"Student t prior: {self.bound_errors.prior_note}.")
        return notes

    def compute_log_probability(self, restriction: Restriction) -> tuple[float, float]:
        regions, sample = self.posteriors.convert_regions(restriction.polytopes), self.sample
        if not regions:
            return 0.0, 0.0
        is_inside = find_inside(regions, sample.coefficients, sample.df)
        if (probability := min(float(sample.weights @ is_inside), 1.0)) > MIN_REGION_PROBABILITY:
            (error,) = self.rule.estimate_errors(
                (sample.weights * (is_inside - probability))[:, None]
            )
            error = np.hypot(error, 1 / len(is_inside))
            return np.log(probability), ERROR_MULTIPLE * error / probability
        inside = replace(self.sampler, regions=regions).draw_sample(
            self.posteriors.select_size(False)
        )
        error = np.hypot(inside.standard_error, sample.standard_error)
        return inside.log_evidence - sample.log_evidence, ERROR_MULTIPLE * error
