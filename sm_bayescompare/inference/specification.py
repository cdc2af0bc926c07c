"""One model as the user states it, before a comparison binds its prior."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..data.design import Design
from ..data.joining import compute_common_span
from ..error_structures.base import BoundErrorStructure
from ..error_structures.iid import IID
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..numerics.arrays import Array
from ..numerics.subspace import compute_null_space
from ..priors.base import BoundPrior, Prior, PriorContext
from .classical_fit import ClassicalFit
from .likelihood import GaussianLikelihood, Likelihood
from .posterior_fit import PosteriorFit
from .restriction import Restriction
lazy from ..numerics.lag_tempering import LagTempering
lazy from ..numerics.lancaster_factor import LancasterFactor
lazy from ..priors.bound_lag_prior import BoundLagPrior


@dataclass(frozen=True, eq=False)
class Specification:
    """An immutable statement of one model: data, errors, prior, likelihood and hypotheses.

    It has no evidence by itself, because which coefficients are flat depends on the models that it
    is compared with: see `ModelSet`. A test of "a = 0" compares a specification with the one that
    `add_hypothesis` derives from it. What needs no comparison is here: `restriction`, the solved
    hypotheses, and `classical`, the frequentist fit.
    """

    bound_errors: BoundErrorStructure  # the error structure, which holds the design
    prior: Prior
    hypotheses: tuple[Hypothesis, ...] = ()  # all of them hold in this model
    likelihood: Likelihood = field(default_factory=GaussianLikelihood)
    parent: Specification | None = None  # the fitted model that `add_hypothesis` restricted
    name: str | None = None  # overrides the generated `label`
    # The posterior outside any comparison. Only `with_fit` sets it, and `replace` clears it.
    fit: PosteriorFit | None = field(default=None, init=False)
    # That of the comparison which holds this copy, if it corrects lags. `ModelSet` sets it.
    tempering: LagTempering | None = field(default=None, init=False)

    @property
    def design(self) -> Design:
        """The response and regressors of the rows used."""
        return self.bound_errors.design

    @property
    def base(self) -> Specification:
        """The model as the user fitted it, without the hypotheses under test."""
        return self.parent or self

    @cached_property
    def is_stated(self) -> Array:
        """The mask of the coefficients whose prior is proper whatever the comparison shares."""
        return self.prior.find_stated_coefficients(self.design.names)

    @property
    def has_plain_errors(self) -> bool:
        """Whether the errors are those of OLS, with neither parameters nor heavy tails."""
        return self.likelihood.is_normal and not self.bound_errors.parameters

    @property
    def error_label(self) -> str:
        """The name of the errors' structure or distribution, or "" if they are normal and iid."""
        errors = self.bound_errors.covariance_errors
        return errors.structure.label if errors.parameters or not self.likelihood.is_normal else ""

    @property
    def lancaster_factor(self) -> LancasterFactor | None:
        """The factor that corrects Nickell's bias, if this is a dynamic panel that it covers."""
        if not (self.likelihood.corrects_lags and self.has_plain_errors):
            return None
        bias, prior = self.design.nickell_bias, self.prior
        if bias and prior.flat_part == "shared" and prior.mixing and not self.is_stated.any():
            return bias.factor
        return None

    def bind_prior(self, context: PriorContext, prior: Prior) -> BoundPrior:
        """Bind `prior` to this model's share of a comparison, with any correction of its lags."""
        if not (lancaster := self.lancaster_factor):
            return prior.bind(context)
        factor = self.bound_errors.compute_factor(np.zeros((1, 0)))
        assert self.tempering
        return BoundLagPrior.from_context(prior, context, lancaster, self.tempering, factor)

    def with_tempering(self, tempering: LagTempering) -> Specification:
        """Return a copy whose lag coefficients have the `tempering` of a comparison."""
        tempered = copy.copy(self)
        object.__setattr__(tempered, "tempering", tempering)
        return tempered

    def with_fit(self, fit: PosteriorFit) -> Specification:
        """Return a copy that holds its posterior, whose nodes its comparisons then try first."""
        fitted = copy.copy(self)
        object.__setattr__(fitted, "fit", fit)
        return fitted

    @cached_property
    def restriction(self) -> Restriction:
        """The hypotheses, solved for this model's parameters."""
        return Restriction.from_hypotheses(self.bound_errors, self.hypotheses)

    @cached_property
    def classical(self) -> ClassicalFit:
        """The frequentist estimates and tests."""
        return self.likelihood.build_classical_fit(self.bound_errors, self.restriction)

    def add_hypothesis(self, hypothesis: Hypothesis) -> Specification:
        """Return the submodel in which `hypothesis` also holds."""
        return replace(self, hypotheses=(*self.hypotheses, hypothesis), parent=self.base, name=None)

    def detach_parent(self) -> Specification:
        """Return this model as its own `base`, as if it had been fitted with its hypotheses."""
        return self if self.parent is None else replace(self, parent=None)

    def drop_inequalities(self) -> Specification:
        """Return this model with only the equalities of its hypotheses."""
        if not self.restriction.has_inequalities:
            return self
        hypotheses = tuple(hypothesis.drop_inequalities() for hypothesis in self.hypotheses)
        return replace(self, hypotheses=hypotheses)

    @property
    def dimension(self) -> int:
        """The number of free coefficients and error parameters."""
        return self.restriction.space.dimension + self.classical.transform.dimension

    def restrict_to_zero(self, indices: list[int], text: str) -> Specification:
        """Return the submodel in which the parameters at `indices` are zero."""
        parameter_count = len(self.bound_errors.namespace.names)
        return self.add_hypothesis(Hypothesis.from_zero_indices(text, indices, parameter_count))

    def to_white_noise(self) -> Specification | None:
        """Return this model with IID errors, or None if a hypothesis involves error parameters."""
        size = self.design.column_count
        if any(hypothesis.centering.rows[:, size:].any() for hypothesis in self.hypotheses):
            return None
        bound_errors = self.bound_errors.wrap_structure(IID()).bind(self.design)
        size += len(bound_errors.names)  # the hypotheses are zero in these columns
        hypotheses = tuple(hypothesis.truncate_parameters(size) for hypothesis in self.hypotheses)
        return Specification(bound_errors, self.prior, hypotheses)

    def find_nesting_restriction(self, smaller: Specification) -> Hypothesis | None:
        """Find the equalities that reduce this model's mean to `smaller`'s; None if not nested."""
        span, smaller_span = compute_common_span([self.design, smaller.design])
        space = smaller.restriction.space
        if smaller_span.shape[1] < smaller.design.column_count or space.drift is not None:
            return None
        embedding = span @ np.linalg.inv(smaller_span)  # from its coefficients to this model's
        rows = compute_null_space((embedding @ space.basis).T, self.design.column_norms).T
        padded = np.pad(rows, ((0, 0), (0, len(self.bound_errors.names))))
        return Hypothesis.from_constraints(smaller.label, padded, rows @ embedding @ space.offset)

    def find_mean_restriction(self, smaller: Specification) -> Hypothesis | None:
        """Do what `find_nesting_restriction` does, allowing for this model's own hypotheses."""
        restriction = self.find_nesting_restriction(smaller)
        if restriction is None or not self.hypotheses:
            return restriction
        try:
            space = self.add_hypothesis(restriction).restriction.space
        except UndefinedResultError:
            return None
        return restriction if space.dimension == smaller.restriction.space.dimension else None

    def has_same_mean(self, other: Specification) -> bool:
        """Return whether two models allow the same means, inequalities apart."""
        has_same_dimension = self.restriction.space.dimension == other.restriction.space.dimension
        return has_same_dimension and self.find_mean_restriction(other) is not None

    @cached_property
    def label(self) -> str:
        """The model's `name`, or else its formula, error structure and hypotheses."""
        texts = [self.design.text]
        if self.bound_errors.response:
            texts.append("Box-Cox")
        if self.error_label:
            texts.append(self.error_label + self.likelihood.label_suffix)
        return self.name or ", ".join(texts + [hypothesis.text for hypothesis in self.hypotheses])
