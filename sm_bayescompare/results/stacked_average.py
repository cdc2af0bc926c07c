"""The average of listed models under stacking weights."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from ..averaging.listed import WeightedModelSet
from ..averaging.stacked import StackedModelSet
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..report import numbers
from ..report.tables import Table
from .notes import build_sample_notes
from .pooled_average import PooledAverage, build_model_set_facts


class StackedAverage(PooledAverage):
    """The mixture of listed models' own fits that has the best leave-one-out score.

    `Comparison.average("stacking")` returns one. Its `probabilities` and `inclusion` are weights
    for prediction, and not evidence, so it has no inclusion Bayes factors.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> comparison = smb.compare(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ WATERTEMP"], data=data)
    >>> comparison.average("stacking").predict(data[:1]).round().tolist()
    [37.0]
    """

    def __init__(self, models: WeightedModelSet, weights: Array) -> None:
        for model in models.specifications:
            model.likelihood.require_density("Stacking")
        fields = models.model_set, models.labels, models.model_prior, models.build_result
        super().__init__(StackedModelSet(*fields, weights=weights))

    @cached_property
    def _prior_inclusion(self) -> tuple[Array, Array]:
        inclusion = self._inclusion
        return np.full(len(inclusion.terms), np.nan), np.full(len(inclusion.sizes), np.nan)

    def _build_facts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        left, right = build_model_set_facts(self._models)
        return left, {"Models": right["Models"], "Weights": "stacking"}

    def _build_model_table(self) -> Table:
        columns = {"weight": ("probability", numbers.format_pvalue)}
        return Table.from_frame(self.probabilities.to_frame(), columns, "Stacking weights")

    def _build_notes(self) -> list[str]:
        notes = [
            "The weights maximise the mixture's leave-one-out score. They are not posterior "
            "probabilities, so use this average to predict, and not to test."
        ]
        if not self._has_coefficients:
            notes.append(self._describe_scales())
        return notes + build_sample_notes(self._models.specifications[0].design, False)

    @property
    def _specifications(self) -> NoReturn:
        raise UndefinedResultError(
            "Stacking weights use no model prior, and are not inclusion probabilities. Call "
            "sensitivity() on the comparison's average(), or compare fits under another prior."
        )

    def _build_scored_model(self) -> NoReturn:
        raise UndefinedResultError(
            "The stacking weights were chosen on these rows, so their scores would be optimistic. "
            "Score the models with the comparison's compute_loo(), or use logpdf on new data."
        )
