"""The model space: groups of columns that enter together, their constraints and their prior."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...numerics.arrays import Array, iter_batches
from ...numerics.factor import compute_r, get_diagonal, split_projection
from .model_table import ModelTable

# The lower bound on sums of squares, far below the rounding error of an exact fit.
MIN_SSE = 1e-34


@dataclass(frozen=True)
class Part:
    """The models that have the groups `flat`, with a flat prior, and lack the groups `excluded`."""

    flat: Array
    excluded: Array
    log_offset: float  # the log density of that flat prior
    is_remote: bool = False  # whether its weight is expected to be too small for any moment

    def contains(self, included: Array) -> Array:
        """Return whether each model of `included` (..., groups) is in this part."""
        has_flat = included[..., self.flat].all(axis=-1)
        return has_flat & ~included[..., self.excluded].any(axis=-1)


def _propagate_mask(mask: Array, sources: Array, targets: Array, edges: Array) -> Array:
    """Return the mask of the `targets` that `edges` (sources, targets) link to a masked source."""
    reached = np.zeros(mask.shape, dtype=bool)
    if len(sources):
        reached[..., targets] = mask[..., sources].astype(np.float32) @ edges > 0
    return reached


@dataclass(frozen=True)
class ModelSpace:
    """The subsets to search, and the model prior over them.

    A model is a boolean vector over the groups, and `included` is always an array of them with
    shape (models, groups). The forced columns come first, then the columns of each group. A group
    comes after the groups that it requires.

    A model's *size code* is a mixed-radix integer that encodes its numbers of groups, terms and
    columns, which determine the size-dependent part of every prior. It is additive over groups.

    Attributes
    ----------
    `widths`, `term_counts` : (groups,)
        The numbers of columns and of terms in each group.
    `prerequisites` : (groups, groups)
        Whether the row's group requires the column's group (heredity).
    `forced_count`
        The number of columns that are in every model and have a proper prior.
    `max_groups`, `max_columns`
        The caps on a model's size, excluding the forced columns.
    `size_log_prior` : (groups + 1,)
        The log prior weight of a model, indexed by its number of groups.
    `group_log_odds` : (groups,)
        The log prior weight that including each group adds.
    `favoured_model`, `favoured_log_ratio`
        An optional model, and the amount added to its log prior weight.
    `unit_columns` : (rows, optional columns)
        If given, a model's weight is multiplied by |U'U| for its columns U of this matrix. No column
        is longer than 1, so adding a group never increases that determinant.
    table
        If given, a further log weight of each model.
    """

    widths: Array
    term_counts: Array
    prerequisites: Array
    forced_count: int
    max_groups: int
    max_columns: int
    size_log_prior: Array
    group_log_odds: Array
    favoured_model: Array | None = None
    favoured_log_ratio: float = 0.0
    unit_columns: Array | None = None
    table: ModelTable | None = None

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return len(self.widths)

    @cached_property
    def column_starts(self) -> Array:
        """The index of each group's first column."""
        return self.forced_count + np.cumsum(self.widths) - self.widths

    @cached_property
    def column_count(self) -> int:
        """The number of columns in the full model, including the forced columns."""
        return self.forced_count + int(self.widths.sum())

    def count_columns(self, group_count: int) -> int:
        """Count the columns of the `group_count` widest groups."""
        return int(np.sort(self.widths)[::-1][:group_count].sum())

    def to_column_mask(self, included: Array) -> Array:
        """Expand `included` to a boolean mask of shape (models, columns)."""
        forced_mask = np.ones((len(included), self.forced_count), dtype=bool)
        if self.column_count > self.forced_count + self.group_count:
            included = np.repeat(included, self.widths, axis=1)
        return np.hstack([forced_mask, included])

    @cached_property
    def _radices(self) -> tuple[int, int, int]:
        """The radices of the size code's digits: columns - terms, terms - groups, and groups."""
        extra_columns = int((self.widths - self.term_counts).sum())
        extra_terms = int((self.term_counts - 1).sum())
        return extra_columns + 1, extra_terms + 1, self.group_count + 1

    def encode_sizes(self, groups: Array | int, terms: Array, columns: Array) -> Array:
        """Return the size codes of these numbers of groups, terms and columns."""
        _, term_radix, group_radix = self._radices
        return ((columns - terms) * term_radix + terms - groups) * group_radix + groups

    @cached_property
    def size_code_steps(self) -> Array:
        """The amount that including each group adds to the size code."""
        return self.encode_sizes(1, self.term_counts, self.widths)

    @cached_property
    def decoded_sizes(self) -> tuple[Array, Array, Array]:
        """The numbers of groups, terms and columns, each indexed by size code."""
        size_codes = np.arange(np.prod(self._radices))
        extra_columns, extra_terms, groups = np.unravel_index(size_codes, self._radices)
        return groups, groups + extra_terms, groups + extra_terms + extra_columns

    @cached_property
    def size_code_mask(self) -> Array:
        """A mask over size codes: whether some model within the caps has the code."""
        groups, _, columns = self.decoded_sizes
        reachable = np.arange(len(groups)) == 0
        for step, count in Counter(self.size_code_steps.tolist()).items():
            # Batches of 1, 2, 4, ... equal groups and a remainder sum to every number up to count.
            batch_size = 1
            while count:
                reachable[step * batch_size :] |= reachable[: -step * batch_size].copy()
                count -= batch_size
                batch_size = min(2 * batch_size, count)
        return reachable & (groups <= self.max_groups) & (columns <= self.max_columns)

    @cached_property
    def is_capped(self) -> bool:
        """Whether a size cap excludes the full model."""
        return self.max_groups < self.group_count or self.max_columns < self.widths.sum()

    @cached_property
    def has_equal_odds(self) -> bool:
        """Whether all groups have the same prior odds, which `size_code_log_prior` then includes."""
        return not self.group_count or bool(np.ptp(self.group_log_odds) == 0)

    @cached_property
    def size_code_log_prior(self) -> Array:
        """The part of the log prior that depends only on the size code; -inf if not allowed."""
        group_counts = self.decoded_sizes[0]
        log_odds = self.group_log_odds[0] if self.group_count and self.has_equal_odds else 0.0
        return np.where(
            self.size_code_mask,
            self.size_log_prior[group_counts] + log_odds * group_counts,
            -np.inf,
        )

    def list_valid_models(self) -> Array:
        """List every model that satisfies heredity and the size caps, as (models, groups)."""
        models = np.zeros((1, self.group_count), dtype=bool)
        for group in range(self.group_count):
            models = np.repeat(models, 2, axis=0)
            models[1::2, group] = True
            models = models[self.is_valid(models)]
        return models

    def is_valid(self, included: Array) -> Array:
        """Return whether each model satisfies heredity and the size caps."""
        hereditary = ~(self.find_required_groups(included) & ~included).any(axis=1)
        return hereditary & self.size_code_mask[included @ self.size_code_steps]

    def compute_log_dets(self, included: Array) -> Array:
        """Compute each model's log determinant of `unit_columns`, which is 0 without them."""
        log_dets = np.zeros(len(included))
        if self.unit_columns is None:
            return log_dets
        masks, vectors = np.repeat(included, self.widths, axis=1), self.unit_columns.T
        counts = masks.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            indices = np.flatnonzero(counts == count)
            for batch in iter_batches(len(indices), 8 * count * max(count, vectors.shape[1])):
                rows = indices[batch]
                columns = masks[rows].nonzero()[1].reshape(len(rows), count)
                pivots = get_diagonal(compute_r(vectors[columns].mT)) ** 2
                log_dets[rows] = np.log(np.maximum(pivots, MIN_SSE)).sum(axis=1)
        return log_dets

    def compute_log_prior(self, included: Array, log_dets: Array | None = None) -> Array:
        """Compute each model's unnormalised log prior, which is -inf for an invalid model.

        `log_dets` is the result of `compute_log_dets`, if the caller has it.
        """
        log_priors = self.size_log_prior[included.sum(axis=1)] + included @ self.group_log_odds
        log_priors += self.compute_log_dets(included) if log_dets is None else log_dets
        if self.table is not None:
            log_priors += self.table.get_log_weights(included)
        if self.favoured_model is not None:
            log_priors = log_priors + self.favoured_log_ratio * (
                included == self.favoured_model
            ).all(axis=1)
        return np.where(self.is_valid(included), log_priors, -np.inf)

    def compute_flip_log_odds(self, included: Array) -> Array | float:
        """Compute the change in log prior from flipping each group, excluding `size_code_log_prior`.

        The result broadcasts to (models, groups). It is -inf where the flip violates heredity.
        It omits the change in the determinant, which `FlipDeterminants` computes.
        """
        change: Array | float = 0.0
        if not self.has_equal_odds:
            change = np.where(included, -self.group_log_odds, self.group_log_odds)
        if self.favoured_model is not None:
            differs = included != self.favoured_model
            distance = differs.sum(axis=1, keepdims=True)
            change = change + self.favoured_log_ratio * (
                1.0 * (differs & (distance == 1)) - (distance == 0)
            )
        if self.table is not None:
            flipped = included[:, None] ^ np.eye(self.group_count, dtype=bool)
            change = change + self.table.get_log_weights(flipped)
            change -= self.table.get_log_weights(included)[:, None]
        if self.has_prerequisites:
            blocked = included & self.find_required_groups(included)
            blocked |= ~included & self.find_dependent_groups(~included)
            change = np.where(blocked, -np.inf, change)
        return change

    def compute_flip_log_priors(self, included: Array) -> Array:
        """Compute the log prior of each flip of a valid model (groups,), at its own determinant."""
        size_code = included @ self.size_code_steps
        flipped_codes = size_code + np.where(included, -1, 1) * self.size_code_steps
        changes = self.size_code_log_prior[flipped_codes] - self.size_code_log_prior[size_code]
        model = included[None]
        return (self.compute_log_prior(model) + changes + self.compute_flip_log_odds(model)).ravel()

    @cached_property
    def has_prerequisites(self) -> bool:
        """Whether any group requires another."""
        return bool(self.prerequisites.any())

    @cached_property
    def _heredity_block(self) -> tuple[Array, Array, Array]:
        """The groups that require any, those that any requires, and their `prerequisites`.

        That block is in floating point, so that products with it use BLAS.
        """
        rows, columns = (np.flatnonzero(self.prerequisites.any(axis=axis)) for axis in (1, 0))
        return rows, columns, self.prerequisites[np.ix_(rows, columns)].astype(np.float32)

    def find_required_groups(self, groups: Array) -> Array:
        """Return the mask of the groups that any group in the mask `groups` (..., groups) requires."""
        rows, columns, block = self._heredity_block
        return _propagate_mask(groups, rows, columns, block)

    def find_dependent_groups(self, groups: Array) -> Array:
        """Return the mask of the groups that require any group in the mask `groups`."""
        rows, columns, block = self._heredity_block
        return _propagate_mask(groups, columns, rows, block.T)

    def find_free_groups(self, part: Part) -> Array:
        """Return the mask of the groups that `part` leaves optional."""
        return ~(part.flat | part.excluded | self.find_dependent_groups(part.excluded))

    def select_part(self, part: Part) -> ModelSpace:
        """Return the space of the free groups of `part`, whose models keep their prior weights."""
        free, flat_count = self.find_free_groups(part), int(part.flat.sum())
        favoured = self.favoured_model
        free_count = int(free.sum())
        size_log_prior = self.size_log_prior[flat_count:][: free_count + 1]
        unit_columns = self.unit_columns
        if unit_columns is not None:
            # The determinant is that of the flat groups times that of the others' residuals.
            size_log_prior = size_log_prior + self.compute_log_dets(part.flat[None])
            flat_columns = unit_columns[:, np.repeat(part.flat, self.widths)]
            free_columns = unit_columns[:, np.repeat(free, self.widths)]
            unit_columns = split_projection(flat_columns, free_columns)[2]
        return replace(
            self,
            widths=self.widths[free],
            term_counts=self.term_counts[free],
            prerequisites=self.prerequisites[free].compress(free, axis=1)
            if self.has_prerequisites
            else self.prerequisites[:free_count, :free_count],
            max_groups=self.max_groups - flat_count,
            max_columns=self.max_columns - int(part.flat @ self.widths),
            size_log_prior=size_log_prior + self.group_log_odds[part.flat].sum(),
            group_log_odds=self.group_log_odds[free],
            favoured_model=favoured[free]
            if favoured is not None and part.contains(favoured)
            else None,
            unit_columns=unit_columns,
            table=self.table.select_groups(part.flat, free) if self.table else None,
        )

    def find_start_model(self, part: Part, included: Array) -> Array:
        """Return the model `included` of `part`, or the nearest one if its prior weight is zero."""
        if self.table is None or not self.table.has_zeros:
            return included
        free, start = self.find_free_groups(part), included.copy()
        start[free] = self.table.select_groups(part.flat, free).find_nearest_model(included[free])
        return start

    def to_unit_weights(self) -> ModelSpace:
        """Return a copy with weight 1 on every model, so that the total weight counts the models."""
        zeros = np.zeros(self.group_count + 1)
        return replace(
            self,
            size_log_prior=zeros,
            group_log_odds=zeros[1:],
            favoured_model=None,
            unit_columns=None,
            table=None,
        )
