"""Seeded weight matrices and samples, for the spatial tests and benchmarks."""

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse.linalg import spsolve

import sm_bayescompare as smb

FORMULA = "y ~ a + b"


def standardize_rows(w):
    sums = w.sum(axis=1)
    return sparse.csr_array(sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ w)


def build_grid(row_count, column_count):
    """Return the binary rook contiguity of a rectangular grid."""
    paths = [
        sparse.eye_array(n, k=1) + sparse.eye_array(n, k=-1) for n in (row_count, column_count)
    ]
    return sparse.csr_array(sparse.kronsum(*paths))


def build_nearest_neighbours(size, count=4):
    """Return the asymmetric, row-standardised weights of each random point's nearest neighbours."""
    points = np.random.default_rng(size).random((size, 2))
    columns = spatial.KDTree(points).query(points, count + 1)[1][:, 1:].ravel()
    entries = np.full(len(columns), 1 / count)
    return sparse.csr_array((entries, (np.arange(size).repeat(count), columns)), (size, size))


def simulate_regions(w, lag=0.0, error=0.0, seed=0):
    """Return a sample in which a has the coefficient 1 and b has 0."""
    size, rng = w.shape[0], np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(size, 3)), columns=["a", "b", "z"])
    identity = sparse.eye_array(size, format="csr")
    errors = spsolve(identity - error * w, rng.normal(size=size))
    y = spsolve(identity - lag * w, 1 + frame["a"].to_numpy() + errors)
    return frame.assign(y=y, g=np.arange(size) % 5, w=rng.uniform(0.5, 2, size))


def fit_spatial(cov, frame, formula=FORMULA, **options):
    return smb.BayesianGLSCov(formula, frame, cov=cov, **options).fit()
