"""The result of `prob`: the posterior probability of some relations."""

from typing import Any

import numpy as np

from ..comparison.combinations import compute_log_probability
from ..comparison.event_probability import estimate_probability
from ..comparison.joint_posterior import FitPosterior, JointPosterior
from ..hypotheses.expression import Operation, Relation
from ..hypotheses.hypothesis import Hypothesis
from ..inference.model_set import fit_posterior


class Probability(float):
    """A posterior probability: a float that also has its logarithm and its numerical error.

    Attributes
    ----------
    log : float
        The natural logarithm, which stays finite where the probability underflows to 0.
    error : float
        The estimated absolute error of the probability.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> round(results.prob("WATERTEMP > AIRFLOW"), 2)
    0.9
    """

    log: float
    error: float


def _build_probability(log_probability: float, error: float) -> Probability:
    probability = Probability(np.exp(log_probability))
    probability.log = log_probability
    probability.error = error
    return probability


def compute_joint_probability(posterior: JointPosterior, hypothesis: Any) -> Probability:
    """Return the posterior probability that all the relations of `hypothesis` hold."""
    relations = posterior.namespace.parse_relations(hypothesis)
    return _build_probability(*estimate_probability(posterior, relations, str(hypothesis)))


def compute_conditional_probability(posterior: FitPosterior, hypothesis: Any) -> Probability:
    """Return the posterior probability of the inequalities in `hypothesis`, given its equalities."""
    namespace, specification = posterior.namespace, posterior.specification
    relations = namespace.parse_relations(hypothesis)
    if not any(isinstance(relation.difference, Operation) for relation in relations):
        parsed = namespace.parse_hypothesis(hypothesis)
        log, relative_error = compute_log_probability(specification, posterior.fit, parsed)
        return _build_probability(log, relative_error * float(np.exp(log)))
    inequalities: list[Relation] = []
    equalities = []
    for relation in relations:
        if relation.sign:
            inequalities.append(relation)
        elif isinstance(relation.difference, Operation):
            raise ValueError(
                f"hypothesis={hypothesis!r} has a nonlinear equality, which has probability zero "
                "under a continuous posterior. Write it with < or >, or use contrast."
            )
        else:
            equalities.append(relation.difference)
    if equalities:
        system = np.vstack(equalities)
        condition = Hypothesis.from_constraints(str(hypothesis), system[:, :-1], -system[:, -1])
        specification = specification.add_hypothesis(condition).detach_parent()
        posterior = FitPosterior(specification, fit_posterior(specification))
    return _build_probability(*estimate_probability(posterior, inequalities, str(hypothesis)))
