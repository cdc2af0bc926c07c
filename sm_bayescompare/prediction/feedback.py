"""How future regressors depend on future responses, and the forecasts that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..error_structures.future_errors import FutureErrors
from ..exceptions import UndefinedResultError
from ..limits import validate_array_size
from ..numerics.arrays import Array, sum_squares
from ..numerics.recursion import apply_lag_polynomial, run_recursion

# Its multiples modulo 1 never repeat, so they make an irregular test input without a seed.
GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True)
class Feedback:
    """[X y] = its baseline + sum over j of effects[t, j] × w[t - lags[j]].

    w is the deviation from its baseline of the data column from which the response is computed.
    In `diff(y) ~ lag(y)`, both sides are finite lag polynomials of y but not of each other.
    """

    lags: list[int]  # the first is 0
    effects: Array  # (steps, or 1 if they do not change; lags; entities; k + 1)
    baseline_response: Array  # (steps, entities)
    first_step: int  # the first whose regressors depend on a future response

    def _compute_polynomials(self, beta: Array) -> tuple[Array, Array]:
        """Return the lag polynomials in w of y and of y - X beta: (steps, lags, draws, entities)."""
        response = self.effects[:, :, None, :, -1]
        return response, response - np.einsum("tjek,nk->tjne", self.effects[..., :-1], beta)

    def _filter_inputs(self, inputs: Array, response: Array, polynomial: Array) -> Array:
        """Solve sum of polynomial[j] × w[t - lags[j]] = inputs[t], and return y less its baseline."""
        recursion = -polynomial[:, 1:] / polynomial[:, :1]
        inputs /= polynomial[:, 0]
        deviations = run_recursion(inputs, self.lags[1:], recursion)
        return apply_lag_polynomial(deviations, self.lags, response)

    def propagate_paths(self, beta: Array, paths: Array) -> Array:
        """Return y (draws, entities, steps), from its `paths` at the baseline regressors."""
        baseline = self.baseline_response[:, None]
        inputs = np.moveaxis(paths, -1, 0) - baseline
        outputs = self._filter_inputs(inputs, *self._compute_polynomials(beta))
        return np.moveaxis(outputs + baseline, 0, -1)

    def propagate_moments(
        self, beta: Array, fitted: Array, errors: FutureErrors, nodes: Array
    ) -> tuple[Array, Array]:
        """Return the means and, for sigma = 1, the variances of y as (steps, draws, entities).

        `beta` is (draws, k), `nodes` is each draw's node of `errors`, and `fitted` (draws,
        entities, steps) is the mean of y at the baseline regressors.
        """
        response, polynomial = self._compute_polynomials(beta)
        scales = np.moveaxis(errors.scales[nodes], -1, 0)
        impulse = errors.impulse_response[nodes].T[:, :, None] * scales[0]
        mean_input = (np.moveaxis(fitted, -1, 0) - self.baseline_response[:, None])[..., None]
        loadings = np.moveaxis(errors.loadings[nodes], 2, 0)
        inputs = np.concatenate([mean_input, impulse[..., None], loadings], axis=-1)
        outputs = self._filter_inputs(inputs, response[..., None], polynomial[..., None])
        if len(self.effects) == 1 and (scales == scales[0]).all():
            # Every innovation then has the same impulse response, delayed.
            variances = np.cumsum(outputs[..., 1] ** 2, axis=0)
        else:
            gains = scales / polynomial[:, 0]
            recursion = -polynomial[:, 1:] / polynomial[:, :1]
            variances = self._propagate_variances(recursion, gains, response, errors, nodes)
        means = outputs[..., 0] + self.baseline_response[:, None]
        return means, variances + sum_squares(outputs[..., 2:])

    def count_state_variables(self, errors: FutureErrors) -> tuple[int, int, int]:
        """Return how many past deviations, filtered innovations and innovations a step reads."""
        innovation_filter = errors.innovation_filter
        ar_lags = [lag for lag in innovation_filter.ar_lags if lag < len(self.baseline_response)]
        return self.lags[-1], max(ar_lags, default=0), innovation_filter.ma.shape[1]

    def _propagate_variances(
        self, recursion: Array, gains: Array, response: Array, errors: FutureErrors, nodes: Array
    ) -> Array:
        """Return the variance due to new innovations, by updating the covariance of the state.

        The state has a block each for w, the filtered innovation and the innovation. A block's
        first entry is the current step, and the others are its lags.
        """
        sizes = np.array(self.count_state_variables(errors)) + 1
        deviation, filtered, innovation = starts = np.cumsum(sizes) - sizes
        step_count, *shape = gains.shape
        recursion = np.broadcast_to(recursion, (step_count, *recursion.shape[1:]))
        response = np.broadcast_to(response, (step_count, *response.shape[1:]))
        innovation_filter = errors.innovation_filter
        ar, ma = innovation_filter.select_nodes(nodes)
        filter_terms = [(innovation, 1.0), *enumerate(ma, innovation + 1)]
        for lag, coefficient in zip(innovation_filter.ar_lags, ar):
            if lag < sizes[1]:
                filter_terms.append((filtered + lag, coefficient))
        covariance = np.zeros((sizes.sum(), sizes.sum(), *shape))

        def set_state(target: int, terms: list[tuple[int, Array | float]]) -> None:
            """Update the covariance for state[target] = sum of weight × state[index]."""
            row = sum(weight * covariance[index] for index, weight in terms)
            covariance[target] = covariance[:, target] = row
            variance = sum(weight * covariance[target, index] for index, weight in terms)
            covariance[target, target] = variance

        variances = np.empty(gains.shape)
        for step in range(step_count):
            covariance[1:, 1:] = covariance[:-1, :-1]
            covariance[starts] = covariance[:, starts] = 0.0
            covariance[innovation, innovation] = 1.0
            set_state(filtered, filter_terms)
            set_state(deviation, [(filtered, gains[step]), *zip(self.lags[1:], recursion[step])])
            block = covariance[np.ix_(self.lags, self.lags)]
            variances[step] = (block * response[step] * response[step][:, None]).sum(axis=(0, 1))
        return variances


def find_feedback(perturb_response: Callable[[Array], Array], baseline: Array) -> Feedback:
    """Measure the feedback by finite differences, and raise UndefinedResultError if nonlinear.

    `baseline` is [X y] as (entities, steps, k + 1). `perturb_response` maps a deviation for each step to the
    change in it.
    """
    step_count = baseline.shape[1]
    steps = np.arange(step_count)
    # A missing value reveals a lag even where it is multiplied by zero.
    changes = np.concatenate(
        [perturb_response(np.where(steps == 0, value, 0.0)) for value in (1.0, np.nan)]
    )
    lags = sorted({0, *np.flatnonzero((changes != 0).any(axis=(0, 2))).tolist()})
    validate_array_size(
        f"The feedback of {len(lags):,} lags", baseline.size * len(lags), "Forecast fewer steps."
    )
    # Steps a period apart are perturbed together, since no row reads two of them.
    period = len(lags)
    while len({lag % period for lag in lags}) < len(lags):
        period += 1
    effects = np.zeros((step_count, len(lags), *baseline[:, 0].shape))
    for phase in range(period):
        change = perturb_response(1.0 * (steps % period == phase)).swapaxes(0, 1)
        for index, lag in enumerate(lags):
            effects[phase + lag :: period, index] = change[phase + lag :: period]
    _validate_linear(perturb_response, baseline, lags, effects)
    has_feedback = effects[..., :-1].any(axis=(1, 2, 3))
    first_step = int(has_feedback.argmax()) if has_feedback.any() else step_count
    is_time_invariant = all(
        np.allclose(effects[lag:, index], effects[-1, index], rtol=1e-10, atol=0)
        for index, lag in enumerate(lags)
    )
    if is_time_invariant:
        effects = effects[-1:]
    return Feedback(lags, effects, baseline[..., -1].T, first_step)


def _validate_linear(
    perturb_response: Callable[[Array], Array], baseline: Array, lags: list[int], effects: Array
) -> None:
    """Raise UndefinedResultError unless `effects` reproduce an irregular perturbation."""
    change = perturb_response(0.3 + 0.6 * (np.arange(len(effects)) * GOLDEN_RATIO % 1)).swapaxes(
        0, 1
    )
    response = effects[..., -1]
    with np.errstate(all="ignore"):
        recursion = -response[:, 1:] / response[:, :1]
        deviations = run_recursion(change[..., -1] / response[:, 0], lags[1:], recursion)
        deviations = np.repeat(deviations[..., None], change.shape[-1], axis=-1)
        residuals = apply_lag_polynomial(deviations, lags, effects) - change
    # Allow for rounding in the change, in the baseline subtracted from it, and in the effects.
    tolerance = 1e-7 * (np.abs(change) + 1e-6 * np.abs(baseline.swapaxes(0, 1)))
    if not (np.abs(residuals) <= tolerance + 1e-9 * np.abs(effects).sum(axis=1)).all():
        raise UndefinedResultError(
            "The regressors are not linear in the lagged response, so only one step can be "
            "forecast. Use steps=1."
        )
