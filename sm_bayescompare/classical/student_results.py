"""The maximum-likelihood fit under Student-t errors, as a statsmodels result."""

from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from statsmodels.base.model import (
    GenericLikelihoodModelResults,
    LikelihoodModelResults,
    LikelihoodResultsWrapper,
)
from statsmodels.miscmodels.tmodel import TLinearModel

from ..inference.specification import Specification

# statsmodels needs a finite df. This one is normal to about seven digits.
MAX_DF = 1e8


def build_student_results(specification: Specification) -> LikelihoodResultsWrapper:
    """Return the `TLinearModel` result of the weighted rows, with any equalities substituted.

    Its df is fixed at the estimate. The coefficients' standard errors allow for estimating it, and
    their z and p-values are those of the likelihood-ratio tests.
    """
    design, classical = specification.design, specification.classical
    space, estimates = classical.space, classical.estimates
    free, columns = space.free_indices, design.apply_weights(design.columns)
    endog = pd.Series(
        columns[:, -1] - columns[:, :-1] @ space.offset, design.index, name=design.response
    )
    exog = pd.DataFrame(
        columns[:, :-1] @ space.basis, design.index, [design.names[index] for index in free]
    )
    with redirect_stdout(None):  # Its constructor prints a line.
        model = TLinearModel(endog, exog, fix_df=min(classical.error_df, MAX_DF))
    params = np.append(estimates.values[free], np.sqrt(estimates.s2))
    covariance = np.pad(classical.covariance[np.ix_(free, free)], (0, 1))
    covariance[-1, -1] = estimates.s2 * (1 + 3 / classical.error_df) / (2 * design.nobs)
    results = GenericLikelihoodModelResults(
        model, LikelihoodModelResults(model, params, covariance)
    )
    tvalues = np.append(classical.tvalues[free], np.nan)
    results._cache.update(tvalues=tvalues, llf=classical.log_likelihood)
    return LikelihoodResultsWrapper(results)
