"""What scoring needs from a fit or an average, and the choice of an algorithm for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..exceptions import UndefinedResultError
from ..inference.likelihood import GaussianLikelihood
from ..inference.model_set import fit_posterior
from ..inference.nickell_bias import drop_correction, has_large_bias
from ..inference.posterior import NodePosterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from .exact import compute_exact_scores, has_exact_scores
from .folds import Folds
from .scores import Refit, Scores
lazy from .discrete import compute_discrete_scores, randomize_cdf_values
lazy from .refits import score_by_refits
lazy from .reweighting import compute_reweighted_scores

# A corrected dynamic panel is refitted for each period, which takes seconds beyond this many.
MAX_CORRECTED_PERIODS = 200


@dataclass(frozen=True)
class ScoredModel:
    """A fit or an average."""

    specifications: Sequence[Specification]  # every response and error structure that it uses
    # Fits and their log prior probabilities; empty unless those are independent of the data.
    fits: Sequence[tuple[PosteriorFit, float]]
    get_parts: Callable[[], Sequence[NodePosterior]]
    refit: Refit
    is_mixed: bool = False  # whether to score the variable that the responses transform
    notes: Sequence[str] = ()

    @classmethod
    def from_specification(cls, model: Specification, is_mixed: bool = False) -> ScoredModel:
        """Describe a single fit."""
        working, notes = model, []
        if not model.likelihood.has_density:
            working = replace(model, likelihood=GaussianLikelihood(), parent=None)
            notes.append(
                f"cov_type={model.likelihood.cov_type!r} has no density, so the predictions assume "
                "independent normal errors. It decides only which rows are left out."
            )
        lancaster = working.lancaster_factor
        is_long = lancaster and len(lancaster.pair_shares) > MAX_CORRECTED_PERIODS
        if is_long and not has_large_bias(working):
            working = drop_correction(working, "")
            notes.append(
                "In this long panel, the predictions omit the correction of Nickell's bias."
            )
        fit = fit_posterior(working)
        refit = partial(_refit_specification, working)
        return cls([model], [(fit, 0.0)], lambda: [fit.nodes], refit, is_mixed, notes)

    def compute_scores(self, folds: Folds, has_details: bool) -> Scores:
        """Score `folds`, with their residuals and cdf values if `has_details`."""
        likelihood = self.specifications[0].likelihood
        likelihood.require_sigma("A predictive score")
        # The exact algorithm has point forecasts only on the scale that it models.
        has_medians = has_details and (
            self.is_mixed or any(model.bound_errors.response for model in self.specifications)
        )
        is_exact = all(has_exact_scores(fit, folds) for fit, _ in self.fits)
        if self.fits and is_exact and not has_medians:
            scores = compute_exact_scores(self.fits, folds, self.is_mixed, has_details)
        elif folds.kind == "future":
            scores = Scores.from_folds(folds, self.is_mixed)
            score_by_refits(self.refit, folds, self.is_mixed, scores, np.arange(folds.count))
        else:
            scores = self._reweight_posterior(folds)
        if np.isnan(scores.log_densities).all():
            raise UndefinedResultError(f"No row can be predicted. {scores.cause}")
        if has_details and likelihood.has_link:
            randomize_cdf_values(scores)
        scores.notes += self.notes
        return scores

    def _reweight_posterior(self, folds: Folds) -> Scores:
        for model in self.specifications if not self.fits else ():
            model.likelihood.require_density("compute_loo() on an average")
        parts = self.get_parts()
        if folds.kind == "groups" or not all(nodes.bound_errors.is_diagonal for nodes in parts):
            raise UndefinedResultError(
                "With correlated errors, compute_loo() needs each model's evidence in closed form, "
                "which a sampled posterior or a search over subsets lacks. Use run_backtest(), or "
                "score single fits with normal errors and no inequalities."
            )
        if self.specifications[0].likelihood.has_link:
            scores = compute_discrete_scores(parts, folds)
        else:
            scores = compute_reweighted_scores(parts, folds, self.is_mixed)
        (influential,) = np.isnan(scores.log_densities).nonzero()
        score_by_refits(self.refit, folds, self.is_mixed, scores, influential)
        note = "The scores reweight the posterior, under the prior of the whole sample."
        if len(influential):
            note += f" Influential rows, which were refitted instead: {len(influential):,}."
        scores.notes.append(note)
        return scores


def _refit_specification(
    model: Specification, select_rows: Callable[[Specification], Specification]
) -> list[NodePosterior]:
    training = select_rows(model)
    training.design.validate_estimable()
    return [fit_posterior(training).nodes]
