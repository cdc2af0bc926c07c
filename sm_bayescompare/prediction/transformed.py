"""The distribution of y, from predictive distributions of transformations of it.

Each component of the predictive mixture is a Student t for h(y), with h depending on the model and
on the Box-Cox power. So P(Y <= y) is the weighted sum of their cdfs at h(y), which is inverted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from ..data.design import Design
from ..error_structures.box_cox.basis import PowerFamily
from ..inference.posterior import NodePosterior
from ..numerics import student
from ..numerics.arrays import Array, log, log_sum_exp
from ..numerics.marginals import MIN_TABULATED_VALUES, Marginals
from .inverse_scale import MAX_MAGNITUDE, InverseScale, restore_infinities
from .losses import Loss, Tail, minimize_by_quantiles
from .predictive import Predictive, get_tail_index

# The tolerance on a quantile's normal score, and on asinh(y / unit) where the cdf jumps.
SCORE_TOLERANCE = 1e-9
POSITION_TOLERANCE = 1e-13
# A component with a smaller share of the tail probability changes no printed digit.
MIN_TAIL_SHARE = 1e-10
# Within this tail probability, the interpolated t distribution is accurate enough.
MIN_INTERPOLATED_TAIL = 1e-3


class _Components(NamedTuple):
    """Some components of the mixture that share their df, and the map from y to their scale."""

    marginals: Marginals
    scale: InverseScale | None  # None if the model's response is y itself
    family: PowerFamily | None
    powers: Array  # (components,)

    def bracket_quantiles(self, probability: float) -> tuple[Array, Array]:
        """Return bounds (rows,) on the quantiles of y under every component."""
        marginals = self.marginals
        direction = 1.0 if self.scale is None else self.scale.direction
        score = direction * student.compute_quantile(probability, marginals.df[0])
        quantiles = marginals.location + marginals.scale * score
        if self.family is not None:
            quantiles = self.family.invert(quantiles, self.powers)
        lower, upper = quantiles.min(axis=1), quantiles.max(axis=1)
        return (lower, upper) if self.scale is None else self.scale.bracket_inverse(lower, upper)

    def compute_log_terms(self, values: Array) -> Array:
        """Compute the log of the components' weighted density of y at `values` (rows, points)."""
        marginals = self.marginals
        log_slopes = np.zeros((*values.shape, 1))
        if self.scale is not None:
            log_slopes = self.scale.compute_log_slopes(values.ravel()).reshape(log_slopes.shape)
            values = self.scale.evaluate(values.ravel()).reshape(values.shape)
        transformed = values[..., None]
        with np.errstate(all="ignore"):
            if self.family is not None:
                log_ratios = np.log(transformed / self.family.geometric_mean)
                log_slopes = log_slopes + (self.powers - 1) * log_ratios
                log_slopes[values <= 0] = -np.inf
                transformed = self.family.transform(transformed, self.powers)
            scores = (transformed - marginals.location[:, None]) / marginals.scale[:, None]
            log_terms = student.compute_log_density(scores**2, marginals.df[0]) + log_slopes
        log_terms += (log(marginals.weights) - np.log(marginals.scale))[:, None]
        return log_sum_exp(np.where(np.isnan(log_terms), -np.inf, log_terms))

    def build_tails(self, tail_index: float) -> list[Tail]:
        """Return the tails of y, if the model's response has moments below order `tail_index`."""
        # A Box-Cox power has posterior mass on both sides of 0, which puts mass at both ends.
        index = 0.0 if self.family else min(tail_index, float(self.marginals.df[0]))
        if self.scale is not None:
            return self.scale.build_tails(index)
        return [Tail(0.0 if self.family else -np.inf, index), Tail(np.inf, index)]

    def compute_masses(self, values: Array, rows: Array, sign: Array, is_central: bool) -> Array:
        """Compute the components' weight below `values` (rows,), or above where `sign` is -1."""
        marginals = self.marginals
        if self.scale is not None:
            values, sign = self.scale.evaluate(values), sign * self.scale.direction
        transformed = values[:, None]
        if self.family is not None:
            transformed = self.family.transform(transformed, self.powers)
        with np.errstate(all="ignore"):
            scores = (transformed - marginals.location[rows]) / marginals.scale[rows]
        scores[np.isnan(scores)] = np.inf  # at a point mass
        scores *= sign[:, None]
        df = float(marginals.df[0])
        if is_central and scores.size > MIN_TABULATED_VALUES:
            return student.interpolate_cdf_terms(scores, df)[0] @ marginals.weights
        return student.cdf(scores, df) @ marginals.weights


def _solve_quantiles(parts: Sequence[_Components], probabilities: Array, unit: float) -> Array:
    """Solve P(Y <= y) = `probabilities` as (rows, points), in the coordinate asinh(y / unit)."""
    brackets = np.array([[part.bracket_quantiles(p) for p in probabilities] for part in parts])
    ends = np.array([brackets[:, :, 0].min(axis=0), brackets[:, :, 1].max(axis=0)])
    ends = ends.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    signs = np.where(probabilities <= 0.5, 1.0, -1.0)[:, None]
    tails = np.minimum(probabilities, 1 - probabilities)[:, None]

    def compute_residuals(positions: Array, rows: Array, signs: Array, tails: Array) -> Array:
        values, indices = unit * np.sinh(positions), rows.astype(int)
        masses = np.zeros(values.shape)
        for is_central in (True, False):
            mask = (tails > MIN_INTERPOLATED_TAIL) == is_central
            for part in parts if mask.any() else ():
                arguments = values[mask], indices[mask], signs[mask]
                masses[mask] += part.compute_masses(*arguments, is_central)
        # The normal score is nearly linear in the position, so that few iterations suffice.
        scores = special.ndtri(np.clip(masses, 1e-300, 1 - 1e-16))
        return signs * (scores - special.ndtri(tails))

    solution = elementwise.find_root(
        compute_residuals,
        tuple(np.arcsinh(ends / unit)),
        args=(np.arange(ends.shape[-1]), signs, tails),
        tolerances={"fatol": SCORE_TOLERANCE, "xatol": POSITION_TOLERANCE},
    )
    # Without a change of sign, the quantile is an end: all components agree, or it has a point mass.
    nearest_ends = np.where(solution.f_bracket[0] >= 0, ends[0], ends[1])
    quantiles = np.where(solution.success, unit * np.sinh(solution.x), nearest_ends)
    return restore_infinities(quantiles).T


@dataclass(frozen=True)
class TransformedMarginals:
    """The distributions of y in some rows, with the methods of `Marginals` that predictions use."""

    parts: Sequence[_Components]
    unit: float

    @property
    def weights(self) -> Array:
        """The weight of each component."""
        return np.concatenate([part.marginals.weights for part in self.parts])

    def cdf(self, values: Array) -> Array:
        """Compute P(Y <= value) for `values` (rows, points)."""
        rows = np.arange(len(values)).repeat(values.shape[1])
        arguments = values.ravel(), rows, np.ones(values.size), False
        masses = np.sum([part.compute_masses(*arguments) for part in self.parts], axis=0)
        return np.where(np.isinf(values), values > 0, masses.reshape(values.shape))

    def compute_log_density(self, values: Array) -> Array:
        """Compute the log density, without any mass at the ends, at `values` (rows, points)."""
        return log_sum_exp([part.compute_log_terms(values) for part in self.parts], axis=0)

    def compute_row_quantiles(self, rows: slice, probabilities: Array) -> Array:
        """Compute the quantiles (rows, points) of some `rows`."""
        parts = [part._replace(marginals=part.marginals[rows]) for part in self.parts]
        return _solve_quantiles(parts, probabilities, self.unit)


class TransformedPredictive:
    """The predictive distribution of y, from a `predictive` whose models transform it.

    With `inverts_formulas`, y is the variable that the formulas' responses are functions of.
    Otherwise the models have one response, and only their Box-Cox powers are inverted.
    """

    def __init__(self, predictive: Predictive, inverts_formulas: bool) -> None:
        self._predictive = predictive
        self._inverts_formulas = inverts_formulas
        self.index = predictive.index
        design = predictive.posteriors[0].bound_errors.design
        self.name, self.observed = design.response, design.columns[:, -1]
        if inverts_formulas:
            assert design.response_transform is not None
            self.name, self.observed = (
                design.response_transform.name,
                design.response_transform.values,
            )
        self._unit = float(np.abs(self.observed[self.observed != 0]).min())
        self._scales: dict[Design, InverseScale | None] = {}

    def _get_scale(self, design: Design) -> InverseScale | None:
        if design not in self._scales:
            transform = design.response_transform if self._inverts_formulas else None
            self._scales[design] = (
                InverseScale(transform) if transform and transform.factor else None
            )
        return self._scales[design]

    def _split_components(
        self, nodes: NodePosterior, marginals: Marginals, min_weight: float
    ) -> list[_Components]:
        """Group one model's components by their df, without those below `min_weight`."""
        errors = nodes.bound_errors
        powers = np.ones(len(marginals.weights))
        if errors.power_family is not None:
            powers = np.repeat(errors.get_powers(nodes.values), len(powers) // len(nodes.values))
        is_used = marginals.weights > min_weight
        parts = []
        for df in np.unique(marginals.df[is_used]):
            mask = is_used & (marginals.df == df)
            selected = Marginals(
                marginals.location[:, mask],
                marginals.scale[:, mask],
                marginals.df[mask],
                marginals.weights[mask],
            )
            scale = self._get_scale(errors.design)
            parts.append(_Components(selected, scale, errors.power_family, powers[mask]))
        return parts

    def iterate_marginals(
        self, include_noise: bool, min_weight: float = 0.0
    ) -> Iterator[tuple[Array, TransformedMarginals]]:
        """Yield batches of row indices with their distributions, as `Predictive` does."""
        for rows, by_model in self._predictive.iterate_model_marginals(include_noise):
            parts = [
                part
                for nodes, marginals in by_model
                for part in self._split_components(nodes, marginals, min_weight)
            ]
            yield rows, TransformedMarginals(parts, self._unit)

    def compute_quantiles(self, probabilities: Sequence[float], include_noise: bool) -> Array:
        """Compute quantiles (rows, probabilities) of a new observation, or of its median."""
        quantiles = np.full((len(self.index), len(probabilities)), np.nan)
        min_weight = MIN_TAIL_SHARE * min(min(value, 1 - value) for value in probabilities)
        for rows, marginals in self.iterate_marginals(include_noise, min_weight):
            quantiles[rows] = marginals.compute_row_quantiles(slice(None), np.array(probabilities))
        return quantiles

    def _invert_draws(self, nodes: NodePosterior, node_indices: Array, draws: Array) -> Array:
        errors = nodes.bound_errors
        if errors.power_family is not None:
            powers = errors.get_powers(nodes.values)[node_indices, None]
            draws = errors.power_family.invert(draws, powers)
        scale = self._get_scale(errors.design)
        return draws if scale is None else scale.invert(draws.ravel()).reshape(draws.shape)

    def draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Return independent joint draws of y, as (size, rows)."""
        return self._predictive.draw_samples(size, generator, self._invert_draws)

    def choose_actions(self, loss: Loss) -> Array:
        """Return each row's action of least expected `loss`."""
        if loss.quantile is not None:
            return self.compute_quantiles([loss.quantile], include_noise=True)[:, 0]
        actions = np.full(len(self.index), np.nan)
        tail_index = min(map(get_tail_index, self._predictive.posteriors))
        for rows, marginals in self.iterate_marginals(include_noise=True):
            tails = {tail for part in marginals.parts for tail in part.build_tails(tail_index)}
            actions[rows] = minimize_by_quantiles(
                marginals.compute_row_quantiles, len(rows), loss, sorted(tails)
            )
        return actions
