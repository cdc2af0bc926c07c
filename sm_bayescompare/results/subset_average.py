"""The result of `model_average()` over subsets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_UP, Context
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..averaging.inclusion import Inclusion, TopModels, compute_term_pvalues
from ..averaging.listed import ResultBuilder
from ..averaging.search import Search
from ..averaging.search_result import SearchResult
from ..comparison.average_posterior import SubsetPosterior
from ..exceptions import UndefinedResultError
from ..inference.likelihood import SubsetInputs
from ..inference.posterior import NodePosterior, Posterior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..report import numbers
from ..report.tables import Table
from .average import ModelAverage
from .notes import build_prerequisite_notes, build_sample_notes, build_size_notes
from .response_table import build_scale_notes
lazy from ..scoring.models import ScoredModel

# A smaller shortfall of `interval_probability` from 1 is rounding error, and gets no note.
INTERVAL_NOTE_THRESHOLD = 1e-9
# A note names a term whose own Bayes factor is below 20, and 20 times below its inclusion one.
MIN_NOTED_LOG_BF = float(np.log(20))


def _format_bound(bound: float) -> str:
    """Format `bound` to two digits, rounded up so that the text is a bound too."""
    return f"{float(Context(prec=2, rounding=ROUND_UP).create_decimal(bound)):.1e}"


class SubsetAverage(ModelAverage):
    """The average over every subset of the terms that `keep`, `together` and the other rules allow.

    Inclusion probabilities, means, covariances and model probabilities are exact when every model
    is enumerated. Beyond about 25 terms, an enumeration skips models of negligible probability.
    Beyond 2,048 models, intervals use the most probable and a systematic sample of the others.

    Attributes
    ----------
    method : {"enumerate", "sample"}
        Whether the models were enumerated or sampled.
    n_models : int
        The number of models evaluated by the enumeration, or recorded by the sampler.
    error_bound : float
        A proven upper bound on the total probability of the skipped models, and so on the error
        that skipping causes in any inclusion probability. It is 0 if no model was skipped, and NaN
        if the models were sampled.
    converged : bool
        False if the sampler ended with a Monte Carlo error above `tol`, as at `max_steps`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
    >>> average = model.model_average()
    >>> average.method, average.n_models
    ('enumerate', 8)
    >>> average.top_models(1).index[0]
    'STACKLOSS ~ AIRFLOW + WATERTEMP'
    """

    def __init__(
        self,
        search: Search,
        search_result: SearchResult,
        model_prior: Any,
        tol: float,
        build_result: ResultBuilder,
        specification: Specification,
        inputs: SubsetInputs,
        repeat: Callable[..., ModelAverage],
    ) -> None:
        self._repeat = repeat
        self._full_model = specification
        self._inputs = inputs
        self._search = search
        self._layout = layout = search.layout
        assert search_result.groups == layout.groups
        self._search_result = search_result
        self._model_prior = model_prior
        self._tol = tol
        self._build_result = build_result
        self._names = layout.design.names
        self._term_columns = layout.design.terms
        self._group_indices = [layout.group_indices[term] for term in layout.reported_terms]
        self.method = search_result.method
        self.n_models = search_result.model_count
        self.error_bound = search_result.error_bound
        self.converged = search_result.converged
        if layout.space.max_columns < layout.space.widths.sum():
            # With more candidates than rows, only the search can show that some subset fits exactly.
            structure = search.bound_structures[0].structure
            best = layout.build_specification(search_result.top_models[0], structure)
            best.design.validate_estimable()

    @property
    def _specifications(self) -> Sequence[Specification]:
        return [self._full_model]

    @property
    def _optional_mask(self) -> Array:
        return np.array(self._group_indices) >= 0

    def _replace_priors(self, models: Sequence[Specification] | None, model_prior: Any) -> Any:
        (model,) = models or self._specifications
        return self._repeat(model, self._build_result, model_prior=model_prior)

    def _expand_to_terms(self, group_values: Array, required_value: Any) -> Array:
        """Map the last axis from groups to terms. A required term's index, -1, selects the padding."""
        padding = [(0, 0)] * (group_values.ndim - 1) + [(0, 1)]
        padded = np.pad(group_values, padding, constant_values=required_value)
        return padded[..., self._group_indices]

    @cached_property
    def _inclusion(self) -> Inclusion:
        log_odds = self._expand_to_terms(self._search_result.log_odds, np.inf)
        mcse = self._expand_to_terms(self._search_result.mcse, 0)
        sizes = self._search_result.size_probabilities
        return Inclusion(self._layout.reported_terms, log_odds, mcse, sizes)

    @cached_property
    def _prior_inclusion(self) -> tuple[Array, Array]:
        summary = self._search.prior_summary
        return self._expand_to_terms(summary.log_odds, np.inf), summary.size_probabilities

    @cached_property
    def _pair_probabilities(self) -> Array:
        pairs = self._search.compute_pair_probabilities(self._search_result)
        assert pairs is not None
        # The appended row and column are those of a required term.
        marginals = np.append(pairs.diagonal(), 1.0)
        padded = np.block([[pairs, marginals[:-1, None]], [marginals]])
        return padded[np.ix_(self._group_indices, self._group_indices)]

    def _find_top_models(self, count: int) -> TopModels:
        layout = self._layout
        models, log_probabilities = self._search.find_top_models(self._search_result, count)
        labels = [layout.format_model(model) for model in models]
        included = self._expand_to_terms(models, True)
        log_evidences = log_probabilities - layout.space.compute_log_prior(models)
        return TopModels(labels, included, log_probabilities, log_evidences - log_evidences[0])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        result = self._search_result
        mean = self._posterior.mean if result.mean is None else result.mean
        covariance = (
            self._posterior.covariance if result.covariance is None else result.covariance
        ).copy()
        variances = np.maximum(covariance.diagonal(), 0)
        np.fill_diagonal(covariance, np.where(result.has_infinite_variance, np.inf, variances))
        return mean, covariance

    @cached_property
    def _coefficient_inclusion(self) -> Array:
        return self._search.compute_nonzero_probabilities(self._search_result)

    @cached_property
    def _posterior(self) -> Posterior:
        parts = self._search.build_average_nodes(self._search_result)
        return Posterior(parts, [range(len(self._names))] * len(parts), len(self._names))

    @cached_property
    def _joint_posterior(self) -> SubsetPosterior:
        return SubsetPosterior(self._collect_coefficients(), self._search, self._search_result)

    @property
    def _reference_model(self) -> Specification:
        return self._full_model

    def _select_prediction_nodes(self, using: str) -> Sequence[NodePosterior]:
        """Shift the sample of models onto the exact mean, so that X @ params is the prediction."""
        parts = super()._select_prediction_nodes(using)
        if using != "average":
            return parts
        shift = self._moments[0] - self._posterior.mean
        return [
            replace(part, mixture=replace(part.mixture, offset=part.mixture.offset + shift))
            for part in parts
        ]

    @property
    def interval_probability(self) -> float:
        """The total probability of the models that enter intervals exactly, not through a sample."""
        return min(self._search_result.exact_probability, 1.0)

    @property
    def structure_probabilities(self) -> pd.Series:
        """The posterior probability of each error structure."""
        labels = [bound_errors.structure.label for bound_errors in self._search.bound_structures]
        labels = [
            label if labels.count(label) == 1 else f"{label} ({number})"
            for number, label in enumerate(labels, 1)
        ]
        return pd.Series(
            self._search_result.structure_probabilities.copy(), labels, name="probability"
        )

    def _select_model(self, criterion: str) -> Array:
        """Return the "best" or the "median" model, as a mask over the groups."""
        if criterion == "best":
            return self._search_result.top_models[0]
        median = self._search_result.log_odds >= 0
        space = self._layout.space
        if not space.is_valid(median[None])[0]:
            raise UndefinedResultError(
                "The median model (inclusion probability >= 0.5) exceeds "
                f"max_size={space.max_groups} or has too many columns for "
                f"nobs={self._layout.design.nobs}. Use best_model()."
            )
        return median

    def _build_scored_model(self) -> tuple[str, ScoredModel]:
        full_model = self._full_model
        models = [full_model]
        if self._search.bound_structures[0] is not self._inputs.bound_errors:  # they are from `cov`
            models = [
                replace(full_model, bound_errors=errors) for errors in self._search.bound_structures
            ]

        def refit(select_rows: Callable[[Specification], Specification]) -> Sequence[NodePosterior]:
            training = select_rows(full_model)
            average = self._repeat(training, self._build_result, model_prior=self._model_prior)
            return average._select_prediction_nodes("average")

        get_parts = partial(self._select_prediction_nodes, "average")
        return "average over subsets", ScoredModel(models, [], get_parts, refit)

    def best_model(self) -> Any:
        included = self._select_model("best")
        return self._build_result(self._search.build_specification(self._search_result, included))

    def median_model(self) -> Any:
        included = self._select_model("median")
        return self._build_result(self._search.build_specification(self._search_result, included))

    def _compute_full_model_pvalues(self) -> Array:
        design, terms = self._layout.design, self._layout.reported_terms
        if design.nobs <= design.column_count + design.absorbed_rank or self._layout.has_aliasing:
            return np.full(len(terms), np.nan)
        best_index = int(self._search_result.structure_probabilities.argmax())
        bound_errors = self._search.bound_structures[best_index]
        full_model = self._full_model
        if bound_errors is not self._inputs.bound_errors:  # it is from `cov`
            full_model = Specification(bound_errors, full_model.prior)
        return compute_term_pvalues(full_model, terms)

    @cached_property
    def _untestable_causes(self) -> dict[str, str]:
        return self._full_model.likelihood.find_untestable_causes(self._full_model)

    def _build_facts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        design, sizes = self._layout.design, self._search_result.size_probabilities
        left = {
            "Dep. Variable": design.response,
            "No. Observations": design.nobs,
            "Rows dropped": design.dropped_count,
            "Mean model size": f"{sizes @ np.arange(len(sizes)):.2f}",
        }
        count = f"{self.n_models:,}"
        prior_row = {"Model prior": repr(self._model_prior)}
        if self.error_bound > 0:
            right = {"Method": "bounded enumeration", "Models evaluated": count, **prior_row}
            return left, right | {"Error bound": _format_bound(self.error_bound)}
        if self.method == "enumerate":
            return left, {"Method": self._search.enumeration_label, "Models": count, **prior_row}
        right = {"Method": "sampled", "Models recorded": count, **prior_row}
        suffix = "" if self.converged else " (over tol)"
        return left, right | {"Largest MC error": f"{self._search_result.mcse.max():.4f}{suffix}"}

    def _build_extra_tables(self) -> list[Table]:
        frame = self.structure_probabilities.to_frame()
        if len(frame) == 1:
            return []
        if self.method == "sample":
            frame["MC error"] = self._search_result.structure_mcse
        columns = {name: (name, numbers.format_probability) for name in frame.columns}
        return [Table.from_frame(frame, columns, "Error structures")]

    def _build_interval_note(self) -> str:
        if self.method == "sample":
            return "Intervals rest on a sample of the models visited, which stands for all of them."
        if self.interval_probability > 1 - INTERVAL_NOTE_THRESHOLD:
            return ""
        return (
            "Intervals and sign probabilities rest on models that hold "
            f"{self.interval_probability:.2%} of the probability, and an even sample that "
            "stands for the rest."
        )

    def _build_prediction_notes(self) -> list[str]:
        model_note = "From an average, they include the uncertainty about the model."
        return [model_note, self._build_interval_note()]

    def _build_prior_notes(self) -> list[str]:
        """Describe the priors of the coefficients and of the error parameters."""
        layout, prior = self._layout, self._search.prior
        flat_names = ["the intercept"] if layout.flat_count else []
        if prior.flat_part == "shared":
            flat_names = list(layout.required_terms)
        if layout.design.absorbed_rank:
            flat_names.append("the absorbed effects")
        if prior.flat_part != "nothing" and layout.likelihood.has_sigma:
            flat_names.append("log sigma")
        notes = [f"Prior: {prior.describe()}."]
        notes.append(f"Flat in every model: {', '.join(flat_names) or 'nothing'}.")
        for bound_errors in self._search.bound_structures:
            if bound_errors.parameters:
                notes.append(f"{bound_errors.structure.label} prior: {bound_errors.prior_note}.")
        return notes

    def _build_substitute_note(self) -> str:
        """Name the terms whose inclusion rests on what they explain of a wide control's effects."""
        wide_terms = self._layout.list_wide_controls(self._select_model("best"))
        if not wide_terms:
            return ""
        own_log_bfs = self.best_model().anova().log_bayes_factors.drop(wide_terms)
        excess = (self.log_inclusion_bf - own_log_bfs)[
            own_log_bfs.index.intersection(self._layout.reported_terms)
        ]
        terms = excess.index[
            (excess > MIN_NOTED_LOG_BF) & (own_log_bfs[excess.index] < MIN_NOTED_LOG_BF)
        ]
        if terms.empty:
            return ""
        figures = [
            f"{term} has BF10 = {numbers.format_from_log(own_log_bfs[term])}" for term in terms
        ]
        return (
            f"In the best model, with every other term flat, {' and '.join(figures)}. The inclusion "
            f"Bayes factor is larger because it also credits explaining the effects of "
            f"{', '.join(wide_terms)}, as random effects would. For fixed effects, pass "
            f"keep={wide_terms}."
        )

    def _build_space_notes(self) -> list[str]:
        """Describe the rules that exclude some subsets."""
        groups = self._layout.groups
        notes = build_prerequisite_notes(self._layout)
        notes += [f"{' and '.join(group)} enter together." for group in groups if len(group) > 1]
        return notes + build_size_notes(self._layout)

    def _build_notes(self) -> list[str]:
        notes = []
        if not self.converged:
            notes.append(
                "NOT CONVERGED: the sampler ended with a Monte Carlo error of "
                f"{self._search_result.mcse.max():.4f}, above tol={self._tol:g}. "
                f"{self._search.convergence_remedy}"
            )
        if self.error_bound > 0:
            notes.append(
                "The enumeration skipped models whose total probability is proven to be at most "
                f"{_format_bound(self.error_bound)}, which bounds the error of every inclusion "
                "probability. The inclusion Bayes factor of a term that is nearly certain or very "
                "improbable is approximate."
            )
        notes += [*self._build_prior_notes(), *self._inputs.notes, *self._search.notes]
        notes += build_scale_notes(self._full_model)
        notes.append(self._build_substitute_note())
        if error := self._search_result.integration_error:
            notes.append(
                f"The error from integrating over the error parameters is about {error:.0e} or "
                "less."
            )
        notes += self._build_space_notes()
        if self.method == "sample" and self._search.is_ill_conditioned:
            notes.append(
                "Some columns are nearly aliased. The sampler treats any within 1e-5 of the "
                "others' span as aliased; enumeration does not."
            )
        if np.isnan(self._search.prior_summary.log_total):
            notes.append(
                "The prior inclusion probabilities are themselves sampled, with a Monte Carlo error "
                f"of at most {self._search.prior_summary.max_mcse:.4f}."
            )
        notes.append(self._build_interval_note())
        return notes + build_sample_notes(self._layout.design, False)
