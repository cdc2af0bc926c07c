"""Each fold's training evidence and prediction, at given nodes of the error parameters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inference.posterior_fit import PosteriorFit
from ..numerics import student
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches, log_sum_exp, sum_squares
from ..numerics.factor import RFactor, compute_log_det, compute_r, get_diagonal
from ..priors.bound_g_prior import compute_log_flat_evidence
from .folds import Folds
from .scores import compute_log_slopes, delete_rows
from .training import MIN_DOWNDATED_PIVOT, Splits, WhitenedSample


class NodeScores(NamedTuple):
    """Arrays (nodes, folds), with NaN where the training rows fit no model."""

    log_evidences: Array  # of the training rows
    log_densities: Array
    residuals: Array
    cdf_values: Array


class NodeScorer:
    """Scores folds under one fit's prior, as it would be bound to each fold's training rows.

    `is_mixed` is as in `compute_log_slopes`. Without `has_details`, only evidences and densities
    are computed.
    """

    def __init__(self, fit: PosteriorFit, folds: Folds, is_mixed: bool, has_details: bool) -> None:
        self.fit = fit
        self.folds = folds.to_design(fit.bound_errors.design)
        self._is_mixed = is_mixed
        self._has_details = has_details
        prior = fit.bound_prior
        self._is_flat = prior.conditions_on_sigma and prior.flat_count == prior.space.dimension
        is_conjugate = prior.accepts_varying_nobs and not prior.conditions_on_sigma
        self._deletes_rows = folds.kind == "rows" and (self._is_flat or is_conjugate)

    def compute_scores(self, values: Array, selection: Array) -> NodeScores:
        """Score the folds at the indices `selection`, at each node of `values`."""
        errors = self.fit.bound_errors
        table = np.full((4 if self._has_details else 2, len(values), len(selection)), np.nan)
        elements = (
            2**40
            if errors.transforms_response
            else 2 * self._count_rows(selection) * (errors.design.column_count + 1)
        )
        with np.errstate(all="ignore"):
            for nodes in iter_batches(len(values), elements):
                sample = WhitenedSample(errors, self.folds, values[nodes])
                for positions, figures in self._iterate_figures(sample, selection):
                    for target, figure in zip(table, figures):
                        target[nodes, positions] = figure
                log_slopes = compute_log_slopes(errors, values[nodes], self._is_mixed)
                if log_slopes is not None:
                    table[:2, nodes] += self._sum_log_slopes(log_slopes, selection)
        return NodeScores(table[0], table[1], table[-2], table[-1])

    def _count_rows(self, selection: Array) -> int:
        """Count the rows that are whitened at each node."""
        folds = self.folds
        if folds.kind == "rows" or self.fit.bound_errors.is_diagonal:
            return folds.design.nobs
        counts = folds.training_counts[selection]
        if folds.kind == "groups":
            return int((folds.design.nobs - counts).sum())
        return int(counts.max()) + len(selection)

    def _sum_log_slopes(self, log_slopes: Array, selection: Array) -> Array:
        """Return the Jacobian terms (2, nodes, folds) of the training evidence and of the density."""
        folds, design = self.folds, self.folds.design
        counts = folds.training_counts[selection]
        if folds.kind == "future":
            order = np.argsort(folds.periods, kind="stable")
            training = np.cumulative_sum(log_slopes[:, order], axis=1, include_initial=True)
            training, tested = training[:, counts], log_slopes[:, folds.rows[selection]]
        else:
            tested = (log_slopes @ build_indicator(folds.codes).T)[:, selection]
            training = log_slopes.sum(axis=1, keepdims=True) - tested
        # As in `ResponseScales`, the flat coefficients take the scale of the geometric mean slope.
        flat_counts = np.full(len(counts), self.fit.bound_prior.flat_count)
        for codes, _ in design.absorbed_levels[:1]:
            if folds.kind == "future":
                first_ranks = np.unique(codes[order], return_index=True)[1]
                flat_counts += np.sort(first_ranks).searchsorted(counts)
            else:
                flat_counts += design.absorbed_rank
        return np.array([training * (1 - flat_counts / counts), tested])

    def _iterate_figures(
        self, sample: WhitenedSample, selection: Array
    ) -> Iterator[tuple[Array | slice, list[Array]]]:
        """Yield positions in `selection`, with the fields of their `NodeScores`."""
        remaining = np.arange(len(selection))
        if self._deletes_rows:
            figures, is_accurate = self._delete_rows(sample, selection)
            yield slice(None), figures
            if not len(remaining := remaining[~is_accurate]):
                return
        for splits in sample.iterate_splits(selection[remaining]):
            positions = remaining[splits.positions]
            counts = self.folds.training_counts[selection[positions]]
            # As in a fit, there must be more rows than coefficients.
            is_defined = counts > splits.absorbed + splits.roots.shape[-1] - 1
            is_defined = is_defined & np.isfinite(splits.roots[..., -1, -1] + splits.log_sds)
            score = self._score_flat if self._is_flat else self._score_proper
            figures = score(sample.factor, splits, counts, is_defined)
            yield positions, [np.where(is_defined, figure, np.nan) for figure in figures]

    def _delete_rows(self, sample: WhitenedSample, selection: Array) -> tuple[list[Array], Array]:
        """Score single rows by their deleted residuals. Return the figures, and which are accurate."""
        prior, factor = self.fit.bound_prior, sample.factor
        posterior = prior.compute_posterior(factor)
        columns, sds = sample.deleted_rows
        s = np.sqrt(posterior.s2)
        # The last column of the product is the residual over s, and the others give the leverage.
        loadings = np.zeros((len(s), columns.shape[-1], posterior.root.shape[-1] + 1))
        loadings[:, :-1, :-1] = posterior.root * posterior.spread
        loadings[:, :-1, -1] = -posterior.compute_locations()[:, 0] / s
        loadings[:, -1, -1:] = 1 / s
        df, size = posterior.df, columns.shape[1]
        log_densities, is_accurate = np.empty(sds.shape), np.empty(size, dtype=bool)
        for rows in iter_batches(size, 64 * loadings[..., 0].size):
            products = loadings.mT @ columns[:, rows].mT
            leverages = np.einsum("nkr,nkr->nr", products[:, :-1], products[:, :-1])
            t_values, scales = delete_rows(products[:, -1], leverages, df)
            scales *= s
            scales *= sds[:, rows]
            log_terms = student.compute_log_density(t_values**2, df - 1) - np.log(scales)
            log_densities[:, rows] = log_terms
            pivots = 1 - leverages - products[:, -1] ** 2 / df
            is_accurate[rows] = pivots.min(axis=0) > MIN_DOWNDATED_PIVOT
        selected_rows = self.folds.rows[selection]
        log_densities = log_densities[:, selected_rows]
        log_evidences = prior.compute_log_evidence(factor)[:, None] - log_densities
        return [log_evidences, log_densities], is_accurate[selected_rows]

    def _score_flat(
        self, factor: RFactor, splits: Splits, counts: Array, is_defined: Array
    ) -> list[Array]:
        """Score folds in closed form, as the ratio of the evidences with and without them."""
        space = self.fit.bound_prior.space
        size = space.dimension
        r, test_rows = splits.roots @ factor.r[:, None], splits.test_rows
        if not space.is_unrestricted:
            identity = np.broadcast_to(np.eye(factor.r.shape[-1]), factor.r.shape)
            restriction = space.restrict_factor(replace(factor, r=identity))[:, None]
            r, test_rows = compute_r(r @ restriction), test_rows @ restriction
        df = counts - splits.absorbed - size
        sse = r[..., -1, -1] ** 2
        log_evidences = compute_log_flat_evidence(compute_log_det(r[..., :-1, :-1]), sse, df)
        log_training = log_evidences - splits.log_dets / 2
        if self.folds.kind == "groups":
            r = compute_r(np.concatenate([r, test_rows], axis=-2))
            df = df + self.folds.design.nobs - counts
            log_volumes = compute_log_det(r[..., :-1, :-1])
            log_joints = compute_log_flat_evidence(log_volumes, r[..., -1, -1] ** 2, df)
            return [log_training, log_joints - log_evidences - splits.log_sds]
        # Forward substitution leaves the row's coordinates, and then its residual.
        solution, pivots = test_rows[..., 0, :].copy(), get_diagonal(r)
        for index in range(size):
            solution[..., index] /= pivots[..., index]
            solution[..., index + 1 :] -= solution[..., index, None] * r[..., index, index + 1 :]
        scales = np.sqrt(sse / df * (1 + sum_squares(solution[..., :-1])))
        t_values = solution[..., -1] / scales
        log_densities = student.compute_log_density(t_values**2, df) - np.log(scales)
        figures = [log_training, log_densities - splits.log_sds]
        if self._has_details:
            figures += [solution[..., -1] * np.exp(splits.log_sds), student.cdf(t_values, df)]
        return figures

    def _score_proper(
        self, factor: RFactor, splits: Splits, counts: Array, is_defined: Array
    ) -> list[Array]:
        """Score folds by the prior's own posterior, with each (node, fold) as one of its nodes."""
        prior, nobs = self.fit.bound_prior, self.folds.design.nobs
        figures = np.full((4, *is_defined.shape), np.nan)
        for count in np.unique(counts[is_defined.any(axis=0)]).tolist():
            all_nodes, all_folds = (is_defined & (counts == count)).nonzero()
            # A prior may take some hundreds of components for each.
            node_size = max(256 * factor.r.shape[-1], prior.joint_size)
            for batch in iter_batches(len(all_nodes), node_size):
                nodes, folds = index = all_nodes[batch], all_folds[batch]
                r, absorbed = splits.roots[index] @ factor.r[nodes], int(splits.absorbed[folds[0]])
                log_dets = splits.log_dets[index], np.zeros(len(nodes))
                training = RFactor(r, count, absorbed, *log_dets, factor.error_parameters[nodes])
                rows, log_sds = splits.test_rows[index], splits.log_sds[index]
                means = prior.compute_posterior(training).apply_affine(rows[..., :-1])
                predictive = replace(means, shared_root=np.eye(rows.shape[1])).expand_shared_root()
                log_scales, distances = predictive.compute_distances(rows[..., -1])
                size = nobs - count if self.folds.kind == "groups" else 1
                log_terms = student.compute_log_density(distances / means.s2, means.df, size)
                log_terms += means.log_weights - log_scales - size / 2 * np.log(means.s2)
                figures[0, nodes, folds] = prior.compute_log_evidence(training)
                figures[1, nodes, folds] = log_sum_exp(log_terms) - log_sds
                if self._has_details:
                    residuals = rows[:, :1, -1] - means.compute_locations()[..., 0]
                    t_values = np.copysign(np.sqrt(distances / means.s2), residuals)
                    terms = residuals * np.exp(log_sds)[:, None], student.cdf(t_values, means.df)
                    figures[2:, nodes, folds] = np.vecdot(np.array(terms), means.weights)
        return list(figures)
