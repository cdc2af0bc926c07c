"""Predicted probabilities and counts, over the weighted draws of a fit or an average.

Every draw is evaluated on every row, unless that is slow. Each model's predictor is then taken as
normal, with the draws' mean and sd, if that reproduces the draws' figures on some probe rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior
from ..limits import validate_array_size
from ..numerics.arrays import Array, iter_batches, log
from ..numerics.marginals import Marginals
from ..numerics.sobol import sample_indices
from ..prediction.losses import Loss, minimize_expected_loss
from ..prediction.model_prediction import PredictionRows
from ..prediction.predictive import validate_row_order
from .draws import group_draws
from .families import Family
from .outcome_mixture import OutcomeMixture, OutcomePoints, compute_moments
from .row_arguments import read_row_arguments

MAX_EXACT_ELEMENTS = 2**22  # rows × draws, which take about 0.1 s
NODE_COUNTS = (3, 9, 27)  # of the Gauss-Hermite rules that are tried
PROBE_COUNT = 32  # rows, both evenly spaced and with the largest sds
# The normal's errors, in posterior sds or in probability. They are about those of 1,024 draws.
MAX_MOMENT_ERROR, MAX_LIMIT_ERROR, MAX_CDF_ERROR = 0.02, 0.075, 0.002
# A loss is summed up to the first tail probability, and must give the same action at the second.
LOSS_TAILS = (1e-12, 1e-8)
LINKS: Mapping[str, Callable[[Array], Array]] = frozendict(
    logit=special.logit, probit=special.ndtri
)


def _convert_predictors(eta: Array, source: Family, target: Family) -> Array:
    """Return the predictors of `target` that have the means of `eta` under `source`."""
    if source == target or not source.is_binary:
        return eta
    tails = source.compute_means(-np.abs(eta)).clip(min=1e-300)
    return np.copysign(LINKS[target.label](tails), eta)


class GLMPredictive:
    """The predictions of `data`, or of the fitted rows if it is None.

    `arguments` may hold the rows' offset, exposure and trials. If `is_linear`, the estimates are of
    the predictor. If `is_quasi`, a count's variance is its model's Pearson dispersion times its mean.
    """

    def __init__(
        self,
        posteriors: Sequence[NodePosterior],
        data: Any,
        arguments: Mapping[str, Any] = frozendict(),
        is_linear: bool = False,
        is_quasi: bool = False,
    ) -> None:
        self.groups = groups = group_draws(posteriors)
        self.is_linear = is_linear
        self.family = groups[0].response.family
        if is_linear and len({group.response.link_name for group in groups}) > 1:
            raise UndefinedResultError(
                "The linear predictors of logit and probit are on different scales, so they are not "
                "averaged. Use which='mean', or using='best'."
            )
        designs = list(dict.fromkeys(group.response.design for group in groups))
        if data is None:
            validate_row_order(designs)
        rows = {design: PredictionRows(design, data, None) for design in designs}
        self.index = rows[designs[0]].index
        # Compared models have the same offsets and trials.
        self._offsets, self._trials = read_row_arguments(
            groups[0].response, rows[designs[0]], arguments
        )
        is_complete = np.all([item.is_complete for item in rows.values()], axis=0)
        self._rows = np.flatnonzero(is_complete & ~np.isnan(self._offsets + self._trials))
        self._draw_count = sum(len(group.weights) for group in groups)
        if self._is_large:  # A predictor is close to normal only within one subset of the columns.
            self.groups = groups = [part for group in groups for part in group.split_subsets()]
        self._matrices = [rows[group.response.design].x for group in groups]
        self.dispersions = [
            group.response.pearson_dispersion if is_quasi else 1.0 for group in groups
        ]

    def _build_points(self, index: int, rows: Array, draws: Array | slice) -> OutcomePoints:
        group = self.groups[index]
        eta = self._matrices[index][rows] @ group.beta[draws].T + self._offsets[rows, None]
        figures = group.weights[draws], group.alpha[draws], self.dispersions[index]
        return OutcomePoints(group.response.family, eta, *figures, self._trials[rows, None])

    def _build_normal_points(self, index: int, rows: Array, node_count: int) -> OutcomePoints:
        group, x = self.groups[index], self._matrices[index][rows]
        nodes, weights = special.roots_hermitenorm(node_count)
        eta = np.outer(nodes, group.compute_sds(x)) + (x @ group.mean + self._offsets[rows])
        weights *= group.weights.sum() / weights.sum()
        figures = weights, np.full(node_count, group.shares @ group.alpha), self.dispersions[index]
        return OutcomePoints(group.response.family, eta.T, *figures, self._trials[rows, None])

    def _build_mixture(self, rows: Array, node_count: int = 0) -> OutcomeMixture:
        """Return the distribution of `rows` on Gauss-Hermite nodes, or by default on the draws."""
        indices = range(len(self.groups))
        if node_count:
            return OutcomeMixture([self._build_normal_points(i, rows, node_count) for i in indices])
        return OutcomeMixture([self._build_points(i, rows, slice(None)) for i in indices])

    @cached_property
    def _probe_rows(self) -> Array:
        pairs = zip(self.groups, self._matrices)
        sds = np.sum([group.weights.sum() * group.compute_sds(x) for group, x in pairs], axis=0)
        count = min(PROBE_COUNT, len(self._rows))
        widest = np.argpartition(sds[self._rows], -count)[-count:]
        spaced = np.linspace(0, len(self._rows) - 1, count).astype(int)
        return self._rows[np.union1d(widest, spaced)]

    @property
    def _is_large(self) -> bool:
        return len(self._rows) * self._draw_count > MAX_EXACT_ELEMENTS

    def _select_node_count(self, is_accurate: Callable[[OutcomeMixture], Any]) -> int:
        mixtures = ((count, self._build_mixture(self._probe_rows, count)) for count in NODE_COUNTS)
        return next((count for count, mixture in mixtures if is_accurate(mixture)), 0)

    def _compute_moments(self, mixture: OutcomeMixture) -> tuple[Array, Array]:
        return compute_moments(mixture.get_values(self.is_linear), mixture.weights)

    @cached_property
    def _moment_node_count(self) -> int:
        """The number of nodes that reproduces the estimates' moments, or 0 to use the draws."""
        if not self._is_large:
            return 0
        exact = np.array(self._compute_moments(self._build_mixture(self._probe_rows)))
        tolerances = MAX_MOMENT_ERROR * exact[1] + 1e-12 * np.abs(exact[0])
        return self._select_node_count(
            lambda mixture: (np.abs(self._compute_moments(mixture) - exact) <= tolerances).all()
        )

    @cached_property
    def _outcome_node_count(self) -> int:
        """The same for the distribution of an observation."""
        if not self._moment_node_count:
            return 0
        exact = self._build_mixture(self._probe_rows)
        means, sds = exact.compute_count_moments()
        counts = means[:, None] + np.outer(sds, [-1.5, 0, 2])
        cdf_values = exact.cdf(counts)
        count = self._select_node_count(
            lambda mixture: (np.abs(mixture.cdf(counts) - cdf_values) <= MAX_CDF_ERROR).all()
        )
        return count and max(count, self._moment_node_count)

    def _iterate_mixtures(self, node_count: int) -> Iterator[tuple[Array, OutcomeMixture]]:
        point_count = node_count * len(self.groups) or self._draw_count
        for batch in iter_batches(len(self._rows), 16 * point_count):
            yield self._rows[batch], self._build_mixture(self._rows[batch], node_count)

    def _tabulate(
        self, function: Callable[[OutcomeMixture], Any], width: int, node_count: int
    ) -> Array:
        """Return `function`'s `width` columns for all the rows, with NaN for an incomplete one."""
        table = np.full((width, len(self.index)), np.nan)
        for rows, mixture in self._iterate_mixtures(node_count):
            table[:, rows] = function(mixture)
        return table.T

    def iterate_marginals(self, include_noise: bool) -> Iterator[tuple[Array, OutcomeMixture]]:
        """Yield batches of the complete rows, with the distributions of their observations."""
        self.require_outcomes()
        return self._iterate_mixtures(self._outcome_node_count)

    def require_outcomes(self) -> None:
        """Raise ValueError if the estimates are of the predictor, which is never observed."""
        if self.is_linear:
            raise ValueError(
                "which='linear' describes the linear predictor, which has no observations. Use "
                "which='mean'."
            )

    @cached_property
    def moments(self) -> Array:
        """The mean and sd (rows, 2) of the probability, the expected count or the predictor."""
        return self._tabulate(self._compute_moments, 2, self._moment_node_count)

    def compute_means(self) -> Array:
        """Compute the mean of an observation, over all its trials."""
        return self._trials * self.moments[:, 0]

    def compute_outcome_sds(self) -> Array:
        """Compute the sd of an observation."""
        self.require_outcomes()
        moments = self._tabulate(OutcomeMixture.compute_count_moments, 2, self._outcome_node_count)
        return moments[:, 1]

    def compute_outcome_quantiles(self, probabilities: Sequence[float]) -> Array:
        """Compute the quantiles (rows, probabilities) of an observation."""
        self.require_outcomes()
        if self.family.is_binary and (self._trials == 1).all():
            complements = 1 - self.moments[:, :1]
            return np.where(np.isnan(complements), np.nan, complements < np.array(probabilities))
        return self._tabulate(
            lambda mixture: mixture.compute_quantiles(probabilities).T,
            len(probabilities),
            self._outcome_node_count,
        )

    def _build_marginals(self, mixture: OutcomeMixture, is_normal: bool) -> Marginals:
        """Return the predictors on the first model's link, as points or as one normal per model."""
        parts = mixture.parts
        arrays = [_convert_predictors(part.eta, part.family, self.family) for part in parts]
        if not is_normal:
            return Marginals.from_points(np.hstack(arrays), mixture.weights)
        weights = np.array([part.weights.sum() for part in parts])
        moments = [
            compute_moments(eta, part.weights / weight)
            for eta, part, weight in zip(arrays, parts, weights)
        ]
        means, sds = np.transpose(moments, (1, 2, 0))
        return Marginals(means, sds, np.full(len(parts), np.inf), weights)

    def _has_normal_limits(self, alpha: float) -> bool:
        """Return whether one normal for each group reproduces the probe rows' intervals."""
        exact = self._build_marginals(self._build_mixture(self._probe_rows), False)
        normal = self._build_marginals(self._build_mixture(self._probe_rows, NODE_COUNTS[0]), True)
        errors = normal.compute_central_interval(alpha) - exact.compute_central_interval(alpha)
        errors = np.abs(errors) / (exact.std()[:, None] + 1e-12)
        # The draws' limits have sampling error, so the largest difference is allowed more.
        return bool(errors.mean() < MAX_LIMIT_ERROR and errors.max() < 4 * MAX_LIMIT_ERROR)

    def compute_intervals(self, alpha: float) -> Array:
        """Compute the equal-tailed intervals (rows, 2) of the estimates."""
        is_normal = self._is_large and self._has_normal_limits(alpha)

        def compute_limits(mixture: OutcomeMixture) -> Array:
            return self._build_marginals(mixture, is_normal).compute_central_interval(alpha).T

        limits = self._tabulate(compute_limits, 2, NODE_COUNTS[0] if is_normal else 0)
        return limits if self.is_linear else self.family.compute_means(limits)

    def draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Return independent draws (size, rows), each from one model and one parameter value."""
        self.require_outcomes()
        weights = np.array([group.weights.sum() for group in self.groups])
        group_indices = sample_indices(weights, generator.random(size))
        samples = np.full((size, len(self.index)), np.nan)
        for index in np.unique(group_indices).tolist():
            (indices,) = (group_indices == index).nonzero()
            draws = sample_indices(self.groups[index].weights, generator.random(len(indices)))
            for batch in iter_batches(len(indices), 4 * len(self._rows)):
                points = self._build_points(index, self._rows, draws[batch])
                samples[np.ix_(indices[batch], self._rows)] = points.draw_counts(generator).T
        return samples

    def choose_actions(self, loss: Loss) -> Array:
        """Return each row's action of least expected `loss`."""
        self.require_outcomes()
        if loss.quantile is not None:
            return self.compute_outcome_quantiles([loss.quantile])[:, 0]
        if loss == Loss():
            return self.compute_means()
        actions = np.full(len(self.index), np.nan)
        for rows, mixture in self.iterate_marginals(True):
            actions[rows] = [_minimize_loss(mixture[[index]], loss) for index in range(len(rows))]
        return actions


def _minimize_loss(mixture: OutcomeMixture, loss: Loss) -> float:
    """Return the action for one row, from the probabilities of its counts."""
    levels = [LOSS_TAILS[0], 1 - LOSS_TAILS[0], 1 - LOSS_TAILS[1]]
    lowest, highest, inner = mixture.compute_quantiles(levels)[0]
    validate_array_size(
        f"A loss function on counts up to {highest:.3g}",
        int(min(highest - lowest + 1, 1e18)) * len(mixture.weights),
        "Use loss='squared', 'absolute' or 'check'.",
    )
    counts = np.arange(lowest, highest + 1)
    repeated = mixture[[0] * len(counts)]
    masses = np.exp(repeated.compute_point_log_masses(counts[:, None]) + log(mixture.weights))
    masses = masses.sum(axis=1)
    marginals = Marginals.from_points(counts, masses)
    (action,) = minimize_expected_loss(marginals, loss)
    if not mixture.parts[0].family.is_binary and inner < highest:
        truncated = Marginals.from_points(counts, masses * (counts <= inner))
        if abs(minimize_expected_loss(truncated, loss)[0] - action) > 0.01 * marginals.std()[0]:
            raise UndefinedResultError(
                "The expected loss is infinite, or its minimum depends on counts with a tail "
                f"probability below {LOSS_TAILS[1]:.0e}. Use a loss that grows more slowly."
            )
    return float(action)
