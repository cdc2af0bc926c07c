"""Simulated data for averages of generalised linear models, and their exhaustive reference."""

import numpy as np
import pandas as pd
from scipy import special


def simulate_glm(name, row_count, column_count, seed=0):
    """Simulate correlated regressors, up to five of which matter. `name` is a family or "separated"."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    eta = x[:, :5] @ np.array([1, 0.5, 0.3, 0.2, 0.1])[:column_count]
    if name in ("poisson", "negative binomial"):
        y = rng.poisson(np.exp(eta / 2) * rng.gamma(2, 0.5, row_count))
    else:
        y = 1 * (eta + (name != "separated") * rng.logistic(size=row_count) > 0)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def refit_all_subsets(average):
    """Return the inclusion probabilities from integrating every subset as a listed model is."""
    search = average._search
    space, response = search.layout.space, search.bound_structures[0]
    models = space.list_valid_models()
    integrals = (search._fits.bind_prior(model).build_integral(response, ())[0] for model in models)
    log_terms = space.compute_log_prior(models) + [item.log_estimate[0] for item in integrals]
    return pd.Series(
        special.softmax(log_terms) @ models, [term for (term,) in search.layout.groups]
    )
