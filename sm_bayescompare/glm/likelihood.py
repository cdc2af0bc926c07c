"""The likelihood of a generalised linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ..data.joining import find_row_order, have_same_response
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit
from ..inference.coefficient_evidence import CoefficientEvidence
from ..inference.likelihood import PriorBinder
from ..inference.posterior import Posterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import Restriction
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.subspace import Subspace
from ..priors.base import BoundPrior, Prior, PriorContext
from ..priors.g_priors import ZellnerSiow
from ..progress import create_progress_bar
from .classical import GLMClassicalFit
from .comparison_prior import BoundGLMPrior, NullModel, get_response, measure_dispersion
from .fit import GLMFit, GLMPosterior
from .notes import build_sample_notes
from .questions import GLMQuestions
from .response import BoundGLM, refuse_for_glm


def _bind_prior(
    null: NullModel, is_relative: bool, context: PriorContext, prior: Prior
) -> BoundGLMPrior:
    mixing = prior.bind(context).mixing
    if context.space.dimension > context.flat_count and not isinstance(mixing, ZellnerSiow):
        refuse_for_glm(repr(prior), "only Zellner and Siow's prior is derived for it")
    arguments = context.space, context.flat_count, mixing or ZellnerSiow(), context.centre
    return BoundGLMPrior(*arguments, null=null, is_relative=is_relative)


def _has_mixed_links(models: Sequence[Specification]) -> bool:
    families = {get_response(model).family for model in models}
    return len(families) > 1 and all(family.is_binary for family in families)


def _validate_same_data(first: Specification, other: Specification) -> None:
    if not have_same_response(first.design, other.design):
        raise UndefinedResultError(
            f"The models have different responses, {first.design.response} and "
            f"{other.design.response}, so their probabilities are not comparable. Fit one response."
        )
    left, right = get_response(first), get_response(other)
    order = find_row_order(first.design, other.design)
    if (
        left.family.is_binary != right.family.is_binary
        or (left.trials != right.trials[order]).any()
    ):
        raise UndefinedResultError(
            "The models differ in their trials, or only one is binomial, so they share no null model. "
            "Compare logit with probit, or Poisson with negative binomial."
        )
    if not np.allclose(left.offsets, right.offsets[order], rtol=1e-12, atol=1e-12):
        raise UndefinedResultError(
            "The models have different offsets or exposures, so they share no null model. Put the "
            "offset in the formula, and test whether its coefficient is 1."
        )


@dataclass(frozen=True)
class GLMLikelihood(GLMQuestions):
    """The likelihood of a `BoundGLM`. If `is_quasi`, a Poisson one is divided by a dispersion."""

    is_quasi: bool = False
    is_normal = False
    allows_pivots = False
    has_sigma = False
    label_suffix = ""

    @property
    def method_label(self) -> str:
        return "quasi-likelihood" if self.is_quasi else "Laplace or sampled"

    def validate_prior(self, prior: Prior) -> None:
        if prior.flat_part != "shared" or not isinstance(prior.mixing, ZellnerSiow):
            raise UndefinedResultError(
                f"prior={prior!r} cannot be combined with BayesianGLM, because only the default prior "
                "is derived for it. Leave prior= out, or set its scale with Reference(ZellnerSiow(scale))."
            )

    def align_set(self, models: list[Specification]) -> list[Specification]:
        if not all(isinstance(model.likelihood, GLMLikelihood) for model in models):
            raise UndefinedResultError(
                "A BayesianGLM gives probabilities and a linear model gives densities, so they have no "
                "Bayes factor. Compare models of one class."
            )
        if any(model.likelihood != self for model in models):
            raise UndefinedResultError(
                "The default Poisson fit is a quasi-likelihood, which has no Bayes factor against a "
                "full likelihood. Refit it with fit(scale=1)."
            )
        for model in models[1:]:
            if model.bound_errors is not models[0].bound_errors:
                _validate_same_data(models[0], model)
        if not _has_mixed_links(models):
            return models
        if not all(model.design.constant_coefficients.size for model in models) or any(
            get_response(model).offsets.any() or model.restriction.space.offset.any()
            for model in models
        ):
            raise UndefinedResultError(
                "Logit and probit are compared through the model with only an intercept, which is the "
                "same under both links. Give each an intercept, and no offset or nonzero fixed value."
            )
        # A slope means something else under each link, so only the intercept is shared.
        return [replace(model, prior=model.prior.mixing) for model in models]  # type: ignore[arg-type]

    def build_binders(
        self, specifications: Sequence[Specification], contexts: Sequence[PriorContext]
    ) -> list[PriorBinder]:
        pairs = [(get_response(model), context) for model, context in zip(specifications, contexts)]
        if _has_mixed_links(specifications):
            by_link = {response.family: (response, context) for response, context in pairs}
            nulls = {family: NullModel.from_context(*pair) for family, pair in by_link.items()}
            return [
                partial(_bind_prior, nulls[item.family], True, context) for item, context in pairs
            ]
        ratio, dispersion = (
            measure_dispersion(specifications, contexts) if self.is_quasi else (1.0, None)
        )
        # The null model has the least alpha, and is centred as a model with tested coefficients is.
        response, context = min(
            pairs,
            key=lambda pair: (
                pair[0].family.has_free_alpha,
                pair[0].family.log_alpha,
                -pair[1].space.dimension,
            ),
        )
        null = NullModel.from_context(response, context, ratio)
        if dispersion and len(pairs) == 1:
            null = replace(null, stretch=dispersion.build_stretch())
        return [partial(_bind_prior, null, False, context) for context in contexts]

    def build_fits(
        self, specification: Specification, bound_prior: BoundPrior, baseline: PosteriorFit | None
    ) -> list[PosteriorFit]:
        assert isinstance(bound_prior, BoundGLMPrior)
        return [GLMFit(get_response(specification), bound_prior, specification.restriction)]

    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> ClassicalFit:
        assert isinstance(bound_errors, BoundGLM)
        return GLMClassicalFit(bound_errors, restriction)

    def build_posterior(
        self, specification: Specification, fit: PosteriorFit, rows: Array | None = None
    ) -> Posterior:
        if rows is not None:
            return super().build_posterior(specification, fit, rows)
        assert isinstance(fit, GLMFit)
        size = specification.design.column_count
        return GLMPosterior([fit.nodes], [range(size)], size, fit=fit)

    def compute_scale(self, specification: Specification, fit: PosteriorFit) -> float:
        assert isinstance(fit, GLMFit)
        return fit.bound_prior.null.dispersion

    def build_notes(
        self, specification: Specification, bound_prior: BoundPrior | None = None
    ) -> list[str]:
        notes = [
            "Here flat means Jeffreys' prior, which keeps estimates finite, and the Zellner-Siow prior "
            "has the weights of the model without the tested terms."
        ]
        if self.is_quasi and isinstance(bound_prior, BoundGLMPrior):
            note = (
                "Approximate: this is a quasi-likelihood, the Poisson one divided by the dispersion "
                f"{bound_prior.null.dispersion:.4g}."
            )
            if bound_prior.null.stretch is not None:
                note += " The posterior, and each test, is widened further where the HC3 sandwich is wider."
            notes.append(f"{note} The classical figures are plain Poisson, as is fit(scale=1).")
        return notes

    def build_coefficient_notes(self, specification: Specification, alpha: float) -> list[str]:
        return build_sample_notes(specification)

    def compute_coefficient_evidence(
        self, specification: Specification, fit: PosteriorFit
    ) -> CoefficientEvidence:
        """Test each coefficient without the bookkeeping of a `ModelSet`."""
        response, names = get_response(specification), specification.design.names
        size = len(names)
        log_bf10, errors, zeros = np.zeros((3, size))
        with create_progress_bar(size, "coefficient") as progress:
            for index in range(size):
                basis = np.eye(size)[:, [*range(index), *range(index + 1, size), index]]
                context = PriorContext(names, Subspace(basis, zeros), size - 1, None, 1, 1, 1)
                ratio = 1.0
                if self.is_quasi:
                    dispersion = response.measure_dispersion(zeros, basis)
                    ratio = dispersion.compute_ratio(response.sample.r @ basis[:, :-1])
                null = NullModel.from_context(response, context, ratio)
                prior = _bind_prior(null, False, context, specification.prior)
                value, error = prior.build_integral(response, ())[0].log_estimate
                log_bf10[index] = value - null.log_estimate[0]
                errors[index] = np.hypot(error, null.log_estimate[1])
                progress.update()
        return CoefficientEvidence(log_bf10, errors, np.ones(size, dtype=bool))


def build_glm_likelihood(
    response: BoundErrorStructure, prior: Prior, scale: Any = None, cov_type: str = "nonrobust"
) -> GLMLikelihood:
    """Return the likelihood of `response` and of the arguments of `BayesianGLM.fit`."""
    assert isinstance(response, BoundGLM)
    if cov_type != "nonrobust":
        raise ValueError(
            f"cov_type={cov_type!r} is not supported, because no robust Bayes factor is derived for "
            "BayesianGLM. The default Poisson fit already allows for unequal variances. For clusters, "
            "use BayesianOLS with cov_type='cluster'."
        )
    if scale is not None and not (isinstance(scale, Real) and scale == 1):
        raise ValueError(f"scale must be None, or 1 for the plain likelihood, not {scale!r}.")
    likelihood = GLMLikelihood(is_quasi=response.structure.name == "poisson" and scale is None)
    if not likelihood.is_quasi:
        response.require_whole_counts("a Poisson or negative binomial likelihood")
    likelihood.validate_prior(prior)
    return likelihood
