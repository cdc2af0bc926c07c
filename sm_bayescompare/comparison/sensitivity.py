"""A Bayes factor as a function of the scale and the family of its prior."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.optimize import brentq, minimize_scalar

from ..classical.matching import has_same_errors
from ..exceptions import UndefinedResultError
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..priors.base import Prior, ScaleFamilies
from .model_pair import ModelPair

type Curve = Callable[[float], float]  # from the log of a prior scale to log BF10

COEFFICIENT_SCALES = 2.0 ** np.arange(-4, 3.1, 0.5)
ERROR_SCALES = 2.0 ** np.arange(-3, 1.1, 0.5)
# A Beta prior with a scale much above 2 has nearly all its mass at the unit roots.
MAX_DEFAULT_ERROR_SCALE = 2.01
# The search extends to log(scale) = 256, because log BF10 falls only linearly in log(scale).
SEARCH_LOG_SCALES = np.r_[-16, -10, -6, -4, np.log(COEFFICIENT_SCALES), 2.0 ** np.arange(2, 8.1)]
# A sampled evidence is slow and inaccurate at more extreme scales.
MAX_SAMPLED_SCALE = 1024.0
MIN_CROSSING_STEP = 1e-7  # a smaller change of log BF10 across 0 is numerical noise


class SensitivityStatistics(NamedTuple):
    """The attributes of `Sensitivity`, which documents them."""

    log_bf10: pd.DataFrame
    other_families: pd.Series
    log_upper_bound: float
    flip_scale: float


def _compute_log_bf10(model_pair: ModelPair, prior: Prior) -> float:
    log_h1, log_h0 = model_pair.model_set.with_prior(prior).log_evidences
    return float(log_h1 - log_h0)


def _has_stated_priors(model_pair: ModelPair) -> bool:
    return bool(model_pair.h1.is_stated.any() or model_pair.h0.is_stated.any())


def _build_families(model_pair: ModelPair, model: Specification) -> ScaleFamilies:
    return model.prior.build_tested_families(model.design.nobs, model_pair.model_set.tested_names)


def _evaluate_coefficient_scale(model_pair: ModelPair, label: str, log_scale: float) -> float:
    """Return log BF10 under the coefficients' prior of the family `label` at `log_scale`."""

    def build_prior(model: Specification) -> Prior:
        family = _build_families(model_pair, model).get(label)
        return family(float(np.exp(log_scale))) if family else model.prior

    if model_pair.h1.prior.flat_part != "nothing" and not _has_stated_priors(model_pair):
        return _compute_log_bf10(model_pair, build_prior(model_pair.h1))
    # A proper prior is stated for one model's coefficients, so it is rescaled per model.
    return model_pair.map_models(lambda model: replace(model, prior=build_prior(model))).log_bf10


def _evaluate_error_scale(model_pair: ModelPair, log_scale: float) -> float:
    """Return log BF10 with the error parameters' priors at `log_scale`."""

    def rescale_prior(model: Specification) -> Specification:
        rescaled = model.bound_errors.structure.rescale_prior(float(np.exp(log_scale)))
        if rescaled is None:
            return model
        return replace(model, bound_errors=model.bound_errors.replace_prior(rescaled[1]))

    return model_pair.map_models(rescale_prior).log_bf10


def _is_supported(model: Specification, prior: Prior) -> bool:
    """Return whether the model's likelihood has an evidence under the mixing of `prior`."""
    if model.likelihood.is_normal:
        return True
    try:
        model.likelihood.validate_prior(model.prior.adopt_variant(prior))
    except UndefinedResultError:
        return False
    return True


def _build_coefficient_curves(model_pair: ModelPair) -> dict[str, Curve]:
    """Return a curve for each family of the prior, or none if every coefficient is flat."""
    model_set = model_pair.model_set
    is_flat = all(prior.flat_count == prior.space.dimension for prior in model_set.bound_priors)
    if is_flat and not model_set.has_pivots:
        return {}
    evaluate_scale = partial(_evaluate_coefficient_scale, model_pair)
    model = max(model_pair.h1, model_pair.h0, key=lambda model: model.is_stated.sum())
    families = _build_families(model_pair, model)
    labels = [label for label, build in families.items() if _is_supported(model, build(1.0))]
    return {label: cache(partial(evaluate_scale, label)) for label in labels}


def _build_error_curves(model_pair: ModelPair) -> dict[str, Curve]:
    """Return one curve if error parameters are tested and their prior has a scale, else none."""
    h1, h0, hypothesis = model_pair.h1, model_pair.h0, model_pair.hypothesis
    tests_errors = hypothesis and hypothesis.centering.rows[:, h1.design.column_count :].any()
    if has_same_errors(h1, h0) and not tests_errors:
        return {}
    families = [model.bound_errors.structure.rescale_prior(1.0) for model in (h1, h0)]
    label = " and ".join(dict.fromkeys(family[0] for family in families if family))
    return {label: cache(partial(_evaluate_error_scale, model_pair))} if label else {}


def _find_crossing_scale(curve: Curve, log_scales: Array, tolerance: float = 1e-9) -> float:
    """Return the scale nearest 1 at which `curve` changes sign within `log_scales`, or NaN."""
    values = np.array([curve(log_scale) for log_scale in log_scales])
    is_crossing = (values[:-1] * values[1:] < 0) & (np.abs(np.diff(values)) > MIN_CROSSING_STEP)
    crossings = np.flatnonzero(is_crossing)
    if not len(crossings):
        return np.nan
    nearest = crossings[np.abs(log_scales[crossings] + log_scales[crossings + 1]).argmin()]
    return float(
        np.exp(brentq(curve, log_scales[nearest], log_scales[nearest + 1], xtol=tolerance))
    )


def _maximize_curve(curve: Curve, log_scales: Array) -> float:
    """Return the maximum of `curve`, or inf if it still rises at the last of `log_scales`."""
    values = np.array([curve(log_scale) for log_scale in log_scales])
    index, last_index = int(values.argmax()), len(values) - 1
    if index == last_index and values[-1] > values[-2] + 1:
        return np.inf
    bounds = log_scales[max(index - 1, 0)], log_scales[min(index + 1, last_index)]
    optimum = minimize_scalar(lambda log_scale: -curve(log_scale), bounds=bounds, method="bounded")
    return float(max(values[index], -optimum.fun))


def _maximize_log_evidence(fit: PosteriorFit) -> float:
    """Return the maximum over the error parameters, which bounds the evidence under any prior."""
    if not fit.transform.dimension:
        return float(fit.log_evidence)

    def compute_log_evidence(points: Array) -> Array:
        log_prior = fit.transform(points)[1]
        log_prior = np.where(log_prior > -np.inf, log_prior, 0.0)
        return fit.integral.compute_log_density(points) - log_prior

    return fit.transform.find_modes(compute_log_evidence, 1e-9, 1e-6)[0].value


def compute_sensitivity(model_pair: ModelPair, scales: Any) -> SensitivityStatistics:
    """Return log BF10 at `scales` and under other families, its upper bound and its sign change."""
    error_curves = _build_error_curves(model_pair)
    coefficient_curves = _build_coefficient_curves(model_pair)
    curves = error_curves | coefficient_curves
    if not curves:
        raise UndefinedResultError(
            "This Bayes factor has no prior with a scale to vary. Refit with other priors "
            "to compare them."
        )
    max_error_scale = np.inf
    if scales is None:
        scales = COEFFICIENT_SCALES if coefficient_curves else ERROR_SCALES
        max_error_scale = MAX_DEFAULT_ERROR_SCALE
    grid = np.sort(np.array(scales, dtype=float).ravel())
    if not len(grid) or not ((grid > 1e-6) & (grid < 1e6)).all():
        raise ValueError(f"scales must be positive numbers between 1e-6 and 1e6, not {scales!r}.")
    columns = {}
    for label, curve in curves.items():
        max_scale = max_error_scale if label in error_curves else np.inf
        columns[label] = [curve(np.log(scale)) if scale <= max_scale else np.nan for scale in grid]
    table = pd.DataFrame(columns, pd.Index(grid, name="scale"))

    has_alternatives = coefficient_curves and not _has_stated_priors(model_pair)
    priors = model_pair.h1.prior.list_alternatives() if has_alternatives else []
    priors = [prior for prior in priors if _is_supported(model_pair.h1, prior)]
    log_bfs = {repr(prior): _compute_log_bf10(model_pair, prior) for prior in priors}
    other_families = pd.Series(log_bfs, dtype=float, name="log_bf10")

    labels = list(curves)
    if error_curves:
        flip_scale = _find_crossing_scale(curves[labels[0]], np.log(ERROR_SCALES))
        max_log_h1 = max(map(_maximize_log_evidence, model_pair.model_set.fits[0]))
        log_upper_bound = max_log_h1 - float(model_pair.model_set.log_evidences[1])
    elif not model_pair.h1.likelihood.is_normal:
        # The bound is the maximum over a fixed g, which a sampled likelihood lacks.
        log_scales = np.log([1 / MAX_SAMPLED_SCALE, *COEFFICIENT_SCALES, MAX_SAMPLED_SCALE])
        flip_scale = _find_crossing_scale(curves[labels[0]], log_scales, 1e-3)
        log_upper_bound = np.nan
    else:
        flip_scale = _find_crossing_scale(curves[labels[0]], SEARCH_LOG_SCALES)
        # With pivots each step has its own g, which the maximum over one g does not bound.
        log_upper_bound = np.nan
        if not model_pair.model_set.has_pivots:
            log_upper_bound = _maximize_curve(curves[labels[-1]], SEARCH_LOG_SCALES)
    return SensitivityStatistics(table, other_families, log_upper_bound, flip_scale)
