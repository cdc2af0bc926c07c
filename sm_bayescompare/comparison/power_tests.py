"""The tests of a Box-Cox fit against fixed powers, for its summary."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ..hypotheses.hypothesis import Hypothesis
from ..inference.model_set import fit_posterior
from ..inference.specification import Specification
from .model_pair import ModelPair

#: A classical statistic, its p-value, and log BF10.
type TestFigures = tuple[float, float, float]


def compute_pair_figures(model_pair: ModelPair) -> TestFigures:
    """Compute the classical test and the Bayes factor of `model_pair`."""
    test = model_pair.classical_test
    return test.statistic, test.pvalue, model_pair.log_bf10


def compute_power_tests(specification: Specification, powers: Sequence[float]) -> list[TestFigures]:
    """Test that lambda, the last parameter, equals each of `powers`."""
    errors, classical = specification.bound_errors, specification.classical
    if len(errors.parameters) > 1 or specification.hypotheses or not classical.has_test_df:
        row = np.eye(len(errors.namespace.names))[-1:]
        hypotheses = [Hypothesis.from_constraints("", row, np.array([power])) for power in powers]
        return [
            compute_pair_figures(ModelPair.from_argument(specification, hypothesis))
            for hypothesis in hypotheses
        ]
    # Each null model is then one node under the fit's own prior, and needs no integral.
    fit = fit_posterior(specification)
    factor = errors.compute_factor(np.array(powers)[:, None])
    log_bfs = fit.log_evidence - fit.bound_prior.compute_log_evidence(factor)
    statistics = np.maximum(2 * (classical.log_likelihood - classical.compute_profile(factor)), 0)
    return list(zip(statistics, special.chdtrc(1, statistics), log_bfs))
