"""The Jacobians that make models of y and of h(y) comparable, whatever their likelihood.

Box and Cox (1964) divide h(y) by c, the geometric mean of |h'(y)|. The Jacobian is then 1, and the
flat coefficients have the units of y in every model. Under a prior with no scale of its own, that
division multiplies the evidence by c**(rows - flat coefficients), so nothing is refitted.
"""

from collections.abc import Sequence

from ..data.design import Design
from ..data.joining import find_transforms, have_same_response
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from ..numerics.subspace import compute_null_space, multiply_snapped
from ..priors.base import Prior
from .likelihood import Likelihood
from .specification import Specification


def validate_scale_free(prior: Prior, subject: str) -> None:
    """Raise UndefinedResultError if `prior` is in the response's units. `subject` varies them."""
    if prior.flat_part == "nothing" or prior.mixing is None:
        raise UndefinedResultError(
            f"{type(prior).__name__} sets its scale in the units of one response, so it would "
            f"mean something different on each scale of {subject}. Use the default Reference(), or "
            "a g-prior such as ZellnerSiow(), whose scale follows the response."
        )


def validate_density(likelihood: Likelihood, subject: str) -> None:
    """Raise UndefinedResultError if `likelihood` has no density for a Jacobian to apply to."""
    if not likelihood.has_density:
        raise UndefinedResultError(
            f"A fit with cov_type={likelihood.cov_type!r} has no density for the response, which "
            f"{subject} needs in order to weigh one scale against another. Omit cov_type, or "
            "model the errors with BayesianGLSCov."
        )


def _has_flat_constant(design: Design, flat_basis: Array) -> bool:
    constant = design.constant_coefficients
    if not constant.size:
        return bool(design.absorbed_rank)
    proper_rows = compute_null_space(flat_basis.T, design.column_norms).T
    return not multiply_snapped(proper_rows, constant).any()


def _has_units(constraints: Polytope, column_count: int) -> bool:
    """Return whether a constraint relates coefficients to a nonzero value or an error parameter."""
    has_coefficients = constraints.rows[:, :column_count].any(axis=1)
    has_value = (constraints.bounds != 0) | constraints.rows[:, column_count:].any(axis=1)
    return bool((has_coefficients & has_value).any())


class ResponseScales:
    """The responses of compared models, as functions of the variable `name`.

    If they are all the same, `is_mixed` is False, `name` is that response, and every term is 0.
    """

    def __init__(self, specifications: Sequence[Specification]) -> None:
        self._specifications = specifications
        first, *others = designs = list(dict.fromkeys(model.design for model in specifications))
        self.is_mixed = not all(have_same_response(first, design) for design in others)
        self.name = first.response
        self._log_slopes = dict.fromkeys(designs, 0.0)
        if not self.is_mixed:
            return
        for design in others:
            first_transform, transform = find_transforms(first, design)
            self.name = first_transform.name
            self._log_slopes |= {first: first_transform.log_slope, design: transform.log_slope}
        for model in specifications:
            self._validate_model(model)

    @property
    def _subject(self) -> str:
        responses = dict.fromkeys(design.response for design in self._log_slopes)
        return f"a comparison of {' with '.join(responses)}"

    def _validate_model(self, model: Specification) -> None:
        validate_density(model.likelihood, self._subject)
        validate_scale_free(model.prior, self._subject)
        for hypothesis in model.hypotheses:
            parts = [Polytope(hypothesis.rows, hypothesis.values), *hypothesis.polytopes]
            if any(_has_units(part, model.design.column_count) for part in parts):
                raise UndefinedResultError(
                    f"{hypothesis.text!r} states a value in the units of {model.design.response}, "
                    f"which cannot centre the priors in {self._subject}. Compare the "
                    "unconstrained fits, or constrain coefficients only against 0 or each other."
                )

    def validate_flat_part(self, flat_basis: Array) -> None:
        """Raise UndefinedResultError unless the first model's `flat_basis` spans a constant."""
        if self.is_mixed and not _has_flat_constant(self._specifications[0].design, flat_basis):
            raise UndefinedResultError(
                f"Every model in {self._subject} needs an unrestricted intercept. Without one the "
                f"result depends on the origin of each scale, which a change in the units of "
                f"{self.name} moves under a log. Add the intercept."
            )

    def compute_log_jacobian(self, model: Specification) -> float:
        """Compute the term that turns the model's log likelihood into that of `name`."""
        return model.design.nobs * self._log_slopes[model.design]

    def compute_log_term(self, model: Specification, flat_count: int) -> float:
        """Compute the term to add to a log evidence in which `flat_count` coefficients are flat."""
        design = model.design
        return (design.nobs - design.absorbed_rank - flat_count) * self._log_slopes[design]

    @property
    def has_common_units(self) -> bool:
        """Whether a coefficient means the same in every model."""
        has_powers = {model.bound_errors.response is not None for model in self._specifications}
        return not (self.is_mixed or self.has_mixed_links) and len(has_powers) == 1

    @property
    def has_mixed_links(self) -> bool:
        """Whether the models relate their coefficients to the mean by different functions."""
        return len({model.likelihood.get_link_name(model) for model in self._specifications}) > 1

    def build_notes(self) -> list[str]:
        """Describe the scales, for a summary."""
        if not self.is_mixed:
            return []
        return [
            f"The models are compared as densities of {self.name}. Each response is divided by the "
            f"geometric mean of its derivative, so the result does not depend on the units of "
            f"{self.name}."
        ]


def have_common_units(first: Specification, second: Specification) -> bool:
    """Return whether two models have one response, and both or neither estimate its power."""
    return ResponseScales([first, second]).has_common_units
