"""Dense computations over all subsets, as references for model priors and sensitivity."""

from itertools import combinations

import numpy as np
import pandas as pd
import patsy
from scipy.special import betaln, softmax

TERMS = ["a", "b", "c", "f"]
FORMULA = "y ~ " + " + ".join(TERMS)


def simulate_frame(nobs=60, seed=3):
    """`b` nearly repeats `a`, and the factor `f` is correlated with `c`."""
    rng = np.random.default_rng(seed)
    a, c, d, noise = rng.standard_normal((4, nobs))
    return pd.DataFrame(
        {
            "y": 0.4 * a + 0.25 * c + noise,
            "a": a,
            "b": a + 0.4 * rng.standard_normal(nobs),
            "c": c + 0.3 * a,
            "d": d + 0.5 * a,
            "f": pd.qcut(c + rng.standard_normal(nobs), 3, labels=list("pqr")).astype(str),
            "firm": np.arange(nobs) % 5,
            "w": rng.uniform(0.5, 2, nobs),
        }
    )


def simulate_columns(count, nobs=200, seed=0, signal_count=4, effect=0.25):
    """Return a frame and a formula with `count` columns in correlated pairs."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((nobs, count))
    x[:, 1::2] = 0.9 * x[:, : count - 1 : 2] + 0.44 * x[:, 1::2]
    y = effect * x[:, : 2 * signal_count : 2].sum(axis=1) + rng.standard_normal(nobs)
    names = [f"x{index}" for index in range(count)]
    return pd.DataFrame(x, columns=names).assign(y=y), "y ~ " + " + ".join(names)


def list_subsets(terms):
    return [subset for size in range(len(terms) + 1) for subset in combinations(terms, size)]


def format_formula(terms):
    return "y ~ " + " + ".join(["1", *terms])


class DenseSubsets:
    """Least squares on explicit columns, with the terms `flat` projected out."""

    def __init__(self, frame, terms, flat=(), weights=None):
        matrix = patsy.dmatrix(" + ".join([*flat, *terms]), frame)
        roots = np.sqrt(np.ones(len(frame)) if weights is None else frame[weights].to_numpy())
        slices = matrix.design_info.term_name_slices
        blocks = {
            name: np.asarray(matrix)[:, part] * roots[:, None] for name, part in slices.items()
        }
        shared = np.hstack([blocks[name] for name in ("Intercept", *flat)])
        projector = np.eye(len(frame)) - shared @ np.linalg.pinv(shared)
        self.blocks = {term: projector @ blocks[term] for term in terms}
        self.y = projector @ (frame["y"].to_numpy() * roots)
        self.df = len(frame) - shared.shape[1]
        self.terms = list(terms)

    def stack_columns(self, subset):
        return np.hstack([np.zeros((len(self.y), 0)), *(self.blocks[term] for term in subset)])

    def compute_log_volume(self, subset):
        x = self.stack_columns(subset)
        return np.linalg.slogdet(x.T @ x).logabsdet

    def compute_log_determinant(self, subset):
        """The log of the volume of all columns over the product of the terms' own volumes."""
        total = self.compute_log_volume(subset)
        for term in subset:
            margins = term.split(":") if ":" in term else []
            total -= self.compute_log_volume([*margins, term]) - self.compute_log_volume(margins)
        return total

    def compute_log_beta_binomial(self, subset):
        return betaln(1 + len(subset), 1 + len(self.terms) - len(subset))

    def compute_log_dilution(self, subset):
        return self.compute_log_beta_binomial(subset) + self.compute_log_determinant(subset)

    def compute_log_evidence(self, subset, g):
        x = self.stack_columns(subset)
        residuals = self.y - x @ np.linalg.lstsq(x, self.y)[0]
        ratio = residuals @ residuals / (self.y @ self.y)
        return ((self.df - x.shape[1]) * np.log1p(g) - self.df * np.log1p(g * ratio)) / 2

    def compute_inclusion(self, compute_log_prior, g, subsets=None):
        """Return the prior and the posterior inclusion probabilities under Zellner's prior."""
        subsets = subsets or list_subsets(self.terms)
        log_priors = np.array([compute_log_prior(subset) for subset in subsets])
        log_evidences = np.array([self.compute_log_evidence(subset, g) for subset in subsets])
        included = np.array([[term in subset for term in self.terms] for subset in subsets])
        return softmax(log_priors) @ included, softmax(log_priors + log_evidences) @ included


def assert_inclusion_matches(average, terms, prior, posterior):
    np.testing.assert_allclose(average.prior_inclusion[terms], prior, atol=1e-10)
    np.testing.assert_allclose(average.inclusion[terms], posterior, atol=1e-10)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_bfs = np.log(posterior / (1 - posterior) * (1 - prior) / prior)
    np.testing.assert_allclose(average.log_inclusion_bf[terms], log_bfs, atol=1e-8)
