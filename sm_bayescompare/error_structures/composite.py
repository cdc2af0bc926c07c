"""The base class of bound structures whose parameters are those of their parts, side by side."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..data.design import Design
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from .base import BoundErrorStructure, ErrorStructure
from .parameter_transform import CoordinateMap, ParameterTransform
from .parameters import Parameter


class _JoinedMap(CoordinateMap):
    """Each part's coordinate map on its own columns, and the identity on any that follow."""

    def __init__(self, maps: Sequence[CoordinateMap], ends: Array) -> None:
        self._maps = [*maps, CoordinateMap()]
        self._ends = ends
        self.is_nonlinear = any(item.is_nonlinear for item in maps)

    def _pair_columns(self, values: Array) -> zip[tuple[CoordinateMap, Array]]:
        return zip(self._maps, np.hsplit(values, self._ends))

    def to_coefficients(self, values: Array) -> Array:
        return np.hstack([item.to_coefficients(part) for item, part in self._pair_columns(values)])

    def from_coefficients(self, coefficients: Array) -> Array:
        pairs = self._pair_columns(coefficients)
        return np.hstack([item.from_coefficients(part) for item, part in pairs])

    def compute_log_jacobian(self, values: Array) -> Array:
        terms = [item.compute_log_jacobian(part) for item, part in self._pair_columns(values)]
        return np.sum(terms, axis=0)


class BoundComposite(BoundErrorStructure):
    """The parameters of `parts`, followed by its `own` ones, which are reported as they are."""

    def __init__(
        self,
        structure: ErrorStructure,
        design: Design,
        parts: Sequence[BoundErrorStructure],
        own: dict[str, Parameter],
        own_prior_note: str = "",
    ) -> None:
        self._parts = parts = [part for part in parts if part.parameters]
        self._own_parameters = list(own.values())
        self._ends = np.cumsum([len(part.parameters) for part in parts], dtype=int)
        self.parameters = [item for part in parts for item in part.parameters] + [*own.values()]
        self.names = [name for part in parts for name in part.names] + [*own]
        if len(set(self.names)) < len(self.names):
            name = next(name for name in self.names if self.names.count(name) > 1)
            raise ValueError(f"{structure.label} has two parameters named {name}. Remove one part.")
        self.coordinate_map = _JoinedMap([part.coordinate_map for part in parts], self._ends)
        self.prior_note = "; ".join(filter(None, [*(p.prior_note for p in parts), own_prior_note]))
        self.uses_time = any(part.uses_time for part in parts)
        self.is_identified_at_white_noise = all(part.is_identified_at_white_noise for part in parts)
        self.boundary_names = [name for part in parts for name in part.boundary_names]
        super().__init__(structure, design)

    def _pair_values(self, values: Array) -> zip[tuple[BoundErrorStructure, Array]]:
        return zip(self._parts, np.hsplit(values, self._ends))

    def _get_own_values(self, values: Array) -> Array:
        return values[:, values.shape[1] - len(self._own_parameters) :]

    def to_reported(self, values: Array) -> Array:
        if not self._parts:
            return values
        reported = [part.to_reported(columns) for part, columns in self._pair_values(values)]
        return np.hstack([*reported, self._get_own_values(values)])

    def clip_unit_roots(self, values: Array, distance: float) -> Array:
        clipped = [part.clip_unit_roots(item, distance) for part, item in self._pair_values(values)]
        return np.hstack([*clipped, self._get_own_values(values)])

    def _get_unrestricted_own(self) -> Sequence[Parameter]:
        return self._own_parameters

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        inherited = [item for part in self._parts for item in part.get_unrestricted_parameters()]
        return [*inherited, *self._get_unrestricted_own()]

    def nests_white_noise(self) -> bool:
        return all(part.nests_white_noise() for part in self._parts)

    @property
    def notes(self) -> list[str]:
        return [note for part in self._parts for note in part.notes]

    def find_start_values(self) -> Array | None:
        """Return each part's starting values, with the other parameters at their prior medians."""
        starts = []
        for part, end in zip(self._parts, self._ends):
            if (values := part.find_start_values()) is not None:
                medians = self.build_transform()(np.zeros((len(values), len(self.parameters))))[0]
                medians[:, end - values.shape[1] : end] = values
                starts.append(medians)
        return np.vstack(starts) if starts else None

    @cached_property
    def _part_transforms(self) -> list[ParameterTransform]:
        return [part.build_transform() for part in self._parts]

    def _compute_joint_log_prior(self, values: Array) -> Array:
        pairs = zip(self._part_transforms, np.hsplit(values, self._ends))
        terms = [transform.compute_log_prior(columns) for transform, columns in pairs]
        own_pairs = zip(self._own_parameters, self._get_own_values(values).T)
        terms += [parameter.compute_log_density(column) for parameter, column in own_pairs]
        return np.sum(terms, axis=0)

    def build_transform(
        self, equal: Polytope | None = None, region: Polytope | None = None
    ) -> ParameterTransform:
        transform = super().build_transform(equal, region)
        if any(item.compute_joint_log_prior for item in self._part_transforms):
            transform.compute_joint_log_prior = self._compute_joint_log_prior
        return transform
