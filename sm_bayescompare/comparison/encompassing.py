"""The encompassing test: whether one model can account for a rival's posterior.

This module reduces two specifications to the normal posteriors that `divergence` compares.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from .. import validation
from ..classical import matching
from ..data.joining import join_designs
from ..data.names import canonicalize_name, resolve_name
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import NO_DF_TEST, NO_TEST, ClassicalTest
from ..inference.model_set import ModelSet, fit_posterior
from ..inference.response_scales import have_common_units
from ..inference.specification import Specification
from ..numerics.arrays import Array, sum_squares
from ..numerics.factor import compute_r
from ..numerics.mixture import Mixture
from ..numerics.subspace import reduce_rows
from ..priors.base import BoundPrior
from ..priors.bound_g_prior import BoundGPrior
from .divergence import Discrepancy, EncompassedParameters, NormalPosterior
from .fixed_effects_rival import FixedEffectsRival

# A standardised eigenvalue of V may be this far below zero, relative to the largest, from rounding.
EIGENVALUE_TOLERANCE = 1e-8


def _parse_transition(transition: Any, parameters: EncompassedParameters) -> list[Array]:
    """Validate the user's (r, R, V), and return r, R and a root of V."""
    size = len(parameters.rival.mean)
    expected_shapes = [(size,), (size, len(parameters.model.mean)), (size, size)]
    arrays = []
    if isinstance(transition, tuple | list):
        arrays = [np.array(element, dtype=float) for element in transition]
    shapes = [array.shape for array in arrays]
    if shapes != expected_shapes or not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(
            f"transition must be (r, R, V), finite, with shapes {expected_shapes}. "
            f"Its shapes are {shapes}."
        )
    shift, slopes, covariance = arrays
    # Standardise V so that the checks do not depend on the regressors' units.
    sds = np.sqrt(sum_squares(parameters.rival.root))
    sds[sds == 0] = 1.0
    covariance = covariance / sds / sds[:, None]
    variances, axes = np.linalg.eigh(covariance)
    is_indefinite = variances.min() < -EIGENVALUE_TOLERANCE * max(1.0, variances.max())
    if is_indefinite or not np.allclose(covariance, covariance.T):
        raise ValueError("The transition's V must be symmetric and positive semidefinite.")
    return [shift, slopes, sds[:, None] * axes * np.sqrt(np.maximum(variances, 0))]


class EncompassingStatistics:
    """The discrepancy between `model` and `rival`, and its calibration under `model`.

    The arguments are those of `RegressionResult.encompass`. Mixing and error parameters are fixed
    at their posterior modes.
    """

    def __init__(
        self, model: Specification, rival: Specification, params: Any, transition: Any, sigma2: Any
    ) -> None:
        for specification in (model, rival):
            specification.likelihood.require_density("encompass")
            specification.likelihood.require_normal_errors(
                "encompass", "its calibration needs estimates that are linear in the response"
            )
            restriction = specification.restriction
            if restriction.has_inequalities or restriction.space.drift is not None:
                raise UndefinedResultError(
                    f"encompass compares normal posteriors, but {specification.label!r} has an "
                    "inequality or a tie to the error parameters. Use the unconstrained fit."
                )
        if not have_common_units(model, rival):
            raise UndefinedResultError(
                f"encompass compares coefficients on one scale, but {model.label!r} and "
                f"{rival.label!r} have different responses or transformations of it. Use "
                "bayes_factor(rival)."
            )
        has_lag = model.bound_errors.lag_matrix or rival.bound_errors.lag_matrix
        if has_lag and not matching.has_same_errors(model, rival):
            raise UndefinedResultError(
                "encompass compares coefficients of one response, and a spatial lag changes the "
                "response. Give both models the same cov=, or use bayes_factor(rival)."
            )
        if matching.adds_only_errors(model, rival):
            raise UndefinedResultError(
                f"The rival, {rival.label!r}, adds only its error structure to this model. "
                "encompass compares regressors under this model's errors, so it could never "
                "reject. Use bayes_factor(rival)."
            )
        self.model = model
        self.rival = rival
        self.transition_name = transition if isinstance(transition, str) else "given"
        names = ("optimal", "identity", "given")
        validation.validate_choice(
            "transition, if not a tuple (r, R, V),", self.transition_name, names
        )
        self.known_sigma2 = None if sigma2 is None else validation.validate_number("sigma2", sigma2)

        fit = fit_posterior(model)
        rival_prior = ModelSet([rival.detach_parent()]).bound_priors[0]
        #: Set if the model has random effects, and the rival has fixed effects for its groups.
        self.effects_rival = FixedEffectsRival.from_pair(model, rival)
        self._candidate_names = list(rival.design.names)
        if self.effects_rival is None:
            union, self._column_indices = join_designs([model.design, rival.design], model.design)
        else:
            union, self._column_indices = (
                self.effects_rival.union,
                self.effects_rival.column_indices,
            )
            if self.transition_name == "optimal":
                self._candidate_names += self.effects_rival.mean_names
        errors = model.bound_errors
        if union is not model.design:
            errors = errors.rebind_design(union)
        self._factor = errors.compute_factor(fit.mode)
        self._indices = self._select_parameters(params)
        #: The names of the rival's parameters that are compared.
        self.parameter_names = [self._candidate_names[index] for index in self._indices]
        self._parameters, posterior = self._fit_parameters([fit.bound_prior, rival_prior])
        self._divergence = divergence = self._apply_transition(self._parameters, transition)

        self._sigma2 = sigma2 = self.known_sigma2 or float(posterior.s2[0, 0])
        self.constant = divergence.compute_constant()
        squared_distance = float(sum_squares(divergence.mean_difference))
        self.discrepancy = squared_distance / (2 * sigma2) + self.constant
        fixed_sigma2 = sigma2 if self.known_sigma2 or np.isinf(posterior.df) else None
        self.pvalue = divergence.compute_pvalue(fixed_sigma2, sigma2 * posterior.df, posterior.df)

    def _match_names(self) -> Array:
        """Return whether each coefficient of the rival (rows) is one of the model's (columns)."""
        model_names = np.array(
            [canonicalize_name(name) for name in self.model.design.names], object
        )
        rival_names = np.array(
            [canonicalize_name(name) for name in self.rival.design.names], object
        )
        return rival_names[:, None] == model_names

    def _find_indices(self, params: Any) -> list[int]:
        """Return the indices of `params` among `_candidate_names`."""
        design = self.rival.design
        names = self._candidate_names
        if params is not None:
            columns = design.terms | {name: [index] for index, name in enumerate(names)}
            description = "coefficient or term in the rival named"
            indices: list[int] = []
            for name in [params] if isinstance(params, str) else params:
                indices.extend(columns[resolve_name(name, columns, description)])
        elif self.transition_name == "identity":
            indices = np.flatnonzero(self._match_names().any(axis=1)).tolist()
        else:
            indices = list(range(len(names)))
        if self.effects_rival is None:
            return indices
        # The fixed effects are compared only through their coefficients on the group means.
        mean_indices = range(design.column_count, len(names))
        testable = {*self.effects_rival.slope_indices.tolist(), *mean_indices}
        if not testable.issuperset(indices):
            indices = [index for index in indices if index in testable] + list(mean_indices)
        return indices

    def _select_parameters(self, params: Any) -> list[int]:
        """Return the indices of `params`, less any that the rival's restrictions determine."""
        indices = self._find_indices(params)
        mean_count = len(self._candidate_names) - self.rival.design.column_count
        basis = linalg.block_diag(self.rival.restriction.space.basis, np.eye(mean_count))
        free_rows = reduce_rows(basis[indices], np.ones(basis.shape[1])).row_indices
        if not free_rows:
            raise UndefinedResultError(
                f"The rival has no free parameter to explain with params={params!r}. Choose other "
                "params, or transition='optimal' if the models share none."
            )
        return [indices[row] for row in free_rows]

    def _fit_model(self, prior: BoundPrior, indices: list[int]) -> tuple[NormalPosterior, Mixture]:
        """Return the posterior of the model that has the union's columns at `indices`."""
        r = self._factor.r[0]
        factor = replace(self._factor, r=compute_r(r[None][..., [*indices, -1]]))
        posterior = prior.compute_modal_posterior(factor)
        return NormalPosterior(r[:, indices], posterior), posterior

    def _fit_parameters(self, priors: list[BoundPrior]) -> tuple[EncompassedParameters, Mixture]:
        """Return the parameters of interest, and the model's posterior, under the two `priors`."""
        model, posterior = self._fit_model(priors[0], self._column_indices[0])
        with_means = len(self._candidate_names) > self.rival.design.column_count
        if self.effects_rival is None:
            rival = self._fit_model(priors[1], self._column_indices[1])[0]
        else:
            rival = self.effects_rival.fit_posterior(priors[1], self._factor, with_means)
        rows = np.eye(self.rival.design.column_count, len(rival.mean))
        if self.effects_rival and with_means:
            rows = np.vstack([rows, self.effects_rival.compute_mean_rows(self._factor, rival)])
        y = self._factor.r[0, :, -1]
        return EncompassedParameters(model, rival, rows[self._indices], y), posterior

    def _apply_transition(self, parameters: EncompassedParameters, transition: Any) -> Discrepancy:
        if self.transition_name == "optimal":
            return parameters.compute_optimal_discrepancy()
        if self.transition_name == "identity":
            slopes = self._match_names().astype(float)
            size = len(slopes)
            return parameters.compute_discrepancy(np.zeros(size), slopes, np.zeros((size, 0)))
        return parameters.compute_discrepancy(*_parse_transition(transition, parameters))

    def compute_moments(self) -> dict[str, Array]:
        """Return the derived and actual posterior mean and sd of each parameter of interest."""
        mean = self._parameters.actual_mean
        root = self._parameters.actual_root
        sigma = np.sqrt(self._sigma2)
        return {
            "derived_mean": mean + root @ self._divergence.mean_difference,
            "derived_sd": sigma * np.sqrt(sum_squares(root @ self._divergence.root)),
            "actual_mean": mean,
            "actual_sd": sigma * np.sqrt(sum_squares(root)),
        }

    def compute_classical_test(self) -> ClassicalTest:
        """Return the encompassing F test, Mundlak's, or for the identity transition Hausman's."""
        if self.effects_rival:
            return self.effects_rival.compute_classical_test()
        if self.transition_name != "identity":
            return matching.test_encompassing(self.model, self.rival)
        # Hausman's statistic is the identity transition's quadratic form under flat priors.
        spaces = (self.model.restriction.space, self.rival.restriction.space)
        parameters, posterior = self._fit_parameters(list(map(BoundGPrior.build_flat, spaces)))
        divergence = self._apply_transition(parameters, "identity")
        if divergence.loadings is None:
            return NO_TEST
        _, scores, _ = divergence.spectrum
        if not len(scores):
            return NO_TEST
        if not self.model.classical.has_test_df:
            return NO_DF_TEST
        statistic = float(sum_squares(scores)) / (self.known_sigma2 or float(posterior.s2[0, 0]))
        pvalue = float(special.chdtrc(len(scores), statistic))
        return ClassicalTest(f"Hausman, chi2({len(scores)})", statistic, pvalue)
