"""A fixed-effects rival of a random-effects model, reduced to what can be tested (Mundlak 1978).

Random effects explain any spread of the rival's effects, since their variance is estimated from
that spread. What they cannot explain is a regression of the effects on the regressors' group means.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..classical import matching
from ..data.design import Design
from ..data.joining import find_row_order, join_designs
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification
from ..numerics.absorb import Absorber
from ..numerics.arrays import Array
from ..numerics.factor import RANK_TOLERANCE, RFactor, compute_r
from ..numerics.span import compute_orthonormal_basis, select_independent_columns
from ..priors.base import BoundPrior
from .divergence import NormalPosterior

# A column whose residual is below this share of its norm is in the span, but for rounding.
SPAN_TOLERANCE = 1e-9


def _is_negligible(residuals: Array, columns: Array) -> Array:
    """Return the mask of the `columns` whose `residuals` are rounding error."""
    return np.linalg.norm(residuals, axis=0) <= SPAN_TOLERANCE * np.linalg.norm(columns, axis=0)


def spans_factor(design: Design, basis: Array, codes: Array) -> bool:
    """Return whether X @ `basis` and the absorbed effects span the dummies of the level `codes`."""
    level_count = codes.max() + 1
    if basis.shape[1] + design.absorbed_rank < level_count:
        return False
    # A span that lacks any combination of the dummies lacks a generic one.
    probe = np.random.default_rng(0).normal(size=(level_count, 1))[codes]
    residuals = design.absorber.compute_residuals(probe) if design.absorber else probe
    q = compute_orthonormal_basis(design.within_columns[:, :-1] @ basis)
    return bool(_is_negligible(residuals - q @ (q.T @ residuals), probe)[0])


def _drop_absorbed_factors(design: Design) -> Design:
    dataset = copy.copy(design.dataset)
    dataset.absorbed_factors = []
    return replace(design, dataset=dataset)


def _replace_regressors(design: Design, columns: Array, names: Sequence[str]) -> Design:
    """Return the design with other `columns` of X, each of which is a term."""
    return replace(
        design,
        columns=np.column_stack([columns, design.columns[:, -1]]),
        names=list(names),
        terms={name: [index] for index, name in enumerate(names)},
        source_indices=np.full(len(names), -1),
    )


class FixedEffectsRival:
    """The columns and parameters with which `model` encompasses a rival that spans its effects.

    `order` puts the rival's rows in the model's order. `factors` are the level codes, in that
    order, of the rival's effects: its absorbed factors if `is_absorbed`, and otherwise the model's
    groups and absorbed factors.
    """

    def __init__(
        self,
        model: Specification,
        rival: Design,
        order: Array,
        factors: list[Array],
        is_absorbed: bool,
    ) -> None:
        self._model = model
        self._is_absorbed = is_absorbed
        design = model.design
        absorber = Absorber(factors, design.weights)
        model_columns = design.columns[:, :-1]
        rival_columns = rival.columns[order, :-1]
        deviations = absorber.compute_residuals(np.hstack([model_columns, rival_columns]))
        model_deviations, rival_deviations = np.hsplit(deviations, [design.column_count])
        #: The indices of the rival's coefficients whose columns vary within the effects' levels.
        self.slope_indices = np.flatnonzero(~_is_negligible(rival_deviations, rival_columns))
        slope_names = [rival.names[index] for index in self.slope_indices]

        # The between columns: the model's that the effects span, a constant, and the group means.
        invariant_indices = np.flatnonzero(_is_negligible(model_deviations, model_columns))
        slope_columns = rival_columns[:, self.slope_indices]
        means = slope_columns - rival_deviations[:, self.slope_indices]
        means[:, _is_negligible(means, slope_columns)] = 0
        columns = np.column_stack([model_columns[:, invariant_indices], np.ones(len(means)), means])
        names = [design.names[index] for index in invariant_indices]
        names += ["mean(1)", *(f"mean({name})" for name in slope_names)]
        between = _replace_regressors(design, columns, names)
        norms = between.raw_norms[:-1] * SPAN_TOLERANCE / RANK_TOLERANCE
        indices = select_independent_columns(between.r[:, :-1], norms)
        columns, names = columns[:, indices], [names[index] for index in indices]
        #: The names of the effects' coefficients on the group means.
        self.mean_names = names[np.searchsorted(indices, len(invariant_indices)) :]
        self.mean_columns = columns[:, len(names) - len(self.mean_names) :]

        self._mundlak_design = _replace_regressors(
            design, np.hstack([slope_columns, columns]), slope_names + names
        )
        designs = [design, _replace_regressors(design, rival_columns, rival.names)]
        #: All columns, and the indices among them of the model's and of the rival's.
        self.union, (*self.column_indices, self._mundlak_indices) = join_designs(
            [*designs, self._mundlak_design], design
        )

    @classmethod
    def from_pair(cls, model: Specification, rival: Specification) -> FixedEffectsRival | None:
        """Return None unless `model` has random effects, which only the rival's mean spans."""
        codes = model.bound_errors.random_effect_codes
        if codes is None or spans_factor(model.design, model.restriction.space.basis, codes):
            return None
        design = rival.design
        indexer = find_row_order(*map(_drop_absorbed_factors, (model.design, design)))
        order = np.arange(design.nobs)[indexer]
        inverse_order = np.argsort(order)
        basis = rival.restriction.space.basis
        if not spans_factor(design, basis, codes[inverse_order]):
            return None
        factors = [codes, *(levels for levels, _ in model.design.absorbed_levels)]
        is_absorbed = all(
            spans_factor(design, basis[:, :0], levels[inverse_order]) for levels in factors
        )
        if is_absorbed:
            factors = [levels[order] for levels, _ in design.absorbed_levels]
        else:
            find_row_order(model.design, design)  # raises if they absorb different factors
        effects_rival = cls(model, design, order, factors, is_absorbed)
        mundlak_design = effects_rival._mundlak_design
        if spans_factor(mundlak_design, np.eye(mundlak_design.column_count), codes):
            raise UndefinedResultError(
                f"The group means of the regressors span all {codes.max() + 1} groups, so random "
                "effects cannot be tested against fixed effects. Use fewer regressors, or pass "
                "the rival's factors as absorb=."
            )
        return effects_rival

    def fit_posterior(
        self, prior: BoundPrior, factor: RFactor, with_means: bool
    ) -> NormalPosterior:
        """Return the rival's posterior, given the whitened `factor` of `union`.

        Absorbed effects are represented by the between columns, which leaves the same slopes.
        `with_means` appends the coefficients of those columns.
        """
        r = factor.r[0]
        between_indices = self._mundlak_indices[len(self.slope_indices) :]
        q = np.linalg.qr(r[:, between_indices if self._is_absorbed else []])[0]
        columns = r[:, [*self.column_indices[1], -1]]
        columns = columns - q @ (q.T @ columns)
        factor = replace(factor, r=compute_r(columns[None]), absorbed=factor.absorbed + q.shape[1])
        posterior = NormalPosterior(columns[:, :-1], prior.compute_modal_posterior(factor))
        if with_means:
            posterior.append_flat_columns(q, r[:, -1])
        return posterior

    def compute_mean_rows(self, factor: RFactor, posterior: NormalPosterior) -> Array:
        """Compute the map from the coefficients of `posterior` to those in `mean_names`."""
        q, r = np.linalg.qr(factor.r[0][:, self._mundlak_indices])
        tested = slice(len(r) - len(self.mean_names), None)
        return np.linalg.solve(r[tested, tested], q[:, tested].T @ posterior.regressors)

    def compute_classical_test(self) -> ClassicalTest:
        """Return Mundlak's test: the F test of the group means, by GLS with random effects."""
        errors = self._model.bound_errors.rebind_design(self._mundlak_design)
        test = matching.test_encompassing(self._model, Specification(errors, self._model.prior))
        return replace(test, name=test.name.replace("encompassing", "Mundlak"))


def validate_absorbed_rival(first: Specification, second: Specification) -> None:
    """Raise UndefinedResultError if one model absorbs the groups of the other's random effects."""
    model, rival = sorted([first, second], key=lambda item: item.design.absorbed_rank)
    if model.bound_errors.covariance_errors.random_effect_codes is None:
        return
    indexer = find_row_order(*map(_drop_absorbed_factors, (rival.design, model.design)))
    codes = model.bound_errors.covariance_errors.random_effect_codes[indexer]
    if spans_factor(rival.design, np.zeros((rival.design.column_count, 0)), codes):
        raise UndefinedResultError(
            "Absorbed effects have a flat prior, so they have no Bayes factor against random "
            "effects. Call test_fixed_effects() on the random-effects fit, which weighs whether "
            "the effects are correlated with the regressors."
        )
