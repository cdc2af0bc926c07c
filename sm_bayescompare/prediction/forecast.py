"""The predictive distribution that continues a series."""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior
from ..limits import validate_array_size
from ..numerics.arrays import BATCH_ELEMENTS, Array, iter_batches, matvec
from ..numerics.factor import compute_r
from ..numerics.marginals import Marginals
from ..numerics.sobol import REPLICATE_COUNT, draw_sobol, floor_power_of_two
from .draws import EffectSampler, Parameters, draw_future_errors, draw_innovations
from .future_rows import FutureRows
from .model_prediction import find_distinct_nodes
from .predictive import ModelMarginals, Predictive, ResponseSampler
from .random_effects import reduce_effect_nodes

# The recursion is a Python loop over the steps. This many series per batch amortize its overhead.
MIN_BATCH_SERIES = 512
# The squares of larger forecasts would overflow.
MAX_FORECAST_VALUE = 1e140
# The range of Sobol draws per replicate. A model with less weight or more entities gets fewer.
MIN_REPLICATE_DRAWS = 16
MAX_REPLICATE_DRAWS = 1024
SIZE_REMEDY = "Forecast fewer steps or fewer entities."


class _ModelForecast:
    """One model's share of the forecast.

    Conditional on the parameters, future y = X beta + the errors' conditional mean + correlated
    noise. Its mean is `slopes` @ beta + `shifts`, with `slopes` (distinct nodes, entities, steps, k).
    The first `exact_step_count` steps are exact. Later steps have a future response among their
    regressors, and are averaged over posterior draws.
    """

    def __init__(self, nodes: NodePosterior, rows: FutureRows) -> None:
        self.nodes = nodes
        bound_errors = nodes.bound_errors
        design = bound_errors.design
        distinct_nodes, self.node_indices = find_distinct_nodes(nodes.values)
        # The conditional means and their temporaries take about four arrays of this shape.
        element_count = 4 * len(distinct_nodes) * len(rows.index) * (design.column_count + 2)
        validate_array_size("The forecast", element_count, SIZE_REMEDY)
        regressors, self.feedback = rows.regressors
        if bound_errors.response and self.feedback and self.feedback.first_step < rows.steps:
            raise UndefinedResultError(
                "The regressors are not linear in the Box-Cox transformation of the lagged "
                f"response. Use steps={self.feedback.first_step}, or model the dynamics with cov=."
            )
        # The errors are forecast for each column of [X y 1].
        errors = bound_errors.forecast_data(distinct_nodes, rows.future)
        sqrt_weights = np.sqrt(rows.weights).reshape(-1, rows.steps, 1)
        means = errors.means / sqrt_weights
        loadings = errors.loadings / sqrt_weights
        scales = errors.scales / sqrt_weights[..., 0]
        self._own_errors = replace(errors, scales=scales, loadings=loadings)
        self._effects: tuple[Array, EffectSampler] | None = None
        if rows.absorbed_codes:
            # Add the share of each absorbed effect that the errors' conditional mean omits.
            shares = 1 - means[..., -1:]
            effects = bound_errors.estimate_effects(distinct_nodes, rows.absorbed_codes)
            means[..., :-1] += shares * effects.reshape(*shares.shape[:-1], -1)
            sampler = EffectSampler(nodes, distinct_nodes, rows.absorbed_codes)
            codes = np.reshape(rows.absorbed_codes, (-1, rows.steps))
            if self.feedback and np.ptp(codes, axis=1).any():
                # The feedback adds up the effects of several steps, whose levels differ.
                validate_array_size("The forecast", shares.size * len(rows.index), SIZE_REMEDY)
                roots = sampler.compute_roots()
                roots = compute_r(roots.reshape(len(roots), *shares.shape[1:3], -1).mT).mT
            else:
                variances = bound_errors.compute_effect_variances(
                    distinct_nodes, rows.absorbed_codes
                )
                roots = np.sqrt(variances).reshape(shares.shape)
            loadings = np.concatenate([loadings, shares * roots], axis=-1)
            self._effects = shares[..., 0], sampler
        self.errors = replace(errors, scales=scales, loadings=loadings)
        if not np.isfinite(self.errors.variances).all():
            raise ValueError(
                "The variance of a future row is unknown, because its weight or group is "
                "missing. Supply it in data= or weights=."
            )
        self.slopes = regressors - means[..., :-2]
        self.shifts = means[..., -2]
        self.exact_step_count = rows.steps if self.feedback is None else self.feedback.first_step

    def count_row_elements(self, step: int) -> int:
        """Return the array elements that one row of this step takes."""
        if step < self.exact_step_count:
            return self.nodes.mixture.count_row_elements()
        return self._simulation[0].shape[-1]

    def compute_marginals(self, steps: slice) -> Marginals:
        """Return the distributions of some steps, all exact or all sampled, by entity then step."""
        if steps.start < self.exact_step_count:
            shape = (len(self.shifts), self.shifts[0, :, steps].size)
            slopes, shifts, noise = (
                values[:, :, steps].reshape(*shape, *values.shape[3:])
                for values in (self.slopes, self.shifts, self.errors.variances)
            )
            indices = self.node_indices
            mixture = self.nodes.mixture.apply_node_affine(slopes, indices, shifts[indices])
            return self.nodes.add_error_tails(mixture.to_marginals(noise[indices]))
        means, sds = (values[:, steps].reshape(-1, values.shape[-1]) for values in self._simulation)
        draw_count = means.shape[1]
        weights = np.full(draw_count, self.nodes.weights.sum() / draw_count)
        return Marginals(means, sds, np.full(draw_count, np.inf), weights)

    @cached_property
    def _simulation(self) -> tuple[Array, Array]:
        """The means and sds of y, (entities, steps, draws), at seeded Sobol draws of the parameters."""
        feedback = self.feedback
        assert feedback is not None
        self.nodes.require_normal_errors(f"A forecast beyond step {self.exact_step_count}")
        mixture = self.nodes.mixture.expand_shared_root()
        entity_count, step_count = self.shifts.shape[1:]
        target_draws = MAX_REPLICATE_DRAWS * self.nodes.weights.sum() / np.sqrt(entity_count)
        replicate_draws = floor_power_of_two(target_draws, MIN_REPLICATE_DRAWS, MAX_REPLICATE_DRAWS)
        draw_count = REPLICATE_COUNT * replicate_draws
        validate_array_size("The forecast", 4 * draw_count * entity_count * step_count, SIZE_REMEDY)
        uniforms = draw_sobol(replicate_draws, 2 + mixture.root.shape[-1]).reshape(draw_count, -1)
        beta, sigma, nodes = mixture.draw_samples(uniforms[:, :2], special.ndtri(uniforms[:, 2:]))
        means, sds = np.empty((2, entity_count, step_count, draw_count))
        series_elements = step_count * (4 + self.errors.loadings.shape[-1] + self.slopes.shape[-1])
        batch_elements = min(series_elements, BATCH_ELEMENTS // MIN_BATCH_SERIES)
        state_size = sum(feedback.count_state_variables(self.errors))
        for batch in iter_batches(
            draw_count, entity_count * max(batch_elements, state_size**2 // 16)
        ):
            indices = self.node_indices[nodes[batch]]
            betas = beta[batch]
            fitted = matvec(self.slopes[indices], betas[:, None]) + self.shifts[indices]
            with np.errstate(over="ignore", invalid="ignore"):
                mean, variance = feedback.propagate_moments(betas, fitted, self.errors, indices)
                means[..., batch] = mean.transpose(2, 0, 1)
                sds[..., batch] = np.sqrt(variance).transpose(2, 0, 1) * sigma[batch]
            is_in_range = (np.abs(mean) < MAX_FORECAST_VALUE) & (variance < MAX_FORECAST_VALUE**2)
            is_finite = is_in_range.all(axis=(1, 2))
            if not is_finite.all():
                raise UndefinedResultError(
                    f"The forecast overflows by step {is_finite.argmin() + 1:,}, because the "
                    "posterior has weight on explosive lag coefficients. Forecast fewer steps, or "
                    "impose stationarity, as in fit_constrained('-1 < lag(y) < 1')."
                )
        return means, sds

    def count_draw_elements(self) -> int:
        """Return the array elements that one draw takes."""
        return self.slopes[0].size + self.errors.loadings[0].size + 6 * self.shifts[0].size

    def draw_responses(self, parameters: Parameters, generator: np.random.Generator) -> Array:
        """Draw whole paths, as (draws, rows)."""
        beta, sigma, nodes = parameters
        indices = self.node_indices[nodes]
        paths = matvec(self.slopes[indices], beta[:, None]) + self.shifts[indices]
        innovations = draw_innovations(self.nodes, nodes, paths[0].size, generator)
        noise = draw_future_errors(
            self._own_errors, indices, innovations.reshape(paths.shape), generator
        )
        if self._effects:
            shares, sampler = self._effects
            deviations = sampler.draw_deviations(indices, generator)
            noise += shares[indices] * deviations.reshape(paths.shape)
        paths += sigma[:, None, None] * noise
        if self.feedback:
            with np.errstate(over="ignore", invalid="ignore"):
                paths = self.feedback.propagate_paths(beta, paths)
        return paths.reshape(len(beta), -1)

    def compute_sampling_error(self) -> float:
        """Return the largest error of a mean, in predictive sds, times this model's weight."""
        if self.exact_step_count == self.shifts.shape[-1]:
            return 0.0
        means, sds = self._simulation
        replicate_means = means.reshape(*means.shape[:2], REPLICATE_COUNT, -1).mean(axis=-1)
        predictive_sds = np.hypot(sds.mean(axis=-1), means.std(axis=-1))
        relative_errors = replicate_means.std(axis=-1, ddof=1) / predictive_sds
        return float(self.nodes.weights.sum() * relative_errors.max() / np.sqrt(REPLICATE_COUNT))


class ForecastPredictive(Predictive):
    """The `Predictive` of the `steps` periods after the sample, pooled over models."""

    def __init__(
        self, posteriors: Sequence[NodePosterior], steps: int, data: Any, weights: Any = None
    ) -> None:
        self.posteriors = posteriors
        designs = list(dict.fromkeys(nodes.bound_errors.design for nodes in posteriors))
        rows = {design: FutureRows(design, steps, data, weights) for design in designs}
        self.future_rows = rows[designs[0]]
        self.index = self.future_rows.index
        if any(len(rows[design].index) != len(self.index) for design in designs):
            raise UndefinedResultError(
                "The models differ in their entities, so their forecasts cannot be pooled. Pass "
                "the same entity= to all."
            )
        self._models = [
            _ModelForecast(reduce_effect_nodes(nodes), rows[nodes.bound_errors.design])
            for nodes in posteriors
        ]

    def list_samplers(self) -> Sequence[ResponseSampler]:
        return self._models

    def iterate_model_marginals(self, include_noise: bool) -> Iterator[ModelMarginals]:
        """Yield batches of rows with their distributions, which always include the noise."""
        step_count = self.future_rows.steps
        rows = np.arange(len(self.index)).reshape(-1, step_count)
        # Within a batch, each model is either exact at every step or sampled at every step.
        boundaries = {0, step_count, *(model.exact_step_count for model in self._models)}
        for start, stop in pairwise(sorted(boundaries)):
            row_elements = sum(model.count_row_elements(start) for model in self._models)
            for batch in iter_batches(stop - start, 4 * len(rows) * row_elements):
                steps = slice(start + batch.start, start + batch.stop)
                by_model = [(model.nodes, model.compute_marginals(steps)) for model in self._models]
                yield rows[:, steps].ravel(), by_model

    def compute_means(self) -> Array:
        """Compute the predictive mean of each row."""
        means = np.empty(len(self.index))
        for rows, marginals in self.iterate_marginals(include_noise=True):
            means[rows] = marginals.mean()
        return means

    def compute_sampling_error(self) -> float:
        """Compute the sampling error of the means, in predictive standard deviations."""
        return sum(model.compute_sampling_error() for model in self._models)
