"""Robust fits of format 1, which keep their figures: those of statsmodels' plain sandwich."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..classical.matching import find_nesting
from ..classical.sandwich_fit import is_singular
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.likelihood import Likelihood, SubsetInputs
from ..inference.restriction import Restriction
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..priors.base import PriorContext
from ..robust.estimators import Scale, ScaleEstimator
from ..robust.fit import RobustFit
from ..robust.likelihood import SandwichLikelihood
from ..robust.union import fit_union

REFIT_MESSAGE = "A robust fit from a format 1 file compares only nested models. Refit it."


class _PlainEstimator(ScaleEstimator):
    def __init__(self, fit: RobustFit) -> None:
        super().__init__(fit.basis, [], "clusters" if fit.sandwich.clusters else "rows")
        self.description = f"the plain {fit.sandwich.label} sandwich"
        self._meat, self._df = fit.estimates.meat, fit.df

    def _estimate_full_meat(self) -> Array:
        return self._meat

    def _estimate_meats(self, directions: Array) -> tuple[Array, Array]:
        return directions.mT @ self._meat @ directions, np.full(len(directions), self._df)

    def estimate_scales(self, directions: Array) -> list[Scale]:
        return [
            Scale.from_cause(len(meat), "the sandwich is singular")
            if is_singular(np.linalg.eigvalsh(meat))
            else Scale(meat, df)
            for meat, df in zip(*self._estimate_meats(directions))
        ]

    def build_warnings(self) -> list[str]:
        return [
            "Warning: this fit is from a format 1 file, and overstates the evidence if few rows or "
            "clusters carry an estimate. Refit it."
        ]


class _PlainFit(RobustFit):
    omitted_count = 0

    @cached_property
    def estimator(self) -> ScaleEstimator:
        return _PlainEstimator(self)

    @cached_property
    def joint_root(self) -> Array:
        eigenvalues, vectors = np.linalg.eigh(self.estimates.meat)
        return vectors * np.sqrt(eigenvalues.clip(min=0))


class PlainSandwichLikelihood(SandwichLikelihood):
    """All estimates are one Student t, and a test uses the fit without its hypotheses."""

    build_posterior = Likelihood.build_posterior
    focus_fit = Likelihood.focus_fit
    find_untestable_causes = Likelihood.find_untestable_causes
    build_coefficient_notes = Likelihood.build_coefficient_notes

    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> RobustFit:
        return _PlainFit(bound_errors, restriction, self.sandwich)

    def _stack_inequalities(self, specification: Specification) -> Array:
        return np.zeros((0, specification.design.column_count))

    def _fit_union(self, specifications: Sequence[Specification]) -> tuple[RobustFit, list[Array]]:
        return fit_union([model.base for model in specifications])

    def _count_min_added(self, contexts: Sequence[PriorContext]) -> None:
        return None

    def align_model(self, owner: Specification, model: Specification) -> Specification:
        if model.base is not owner.base and find_nesting(owner, model) is None:
            raise UndefinedResultError(REFIT_MESSAGE)
        return super().align_model(owner, model)

    def prepare_subsets(
        self, specification: Specification, flat_basis: Array, min_added: int
    ) -> SubsetInputs:
        raise UndefinedResultError(REFIT_MESSAGE)
