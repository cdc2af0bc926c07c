"""The public spatial structures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...data.design import Design
from ..base import BoundErrorStructure, ErrorStructure
from ..combined import LayeredStructure
from ..iid import IID
from ..parameters import rescale_beta_prior, validate_parameter_prior
from .weights import SpatialWeights
lazy from .errors import BoundSpatialError
lazy from .lag import BoundSpatialLag


@dataclass(frozen=True, eq=False)
class SpatialStructure(ErrorStructure):
    """The base class of the structures that have a weight matrix and one parameter."""

    W: Any
    prior: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "W", SpatialWeights.from_argument(self.W))
        if self.prior is not None:
            validate_parameter_prior(self.prior)

    def __repr__(self) -> str:
        return self.label

    @property
    def label(self) -> str:
        return f"{type(self).__name__}({self.W.link_count} links)"

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure]:
        return rescale_beta_prior(self, scale)


class SpatialError(SpatialStructure):
    """Errors u = lambda W u + e that are correlated between neighbours. sigma² is the variance of e.

    The parameter lambda is named `spatial.error`. Its range is ±1/(the largest absolute eigenvalue
    of W), which is (-1, 1) if W is row-standardised.

    Parameters
    ----------
    W : array_like, sparse matrix, DataFrame or libpysal weights
        The weights, with a zero diagonal and one row and column for each row of the data. Labels
        are matched to the data's index. Unused rows are removed, and a row-standardised W is then
        standardised again.
    prior : Beta or frozen scipy distribution, optional
        The prior of lambda. `Beta` is stretched to its range, and any other is truncated to it. By
        default it is uniform.

    See Also
    --------
    SpatialLag : Dependence between the responses themselves.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> W = (np.eye(21, k=1) + np.eye(21, k=-1)) / 2
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.SpatialError(W)).fit()
    >>> results.error_params.index.tolist()
    ['spatial.error']
    """

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundSpatialError(self, design)


class SpatialLag(SpatialStructure, LayeredStructure):
    """The model y = rho W y + X beta + u, in which each response depends on those of its neighbours.

    The parameter rho is named `spatial.lag`, and has the range of `SpatialError`. In a sum, the other
    parts describe u. The coefficients are not effects on y; `get_impacts` gives those.

    Parameters
    ----------
    W : array_like, sparse matrix, DataFrame or libpysal weights
        The weights, as in `SpatialError`.
    prior : Beta or frozen scipy distribution, optional
        The prior of rho. `Beta` is stretched to its range, and any other is truncated to it. By
        default it is uniform.

    See Also
    --------
    SpatialError : Dependence between the errors only.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> W = (np.eye(21, k=1) + np.eye(21, k=-1)) / 2
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.SpatialLag(W)).fit()
    >>> results.error_params.index.tolist()
    ['spatial.lag']
    """

    layer = 2

    def _bind_layer(
        self, parts: Sequence[Any], whole: ErrorStructure, inner: BoundErrorStructure
    ) -> BoundErrorStructure:
        if len(parts) > 1:
            raise ValueError(
                "A sum takes one SpatialLag, since the range and the Jacobian of two lags do not "
                "separate. Add the two weight matrices, or fit each and use compare."
            )
        others = [part for part in getattr(whole, "parts", ()) if part is not self]
        return BoundSpatialLag(whole, self, sum(others, start=IID()), inner)
