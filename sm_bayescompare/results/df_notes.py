"""The notes on figures that do not exist because the degrees of freedom are too few."""

from ..inference.model_set import fit_posterior
from ..inference.specification import Specification


def build_df_notes(specification: Specification, has_infinite_sd: bool) -> list[str]:
    """Return the notes on missing classical tests, and on the cause of an infinite sd."""
    notes = []
    if specification.likelihood.is_normal and not specification.classical.has_test_df:
        notes.append(
            "There are no classical standard errors or tests: the error parameters leave no "
            "degrees of freedom, in the sample or in the rows that determine one variance."
        )
    fit = fit_posterior(specification)
    if not (has_infinite_sd or fit.polytopes):
        return notes
    if fit.df > 2:
        cause = specification.likelihood.describe_unbounded_sd()
    else:
        sample_size = specification.likelihood.describe_sample_size(specification)
        df = f"{fit.df:.3g} degree{'' if fit.df == 1 else 's'} of freedom"
        cause = f"the posterior is Student t with {df}, from {sample_size}"
    if has_infinite_sd:
        notes.append(f"An sd is infinite because {cause}. The intervals still hold.")
    elif fit.df <= 2:
        notes.append(
            f"An unbounded coefficient's true sd is infinite because {cause}. The sds shown are "
            "those of the draws. The intervals still hold."
        )
    return notes
