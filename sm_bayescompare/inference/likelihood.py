"""The likelihood interface, and the Gaussian likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from ..data.time.clocks import format_count
from ..error_structures.base import BoundErrorStructure
from ..numerics.arrays import Array
from ..priors.base import BoundPrior, Prior, PriorContext
from .classical_fit import ClassicalFit
from .coefficient_evidence import CoefficientEvidence, compute_gaussian_evidence
from .integral import Integral
from .mixed_model_fit import MixedModelFit
from .posterior import NodePosterior, Posterior
from .posterior_fit import PosteriorFit, build_fits
from .restriction import Restriction
from .submodel_columns import drop_unused_columns
lazy from .dynamic_fit import build_dynamic_fits, compute_dynamic_evidence
lazy from .spatial_fit import SpatialFit

if TYPE_CHECKING:
    from .specification import Specification

#: Returns the object that computes one compared model's evidence and posterior under a prior.
type PriorBinder = Callable[[Prior], BoundPrior]

LEAST_SQUARES_REASON = "it is computed from least-squares sums, which outliers dominate"


class SubsetInputs(NamedTuple):
    """The Gaussian regression whose subsets a search scores, and the summary's notes on it."""

    bound_errors: BoundErrorStructure
    prior: Prior
    notes: list[str]


def _get_pilot(specification: Specification) -> Integral | None:
    # A comparison seldom moves the error parameters far, so try the nodes of `fit()` first.
    fit = specification.base.fit
    return fit.integral if fit else None


def _refine_nodes(fit: PosteriorFit) -> list[NodePosterior]:
    return [fit.refined_nodes]


class Likelihood(ABC):
    """The distribution of the data given the coefficients and the error parameters.

    It combines with a prior into a `BoundPrior`, which gives the evidence and the posterior at each
    node of the error parameters. Everything that differs between likelihoods is a member here.
    """

    #: Whether a dynamic panel gets Lancaster's factor: see `Specification.lancaster_factor`.
    corrects_lags: bool = False
    has_sigma = True
    has_link = False  # whether the response is discrete, with a mean that is nonlinear in X beta
    has_heavy_tails = False  # whether the errors are a scale mixture of normals
    is_quasi = False  # whether it states only the response's mean and variance
    label_suffix = " errors"  # follows the name of the errors in a model's label

    @property
    def has_density(self) -> bool:
        """Whether the data have a density, which criteria and encompassing tests need."""
        return True

    @property
    def is_normal(self) -> bool:
        """Whether the errors are treated as normal, so that an `RFactor` summarises the data."""
        return True

    @property
    def cov_type(self) -> str:
        """The name that statsmodels gives the covariance of the classical estimates."""
        return "nonrobust"

    @property
    def label(self) -> str:
        """The covariance type with its options, for a summary."""
        return self.cov_type

    @property
    def method_label(self) -> str:
        """How a Bayes factor is obtained, for a summary."""
        return "exact"

    @property
    def uses_time(self) -> bool:
        """Whether the figures depend on the periods of the rows."""
        return False

    @property
    def allows_pivots(self) -> bool:
        """Whether the default prior may treat strong terms as controls."""
        return self.has_density

    @property
    def is_serial(self) -> bool:
        """Whether it allows for serial correlation that the error structure omits."""
        return False

    def list_groupings(self) -> list[tuple[Array, pd.Index]]:
        """List the codes and labels of each factor within whose groups it allows for correlation."""
        return []

    @abstractmethod
    def build_binders(
        self, specifications: Sequence[Specification], contexts: Sequence[PriorContext]
    ) -> list[PriorBinder]:
        """Prepare the models of one comparison for any prior."""

    def build_fits(
        self, specification: Specification, bound_prior: BoundPrior, baseline: PosteriorFit | None
    ) -> list[PosteriorFit]:
        """Return one compared model's fits. `baseline` is the first model's, if this is another."""
        pilot, restriction = _get_pilot(specification), specification.restriction
        if specification.lancaster_factor:
            return build_dynamic_fits(specification.bound_errors, bound_prior, restriction)
        return build_fits(specification.bound_errors, bound_prior, restriction, pilot, baseline)

    def build_submodel_fit(
        self, specification: Specification, bound_prior: BoundPrior
    ) -> PosteriorFit:
        """Return the fit of the submodel whose coefficients `bound_prior` confines to a span."""
        bound_errors, pilot = specification.bound_errors, _get_pilot(specification)
        if specification.lancaster_factor:
            return self.build_fits(specification, bound_prior, None)[0]
        if not specification.hypotheses:
            bound_errors, bound_prior = drop_unused_columns(bound_errors, bound_prior)
        return build_fits(bound_errors, bound_prior, specification.restriction, pilot)[0]

    def prepare_subsets(
        self, specification: Specification, flat_basis: Array, min_added: int
    ) -> SubsetInputs:
        """Prepare a search over subsets that add at least `min_added` columns to `flat_basis`."""
        return SubsetInputs(specification.bound_errors, specification.prior, [])

    def build_posterior(
        self, specification: Specification, fit: PosteriorFit, rows: Array | None = None
    ) -> Posterior:
        """Return the reported posterior of the coefficients, or of the combinations `rows`."""
        if rows is not None:
            return Posterior([fit.nodes], [range(len(rows))], len(rows), rows)
        size = specification.design.column_count
        return Posterior([fit.nodes], [range(size)], size, None, partial(_refine_nodes, fit))

    def draw_samples(
        self, specification: Specification, fit: PosteriorFit, size: int, generator: Any
    ) -> Array:
        """Draw `size` rows of [coefficients, sigma², error parameters] from the posterior."""
        return fit.scattered_nodes.draw_samples(size, generator)

    def focus_fit(
        self, specification: Specification, fit: PosteriorFit, rows: Array
    ) -> PosteriorFit:
        """Return the fit that has the joint posterior of the combinations `rows`."""
        return fit

    def find_untestable_causes(self, specification: Specification) -> dict[str, str]:
        """Return, by name, why the data say nothing about some coefficients' uncertainty."""
        return {}

    @abstractmethod
    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> ClassicalFit:
        """Return the frequentist estimates and tests that are shown beside the posterior."""

    def compute_coefficient_evidence(
        self, specification: Specification, fit: PosteriorFit
    ) -> CoefficientEvidence | None:
        """Return each coefficient's log Bayes factor against 0, if there is a closed form."""
        return None

    def compute_scale(self, specification: Specification, fit: PosteriorFit) -> float:
        """Return the posterior mean of sigma²."""
        return fit.nodes.mixture.compute_mean_sigma2()

    def validate_prior(self, prior: Prior) -> None:
        """Raise UndefinedResultError if this likelihood cannot be combined with `prior`."""
        return

    def require_density(self, purpose: str) -> None:
        """Raise UndefinedResultError, naming `purpose` and a remedy, unless `has_density`."""
        return

    def require_normal_errors(self, purpose: str, reason: str) -> None:
        """Raise UndefinedResultError, naming `purpose` and `reason`, if that needs `is_normal`."""
        return

    def require_sigma(self, purpose: str) -> None:
        """Raise UndefinedResultError, naming `purpose`, unless `has_sigma`."""
        if not self.has_sigma:
            self.require_normal_errors(purpose, "the model has no error term")

    def get_link_name(self, specification: Specification) -> str:
        """Return the name of the scale of the coefficients."""
        return "identity"

    def compute_deviances(
        self, specification: Specification, fit: PosteriorFit
    ) -> tuple[float, float, float] | None:
        """Return the mean deviance, that at the mean, and p_opt; None if an `RFactor` gives them."""
        return None

    def align_model(self, owner: Specification, model: Specification) -> Specification:
        """Return `model` in the form in which it can be compared with `owner`, whose this is."""
        return model

    def with_lag_correction(self, corrects_lags: bool) -> Likelihood:
        """Return this likelihood with `corrects_lags` set, if it has such a correction."""
        return self

    def align_set(self, models: list[Specification]) -> list[Specification]:
        """Validate all the models of a comparison, one of which has this likelihood, and adapt them."""
        return models

    def select_rows(self, indices: Array) -> Likelihood:
        """Return this likelihood for the rows of the sample at `indices`."""
        return self

    def describe_sample_size(self, specification: Specification) -> str:
        """Return the counts that determine the posterior's degrees of freedom, for a summary."""
        nobs = specification.design.nobs
        coefficient_count = nobs - specification.classical.df_resid
        return f"{nobs} rows for {format_count(coefficient_count, 'coefficient')}"

    def describe_unbounded_sd(self) -> str:
        """Return why an sd can be infinite although the degrees of freedom are many."""
        return "the posterior has weight near a unit root"

    def build_notes(
        self, specification: Specification, bound_prior: BoundPrior | None = None
    ) -> list[str]:
        """Return the notes on this likelihood, for figures that come from `bound_prior` if given."""
        return []

    def build_prediction_notes(self, specification: Specification) -> list[str]:
        """Return the notes on predictive intervals."""
        return []

    def build_coefficient_notes(self, specification: Specification, alpha: float) -> list[str]:
        """Return further notes on the coefficient table, whose tests have the level `alpha`."""
        return []


class ExactLikelihood(Likelihood):
    """A density of the data, under which each compared model binds its own prior."""

    def build_binders(
        self, specifications: Sequence[Specification], contexts: Sequence[PriorContext]
    ) -> list[PriorBinder]:
        return [
            partial(model.bind_prior, context) for model, context in zip(specifications, contexts)
        ]


@dataclass(frozen=True)
class GaussianLikelihood(ExactLikelihood):
    """Normal errors with covariance sigma² V(eta). Priors compute its evidence from an `RFactor`."""

    corrects_lags: bool = field(default=True, compare=False)

    def with_lag_correction(self, corrects_lags: bool) -> Likelihood:
        return GaussianLikelihood(corrects_lags)

    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> ClassicalFit:
        if any(name.startswith("spatial.") for name in bound_errors.names):
            return SpatialFit(bound_errors, restriction)
        if bound_errors.predicts_effects and not bound_errors.response:
            return MixedModelFit(bound_errors, restriction)
        return ClassicalFit(bound_errors, restriction)

    def compute_coefficient_evidence(
        self, specification: Specification, fit: PosteriorFit
    ) -> CoefficientEvidence | None:
        if specification.lancaster_factor:
            return compute_dynamic_evidence(specification.prior, fit)
        return compute_gaussian_evidence(specification.prior, fit)
