"""The action that minimises expected loss: equation 4.4 of Osiewalski and Steel (1993)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .. import validation
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.marginals import Marginals
from .expected_loss import MAX_SCORE, LossFunction, QuantileTable, sum_point_losses

# Rows share the knots of a table, so a larger batch would refine each row for all the others.
TABLE_ROWS = 32
# A loss that grows faster than this power counts as exponential, and one below the other as
# logarithmic. The square of a logarithm has a local power of 0.01 at 1e100.
MAX_POWER = 100.0
MIN_POWER = 0.05
# Expected losses that differ by a smaller share are equal, given the quadrature's error.
LOSS_TOLERANCE = 1e-10
MAX_SEARCH_STEPS = 120
GOLDEN_SHARE = 0.381966
# The action may move this far, in units of the outcome's scale, when the far tails are omitted.
MAX_TAIL_SHIFT = 0.01
LOSS_REMEDY = "Use a loss that grows more slowly or is bounded, or 'absolute' or 'check'."
NO_MINIMUM_MESSAGE = (
    "The loss has no minimum: its expectation is unbounded below, or does not rise as the action "
    "tends to inf or -inf. Check its sign, and the order of arguments in loss(action, outcome)."
)


class Tail(NamedTuple):
    """Towards `end` (-inf, 0 or inf), the probability falls as |y|**-power, or |y|**power at 0."""

    end: float
    power: float


def _compute_squared_loss(actions: Array, outcomes: Array) -> Array:
    return (actions - outcomes) ** 2


class Loss(NamedTuple):
    """A validated loss: the check loss if `quantile` is set, and otherwise `function`."""

    function: LossFunction = _compute_squared_loss
    quantile: float | None = None


def _vectorize_loss(function: Callable[[Any, Any], Any]) -> LossFunction:
    """Return `function` on arrays. One that accepts only numbers is called for each element."""

    def evaluate_number(action: float, outcome: float) -> float:
        try:
            return function(action, outcome)
        except OverflowError, ZeroDivisionError:
            return np.inf
        except ValueError:  # outside the domain of math.log and the like
            return np.nan

    def evaluate_arrays(actions: Array, outcomes: Array) -> Array:
        actions, outcomes = (array.copy() for array in np.broadcast_arrays(actions, outcomes))
        try:
            losses = np.asarray(function(actions, outcomes), dtype=float)
            if losses.shape == actions.shape:
                return losses
        except TypeError, ValueError:
            pass
        try:
            return np.frompyfunc(evaluate_number, 2, 1)(actions, outcomes).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"loss(action, outcome) must take two numbers and return one: {error}"
            ) from error

    return evaluate_arrays


def parse_loss(loss: Any, quantile: float | None = None) -> Loss:
    """Validate the arguments of `decide`."""
    if not callable(loss) and not (
        isinstance(loss, str) and loss in ("squared", "absolute", "check")
    ):
        raise ValueError(
            "loss must be 'squared', 'absolute', 'check' (with quantile=) or a function "
            f"loss(action, outcome), not {loss!r}."
        )
    if loss == "check":
        return Loss(quantile=validation.validate_probability("quantile", quantile))
    if quantile is not None:
        raise ValueError(f"quantile={quantile!r} applies only to loss='check'. Omit it.")
    if callable(loss):
        return Loss(_vectorize_loss(loss))
    return Loss(quantile=0.5 if loss == "absolute" else None)


@dataclass(frozen=True)
class _Outcomes:
    """The distributions of some rows: a `table`, weighted points (of one row), or both."""

    table: QuantileTable | None
    points: Array = field(default_factory=lambda: np.zeros(0))
    weights: Array = field(default_factory=lambda: np.zeros(0))

    def compute_expected_losses(
        self, loss: LossFunction, rows: Array, actions: Array, max_score: float = MAX_SCORE
    ) -> Array:
        """Compute the expected loss of `actions` (rows, n), which is inf where it is undefined."""
        totals = np.zeros(actions.size)
        if len(self.points):
            totals += sum_point_losses(loss, actions.ravel(), self.points, self.weights)
        if self.table:
            owners = rows.repeat(actions.shape[1])
            integrals = self.table.integrate_loss(loss, owners, actions.ravel(), max_score)
            totals += (1 - self.weights.sum()) * integrals
        return np.where(np.isnan(totals), np.inf, totals).reshape(actions.shape)

    def build_candidates(self) -> tuple[Array, Array]:
        """Return sorted actions (rows, n) that start the search, and each row's scale."""
        scores = np.linspace(-3, 3, 25)
        parts = []
        if self.table:
            scale = self.table.scale
            quantiles = self.table.interpolate(np.arange(len(scale))[:, None], scores)
            parts.append(np.where(np.isfinite(quantiles), quantiles, self.table.median[:, None]))
        if len(self.points):
            quantiles = _find_point_quantiles(self.points, self.weights, special.ndtr(scores))
            parts.append(quantiles[None])
        if not self.table:
            scale = np.array([np.ptp(parts[0]) / 6 or abs(parts[0][0, 0]) or 1.0])
        # An action need not be on the outcome's scale: it may be a probability, or a quantity.
        distances = np.outer(scale, 100.0 ** np.arange(0.5, 7))
        centre = parts[0][:, [12]]
        parts += [centre - distances, centre + distances, np.tile([0, 0.5, 1], (len(scale), 1))]
        return np.sort(np.hstack(parts)), scale


def _find_point_quantiles(points: Array, weights: Array, probabilities: Any) -> Array:
    return np.quantile(points, probabilities, weights=weights, method="inverted_cdf")


def _validate_growth(loss: LossFunction, actions: Array, scale: Array, tail: Tail) -> None:
    """Raise UndefinedResultError if the loss grows as fast as the `tail` probability falls."""
    ratios = 2.0 ** np.arange(333)
    outcomes = np.copysign(scale[:, None] / ratios, tail.end)
    if tail.end:
        outcomes = actions[:, None] + np.sign(tail.end) * scale[:, None] * ratios
    log_losses = np.log2(np.abs(loss(actions[:, None], outcomes)))
    for row in log_losses:
        # The largest loss of each span smooths any oscillation.
        finite = np.maximum.accumulate(row[np.isfinite(row)])
        if len(finite) < 2:
            continue
        span = 32 if len(finite) > 200 else 1
        power = (finite[-1] - finite[-1 - span]) / span
        if power > max(min(tail.power, MAX_POWER) - 1e-6, MIN_POWER):
            growth = "exponentially" if power > MAX_POWER else f"with the power {power:.3g}"
            decay = "more slowly than any power, as for the exponential of a Student t"
            if tail.power >= MIN_POWER:
                decay = f"only with the power {tail.power:.3g}, as for a Student t"
            raise UndefinedResultError(
                f"The expected loss is infinite: as the outcome tends to {tail.end:g}, the loss "
                f"grows {growth}, and the tail probability falls {decay}. {LOSS_REMEDY}"
            )


def _search_actions(
    outcomes: _Outcomes, loss: LossFunction, tails: Sequence[Tail]
) -> tuple[Array, Array]:
    """Return the best candidate of each row, refined by golden-section search, and the scales."""
    candidates, scale = outcomes.build_candidates()
    rows = np.arange(len(scale))
    for tail in tails:
        _validate_growth(loss, candidates[:, candidates.shape[1] // 2], scale, tail)
    values = outcomes.compute_expected_losses(loss, rows, candidates)
    best, lowest = candidates[rows, values.argmin(axis=1)], values.min(axis=1)
    if np.isposinf(lowest).any():
        raise UndefinedResultError(
            "The expected loss is infinite or undefined for every action: the loss is inf or NaN, "
            "or has a pole, at outcomes of positive probability. Use a loss that is finite there."
        )
    end_values = values[:, [0, -1]].min(axis=1)
    if not (end_values > lowest + LOSS_TOLERANCE * np.abs(lowest)).all():
        raise UndefinedResultError(NO_MINIMUM_MESSAGE)
    # A candidate may repeat, so the bracket is the nearest distinct pair.
    gaps = (candidates - best[:, None]) / scale[:, None]
    indices = np.column_stack([(gaps < -1e-9).sum(axis=1) - 1, (gaps <= 1e-9).sum(axis=1)])
    ends, end_values = candidates[rows[:, None], indices], values[rows[:, None], indices]
    active = rows
    for _ in range(MAX_SEARCH_STEPS):
        offsets = ends[active] - best[active, None]
        sides = np.abs(offsets).argmax(axis=1)
        trial = best[active] + GOLDEN_SHARE * offsets[np.arange(len(active)), sides]
        value = outcomes.compute_expected_losses(loss, active, trial[:, None])[:, 0]
        is_better = value < lowest[active]
        sides = np.where(is_better, 1 - sides, sides)
        ends[active, sides] = np.where(is_better, best[active], trial)
        previous = lowest[active]
        new_values = np.where(is_better, previous, value)
        end_values[active, sides] = new_values
        best[active[is_better]], lowest[active[is_better]] = trial[is_better], value[is_better]
        (active,) = (end_values.max(axis=1) - lowest > LOSS_TOLERANCE * np.abs(lowest)).nonzero()
        if not len(active):
            break
    if np.isneginf(lowest).any():
        raise UndefinedResultError(NO_MINIMUM_MESSAGE)
    return best, scale


def _minimize_function(outcomes: _Outcomes, loss: LossFunction, tails: Sequence[Tail]) -> Array:
    """Return the actions, after checking that they do not depend on the omitted tails."""
    with np.errstate(all="ignore"):
        actions, scale = _search_actions(outcomes, loss, tails)
        neighbours = actions[:, None] + np.outer(scale, [0, -MAX_TAIL_SHIFT, MAX_TAIL_SHIFT])
        rows = np.arange(len(actions))
        values = outcomes.compute_expected_losses(loss, rows, neighbours, MAX_SCORE - 1)
    if (values[:, 1:].min(axis=1) < values[:, 0] - 1e-7 * np.abs(values[:, 0])).any():
        raise UndefinedResultError(
            "The expected loss is infinite, or its minimum depends on outcomes with a tail "
            f"probability below {special.ndtr(1 - MAX_SCORE):.0e}. {LOSS_REMEDY}"
        )
    return actions


def minimize_by_quantiles(
    compute_quantiles: Callable[[slice, Array], Array],
    row_count: int,
    loss: Loss,
    tails: Sequence[Tail],
) -> Array:
    """Return the action (rows,) of least expected `loss`, for distributions with those `tails`.

    `compute_quantiles(rows, probabilities)` returns an array (rows, probabilities).
    """
    if loss.quantile is not None:
        return compute_quantiles(slice(row_count), np.array([loss.quantile]))[:, 0]
    actions = np.empty(row_count)
    for start in range(0, row_count, TABLE_ROWS):
        rows = slice(start, start + TABLE_ROWS)
        table = QuantileTable(partial(compute_quantiles, rows))
        actions[rows] = _minimize_function(_Outcomes(table), loss.function, tails)
    return actions


def _minimize_with_points(row: Marginals, loss: Loss, tails: Sequence[Tail]) -> float:
    """Return the action for one row, whose point masses are summed exactly."""
    is_point = (row.scale[0] == 0) & (row.weights > 0)
    is_continuous = (row.scale[0] > 0) & (row.weights > 0)
    points, weights = row.location[0, is_point], row.weights[is_point] / row.weights.sum()
    if loss.quantile is not None:
        if is_continuous.any():
            return float(row.compute_quantiles([loss.quantile])[0, 0])
        return float(_find_point_quantiles(points, weights, loss.quantile))
    table = None
    if is_continuous.any():
        table = QuantileTable(row._select_components(is_continuous).compute_quantiles)
    return float(_minimize_function(_Outcomes(table, points, weights), loss.function, tails)[0])


def minimize_expected_loss(marginals: Marginals, loss: Loss, tail_index: float = np.inf) -> Array:
    """Return the action (rows,) of least expected `loss` under each row of `marginals`.

    Moments exist below the order `tail_index`, and below every df. Pass it if points or normal
    components approximate a distribution with heavier tails: 1 for a ratio of coefficients.
    """
    if marginals.df.ndim == 2:  # each row has its own df
        parts = (replace(marginals[[row]], df=df) for row, df in enumerate(marginals.df))
        return np.concatenate([minimize_expected_loss(part, loss, tail_index) for part in parts])
    is_used = marginals.scale.any(axis=0) & (marginals.weights > 0)
    tail_index = float(np.append(marginals.df[is_used], tail_index).min())
    tails = [Tail(end, tail_index) for end in (-np.inf, np.inf) if np.isfinite(tail_index)]
    if loss.quantile is None and loss.function is _compute_squared_loss:
        for tail in tails:
            _validate_growth(loss.function, np.zeros(1), np.ones(1), tail)
        return marginals.mean()
    if not marginals.scale.all():
        rows = (marginals[[row]] for row in range(len(marginals)))
        return np.array([_minimize_with_points(row, loss, tails) for row in rows])
    return minimize_by_quantiles(
        lambda rows, probabilities: marginals[rows].compute_quantiles(probabilities),
        len(marginals),
        loss,
        tails,
    )
