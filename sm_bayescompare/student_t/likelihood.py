"""The likelihood of independent Student-t errors."""

from dataclasses import dataclass

import numpy as np

from ..data.names import format_listing
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit
from ..inference.likelihood import ExactLikelihood
from ..inference.posterior import Posterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import Restriction
from ..inference.specification import Specification
from ..numerics.arrays import Array, normalize_logs
from ..priors.base import BoundPrior, Prior
from ..priors.g_priors import ZellnerSiow
from .classical import StudentClassicalFit
from .errors import BoundStudentT, refuse_without_normal_errors
from .fit import StudentFit, restrict_to_span
from .posterior import StudentPosterior, find_unbounded

MIN_NOTED_MODE_SHARE = 0.01
# Below this many rows per coefficient, the likelihood-ratio tests reject too often.
MIN_ROWS_PER_COEFFICIENT = 20


def _get_classical_fit(specification: Specification) -> StudentClassicalFit:
    assert isinstance(specification.classical, StudentClassicalFit)
    return specification.classical


@dataclass(frozen=True)
class StudentLikelihood(ExactLikelihood):
    """The likelihood of every specification whose errors are a `BoundStudentT`."""

    is_normal = False
    has_heavy_tails = True
    method_label = "sampled"

    def validate_prior(self, prior: Prior) -> None:
        if prior.flat_part != "shared" or not isinstance(prior.mixing, ZellnerSiow):
            raise UndefinedResultError(
                f"prior={prior!r} cannot be combined with errors=StudentT(), because only the "
                "default prior is derived for t errors. Leave prior= out, or set its scale with "
                "Reference(ZellnerSiow(scale))."
            )

    def require_normal_errors(self, purpose: str, reason: str) -> None:
        refuse_without_normal_errors(purpose, reason)

    def build_fits(
        self, specification: Specification, bound_prior: BoundPrior, baseline: PosteriorFit | None
    ) -> list[PosteriorFit]:
        errors = specification.bound_errors
        assert isinstance(errors, BoundStudentT)
        return [StudentFit(errors, bound_prior, specification.restriction)]

    def build_submodel_fit(
        self, specification: Specification, bound_prior: BoundPrior
    ) -> PosteriorFit:
        errors = specification.bound_errors
        assert isinstance(errors, BoundStudentT)
        restriction = restrict_to_span(errors, specification.restriction, bound_prior.space.basis)
        return StudentFit(errors, bound_prior, restriction)

    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> ClassicalFit:
        assert isinstance(bound_errors, BoundStudentT)
        return StudentClassicalFit(bound_errors, restriction)

    def build_posterior(
        self, specification: Specification, fit: PosteriorFit, rows: Array | None = None
    ) -> Posterior:
        assert isinstance(fit, StudentFit)
        size = specification.design.column_count
        combinations = np.eye(size) if rows is None else rows[:, :size]
        count = len(combinations)
        is_unbounded = find_unbounded(fit.nodes, fit.bound_prior.space.basis, combinations)
        return StudentPosterior([fit.nodes], [range(count)], count, rows, is_unbounded=is_unbounded)

    def compute_coefficient_evidence(self, specification: Specification, fit: PosteriorFit) -> None:
        """Search all the restricted models at once. Each is then sampled on its own."""
        _get_classical_fit(specification).zero_restrictions  # noqa: B018

    def compute_scale(self, specification: Specification, fit: PosteriorFit) -> float:
        return super().compute_scale(specification, fit) if fit.df > 2 else np.inf

    def describe_unbounded_sd(self) -> str:
        return "it rests on a row of leverage 1, and df <= 2 is possible"

    def build_coefficient_notes(self, specification: Specification, alpha: float) -> list[str]:
        classical, design = _get_classical_fit(specification), specification.design
        note = "coef is the maximum-likelihood estimate, and z is the signed root of a likelihood ratio."
        if design.nobs < MIN_ROWS_PER_COEFFICIENT * design.column_count:
            note += f" With {design.nobs} rows, these tests reject too often."
        notes = [note]
        if not classical.has_test_df:
            notes = [
                "There are no classical tests: exactly fitted rows make the likelihood unbounded."
            ]
        restrictions = classical.zero_restrictions
        searches = classical.posteriors.get_searches(list(restrictions.values()))
        if improper := {
            design.names[index]: search
            for index, search in zip(restrictions, searches)
            if len(search.exact_rows)
        }:
            cause = classical.posteriors.describe_exact_fit(next(iter(improper.values())))
            notes.append(
                f"No Bayes factor for {format_listing(list(improper))}: H0 has no posterior, because "
                f"{cause}. A larger fixed df avoids that."
            )
        (search,) = classical.posteriors.get_searches([specification.restriction])
        shares = np.sort(np.exp(normalize_logs(search.modes.log_masses)))[::-1]
        if len(shares := shares[shares > MIN_NOTED_MODE_SHARE]) > 1:
            listing = ", ".join(f"{share:.0%}" for share in shares)
            notes.append(
                f"The posterior has {len(shares)} modes, with about {listing} of its mass. They "
                "differ in which rows are outliers: see get_outliers()."
            )
        return notes
