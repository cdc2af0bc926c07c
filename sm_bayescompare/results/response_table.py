"""The parts of a regression summary that describe a Box-Cox response."""

from ..comparison.power_tests import TestFigures, compute_power_tests
from ..inference.specification import Specification

TESTED_POWERS = frozendict({"against levels, lambda = 1": 1.0, "against logs, lambda = 0": 0.0})


def build_power_rows(specification: Specification) -> dict[str, TestFigures]:
    """Return, by row label, the tests against levels and logs; none if lambda is not free."""
    errors = specification.bound_errors
    if errors.response is None:
        return {}
    if any(hypothesis.centering.rows[:, -1].any() for hypothesis in specification.hypotheses):
        return {}
    low, high = errors.parameters[-1].support
    powers = {label: power for label, power in TESTED_POWERS.items() if low < power < high}
    if not powers:
        return {}
    return dict(zip(powers, compute_power_tests(specification, list(powers.values()))))


def build_scale_notes(specification: Specification) -> list[str]:
    """Return the note on the scale of the coefficients, if the response has a Box-Cox power."""
    family, name = specification.bound_errors.power_family, specification.design.response
    if family is None:
        return []
    return [
        f"Box-Cox: the regression is for g + g (({name} / g)^lambda - 1) / lambda, where "
        f"g = {family.geometric_mean:.6g} is the geometric mean. So a slope is the effect on {name} "
        f"where that equals g, whatever lambda is. Predictions are medians of {name}."
    ]
