"""The maximum-likelihood fit as a statsmodels result."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import NegativeBinomial
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from ..inference.classical_fit import ClassicalFit
from .response import BoundGLM


def fit_statsmodels(response: BoundGLM, classical: ClassicalFit, alpha: float) -> Any:
    """Fit `GLM`, or `NegativeBinomial` if `alpha` is a positive estimate.

    Equalities are substituted into the columns. The offset includes the log of any exposure.
    """
    design, space = response.design, classical.space
    x, names = design.columns[:, :-1], [design.names[index] for index in space.free_indices]
    exog = pd.DataFrame(x @ space.basis, design.index, names)
    endog: Any = pd.Series(response.counts, design.index, name=design.response)
    offsets = response.offsets + x @ space.offset
    options = {"offset": offsets} if offsets.any() else {}
    if response.family.has_free_alpha and alpha > 0:
        start = np.append(classical.estimates.values[space.free_indices], alpha)
        return NegativeBinomial(endog, exog, **options).fit(start, method="newton", disp=False)
    family = families.NegativeBinomial(alpha=alpha) if alpha > 0 else families.Poisson()
    if response.family.is_binary:
        link = families.links.Logit() if response.link_name == "logit" else families.links.Probit()
        family = families.Binomial(link)
        if (response.trials != 1).any():
            endog = pd.concat([endog, (response.trials - endog).rename("failures")], axis=1)
    return GLM(endog, exog, family, **options).fit()
