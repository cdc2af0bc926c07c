"""The notes of a summary on a generalised linear model's likelihood and sample."""

import numpy as np

from ..data.names import format_listing
from ..inference.specification import Specification
from .classical import GLMClassicalFit
from .comparison_prior import get_response

# With fewer informative rows for each column, intervals are too short and slopes too large.
MIN_ROWS_PER_COLUMN = 10
MAX_UNNOTED_PRIOR_SHARE = 0.05


def build_sample_notes(specification: Specification) -> list[str]:
    """Return the notes on the coding of the response, on separation and on small samples."""
    response, classical, design = (
        get_response(specification),
        specification.classical,
        specification.design,
    )
    assert isinstance(classical, GLMClassicalFit)
    space, notes = specification.restriction.space, []
    if response.family.is_binary:
        subject = "successes in" if (response.trials != 1).any() else "value 1, or True, of"
        notes.append(f"The probability is that of the {subject} {design.response}.")
    if names := np.compress(classical.is_separated, design.names).tolist():
        notes.append(
            f"Separation: the likelihood has no finite maximum in {format_listing(names)}, so their "
            "classical columns mean nothing. Their posterior is finite, but the prior sets its size."
        )
    fit = response.fit_subspace(space.offset, space.basis)
    if fit.effective_count < MIN_ROWS_PER_COLUMN * space.dimension:
        notes.append(
            f"The data hold the information of about {fit.effective_count:.0f} balanced rows, for "
            f"{space.dimension} coefficients. With fewer than {MIN_ROWS_PER_COLUMN} for each, intervals "
            "can be too short and slopes too large."
        )
    event_count = response.counts.sum()
    if response.family.is_binary:
        event_count = min(event_count, response.trials.sum() - event_count)
    # Each leverage adds half of itself to a row's events, and about twice its mean is given back.
    balance = 1 - 2 * event_count / response.trials.sum() * response.family.is_binary
    if (share := balance * space.dimension / 2 / event_count) > MAX_UNNOTED_PRIOR_SHARE:
        notes.append(
            f"The prior adds up to {share:.0%} to the predicted number of the rarer outcome or count."
        )
    return notes
