"""The average of listed models."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..averaging.inclusion import Inclusion, TopModels
from ..averaging.listed import WeightedModelSet
from ..comparison.average_posterior import ListedPosterior
from ..data.joining import find_transforms, have_same_response
from ..exceptions import UndefinedResultError
from ..inference.likelihood import Likelihood
from ..inference.posterior import NodePosterior, Posterior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..priors.model_priors import ModelPrior
from .average import ModelAverage
from .notes import build_sample_notes
from .response_table import build_scale_notes
lazy from ..prediction.predictive import Predictive
lazy from ..prediction.transformed import TransformedPredictive
lazy from ..scoring.models import ScoredModel


def build_model_set_facts(models: WeightedModelSet) -> tuple[dict[str, Any], dict[str, Any]]:
    """Build the left and right halves of the table at the top of a summary."""
    design = models.specifications[0].design
    prior = repr(models.model_prior) if isinstance(models.model_prior, ModelPrior) else "as given"
    left = {"Dep. Variable": models.model_set.response_scales.name, "No. Observations": design.nobs}
    return left, {"Models": len(models.labels), "Model prior": prior}


def build_model_set_notes(models: WeightedModelSet) -> list[str]:
    """Build the notes on the prior, the sample and the numerical error."""
    first = models.specifications[0]
    sample_notes = build_sample_notes(
        first.design,
        bool(first.bound_errors.covariance_errors.parameters) and first.likelihood.has_sigma,
    )
    notes = models.model_set.build_notes() + sample_notes
    if error := models.model_set.numerical_error:
        notes.append(f"The numerical error of a log Bayes factor is about {error:.1e} or less.")
    return notes


class PooledAverage(ModelAverage):
    """The mixture of listed models' posteriors, each under the prior of their comparison.

    The weights are the posterior model probabilities (Osiewalski and Steel 1993, equations 4.1
    and 4.2). `Comparison.average` returns one, as does `model_average` with other models.

    Attributes
    ----------
    probabilities : Series
        The posterior probability of each model.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.model_average(["STACKLOSS ~ AIRFLOW"]).probabilities.idxmax()
    'STACKLOSS ~ AIRFLOW + WATERTEMP'
    """

    def __init__(self, models: WeightedModelSet) -> None:
        self._models = models
        self._model_prior = models.model_prior
        self._numerical_error = models.model_set.numerical_error
        self._ranking = models.ranking
        self._scales = models.model_set.response_scales
        self._has_coefficients = self._scales.has_common_units
        self._names, model_columns = models.align_columns()
        self._term_columns = {
            term: [union_indices[index] for index in indices]
            for specification, union_indices in zip(models.specifications, model_columns)
            for term, indices in specification.design.terms.items()
        }

    @property
    def probabilities(self) -> pd.Series:
        """The posterior probability of each model, indexed by label."""
        models = self._models
        return pd.Series(np.exp(models.log_posterior), models.labels, name="probability")

    @property
    def _specifications(self) -> Sequence[Specification]:
        return self._models.specifications

    @property
    def _optional_mask(self) -> Array:
        return self._models.optional_mask

    def _replace_priors(self, models: Sequence[Specification] | None, model_prior: Any) -> Any:
        return PooledAverage(self._models.replace_priors(models, model_prior))

    @cached_property
    def _pooled_posterior(self) -> Posterior:
        return self._models.pool_posteriors()

    @property
    def _posterior(self) -> Posterior:
        if not self._has_coefficients:
            raise UndefinedResultError(self._describe_scales())
        return self._pooled_posterior

    @cached_property
    def _joint_posterior(self) -> ListedPosterior:
        return ListedPosterior(self._collect_coefficients(), self._models)

    @property
    def _reference_model(self) -> Specification:
        design = self._pooled_posterior.parts[0].bound_errors.design
        return next(model for model in self._models.specifications if model.design is design)

    @property
    def _likelihood(self) -> Likelihood:
        return self._models.specifications[0].likelihood  # which needs no posterior

    def _get_response_values(self) -> Array:
        if not self._scales.is_mixed:
            return super()._get_response_values()
        design = self._reference_model.design
        designs = (model.design for model in self._models.specifications)
        other = next(other for other in designs if not have_same_response(design, other))
        return find_transforms(design, other)[0].values

    def _describe_scales(self) -> str:
        if self._scales.has_mixed_links:
            return (
                "Logit and probit coefficients are on different scales, so they are not averaged. Use "
                "best_model() for coefficients, and get_margeff(), predict() or get_prediction()."
            )
        return (
            f"The models transform {self._scales.name} differently, so their coefficients are on "
            "different scales and are not averaged. Use best_model() for coefficients, and "
            f"predict() or get_prediction() for medians and quantiles of {self._scales.name}."
        )

    def _select_prediction_nodes(self, using: str) -> Sequence[NodePosterior]:
        if using == "average":
            return self._pooled_posterior.refined_parts
        return super()._select_prediction_nodes(using)

    def _transform_predictive(self, predictive: Predictive) -> TransformedPredictive | None:
        if self._has_coefficients:
            return super()._transform_predictive(predictive)
        return TransformedPredictive(predictive, self._scales.is_mixed)

    @cached_property
    def _untestable_causes(self) -> dict[str, str]:
        causes = {}
        for model, indices in zip(self._models.specifications, self._models.align_columns()[1]):
            for name, cause in model.likelihood.find_untestable_causes(model).items():
                causes[self._names[indices[model.design.names.index(name)]]] = cause
        return causes

    @cached_property
    def _inclusion(self) -> Inclusion:
        return self._models.compute_inclusion(self._models.log_posterior)

    @cached_property
    def _prior_inclusion(self) -> tuple[Array, Array]:
        inclusion = self._models.compute_inclusion(self._models.log_prior)
        return inclusion.log_odds, inclusion.sizes

    @property
    def _pair_probabilities(self) -> Array:
        return self._models.compute_pair_probabilities()

    def _find_top_models(self, count: int) -> TopModels:
        return self._models.find_top_models(count)

    def _build_scored_model(self) -> tuple[str, ScoredModel]:
        models = self._models
        # A pivot's test has read every row, so it cannot be part of a training sample's evidence.
        pairs = () if models.model_set.has_pivots else zip(models.model_set.fits, models.log_prior)
        return f"average of {len(models.labels)} models", ScoredModel(
            models.specifications,
            [(fit, log_prior) for fits, log_prior in pairs for fit in fits],
            lambda: self._pooled_posterior.parts,
            lambda select_rows: models.map_models(select_rows).pool_posteriors().parts,
            self._scales.is_mixed,
        )

    def best_model(self) -> Any:
        return self._models.build_result(self._models.specifications[self._ranking[0]])

    def median_model(self) -> Any:
        index = self._models.find_median_index()
        return self._models.build_result(self._models.specifications[index])

    def _compute_full_model_pvalues(self) -> Array:
        return self._models.compute_full_model_pvalues()

    def _build_facts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return build_model_set_facts(self._models)

    def _build_notes(self) -> list[str]:
        notes = build_model_set_notes(self._models)
        if not self._has_coefficients:
            return [*notes, self._describe_scales()]
        return notes + build_scale_notes(self._models.specifications[0])

    def _build_prediction_notes(self) -> list[str]:
        return ["They include the uncertainty about the model."]
