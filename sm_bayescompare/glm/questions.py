"""The part of the likelihood's interface that serves the questions to a fitted model."""

import numpy as np

from ..exceptions import UndefinedResultError
from ..inference.likelihood import Likelihood
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from .comparison_prior import get_response
from .draws import group_draws
from .families import Outcomes
from .fit import GLMFit
from .problem import Problem
from .reference import LEVERAGE_TOLERANCE

# Questions that other sampled likelihoods refuse. The second set needs a full likelihood.
REFITTED_QUESTIONS = frozenset({"sensitivity()", "sequential()"})
LIKELIHOOD_QUESTIONS = frozenset({"information_criteria", "method='bic'", "A predictive score"})
# By question, the reason for refusing it and the remedy.
REFUSALS = frozendict(
    {
        "conditional()": "fixing a parameter changes the null fit that sets the prior. Use "
        "bayes_factor on fits from fit_constrained, or with family=NegativeBinomial(alpha=value).",
        "encompass": "its calibration needs estimates that are linear in a normal response. Use "
        "bayes_factor, which shows the encompassing Wald test of a non-nested formula.",
        "get_forecast": "future counts and outcomes are not simulated from their own lags. Use "
        "get_prediction on the future rows, with any earlier rows that their lags read.",
        "get_outliers": "it defines an outlier by a normal error, which the model lacks. The lowest "
        "values of compute_loo().pointwise are the least expected rows.",
        "hpd_test on alpha": "the posterior density is infinite at alpha = 0, so that value is in "
        "every region. Use error_conf_int(), or bayes_factor against a Poisson fit(scale=1).",
        "log_marginal_likelihood": "the shared coefficients' prior has an arbitrary constant. Use "
        "bayes_factor or compare, in which that cancels.",
        "residual_test": "it regresses normal errors on their lags. Add lag() of the response to "
        "the formula, and test it with bayes_factor.",
        "run_diagnostics": "its checks are on normal errors. Use bayes_factor against another "
        "link, a negative binomial fit or a formula with more terms.",
        "method='laplace'": "the default method already uses Laplace's approximation wherever it "
        "is accurate. Leave method= out.",
    }
)
DEFAULT_REFUSAL = "it is derived for the normal linear model. Leave it out."


class GLMQuestions(Likelihood):
    """The base class of `GLMLikelihood`."""

    has_link = True

    def get_link_name(self, specification: Specification) -> str:
        return get_response(specification).link_name

    def require_normal_errors(self, purpose: str, reason: str) -> None:
        if purpose in LIKELIHOOD_QUESTIONS and self.is_quasi:
            raise UndefinedResultError(
                f"{purpose} needs a likelihood, and the default Poisson fit is a quasi-likelihood. "
                "Use family='negative binomial', or fit(scale=1) if there is no overdispersion."
            )
        if purpose not in REFITTED_QUESTIONS | LIKELIHOOD_QUESTIONS:
            refusal = REFUSALS.get(purpose, DEFAULT_REFUSAL)
            raise UndefinedResultError(
                f"{purpose} is not available for BayesianGLM, because {refusal}"
            )

    def compute_deviances(
        self, specification: Specification, fit: PosteriorFit
    ) -> tuple[float, float, float]:
        """Approximate p_opt by twice the sum of h/(1 - h) over the leverages h, plus 2 for alpha."""
        assert isinstance(fit, GLMFit)
        response, space = get_response(specification), specification.restriction.space
        sample, (group,) = response.sample, group_draws([fit.nodes])
        outcomes = Outcomes(sample.counts, sample.trials, np.zeros(len(sample.counts)))
        problem = Problem(
            sample, outcomes, np.zeros(len(sample.r)), sample.r, has_alpha_prior=False
        )
        points = group.beta
        if response.family.has_free_alpha:
            points = np.column_stack([points, np.log(group.alpha)])

        def compute_deviances(points: Array) -> Array:
            return -2 * (problem.compute_values(points) + response.log_count_constant)

        (plug_in,) = compute_deviances((group.shares @ points)[None])
        mean = plug_in + specification.dimension
        if not fit.problem_integral.is_normal:
            mean = group.shares @ compute_deviances(points)
        leverages = 2 * response.fit_subspace(space.offset, space.basis).problem.outcomes.powers
        optimism = np.inf
        if leverages.max() < 1 - LEVERAGE_TOLERANCE:
            optimism = 2 * (leverages / (1 - leverages)).sum() + 2 * response.family.has_free_alpha
        return float(mean), float(plug_in), float(optimism)
