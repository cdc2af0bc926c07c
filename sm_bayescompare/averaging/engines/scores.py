"""A model's evidence and shrinkage from its sums of squares, for millions of models at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...numerics.arrays import Array
from ...numerics.student import compute_log_gamma_ratio
from ...priors.base import Mixing
from .g_tables import GEntry, GTables
from .space import ModelSpace


class Shrinkage(NamedTuple):
    """The posterior moments of a model with the least-squares estimate b.

    E[beta] = first × b, E[beta beta'] = second × b b' + variance × (X'X)⁻¹ and E[sigma²] = sigma2.
    """

    first: Any
    second: Any
    variance: Any
    sigma2: Any


class Score(ABC):
    """The log evidence of models under one family of priors, up to a constant."""

    uses_determinant = False
    #: The part of the score that depends only on the size code, including the model prior's.
    log_prior: Array

    def prepare_scores(self) -> None:  # noqa: B027
        """Do any deferred work now, so that parallel tasks do not each repeat it."""

    @abstractmethod
    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        """Compute log evidence plus log prior, and the shrinkage if `with_moments` is true.

        `sse` and `log_det`, which is log|X'X|, are (..., layers). `size_codes` broadcasts to (...).
        """


def _compute_variance_factor(df: Any) -> Any:
    """Return E[sigma²] per unit sum of squares, 1/(df - 2), or 0 where the mean is infinite."""
    return np.where(df > 2, 1 / np.maximum(df - 2, 1e-300), 0.0)


@dataclass(frozen=True)
class FixedGScore(Score):
    """The score under Zellner's g-prior. Sums of squares are relative to the flat model's."""

    log_prior: Array
    g: float
    df: int

    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        total = sse[..., 0] + 1 / self.g
        scores = np.log(total)
        scores *= -self.df / 2
        scores += self.log_prior.take(size_codes)
        if not with_moments:
            return scores, None
        shrinkage = self.g / (1 + self.g)
        total *= shrinkage * _compute_variance_factor(self.df)
        return scores, Shrinkage(shrinkage, shrinkage**2, shrinkage * total, total)


class TabulatedGScore(Score):
    """The score under a mixture of g-priors, from the table of each size code's entry.

    A table is filled when its size code is first scored, or by `prepare_scores`.
    """

    def __init__(self, log_prior: Array, entries: dict[int, GEntry], tables: GTables) -> None:
        self.log_prior = log_prior
        self.tables = tables
        self.entries = entries
        # By size code, the table's first cell and number of cells. A code without an entry has a
        # log prior of -inf, so it reads any cells and never requests a table.
        self._extents = np.zeros((2, len(log_prior)), dtype=np.intp)
        self._extents[1] = tables.cell_count
        self._extents[1, list(entries)] = 0
        self._complete_first_cells: Array | None = None
        dfs = tables.nobs - np.array([entry.flat_count for entry in entries.values()])
        self.df: Array = np.array(dfs[0], dtype=float)  # by size code, unless all are equal
        if np.ptp(dfs):
            self.df = np.full(len(log_prior), self.df)
            self.df[list(entries)] = dfs

    def prepare_scores(self) -> None:
        if self._complete_first_cells is None:
            last_cells = [self.tables.cell_count - 1] * len(self.entries)
            extents = self._fill_tables(self._extents, list(self.entries), last_cells)
            self._complete_first_cells = extents[0]

    def _fill_tables(self, extents: Array, size_codes: list[int], last_cells: list[int]) -> Array:
        """Extend the tables of `size_codes` to `last_cells`, and return the updated `extents`."""
        extents = extents.copy()  # other threads may be reading it
        entries = [self.entries[size_code] for size_code in size_codes]
        extents[:, size_codes] = self.tables.fill_tables(entries, last_cells)
        self._extents = extents
        return extents

    def _find_first_cells(self, size_codes: Array, cells: Array) -> Array:
        """Return the first cell of each size code's table, which is filled as far as `cells`."""
        if self._complete_first_cells is not None:
            return self._complete_first_cells.take(size_codes)
        extents = self._extents
        is_missing = cells >= extents[1].take(size_codes)
        if is_missing.any():
            last_cells = np.full(len(self.log_prior), -1)
            missing_codes = np.broadcast_to(size_codes, cells.shape)[is_missing]
            np.maximum.at(last_cells, missing_codes, cells[is_missing])
            (codes,) = (last_cells >= 0).nonzero()
            extents = self._fill_tables(extents, codes.tolist(), last_cells[codes].tolist())
        return extents[0].take(size_codes)

    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        sse, tables = sse[..., 0], self.tables
        df = self.df.take(size_codes) if self.df.ndim else float(self.df)
        positions = np.divide(df, sse)
        positions -= df - 1
        np.log(positions, out=positions)
        positions *= 1 / tables.cell_width
        np.minimum(positions, tables.cell_count - 1, out=positions)
        cells = positions.astype(np.intp)
        positions -= cells
        cells += self._find_first_cells(size_codes, cells)
        buffer = np.empty_like(positions)

        def evaluate_polynomial(coefficients: Array) -> Array:
            values = coefficients[0].take(cells, mode="clip")
            for coefficient in coefficients[1:]:
                values *= positions
                values += coefficient.take(cells, out=buffer, mode="clip")
            return values

        scores = np.log(sse)
        scores *= -df / 2
        scores += evaluate_polynomial(tables.polynomials[0])
        scores += self.log_prior.take(size_codes)
        if not with_moments:
            return scores, None
        # For w = 1/(1 + g), these are E[w] and E[w (1 - w)].
        prior_weight = evaluate_polynomial(tables.polynomials[1])
        cross_moment = evaluate_polynomial(tables.polynomials[2])
        np.subtract(prior_weight, cross_moment, out=cross_moment)
        first = 1 - prior_weight
        rsquared = 1 - sse
        variance_factor = _compute_variance_factor(df)
        variance = (sse * first + rsquared * cross_moment) * variance_factor
        sigma2 = (sse + rsquared * prior_weight) * variance_factor
        return scores, Shrinkage(first, first - cross_moment, variance, sigma2)


def _find_fixed_g(entries: Iterable[GEntry], nobs: int) -> float | None:
    """Return g if the grids of all `entries` are the same single point."""
    log_g: set[float] = set()
    for mixing, column_count, flat in entries:
        log_g.update(mixing.build_grid(nobs, flat, column_count or 1, 0.0, column_count or 1)[0])
        if len(log_g) > 1:
            return None
    return float(np.exp(log_g.pop()))


def list_g_entries(space: ModelSpace, mixing: Mixing, flat: int) -> dict[int, GEntry]:
    """Return the entry of each size code, with `flat` flat or absorbed columns."""
    _, terms, columns = space.decoded_sizes
    (codes,) = space.size_code_mask.nonzero()
    sizes = np.column_stack([codes, terms[codes], columns[codes] + space.forced_count]).tolist()
    return {
        code: GEntry(mixing.bind_counts(term_count, count, space.column_count), count, flat)
        for code, term_count, count in sizes
    }


def build_g_score(space: ModelSpace, mixing: Mixing, nobs: int, flat: int, min_sse: float) -> Score:
    """Return the score for the density `mixing` of g, with `flat` flat or absorbed columns."""
    entries = list_g_entries(space, mixing, flat)
    g = _find_fixed_g(entries.values(), nobs)
    if g is None:
        tables = GTables(entries.values(), nobs, min_sse)
        return TabulatedGScore(space.size_code_log_prior, entries, tables)
    df, columns = nobs - flat, space.decoded_sizes[2]
    log_prior = space.size_code_log_prior + (df - columns - space.forced_count) / 2 * np.log1p(g)
    return FixedGScore(log_prior - df / 2 * np.log(g), g, df)


class ConjugateScore(Score):
    """The score under the natural conjugate prior, with `nu` degrees of freedom and s0 = nu × s2.

    Layer 0 has the data with the prior as further rows, and layer 1 the prior's rows alone.
    If `is_conditional`, a submodel's prior is conditioned on its zero coefficients.
    """

    uses_determinant = True

    def __init__(
        self, space: ModelSpace, df: int, nu: float, s0: float, is_conditional: bool
    ) -> None:
        self.df = df
        self.s0 = s0
        self.is_conditional = is_conditional
        excluded_counts = space.widths.sum() - space.decoded_sizes[2]
        self.nu = nu + excluded_counts if is_conditional else np.full(len(excluded_counts), nu)
        self.log_prior = space.size_code_log_prior + compute_log_gamma_ratio(self.nu / 2, df / 2)

    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        assert log_det is not None
        nu = self.nu.take(size_codes)
        prior_sse = self.s0 + sse[..., 1] if self.is_conditional else self.s0
        data_sse = sse[..., 0] - sse[..., 1]
        posterior_sse = prior_sse + data_sse.clip(min=0)
        scores = log_det[..., 1] - log_det[..., 0] + nu * np.log(prior_sse)
        scores = (scores - (nu + self.df) * np.log(posterior_sse)) / 2
        sigma2 = posterior_sse * _compute_variance_factor(nu + self.df)
        return scores + self.log_prior.take(size_codes), Shrinkage(1.0, 1.0, sigma2, sigma2)


@dataclass(frozen=True)
class KnownVarianceScore(Score):
    """The score at a node in sigma², with the layers of `ConjugateScore` and the data over sigma."""

    log_prior: Array
    uses_determinant = True

    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        assert log_det is not None
        scores = (log_det[..., 1] - log_det[..., 0] + sse[..., 1] - sse[..., 0]) / 2
        return scores + self.log_prior.take(size_codes), Shrinkage(1.0, 1.0, 1.0, 0.0)


@dataclass(frozen=True)
class PriorOnlyScore(Score):
    """The model prior without data, times the determinant if `uses_determinant`."""

    log_prior: Array
    uses_determinant: bool = False

    def compute_scores(
        self, sse: Array, log_det: Array | None, size_codes: Array, with_moments: bool
    ) -> tuple[Array, Shrinkage | None]:
        log_factors = log_det[..., 0] if self.uses_determinant and log_det is not None else 0.0
        scores = self.log_prior.take(size_codes) + 0 * sse[..., 0] + log_factors
        return scores, Shrinkage(0.0, 0.0, 0.0, 0.0) if with_moments else None
