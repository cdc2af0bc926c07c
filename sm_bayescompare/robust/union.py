"""The estimates from which all models of one comparison are judged: those of their union."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from ..data.joining import compute_column_coordinates, join_designs
from ..error_structures.iid import IID
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.subspace import compute_null_space, multiply_snapped
from .estimators import DF_TOLERANCE
from .fit import RobustFit

SEVERAL_MODELS_REMEDY = (
    "Compare fewer terms, put some in every model (keep= in model_average), or use the summary's "
    "tests of single coefficients."
)


def get_robust_fit(specification: Specification) -> RobustFit:
    """Return the fit that `SandwichLikelihood.build_classical_fit` built."""
    return cast(RobustFit, specification.classical)


def fit_union(specifications: Sequence[Specification]) -> tuple[RobustFit, list[Array]]:
    """Fit the smallest model that contains all, and return each one's map to its coefficients."""
    base = max(specifications, key=lambda model: model.design.column_count)
    if all(model.design is base.design for model in specifications):
        design = base.design
        embeddings = [np.eye(design.column_count)] * len(specifications)
    else:
        design, indices = join_designs([model.design for model in specifications], base.design)
        coordinates = compute_column_coordinates(design)
        embeddings = [coordinates[:, model_indices] for model_indices in indices]
        if len(coordinates) < design.column_count:
            design = design.select_columns(design.independent_indices)
        design.validate_estimable()
    constraints = _find_shared_equalities(specifications, embeddings, design.column_norms)
    for model in specifications:
        for candidate in (model.base, model):
            dimension = candidate.restriction.space.dimension
            if candidate.design is design and dimension == design.column_count - len(constraints):
                return get_robust_fit(candidate), embeddings
    hypothesis = Hypothesis.from_constraints("", constraints[:, :-1], constraints[:, -1])
    hypotheses = (hypothesis,) if len(constraints) else ()
    union = Specification(IID().bind(design), base.prior, hypotheses, base.likelihood)
    return get_robust_fit(union), embeddings


def _find_shared_equalities(
    specifications: Sequence[Specification], embeddings: list[Array], column_norms: Array
) -> Array:
    """Find the equations [R, q] that the coefficients of every model satisfy."""
    generators = []
    for model, embedding in zip(specifications, embeddings):
        space = model.restriction.space
        if space.dimension == len(column_norms):
            return np.zeros((0, len(column_norms) + 1))
        vectors = multiply_snapped(embedding, np.column_stack([space.basis, space.offset]))
        generators.append(np.vstack([vectors, -np.eye(1, space.dimension + 1, space.dimension)]).T)
    return compute_null_space(np.vstack(generators), np.append(column_norms, 1.0)).T


class UnionEstimates:
    """The union's estimates b in the K directions that the models do not all share, with their t.

    `flat_basis` (k, shared) spans the shared directions. `min_added` is c, the fewest columns that
    a model adds to those. Coordinates have the classical covariance I, with the shared ones first.
    """

    def __init__(self, fit: RobustFit, flat_basis: Array, min_added: int | None) -> None:
        self.fit = fit
        self.flat_count = flat_basis.shape[1]
        self._flat_basis = flat_basis
        self.sigma = np.sqrt(fit.estimates.s2)
        r = fit.bound_errors.design.r[:-1] / self.sigma
        to_unrotated = (r[:, :-1] @ fit.estimates.root).T @ r
        self._rotation = np.linalg.qr(to_unrotated[:, :-1] @ flat_basis, mode="complete")[0]
        #: The map (m, k) from coefficients to coordinates, and the coordinates of the estimates.
        self.to_coordinates = self._rotation.T @ to_unrotated[:, :-1]
        self.estimate = self._rotation.T @ to_unrotated[:, -1]
        self.tested_count = len(self.estimate) - self.flat_count
        self.min_added = min_added or self.tested_count
        (scale,) = fit.estimator.estimate_scales(self._rotation[None, :, self.flat_count :])
        self._validate_scale(scale.cause, scale.df)
        self.df = scale.df
        self.meat_root = np.linalg.cholesky(scale.meat)
        self.whitener = np.linalg.inv(self.meat_root)

    def _validate_scale(self, cause: str, df: float) -> None:
        min_df = self.tested_count + 1 - self.min_added
        if not cause and df >= min_df - DF_TOLERANCE:
            return
        if min_df == 1:
            raise self.fit.build_untestable_error(cause)
        cause = cause or (
            f"the {self.fit.estimator.unit} give {df:.3g} degrees of freedom, and {min_df} are needed"
        )
        raise UndefinedResultError(
            f"These models differ in {self.tested_count} columns, which are untestable together "
            f"under cov_type={self.fit.sandwich.cov_type!r}: {cause}. {SEVERAL_MODELS_REMEDY}"
        )

    def validate_inequalities(self, rows: Array) -> None:
        """Raise UntestableError unless the combinations `rows` and b are testable together."""
        if multiply_snapped(rows, self._flat_basis).any():
            column_norms = self.fit.bound_errors.design.column_norms
            tested_rows = compute_null_space(self._flat_basis.T, column_norms).T
            self.fit.estimate_scale(self.fit.find_directions(np.vstack([tested_rows, rows])))

    @cached_property
    def flat_regression(self) -> tuple[Array, Array]:
        """The shared coordinates' slopes (shared, K) on b, and a square root of their residual."""
        shared, tested = np.hsplit(self._rotation, [self.flat_count])
        slopes, residual_root = self.fit.regress_on_tested(tested, self.df)
        axes, singular_values, _ = np.linalg.svd(shared.T @ residual_root, full_matrices=False)
        return shared.T @ slopes, axes * singular_values @ axes.T
