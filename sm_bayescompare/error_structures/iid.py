"""Independent errors with one variance: ordinary least squares is GLS with a single node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.dataset import Dataset
from ..data.design import Design
from ..numerics.arrays import Array
from ..numerics.factor import RFactor
from .absorbed_effects import IIDEffectsMixin
from .base import BoundErrorStructure, ErrorStructure


@dataclass(frozen=True)
class IID(ErrorStructure):
    """White noise: independent errors with one variance, apart from any weights.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.IID()).fit()
    >>> print(f"{results.params['AIRFLOW']:.3f}")
    1.020
    """

    @property
    def label(self) -> str:
        return "iid"

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundIID(self, design)


class BoundIID(IIDEffectsMixin, BoundErrorStructure):
    """V is the identity, so the design's R factor serves every node."""

    is_diagonal = True

    def __init__(self, structure: IID, design: Design) -> None:
        # The base class's checks apply only to structures with parameters.
        self.structure = structure
        self.design = design

    def whiten(self, values: Array, columns: Array) -> Array:
        return np.broadcast_to(columns, (len(values), *columns.shape))

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        return np.ones((len(values), 1))

    def nests_white_noise(self) -> bool:
        return True

    def compute_factor(self, values: Array) -> RFactor:
        return self._single_factor if len(values) == 1 else self._broadcast_factor(values)

    @cached_property
    def _single_factor(self) -> RFactor:
        return self._broadcast_factor(np.zeros((1, 0)))

    def _broadcast_factor(self, values: Array) -> RFactor:
        design = self.design
        r = np.broadcast_to(design.r, (len(values), *design.r.shape))
        log_det = np.full(len(values), self._log_det_weights)
        log_det_absorbed = np.full(len(values), design.absorber.log_det if design.absorber else 0.0)
        return RFactor(r, design.nobs, design.absorbed_rank, log_det, log_det_absorbed, values)
