"""The priors on coefficients and on models under which an average is computed again."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..inference.response_scales import validate_scale_free
from ..inference.specification import Specification
from ..priors.base import Prior
from ..priors.model_priors import BetaBinomial, Dilution, ModelPrior, Parsimony, Uniform
from .rivals import build_submodel_priors

#: Returns the prior of each model of an average. It may raise UndefinedResultError.
type PriorBuilder = Callable[[], list[Prior]]

DEFAULT_SCALES = (0.5, 2.0)
# With more optional terms, Uniform() concentrates on models too large to be plausible.
MAX_UNIFORM_TERMS = 100
MAX_LABEL_LENGTH = 60


def format_prior(prior: Any) -> str:
    """Return a label of one short line for a prior on coefficients or on models."""
    if not isinstance(prior, Prior | ModelPrior):
        return "as given"
    text = repr(prior).replace(", has_pivots=True", "").replace("alternative=None", "")
    return textwrap.shorten(text, MAX_LABEL_LENGTH, placeholder=" ...")


def _list_labelled(argument: Any) -> list[tuple[str, Any]]:
    """Pair each prior of a dict by label, of a list, or a single prior, with its label."""
    if isinstance(argument, Mapping):
        return [(str(label), prior) for label, prior in argument.items()]
    priors = argument if isinstance(argument, list | tuple) else [argument]
    return [(format_prior(prior), prior) for prior in priors]


def _list_default_model_priors(optional_count: int) -> list[ModelPrior]:
    """List the default model priors for this number of terms that only some models have."""
    if optional_count < 2:
        return [Uniform(), Parsimony()]
    priors = [BetaBinomial(), BetaBinomial(1.0, float(optional_count)), Dilution()]
    return [Uniform(), *priors] if optional_count <= MAX_UNIFORM_TERMS else [*priors]


def list_model_priors(argument: Any, optional_count: int) -> list[tuple[str, Any]]:
    """List the priors of the argument `model_priors` with their labels. The average validates them."""
    labelled = _list_labelled(
        _list_default_model_priors(optional_count) if argument is None else argument
    )
    for _, prior in labelled:
        if prior is None or np.isscalar(prior):
            raise ValueError(
                "model_priors must hold model priors such as smb.Uniform(), functions, or whole "
                f"lists or dicts of probabilities, not {prior!r}."
            )
    return labelled


def _build_scaled_priors(models: Sequence[Specification], family: str, scale: float) -> list[Prior]:
    """Rescale each model's own prior, since a proper one is stated for that model's coefficients."""
    priors = []
    for model in models:
        families = model.prior.build_scale_families(model.design.nobs)
        build_prior = families.get(family) or next(iter(families.values()))
        priors.append(model.prior.adopt_variant(build_prior(scale)))
    return priors


def _adopt_alternative(models: Sequence[Specification], alternative: Prior) -> list[Prior]:
    return [model.prior.adopt_variant(alternative) for model in models]


def list_default_priors(models: Sequence[Specification]) -> list[tuple[str, PriorBuilder]]:
    """List other scales of the prior's first family, its other families, and its alternatives."""
    prior = models[0].prior
    first, *others = prior.build_scale_families(models[0].design.nobs)
    grid = [(first, scale) for scale in DEFAULT_SCALES] + [(family, 1.0) for family in others]
    builders: list[tuple[str, PriorBuilder]] = [
        (f"{family}, scale {scale:g}", partial(_build_scaled_priors, models, family, scale))
        for family, scale in grid
    ]
    return builders + [
        (
            format_prior(prior.adopt_variant(alternative)),
            partial(_adopt_alternative, models, alternative),
        )
        for alternative in prior.list_alternatives()
    ]


def list_stated_priors(
    models: Sequence[Specification], argument: Any
) -> list[tuple[str, PriorBuilder]]:
    """List the priors of the argument `priors`, each stated for all the models' coefficients."""
    designs = [model.design for model in models]
    builders: list[tuple[str, PriorBuilder]] = []
    for label, prior in _list_labelled(argument):
        if not isinstance(prior, Prior):
            raise ValueError(
                "priors must hold priors on coefficients, such as smb.Reference(smb.HyperG()) or "
                f"smb.ZellnerSiow(), not {prior!r}. Priors on models go in model_priors=."
            )
        builders.append((label, partial(build_submodel_priors, prior, designs)))
    return builders


def replace_priors(models: Sequence[Specification], priors: Sequence[Prior]) -> list[Specification]:
    """Give each model its prior, or raise UndefinedResultError as a fit with that prior would."""
    for model, prior in zip(models, priors):
        model.likelihood.validate_prior(prior)
        if model.bound_errors.response:
            validate_scale_free(prior, "response=BoxCox()")
    return [replace(model, prior=prior) for model, prior in zip(models, priors)]
