"""The arrangement of a design's columns into flat columns, forced columns and optional groups."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
lazy from scipy.sparse import csgraph

from .. import validation
from ..data.design import Design
from ..data.formulas.formula import Formula
from ..data.names import resolve_name
from ..error_structures.base import ErrorStructure
from ..hypotheses.hypothesis import Hypothesis
from ..inference.likelihood import GaussianLikelihood, Likelihood
from ..inference.pivots import MIN_WIDE_COLUMNS, build_prerequisite_matrix
from ..inference.specification import Specification
from ..limits import validate_optional_columns
from ..numerics.arrays import Array, compute_log_binomials
from ..numerics.subspace import Subspace, compute_null_space, extend_basis
from ..priors.base import BoundPrior, Prior, PriorContext
from .engines.space import ModelSpace, Part

# The default cap on the size allows at least exp(25) models of each size, so 39 groups have none.
MIN_CAPPED_LOG_COUNT = 25


@dataclass(frozen=True, eq=False)
class Layout:
    """The correspondence between a design's terms and a `ModelSpace`.

    A model is a boolean vector over the groups, always named `included`.

    Attributes
    ----------
    `required_terms`
        The terms that are in every model.
    groups
        The optional terms, in lists that enter together.
    basis : (coefficients, columns)
        The map from [flat columns, forced columns, each group's columns] to the coefficients.
        Flat and forced columns are in every model, and forced columns have a proper prior.
    parts
        The partition of the models by pivots, if the prior selects any.
    `is_small`
        Whether the models are few enough to get the pivots and priors that a list of them would.
    `has_default_cap`
        Whether the number of rows, and not `max_size`, caps the number of groups.
    """

    design: Design
    prior: Prior
    required_terms: list[str]
    groups: list[list[str]]
    basis: Array
    flat_count: int
    space: ModelSpace
    parts: tuple[Part, ...] = ()
    is_small: bool = False
    has_default_cap: bool = False
    likelihood: Likelihood = field(default_factory=GaussianLikelihood)

    @classmethod
    def from_design(
        cls,
        design: Design,
        prior: Prior,
        keep: Any,
        together: Any,
        heredity: bool,
        max_size: int | None,
    ) -> Layout:
        """Build the layout for the arguments of `model_average()`, with a uniform model prior."""
        design.validate_response()
        constant = design.constant_coefficients
        flat_constant = constant[:, :0] if prior.flat_part == "nothing" else constant
        columns, intercept_terms = _separate_intercept(design, prior.flat_part != "nothing")
        required = {*_resolve_terms(keep, design, "keep"), *intercept_terms}
        by_term = design.find_term_prerequisites(heredity, prior.flat_part != "nothing")
        requirements = list(by_term.items())
        if together and all(isinstance(name, str) for name in together):
            together = [together]
        for names in together:
            terms = _resolve_terms(names, design, "together")
            requirements += [(term, terms) for term in terms]
        groups, required_terms, prerequisites = _group_terms(columns, requirements, required)
        design.validate_optional_terms(required_terms)
        widths = [sum(len(columns[term]) for term in group) for group in groups]
        validate_optional_columns(sum(widths))

        def build_unit_basis(terms: Iterable[str]) -> Array:
            indices = np.array([index for term in terms for index in columns[term]], dtype=int)
            return (indices[:, None] == np.arange(design.column_count)).T.astype(float)

        required_basis = build_unit_basis(required_terms)
        if np.count_nonzero(flat_constant) == 1:
            required_basis = extend_basis(flat_constant, required_basis, design.column_norms)[:, 1:]
        required_basis = np.hstack([flat_constant, required_basis])
        required_count = required_basis.shape[1]
        flat_count = required_count if prior.flat_part == "shared" else flat_constant.shape[1]
        _validate_smallest_model(design, required_basis)
        basis = np.hstack([required_basis, build_unit_basis(chain.from_iterable(groups))])

        residual_df = design.nobs - design.absorbed_rank - required_count
        has_default_cap = False
        if max_size is None:
            max_size = len(groups)
            if design.dataset.is_strict:  # Release 0.1.0 saved searches without this cap.
                max_size = _compute_default_cap(len(groups), residual_df)
            has_default_cap = max_size < len(groups)
        space = ModelSpace(
            widths=np.array(widths, dtype=int),
            term_counts=np.array([len(group) for group in groups], dtype=int),
            prerequisites=prerequisites,
            forced_count=required_count - flat_count,
            max_groups=validation.validate_integer("max_size", max_size, 0),
            max_columns=residual_df - 1,
            size_log_prior=np.zeros(len(groups) + 1),
            group_log_odds=np.zeros(len(groups)),
        )
        if design.nobs > design.column_count + design.absorbed_rank and design.has_exact_fit:
            design.select_columns(design.independent_indices).validate_estimable()
        layout = cls(design, prior, required_terms, groups, basis, flat_count, space)
        return replace(layout, has_default_cap=has_default_cap)

    @property
    def df(self) -> int:
        """The number of rows minus the number of absorbed and flat columns."""
        return self.design.nobs - self.design.absorbed_rank - self.flat_count

    def count_min_added(self) -> int:
        """Count the fewest optional columns of a model that has any."""
        widths = self.space.widths[~self.space.prerequisites.any(axis=1)]
        return int(widths.min()) if len(widths) else 0

    @property
    def has_aliasing(self) -> bool:
        """Whether the full model's columns are linearly dependent."""
        design = self.design
        is_wide = design.nobs < design.column_count
        return is_wide or len(design.independent_indices) < design.column_count

    @cached_property
    def coefficient_indices(self) -> Array:
        """The coefficient of each column of `basis` after the flat ones, which is a unit vector."""
        return self.basis[:, self.flat_count :].argmax(axis=0) if self.basis.size else np.arange(0)

    def split_columns(self, r: Array) -> tuple[Array, Array]:
        """Return [X @ basis, y] from `r` (..., rows, k + 1): the flat columns, and the others."""
        flat = r[..., :-1] @ self.basis[:, : self.flat_count]
        return flat, r.take(np.append(self.coefficient_indices, -1), axis=-1)

    @cached_property
    def reported_terms(self) -> list[str]:
        """All terms except an intercept column."""
        constant = self.design.constant_coefficients
        has_intercept = np.count_nonzero(constant) == 1
        return [
            term
            for term, indices in self.design.terms.items()
            if not (has_intercept and len(indices) == 1 and constant[indices].any())
        ]

    @cached_property
    def group_indices(self) -> dict[str, int]:
        """The index of each term's group, or -1 for a required term."""
        optional = {term: index for index, group in enumerate(self.groups) for term in group}
        return dict.fromkeys(self.required_terms, -1) | optional

    @cached_property
    def _margins(self) -> Array:
        terms = [group[0] if len(group) == 1 else "" for group in self.groups]
        return build_prerequisite_matrix(self.design, terms)

    def build_pivot_prerequisites(self, included: Array) -> Array:
        """Return which groups must be pivots before which others, in the model `included`."""
        # Even without heredity, the model's own main effects are pivots before its interactions.
        return self.space.prerequisites | self._margins & np.outer(included, included)

    def list_terms(self, included: Array) -> list[str]:
        """Return a model's terms, in the design's order."""
        indices = self.group_indices
        return [term for term in self.design.terms if indices[term] < 0 or included[indices[term]]]

    def format_model(self, included: Array) -> str:
        """Return the formula that fits a model."""
        keeps_constant = self.prior.flat_part != "nothing"
        return self.design.format_formula(self.list_terms(included), keeps_constant)

    def parse_model(self, formula: str) -> Array:
        """Return the model that a formula, or its right side, specifies."""
        text = formula if "~" in formula else f"~ {formula}"
        parsed = Formula(text).expand_terms(self.design.dataset)[1]
        candidates = self.design.regressors.terms  # with those that absorbed effects span
        terms = {resolve_name(":".join(term), candidates, "term") for term in parsed if term}
        included = np.array([bool(terms.intersection(group)) for group in self.groups], dtype=bool)
        missing_terms = set(self.list_terms(included)) - set(self.required_terms) - terms
        if missing_terms or not self.space.is_valid(included[None])[0]:
            raise ValueError(
                f"{formula!r} is not among the models averaged over. Check heredity=, together= "
                "and max_size=."
            )
        return included

    def list_part_columns(self, part: Part) -> Array:
        """Return the indices in `basis` of a part's flat columns, then of its optional columns."""
        masks = self.space.to_column_mask(np.array([part.flat, self.space.find_free_groups(part)]))
        return np.append(np.arange(self.flat_count), self.flat_count + masks.nonzero()[1])

    def select_prior(self, part: Part) -> Prior:
        """Return the prior of the optional terms of a part."""
        if self.is_small or not part.flat.any():
            return self.prior
        return self.prior.to_sparse(self.design.nobs)

    def select_part(self, part: Part) -> Layout:
        """Return the layout of one part, as if `keep` listed its flat groups."""
        flat_terms = [term for group in compress(self.groups, part.flat) for term in group]
        return Layout(
            self.design,
            self.select_prior(part),
            self.required_terms + flat_terms,
            list(compress(self.groups, self.space.find_free_groups(part))),
            self.basis[:, self.list_part_columns(part)],
            self.flat_count + int(part.flat @ self.space.widths),
            self.space.select_part(part),
        )

    def list_wide_controls(self, included: Array) -> list[str]:
        """Return the terms of a model's flat pivots that have many columns."""
        flat = next((part.flat for part in self.parts if part.contains(included)), False)
        is_wide = flat & (self.space.widths >= MIN_WIDE_COLUMNS)
        return [term for group in compress(self.groups, is_wide) for term in group]

    def split_models(self, models: Array) -> Iterator[tuple[Layout, Array, Array]]:
        """Yield each part that has some of `models`: its layout, their indices and their groups."""
        if not self.parts:
            yield self, np.arange(len(models)), models
        for part in self.parts:
            if len(indices := np.flatnonzero(part.contains(models))):
                free = self.space.find_free_groups(part)
                yield self.select_part(part), indices, models[indices][:, free]

    def _select_basis(self, included: Array) -> Array:
        """Return the columns of `basis` that a model has."""
        column_mask = self.space.to_column_mask(included[None])[0]
        return self.basis[:, np.append(np.ones(self.flat_count, dtype=bool), column_mask)]

    def bind_prior(self, included: Array) -> BoundPrior:
        """Return the prior that a model has within the average."""
        if self.parts:
            part_layout, _, models = next(self.split_models(included[None]))
            return part_layout.bind_prior(models[0])
        subspace = Subspace(self._select_basis(included), np.zeros(self.design.column_count))
        context = PriorContext(
            self.design.names,
            subspace,
            self.flat_count,
            None,
            int(included @ self.space.term_counts),
            subspace.dimension - self.flat_count,
            self.space.column_count,
        )
        return self.prior.bind(context)

    def build_specification(self, included: Array, structure: ErrorStructure) -> Specification:
        """Return a model as a specification whose design has only that model's columns."""
        basis = self._select_basis(included)
        indices = np.flatnonzero(basis.any(axis=1)).tolist()
        design = self.design.select_columns(indices)
        bound_errors = structure.bind(design)
        prior = self.prior.select_coefficients(self.design.names, design.names)
        if len(indices) == basis.shape[1]:
            return Specification(bound_errors, prior, likelihood=self.likelihood)
        # The model has the sum of a full set of dummies, but not their contrasts.
        rows = compute_null_space(basis[indices].T, design.column_norms).T
        rows = np.pad(rows, ((0, 0), (0, len(bound_errors.names))))
        hypothesis = Hypothesis.from_constraints("a common intercept", rows, np.zeros(len(rows)))
        label = Specification(bound_errors, prior).label
        name = label.replace(design.text, self.format_model(included), 1)
        return Specification(bound_errors, prior, (hypothesis,), self.likelihood, name=name)


def _compute_default_cap(group_count: int, residual_df: int) -> int:
    """Compute the most groups in a model, if `max_size` is None.

    Where log C(groups, size) exceeds `residual_df`, the models are so many that some fit any
    response. The result is `group_count` if no such size has a residual.
    """
    log_counts = compute_log_binomials(group_count)[:residual_df]
    (sizes,) = (log_counts > max(residual_df, MIN_CAPPED_LOG_COUNT)).nonzero()
    return int(sizes[0]) - 1 if len(sizes) else group_count


def _resolve_terms(names: Any, design: Design, parameter: str) -> list[str]:
    """Return the design's spelling of `names`, which is the value of the argument `parameter`."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list | tuple | set | frozenset) and not hasattr(names, "tolist"):
        raise ValueError(f"{parameter} must list terms by name, not {names!r}.")
    return [resolve_name(name, design.terms, "term") for name in names]


def _separate_intercept(design: Design, is_flat: bool) -> tuple[dict[str, list[int]], list[str]]:
    """Return each term's column indices, and the terms that consist only of the intercept."""
    constant = design.constant_coefficients
    columns = dict(design.terms)
    constant_terms = [term for term, indices in columns.items() if constant[indices].any()]
    if len(constant_terms) == 1 and len(columns[constant_terms[0]]) == 1:
        return columns, constant_terms
    if not constant_terms or not is_flat:
        return columns, []
    # A full set of dummies spans the constant, which is required, and optional contrasts.
    baseline = int(constant[:, 0].nonzero()[0][0])
    columns = {term: [index for index in columns[term] if index != baseline] for term in columns}
    return columns, [term for term, indices in columns.items() if not indices]


def _group_terms(
    columns: dict[str, list[int]], requirements: Sequence[tuple[str, list[str]]], required: set[str]
) -> tuple[list[list[str]], list[str], Array]:
    """Group the terms that require one another: the graph's strongly connected components.

    `requirements` pairs a term with terms that it requires. Return the groups in enumeration
    order, the terms that are in every model, and the groups' prerequisites (groups, groups).
    """
    terms = list(columns)
    indices = {term: index for index, term in enumerate(terms)}
    closure = np.eye(len(terms), dtype=bool)
    for term, others in requirements:
        closure[indices[term], [indices[other] for other in others]] = True
    (linked,) = ((closure.sum(axis=0) > 1) | (closure.sum(axis=1) > 1)).nonzero()
    if len(linked):
        block = np.ix_(linked, linked)
        closure[block] = np.isfinite(csgraph.shortest_path(closure[block], unweighted=True))
    is_required = closure[[indices[term] for term in required]].any(axis=0)
    # A component's label is the index of its first term.
    labels = (closure & closure.T).argmax(axis=1) if terms else np.zeros(0, dtype=int)
    group_labels = np.unique(labels[~is_required])
    widths = np.bincount(labels, [len(columns[term]) for term in terms], len(terms))[group_labels]
    requires = closure[np.ix_(group_labels, group_labels)]
    # Wide groups and groups linked by heredity come first, where the tree has few branches.
    costs = widths + 0.5 * (requires.sum(axis=1) > 1)
    priorities = (requires * costs[:, None]).max(axis=0, initial=0)
    order = np.lexsort((requires.sum(axis=1), -priorities))
    groups = [[terms[i] for i in np.flatnonzero(labels == label)] for label in group_labels[order]]
    prerequisites = requires[np.ix_(order, order)] & ~np.eye(len(groups), dtype=bool)
    return groups, list(compress(terms, is_required)), prerequisites


def _validate_smallest_model(design: Design, basis: Array) -> None:
    """Raise UndefinedResultError unless the model with the columns `basis` is estimable."""
    indices = np.flatnonzero(basis.any(axis=1)).tolist()
    if len(indices) > 1 or design.nobs <= design.absorbed_rank + len(indices) + 1:
        design.select_columns(indices).validate_estimable()
