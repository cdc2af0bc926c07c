"""Independent posterior draws from dense matrices, as a reference for nonlinear expressions."""

import numpy as np
import pandas as pd
from scipy import linalg, special

COEFFICIENTS = ["Intercept", "a", "b"]


def simulate_series(seed=0, row_count=40):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    shocks = rng.normal(size=row_count + 1)
    return frame.assign(y=1 + 0.8 * frame["a"] + 0.3 * frame["b"] + shocks[1:] + 0.4 * shocks[:-1])


def build_correlations(parameter, values, row_count):
    """Return the errors' covariance at each of `values`, up to a factor."""
    lags = linalg.toeplitz(np.arange(row_count))
    values = values[:, None, None]
    if parameter == "ma.L1":
        return (1 + values**2) * (lags == 0) + values * (lags == 1)
    return values**lags


def tabulate_model(frame, terms, parameter, g, grid_size):
    """Return the grid of `parameter`, and each cell's log evidence, location, root, SSE and df."""
    values = (np.arange(grid_size) + 0.5) * 2 / grid_size - 1 if parameter else np.zeros(1)
    root = np.linalg.cholesky(build_correlations(parameter, values, len(frame)))
    whitened = np.linalg.solve(root, np.column_stack([np.ones(len(frame)), frame[[*terms, "y"]]]))
    gram = whitened.mT @ whitened
    precision, moments = gram[:, :-1, :-1].copy(), gram[:, :-1, -1]
    log_evidences = -np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1) - np.log(len(values))
    df = len(frame) - 1 - len(terms)
    if g:
        prior = (precision - precision[:, :, :1] * precision[:, :1] / precision[:, :1, :1]) / g
        log_evidences += np.linalg.slogdet(prior[:, 1:, 1:])[1] / 2
        precision, df = precision + prior, len(frame) - 1
    covariance = np.linalg.inv(precision)
    locations = np.matvec(covariance, moments)
    sse = gram[:, -1, -1] - np.vecdot(locations, moments)
    log_evidences += np.linalg.slogdet(covariance)[1] / 2 - df / 2 * np.log(sse)
    return values, log_evidences, locations, np.linalg.cholesky(covariance), sse, df


def draw_plain_samples(frame, models, size, g=None, grid_size=2000, seed=1):
    """Draw from equally probable `models`, each a list of terms and an error parameter or None.

    The prior is flat, or with `g` a g-prior on the slopes. An error parameter is uniform.
    """
    rng = np.random.default_rng(seed)
    tables = [tabulate_model(frame, *model, g, grid_size) for model in models]
    weights = special.softmax([special.logsumexp(table[1]) for table in tables])
    parts = []
    for (terms, parameter), table, count in zip(models, tables, rng.multinomial(size, weights)):
        values, log_evidences, locations, roots, sse, df = table
        cells = rng.choice(len(values), count, p=special.softmax(log_evidences))
        sigma2 = sse[cells] / rng.chisquare(df, count)
        normals = rng.normal(size=(count, 1 + len(terms))) * np.sqrt(sigma2)[:, None]
        draws = locations[cells] + np.matvec(roots[cells], normals)
        part = pd.DataFrame(draws, columns=["Intercept", *terms])
        if parameter:
            part[parameter] = values[cells] + rng.uniform(-1, 1, count) / grid_size
        parts.append(part.reindex(columns=[*COEFFICIENTS, "ar.L1", "ma.L1"], fill_value=0.0))
    return pd.concat(parts, ignore_index=True)
