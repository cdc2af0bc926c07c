"""A dense covariance matrix that a user's function computes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.snapshot import FrozenFunction
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.factor import compute_log_det, compute_r
from .base import BoundErrorStructure, ErrorStructure, WhitenedFactor
from .future_errors import ForecastIndex, FutureErrors
from .parameters import Parameter, validate_parameter_prior

# Each node needs a Cholesky factorization, whose cost is cubic in the number of rows.
MAX_ROWS = 2_000
# V is often singular at the ends of a prior's support, so this fraction of its width is excluded.
RELATIVE_MARGIN = 1e-10


@dataclass(frozen=True, eq=False)
class Custom(ErrorStructure):
    """Any error covariance V(eta), as a dense matrix of at most 2,000 rows.

    Parameters
    ----------
    function : callable
        Takes a one-dimensional array of the parameters and returns V, with a row either for
        each row of the data or for each row that is used.
    priors : mapping from name to prior, or list of priors
        Each is `Beta` or a frozen scipy distribution. A list's parameters are eta1, eta2, ...

    See Also
    --------
    ErrorStructure : The base class for a structure that needs no dense matrix.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> lags = np.abs(np.subtract.outer(np.arange(21), np.arange(21)))
    >>> cov = smb.Custom(lambda eta: eta[0] ** lags, {"rho": smb.Beta(2, 2)})
    >>> smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=cov).fit().error_params.index.tolist()
    ['rho']
    """

    function: Callable[[Array], Any]
    priors: Any

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError("Custom takes a function from the parameters to V, then their priors.")
        priors = self.priors
        if not isinstance(priors, Mapping):
            prior_list = priors if isinstance(priors, list | tuple) else [priors]
            priors = {f"eta{number}": prior for number, prior in enumerate(prior_list, 1)}
        if not priors:
            raise ValueError(
                "Custom needs at least one parameter in priors. For a known V, use weights= or "
                "whiten the data."
            )
        for prior in priors.values():
            validate_parameter_prior(prior)
        object.__setattr__(self, "function", FrozenFunction(self.function))
        object.__setattr__(self, "priors", dict(priors))

    @property
    def label(self) -> str:
        return f"Custom({', '.join(self.priors)})"

    def bind(self, design: Design) -> BoundErrorStructure:
        return _BoundCustom(self, design)


class _BoundCustom(BoundErrorStructure):
    """Whitens with the Cholesky factor of the dense V at each node."""

    structure: Custom

    def __init__(self, structure: Custom, design: Design) -> None:
        if design.nobs > MAX_ROWS:
            raise ValueError(
                f"Custom factorises a dense matrix at every node, so it takes at most {MAX_ROWS:,} "
                f"rows, not {design.nobs:,}. Use a built-in structure, or fewer rows."
            )
        self.names = list(structure.priors)
        self.parameters = [_build_parameter(prior) for prior in structure.priors.values()]
        super().__init__(structure, design)
        self.null_on_boundary = len(self.names) == 1 and 0 in self.parameters[0].support
        # Check V at the prior median, and half a standard normal deviate to either side.
        for deviate in (0.0, -0.5, 0.5):
            node = self.build_transform()(np.full((1, len(self.names)), deviate))[0][0]
            matrix = self._compute_matrix(node)
            if not np.allclose(matrix, matrix.T) or self._compute_cholesky(node) is None:
                raise ValueError(
                    "V is not symmetric and positive definite at "
                    f"{dict(zip(self.names, node.tolist()))}. Correct the function, or give "
                    "priors that exclude such values."
                )

    def _compute_matrix(self, node: Array) -> Array:
        """Return V on the sample's rows."""
        with np.errstate(all="ignore"):
            matrix = np.asarray(self.structure.function(node.copy()), dtype=float)
        nobs = self.design.nobs
        row_count = len(self.design.dataset)
        if matrix.shape == (nobs, nobs):
            return matrix
        if matrix.shape != (row_count, row_count):
            raise ValueError(
                f"V must be {nobs} by {nobs}, for the rows used, or {row_count} by {row_count}, "
                f"not {matrix.shape}."
            )
        return matrix[np.ix_(self.design.rows, self.design.rows)]

    def _compute_submatrix(self, indices: Array, node: Array) -> Array:
        return self._compute_matrix(node)[np.ix_(indices, indices)]

    def _compute_cholesky(self, node: Array) -> Array | None:
        """Return the lower Cholesky factor of V, or None if V is not positive definite."""
        root, status = linalg.lapack.dpotrf(self._compute_matrix(node).T, lower=True)
        return None if status or not np.isfinite(root.diagonal()).all() else root

    def _whiten_node(self, node: Array, columns: Array) -> tuple[Array, float | Array]:
        """Return the whitened columns and log|V|, which is inf if V is not positive definite."""
        root = self._compute_cholesky(node)
        if root is None:
            return np.zeros(columns.shape), np.inf
        whitened = linalg.solve_triangular(root, columns, lower=True, check_finite=False)
        return np.ascontiguousarray(whitened), 2 * compute_log_det(root)

    def whiten(self, values: Array, columns: Array) -> Array:
        return np.array([self._whiten_node(node, columns)[0] for node in self.clip_values(values)])

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        # One Cholesky factorization gives both results.
        whitened, log_dets = zip(*(self._whiten_node(node, self.basis) for node in values))
        return WhitenedFactor(
            np.array([compute_r(columns) for columns in whitened]), np.array(log_dets)
        )

    def rebind_design(self, design: Design) -> BoundErrorStructure:
        indices = np.flatnonzero(np.isin(self.design.rows, design.rows))
        return Custom(partial(self._compute_submatrix, indices), self.structure.priors).bind(design)

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        diagonals = np.array(
            [self._compute_matrix(node).diagonal() for node in self.clip_values(values)]
        )
        if dataset is self.design.dataset:
            variances = np.full((len(values), len(dataset)), np.nan)
            variances[:, self.design.rows] = diagonals
            return variances[:, dataset.subset_mask]
        if not np.allclose(diagonals, diagonals[:, :1]):
            raise UndefinedResultError(
                "This Custom V has unequal variances, so that of a new row is undefined. Use "
                "predict() for means, or Multiplicative."
            )
        return diagonals[:, :1]

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        raise UndefinedResultError(
            "A Custom V covers only the sample, so the errors' correlation with the future is "
            "undefined. Use get_prediction(), or AR, MA or ARMA."
        )


def _build_parameter(prior: Any) -> Parameter:
    """Return a parameter on the prior's support, with margins at finite ends other than a lower 0."""
    low, high = prior.support()
    margin = RELATIVE_MARGIN * (high - low) if np.isfinite(high - low) else 0.0
    return Parameter(prior, float(low), float(high), (0.0 if low == 0 else margin, margin))
