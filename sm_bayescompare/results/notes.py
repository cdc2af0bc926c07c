"""Notes and columns that several summaries share."""

from collections.abc import Mapping
from typing import Any

from ..data.design import Design
from ..data.formulas.heredity import find_coding_prerequisites, find_prerequisites
from ..data.missing_rows import format_missing_counts
from ..data.names import format_listing
from ..inference.nickell_bias import build_bias_notes
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..report import numbers
from ..report.tables import CellFormatter
from .boundary_note import build_boundary_notes
lazy from ..averaging.layout import Layout

MAX_UNTESTABLE_NOTES = 3
# The error of a log Bayes factor is the relative error of the factor. Above 0.1% it can change the
# printed digits, and gets a note. Above 3% the note names the coefficient.
ERROR_NOTE_THRESHOLD = 1e-3
LARGE_ERROR_THRESHOLD = 0.03
DISAGREEMENT_NOTE = (
    "* marks disagreement: p < {:g} while the Bayes factor favours H0, or the reverse."
)


def build_posterior_notes(specification: Specification, fit: PosteriorFit) -> list[str]:
    """Return the notes on the priors and on the numerical accuracy of the posterior."""
    notes = [f"Prior: {specification.prior.describe()}.", *fit.build_notes()]
    return (
        notes
        + build_boundary_notes(fit)
        + build_bias_notes(specification, fit)
        + specification.likelihood.build_notes(specification, fit.bound_prior)
    )


def build_accuracy_notes(errors: dict[str, float]) -> list[str]:
    """Return the notes for a column of Bayes factors, from the numerical error of each log BF10."""
    notes = []
    small_errors = [error for error in errors.values() if error <= LARGE_ERROR_THRESHOLD]
    if (max_error := max(small_errors, default=0.0)) > ERROR_NOTE_THRESHOLD:
        notes.append(f"The numerical error of log BF10 is about {max_error:.0e} or less.")
    large_errors = [
        f"{name} {error:.1g}" for name, error in errors.items() if error > LARGE_ERROR_THRESHOLD
    ]
    if large_errors:
        notes.append(f"These log BF10 have larger errors: {', '.join(large_errors)}.")
    return notes


def find_disagreements(pvalues: Any, log_bayes_factors: Any, alpha: float) -> Any:
    """Return True where the test at level `alpha` and the Bayes factor favour different hypotheses."""
    only_pvalue_rejects = (pvalues < alpha) & (log_bayes_factors < 0)
    only_bayes_factor_rejects = (pvalues >= alpha) & (log_bayes_factors > 0)
    return only_pvalue_rejects | only_bayes_factor_rejects


def build_evidence_columns() -> dict[str, tuple[str, CellFormatter]]:
    """Return the table columns that display a frame's `log_bf10` and `disagree`."""
    return {
        "BF10": ("log_bf10", numbers.format_from_log),
        "evidence": ("log_bf10", numbers.describe_evidence),
        "": ("disagree", lambda disagrees: "*" if disagrees else ""),
    }


def build_interaction_note(design: Design) -> str:
    """Return the note on terms that an interaction contains, or "" if there are none."""
    factors = design.regressors.factors
    interactions = [factors[term] for term in design.terms if len(factors[term]) > 1]
    contained_terms = [
        term
        for term in design.terms
        if factors[term] and any(factors[term] < interaction for interaction in interactions)
    ]
    if not contained_terms:
        return ""
    return (
        f"{', '.join(contained_terms)}: a term inside an interaction is tested where the other "
        "variable is zero, or at its reference level."
    )


def build_prerequisite_notes(layout: Layout) -> list[str]:
    """Return the notes on the terms that enter a subset only with others."""
    regressors, indices = layout.design.regressors, layout.group_indices

    def list_optional_pairs(prerequisites: dict[str, list[str]]) -> list[tuple[str, str]]:
        return [
            (term, other)
            for term in layout.design.terms
            for other in prerequisites[term]
            if indices.get(other, -1) not in (-1, indices[term])
        ]

    def is_enforced(term: str, other: str) -> bool:
        return indices[term] >= 0 and layout.space.prerequisites[indices[term], indices[other]]

    keeps_constant = layout.prior.flat_part != "nothing"
    pairs = list_optional_pairs(
        find_coding_prerequisites(
            regressors.factors, regressors.categorical_factors, keeps_constant
        )
    )
    notes = []
    heredity_pairs = list_optional_pairs(find_prerequisites(regressors.factors))
    if heredity_pairs and all(is_enforced(*pair) for pair in heredity_pairs):
        notes.append("An interaction or a power enters only with the terms below it.")
        pairs = [pair for pair in pairs if pair not in heredity_pairs]
    if not all(is_enforced(*pair) for pair in pairs):
        notes.append(
            "Some subsets lack a term that another is coded against, so they depend on the "
            "reference level and their labels fit other models. Refit on the data to exclude them."
        )
    elif pairs:
        listing = format_listing([f"{term} needs {other}" for term, other in pairs])
        notes.append(f"A term enters only with those that it is coded against: {listing}.")
    return notes


def build_size_notes(layout: Layout) -> list[str]:
    """Return the notes on the caps on a subset's size, and on aliased columns."""
    space, notes = layout.space, []
    if layout.has_default_cap:
        notes.append(
            f"Models have at most {space.max_groups} optional terms, and the prior is "
            f"renormalised. Larger models are so many that some would fit any response of "
            f"{layout.design.nobs:,} rows. max_size= overrides this cap."
        )
    elif space.max_groups < space.group_count:
        notes.append(
            f"Models have at most {space.max_groups} optional terms, and the prior is renormalised."
        )
    if space.max_columns < space.count_columns(space.max_groups):
        notes.append(
            "There are more candidates than the rows can fit, so the size is capped at "
            f"{space.max_columns} optional columns and the prior is renormalised."
        )
    elif space.max_columns >= space.widths.sum() and layout.has_aliasing:
        notes.append("Some columns are aliased. A subset that holds such a set has no weight.")
    return notes


def build_untestable_notes(causes: Mapping[str, str]) -> list[str]:
    """Return the notes for the `causes`, by name, that some estimates are untestable."""
    names_by_cause: dict[str, list[str]] = {}
    for name, cause in causes.items():
        if cause:
            names_by_cause.setdefault(cause, []).append(name)
    groups = list(names_by_cause.items())
    notes = [
        f"Untestable: {format_listing(names)}, because {cause}."
        for cause, names in groups[:MAX_UNTESTABLE_NOTES]
    ]
    if others := [name for _, names in groups[MAX_UNTESTABLE_NOTES:] for name in names]:
        notes.append(f"Also untestable, as bayes_factor explains: {format_listing(others)}.")
    if notes:
        notes[-1] += " The classical p-value of an untestable estimate does not hold."
    return notes


def build_sample_notes(design: Design, uses_time: bool) -> list[str]:
    """Return the notes on dropped rows, absorbed effects and the length of a period."""
    notes = []
    if design.dropped_count:
        subject = "1 row was" if design.dropped_count == 1 else f"{design.dropped_count} rows were"
        listing = format_missing_counts(design.dataset.missing_counts)
        notes.append(
            f"{subject} dropped for missing values, a missing lag or a zero weight.{listing}"
        )
    if design.absorbed_rank:
        factors = design.dataset.absorbed_factors
        names = " and ".join(str(factor.name or "a factor") for factor in factors)
        notes.append(
            f"{design.absorbed_rank} effects of {names} are absorbed. They are flat, and include "
            "the intercept."
        )
        omitted = [name for name in design.absorbed_names if name != "Intercept"]
        if omitted:
            listing = format_listing(omitted)
            notes.append(f"Left out because the absorbed effects explain them: {listing}.")
        if design.regressors.lagged_response and not design.nickell_bias:
            notes.append(
                "A lagged response with fixed effects is biased when the entities have few periods."
            )
    if uses_time or design.regressors.follows_time:
        notes.append(design.dataset.timeline.describe_periods())
    return notes
