"""The argument `response=BoxCox()`, and its combination with an error structure."""

from dataclasses import dataclass, replace
from typing import Any

from ...data.dataset import Dataset
from ...data.design import Design
from ...numerics.arrays import Array
from ..base import BoundErrorStructure, ErrorStructure
from ..iid import IID
from ..parameters import validate_parameter_prior
lazy from .bound import BoundBoxCox


@dataclass(frozen=True)
class BoxCox:
    """An unknown power `lambda` of a positive response, passed to a model as `response`.

    The regression explains z = g + g ((y / g)**lambda - 1) / lambda, where g is the geometric mean
    of y (Box and Cox 1964). So `lambda = 1` is the model of y, and `lambda = 0` that of log y. At
    every power, a slope is the effect on y where y equals g, in the units of y.

    Parameters
    ----------
    prior : frozen scipy distribution, optional
        The prior of lambda, truncated to (-2, 2). By default it is uniform.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> formula = "STACKLOSS ~ AIRFLOW + WATERTEMP"
    >>> res = smb.BayesianOLS(formula, data, response=smb.BoxCox()).fit()
    >>> round(float(res.error_params["lambda"]), 2)
    0.27
    >>> res.bayes_factor("lambda = 1").evidence
    'positive'
    """

    prior: Any = None

    def __post_init__(self) -> None:
        if self.prior is not None:
            validate_parameter_prior(self.prior)


@dataclass(frozen=True, eq=False)
class BoxCoxErrors(ErrorStructure):
    """The errors `cov` on the transformed response. Whatever rebinds it keeps the transformation."""

    cov: ErrorStructure
    response: BoxCox

    @property
    def label(self) -> str:
        return "Box-Cox" if self.cov == IID() else f"Box-Cox with {self.cov.label}"

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.cov.column_names

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundBoxCox(self, self.cov.bind(design))

    def find_complete_rows(self, dataset: Dataset) -> Array:
        return self.cov.find_complete_rows(dataset)

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure] | None:
        rescaled = self.cov.rescale_prior(scale)
        return rescaled and (rescaled[0], replace(self, cov=rescaled[1]))

    def find_nesting_structure(self, other: ErrorStructure) -> ErrorStructure | None:
        other = other.cov if isinstance(other, BoxCoxErrors) else other
        return replace(self, cov=self.cov.find_nesting_structure(other) or self.cov)
