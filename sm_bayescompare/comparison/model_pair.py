"""The two hypotheses of a Bayes factor, and the classical test between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .. import validation
from ..classical import matching
from ..data.formulas.formula import Formula
from ..hypotheses.hypothesis import Hypothesis, build_complement
from ..inference.classical_fit import ClassicalTest
from ..inference.model_set import ModelSet
from ..inference.pivoted_set import build_model_set
from ..inference.specification import Specification
from .rivals import align_likelihoods, build_distinct_labels, build_rivals, find_specification
lazy from .fixed_effects_rival import validate_absorbed_rival


@dataclass(frozen=True, eq=False)
class ModelPair:
    """The two specifications of a Bayes factor: BF10 is the evidence of `h1` over that of `h0`."""

    h1: Specification
    h0: Specification
    labels: tuple[str, str]
    hypothesis: Hypothesis | None = None  # set if the pair tests a hypothesis on one fitted model
    stated_test: ClassicalTest | None = None  # overrides the choice of `classical_test`

    @classmethod
    def from_argument(
        cls, specification: Specification, other: Any, against: str | None = None
    ) -> ModelPair:
        """Return the pair that `bayes_factor(other, against=against)` compares."""
        validation.validate_choice("against", against, (None, "complement", "null", "full"))
        hypothesis = None
        if not isinstance(other, Formula) and find_specification(other) is None:
            hypothesis = specification.bound_errors.namespace.parse_hypothesis(other)
            if hypothesis.has_inequalities:
                return cls._from_inequalities(specification, hypothesis, against or "complement")
        if against is not None:
            raise ValueError(
                f"against= applies only to inequalities, such as 'a > 0'. Omit {against=}."
            )
        if hypothesis is not None:
            h0 = specification.add_hypothesis(hypothesis)
            return cls(specification, h0, (specification.label, hypothesis.text), hypothesis)
        h1, h0 = align_likelihoods(build_rivals(specification, [other]))
        if h1.design.absorbed_rank != h0.design.absorbed_rank:
            validate_absorbed_rival(h1, h0)
        h1_label, h0_label = build_distinct_labels([h1, h0])
        return cls(h1, h0, (h1_label, h0_label))

    @classmethod
    def _from_inequalities(
        cls, specification: Specification, hypothesis: Hypothesis, against: str
    ) -> ModelPair:
        if against == "null":
            boundary = hypothesis.build_boundary()
            h0 = specification.add_hypothesis(boundary)
            label = ", ".join(
                # Adding 0 turns -0.0 into 0.0.
                f"{specification.bound_errors.namespace.format_combination(row)} = {value + 0:g}"
                for row, value in zip(boundary.rows, boundary.values)
            )
        elif against == "full" or len(hypothesis.rows):
            # Equalities have probability 0, so their complement is the full model.
            h0, label = specification, specification.label
        else:
            complement = build_complement([hypothesis], f"not ({hypothesis.text})")
            assert complement
            h0, label = specification.add_hypothesis(complement), complement.text
        h1 = specification.add_hypothesis(hypothesis)
        return cls(h1, h0, (hypothesis.text, label), hypothesis)

    @property
    def has_inequalities(self) -> bool:
        return self.h1.restriction.has_inequalities or self.h0.restriction.has_inequalities

    @property
    def has_error_parameters(self) -> bool:
        return bool(self.h1.bound_errors.parameters or self.h0.bound_errors.parameters)

    @property
    def method_label(self) -> str:
        """How the Bayes factor is obtained, for a summary."""
        model = self.h1 if self.h0.likelihood.is_normal else self.h0
        return model.likelihood.method_label

    @cached_property
    def model_set(self) -> ModelSet:
        return build_model_set([self.h1, self.h0])

    @property
    def log_bf10(self) -> float:
        log_h1, log_h0 = self.model_set.log_evidences
        return float(log_h1 - log_h0)

    @cached_property
    def classical_test(self) -> ClassicalTest:
        """The classical test that corresponds to the Bayes factor."""
        if self.stated_test:
            return self.stated_test
        if self.hypothesis is not None:
            return matching.test_hypothesis(self.h1.base, self.hypothesis)
        return matching.test_model_pair(self.h1, self.h0)

    def map_models(self, function: Callable[[Specification], Specification]) -> ModelPair:
        """Apply `function` once to each fitted model, and impose the same hypotheses again."""
        mapped = {base: function(base) for base in {self.h1.base, self.h0.base}}

        def map_model(model: Specification) -> Specification:
            base = mapped[model.base]
            if model.parent is None:
                return base
            return replace(base, hypotheses=model.hypotheses, parent=base)

        return replace(self, h1=map_model(self.h1), h0=map_model(self.h0), stated_test=None)
