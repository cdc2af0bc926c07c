"""Sums of error structures."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..data.dataset import Dataset
from ..data.design import Design
from ..numerics.arrays import Array
from .base import BoundErrorStructure, ErrorStructure
from .iid import IID
from .scaled import BoundScaled


class LayeredStructure(ErrorStructure):
    """A structure that builds on the other parts of a sum: on those of a lower `layer`, or of none."""

    layer: ClassVar[int]

    @abstractmethod
    def _bind_layer(
        self, parts: Sequence[Any], whole: ErrorStructure, inner: BoundErrorStructure
    ) -> BoundErrorStructure:
        """Apply all the `parts` of this layer to `inner`. The result's structure is `whole`."""

    def bind(self, design: Design) -> BoundErrorStructure:
        return self._bind_layer([self], self, IID().bind(design))


@dataclass(frozen=True, eq=False)
class Combined(ErrorStructure):
    """The sum of error structures, which `+` creates.

    Variance structures D scale at most one correlation structure R, and random effects add to
    that: V = D^½ R D^½ + Z T Z'. Each part keeps its parameters and their prior.

    Parameters
    ----------
    parts : sequence of ErrorStructure
        The structures, in any order.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> cov = smb.RandomEffects("firm") + smb.AR(1)
    >>> model = smb.BayesianGLSCov("invest ~ value", data, cov=cov, entity="firm", time="year")
    >>> model.fit().error_params.index.tolist()
    ['ar.L1', 'rho']
    """

    parts: Any

    def __post_init__(self) -> None:
        parts: list[ErrorStructure] = []
        for part in self.parts:
            if not isinstance(part, ErrorStructure):
                raise ValueError(
                    f"Only error structures can be added, such as AR(1), not {part!r}."
                )
            parts += part.parts if isinstance(part, Combined) else [part]
        if len(parts) < 2:
            raise ValueError("Combined needs at least two structures. Pass a single one as it is.")
        object.__setattr__(self, "parts", tuple(parts))

    @property
    def label(self) -> str:
        return " + ".join(part.label for part in self.parts)

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.column_names))

    def find_complete_rows(self, dataset: Dataset) -> Array:
        return np.all([part.find_complete_rows(dataset) for part in self.parts], axis=0)

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure] | None:
        families = [part.rescale_prior(scale) for part in self.parts]
        if not any(families):
            return None
        label = " and ".join(dict.fromkeys(family[0] for family in families if family))
        pairs = zip(families, self.parts)
        return label, Combined([family[1] if family else part for family, part in pairs])

    def bind(self, design: Design) -> BoundErrorStructure:
        inner = [part.bind(design) for part in self.parts if not isinstance(part, LayeredStructure)]
        variances = [part for part in inner if part.is_diagonal and part.parameters]
        correlations = [part for part in inner if not part.is_diagonal]
        if len(correlations) > 1:
            labels = " and ".join(part.structure.label for part in correlations[:2])
            is_serial = all(part.uses_time for part in correlations)
            raise ValueError(
                f"{labels} both correlate the errors, and a sum takes one such structure. "
                + ("Use ARMA(p, q) for both serial parts." if is_serial else "Remove one of them.")
            )
        errors = correlations[0] if correlations else IID().bind(design)
        if len(variances) + len(correlations) > 1:
            errors = BoundScaled(self, design, variances, errors)
        elif variances:
            errors = variances[0]
        outer = [part for part in self.parts if isinstance(part, LayeredStructure)]
        for layer in sorted({part.layer for part in outer}):
            parts = [part for part in outer if part.layer == layer]
            errors = parts[0]._bind_layer(parts, self, errors)
        return errors
