"""Building the model set of a comparison or an average from the user's arguments."""

from collections.abc import Mapping
from typing import Any

from ..comparison.rivals import align_likelihoods, build_distinct_labels, build_rivals
from ..hypotheses.hypothesis import build_complement
from ..inference.pivoted_set import build_model_set
from ..inference.specification import Specification
from ..priors.model_priors import Uniform, wrap_functions
lazy from ..averaging.listed import ResultBuilder, WeightedModelSet
lazy from ..results.pooled_average import PooledAverage


def split_labels(argument: Any, description: str) -> tuple[list[str] | None, list[Any]]:
    """Split a dict into its labels and items. A list or tuple has None for labels."""
    if isinstance(argument, Mapping):
        return [str(label) for label in argument], list(argument.values())
    if not isinstance(argument, list | tuple):
        raise ValueError(
            f"Pass the {description} as a list, or as a dict by label, not as "
            f"{type(argument).__name__}."
        )
    return None, list(argument)


def build_weighted_model_set(
    specifications: list[Specification],
    labels: list[str] | None,
    model_prior: Any,
    build_result: ResultBuilder,
) -> WeightedModelSet:
    """Build a model set, by default labelled by formula and with a uniform model prior."""
    labels = labels or build_distinct_labels(specifications)
    if len(specifications) < 2 or len(set(labels)) < len(labels):
        raise ValueError(
            "A comparison needs at least two models or hypotheses, with different labels, not "
            f"{labels}."
        )
    model_prior = Uniform() if model_prior is None else wrap_functions(model_prior)
    model_set = build_model_set(align_likelihoods(specifications))
    return WeightedModelSet(model_set, labels, model_prior, build_result)


def build_hypothesis_set(
    specification: Specification,
    argument: Any,
    complement: bool,
    model_prior: Any,
    build_result: ResultBuilder,
) -> WeightedModelSet:
    """Build a model set that restricts `specification` by each hypothesis in `argument`."""
    argument = [argument] if isinstance(argument, str) else argument
    labels, items = split_labels(argument, "hypotheses")
    hypotheses = [specification.bound_errors.namespace.parse_hypothesis(item) for item in items]
    labels = labels or [hypothesis.text for hypothesis in hypotheses]
    remainder = build_complement(hypotheses, "complement") if complement and hypotheses else None
    if remainder is not None:
        hypotheses.append(remainder)
        labels.append(remainder.text)
    specifications = [specification.add_hypothesis(hypothesis) for hypothesis in hypotheses]
    return build_weighted_model_set(specifications, labels, model_prior, build_result)


def average_listed_models(
    specification: Specification,
    others: Any,
    model_prior: Any,
    options: Mapping[str, Any],
    build_result: ResultBuilder,
) -> PooledAverage:
    """Average `specification` with `others`: fitted results, formulas or hypotheses."""
    if options:
        raise TypeError(
            f"model_average(others) takes no argument {next(iter(options))!r}; it is for "
            "averaging over subsets."
        )
    others = others if isinstance(others, list | tuple | Mapping) else [others]
    labels, items = split_labels(others, "other models")
    specifications = build_rivals(specification, items, limits_row_loss=True)
    if labels:
        labels = [specification.label, *labels]
    return PooledAverage(
        build_weighted_model_set(specifications, labels, model_prior, build_result)
    )
