"""The note on coefficients that are effects far outside the data."""

from ..comparison.extrapolation import Extrapolation
from ..data.design import Design
from ..data.names import format_listing

# In place of the evidence, in the row of such a coefficient.
EXTRAPOLATION_CELL = "use center, anova()"


def _list_names(names: list[str]) -> str:
    return format_listing(list(dict.fromkeys(names)))


def build_extrapolation_note(design: Design, extrapolations: list[Extrapolation]) -> str:
    """Return the note that names the terms and the remedies, or "" if there are no such terms."""
    if not extrapolations:
        return ""
    factors = design.regressors.factors
    # Type 2 omits only the interactions that contain a term, and not its powers.
    are_interactions = all(
        factors[item.term] < factors[item.higher_term] for item in extrapolations
    )
    variables = [item.variable for item in extrapolations]
    return (
        f"{_list_names([item.term for item in extrapolations])}: because of "
        f"{_list_names([item.higher_term for item in extrapolations])}, a coefficient is the effect "
        f"at {_list_names([f'{name} = 0' for name in variables])}, far outside the data, so its test "
        f"does not say whether the term matters. Write "
        f"{_list_names([f'center({name})' for name in variables])} in every term, or use "
        f"{'anova()' if are_interactions else 'anova(typ=1) with the lower-order terms first'}."
    )
