"""The choice of pivots: terms that the default prior treats as controls among many models.

Under one g for all tested terms, a strong term increases g, and every other column then loses a
factor of about sqrt(g) in evidence (Som, Hans and MacEachern 2016). A pivot is therefore tested
alone, and is then flat in the models that have it.
"""

from dataclasses import dataclass, field

import numpy as np

from ..data.design import Design
from ..data.formulas.heredity import find_prerequisites
from ..data.names import truncate_term_names
from ..numerics.arrays import Array, log_sum_exp, sum_squares
from ..numerics.factor import RFactor, compute_r, compute_sse_increase
from ..numerics.subspace import Subspace
from ..priors.base import Prior, PriorContext
from ..priors.bound_g_prior import compute_log_bayes_factor
from .posterior_fit import PosteriorFit
from .specification import Specification

MIN_DOMINANT_LOG_BF = float(np.log(1000))
# A term with this many columns is a pivot even if it is not dominant, since it is hidden most.
MIN_WIDE_COLUMNS = 5
# With fewer degrees of freedom beyond the flat columns, posterior variances would be infinite.
MIN_PIVOT_DF = 3
# This far above the threshold, Laplace's approximation shows dominance without an integral.
LAPLACE_MARGIN = 5.0


@dataclass(frozen=True, eq=False)
class TermBasis:
    """A basis of one design's coefficients: flat columns, then a block of columns for each term.

    A submodel is a boolean mask over the blocks.

    Attributes
    ----------
    specification
        The source of the design, the error structure and the prior.
    basis : (coefficients, flat columns + the sum of `widths`)
    `widths`, `term_counts` : (blocks,)
        The numbers of columns and of formula terms in each block.
    prerequisites : (blocks, blocks)
        Whether the row's block requires the column's block, directly or not.
    """

    specification: Specification
    basis: Array
    widths: Array
    term_counts: Array
    prerequisites: Array
    _fits: dict[bytes, PosteriorFit] = field(default_factory=dict)
    _log_ratios: dict[bytes, Array] = field(default_factory=dict)

    @property
    def flat_count(self) -> int:
        """The number of columns before the first block."""
        return self.basis.shape[1] - int(self.widths.sum())

    def select_columns(self, included: Array) -> Array:
        """Return the basis columns of the blocks `included`."""
        return self.basis[:, self.flat_count :][:, np.repeat(included, self.widths)]

    def _build_basis(self, flat: Array, included: Array) -> Array:
        """Return the columns of the submodel `included`, starting with those that are flat."""
        blocks = self.select_columns(flat), self.select_columns(included & ~flat)
        return np.hstack([self.basis[:, : self.flat_count], *blocks])

    @property
    def _free_widths(self) -> Array:
        """The number of each block's columns that have no stated prior."""
        is_free = ~self.basis[self.specification.is_stated, self.flat_count :].any(axis=0)
        blocks = np.repeat(np.arange(len(self.widths)), self.widths)
        return np.bincount(blocks[is_free], minlength=len(self.widths))

    def _build_fit(self, flat: Array, included: Array, prior: Prior) -> PosteriorFit:
        model, basis = self.specification, self._build_basis(flat, included)
        flat_count = self.flat_count + int(flat @ self.widths)
        term_count = int((included & ~flat) @ self.term_counts)
        column_count = basis.shape[1] - flat_count
        if model.is_stated.any():  # the g-prior does not cover stated coefficients
            term_count = int((included & ~flat & (self._free_widths > 0)) @ self.term_counts)
            column_count = int((included & ~flat) @ self._free_widths)
        context = PriorContext(
            model.design.names,
            Subspace(basis, np.zeros(len(basis))),
            flat_count,
            None,
            term_count,
            column_count,
            self.basis.shape[1] - flat_count,
        )
        return model.likelihood.build_submodel_fit(model, model.bind_prior(context, prior))

    def fit_submodel(
        self, flat: Array, included: Array, prior: Prior | None = None
    ) -> PosteriorFit:
        """Fit `included` with the blocks `flat` flat, and by default the model's own prior."""
        if prior is not None and (included != flat).any():
            return self._build_fit(flat, included, prior)
        key = flat.tobytes() + included.tobytes()
        if key not in self._fits:
            self._fits[key] = self._build_fit(flat, included, self.specification.prior)
        return self._fits[key]

    def _list_test_models(self, included: Array, block: int) -> tuple[Array, Array]:
        """Return the submodels without and with `block`, as in a type II analysis of variance.

        Both omit the terms that require `block`, so its test does not depend on factor codings.
        """
        smaller = (included | self.prerequisites[block]) & ~self.prerequisites[:, block]
        larger = smaller.copy()
        smaller[block], larger[block] = False, True
        return smaller, larger

    def _compute_modal_factor(self, included: Array) -> RFactor:
        bound_errors = self.specification.bound_errors
        if self.specification.has_plain_errors:
            return bound_errors.compute_factor(np.zeros((1, 0)))
        return self.fit_submodel(included, included).compute_modal_factor(bound_errors)

    def _fit_least_squares(self, factor: RFactor, flat: Array, included: Array) -> Array:
        """Return the triangular factor of a submodel's columns and y."""
        r = factor.r[0]
        return compute_r(np.column_stack([r[:, :-1] @ self._build_basis(flat, included), r[:, -1]]))

    def compute_log_sse_ratios(self, included: Array, blocks: Array) -> Array:
        """Compute log(SSE without / SSE with) for the indices `blocks`, in or out of `included`."""
        log_ratios = self._log_ratios.setdefault(included.tobytes(), np.full(len(included), np.nan))
        missing = blocks[np.isnan(log_ratios[blocks])]
        if not len(missing):
            return log_ratios[blocks]
        factor = self._compute_modal_factor(included)
        # One inverse serves every block that can leave the model alone.
        r = self._fit_least_squares(factor, included, included)
        inverse = np.linalg.inv(r[:-1, :-1])
        estimates = inverse @ r[:-1, -1]
        ends = self.flat_count + np.cumsum(included * self.widths)
        is_removable = included & ~self.prerequisites[included].any(axis=0)
        for block in missing.tolist():
            width = self.widths[block]
            if is_removable[block]:
                rows = slice(ends[block] - width, ends[block])
                increase = compute_sse_increase(inverse[rows], estimates[rows])
                residual = r[-1, -1]
            else:
                models = self._list_test_models(included, block)
                response = self._fit_least_squares(factor, *models)[:, -1]
                increase, residual = sum_squares(response[-1 - width : -1]), response[-1]
            sse = max(residual**2, np.finfo(float).tiny)
            log_ratios[block] = np.log(sse + increase) - np.log(sse)
        return log_ratios[blocks]

    def _is_dominant(self, included: Array, block: int, log_sse_ratio: float) -> bool:
        smaller, larger = self._list_test_models(included, block)
        model = self.specification
        if model.has_plain_errors and model.prior.mixing is not None:
            design, width = model.design, int(self.widths[block])
            flat_count = self.flat_count + int(smaller @ self.widths)
            candidate_count = self.basis.shape[1] - flat_count
            mixing = model.prior.mixing.bind_counts(
                int(self.term_counts[block]), width, candidate_count
            )
            gain, flat_count = np.expm1([log_sse_ratio]), flat_count + design.absorbed_rank
            log_bf = compute_log_bayes_factor(mixing, gain, design.nobs, flat_count, width)
            return bool(log_bf[0] > MIN_DOMINANT_LOG_BF)
        h1, h0 = self.fit_submodel(smaller, larger), self.fit_submodel(smaller, smaller)
        if h1.transform.dimension and not h1.has_point_nodes:
            log_h1, log_h0 = (
                log_sum_exp([mode.log_laplace for mode in fit.find_modes()]) for fit in (h1, h0)
            )
            if log_h1 - log_h0 > MIN_DOMINANT_LOG_BF + LAPLACE_MARGIN:
                return True
        return h1.log_evidence - h0.log_evidence > MIN_DOMINANT_LOG_BF

    def list_candidates(self, flat: Array) -> Array:
        """Return the mask of the blocks that can join `flat`, together with their prerequisites."""
        design = self.specification.design
        df = design.nobs - design.absorbed_rank - self.flat_count - flat @ self.widths
        required = self.prerequisites.any(axis=0) & ~flat
        added_counts = self.widths + self.prerequisites[:, required] @ self.widths[required]
        return ~flat & (self.term_counts > 0) & (df - added_counts >= MIN_PIVOT_DF)

    def find_dominant_block(self, included: Array, candidates: Array) -> int | None:
        """Find the dominant block of `included` that reduces the SSE most per column."""
        blocks = np.flatnonzero(included & candidates)
        log_ratios = self.compute_log_sse_ratios(included, blocks)
        nobs = self.specification.design.nobs
        for index in np.argsort(-log_ratios / self.widths[blocks], kind="stable"):
            # The likelihood ratio bounds the Bayes factor, and needs no integral.
            is_possible = nobs / 2 * log_ratios[index] > MIN_DOMINANT_LOG_BF
            if is_possible and self._is_dominant(included, blocks[index], log_ratios[index]):
                return int(blocks[index])
        return None

    def find_strongest_block(self, included: Array, candidates: Array) -> tuple[float, int]:
        """Return the largest log SSE ratio per column among `candidates`, and its block."""
        (blocks,) = candidates.nonzero()
        strengths = self.compute_log_sse_ratios(included, blocks) / self.widths[blocks]
        return float(strengths.max()), int(blocks[strengths.argmax()])

    def resolve_prerequisites(self, flat: Array, included: Array, block: int) -> int:
        """Return `block` if all that it requires is flat, and else its strongest prerequisite.

        An interaction that is flat without its main effects would depend on their coding.
        """
        while (missing := self.prerequisites[block] & ~flat).any():
            block = self.find_strongest_block(included, missing)[1]
        return block

    def select_pivot(
        self, flat: Array, included: Array, allowed: Array | bool = True
    ) -> int | None:
        """Select a dominant block of `included`, or else a wide one, among the blocks `allowed`."""
        candidates = self.list_candidates(flat) & allowed
        block = self.find_dominant_block(included, candidates)
        if block is None:
            wide = candidates & (self.widths >= MIN_WIDE_COLUMNS)
            if not wide.any():
                return None
            block = self.find_strongest_block(included, wide)[1]
        return self.resolve_prerequisites(flat, included, block)


def build_prerequisite_matrix(design: Design, terms: list[str]) -> Array:
    """Return whether each of `terms` requires each other one. An empty name matches nothing."""
    factors = {term: design.regressors.factors[term] for term in terms if term}
    matrix = np.zeros((len(terms), len(terms)), dtype=bool)
    indices = {term: index for index, term in enumerate(terms)}
    for term, others in find_prerequisites(factors).items():
        matrix[indices[term], [indices[other] for other in others]] = True
    return matrix


def set_flag(mask: Array, index: int) -> Array:
    """Return a copy of the boolean `mask` that is True at `index`."""
    return mask | (np.arange(len(mask)) == index)


def describe_pivots(names: list[str]) -> str:
    """Return the note of a summary on the pivots."""
    return (
        f"Treated as controls: {', '.join(truncate_term_names(names))}. Each is flat in the models "
        "that have it, so that it cannot hide other terms. It was chosen because it dominates some "
        f"of the models or has {MIN_WIDE_COLUMNS} or more columns, which is no evidence for it."
    )
