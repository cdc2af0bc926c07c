"""`get_margeff` and `get_ratios`, for generalised linear models and their averages."""

from collections.abc import Sequence

from .. import validation
from ..data.formulas.heredity import find_prerequisites
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit
from ..inference.posterior import NodePosterior
from .base import record_call
from .estimates import PosteriorResult
lazy from ..glm.draws import compute_effective_count, group_draws
lazy from ..glm.effects import compute_effects
lazy from .effects import MarginalEffects, Ratios

RATIO_NAMES = frozendict(logit="odds", log="rate")


class EffectsMixin(PosteriorResult):
    """The effects of a posterior whose coefficients are on the scale of a link."""

    def _describe_source(self) -> tuple[str, ClassicalFit | None, list[str]]:
        """Return the model's label, its classical fit if it has one, and the notes on either."""
        return "averaged over models", None, ["A coefficient is 0 in the models that omit it."]

    def _get_link_parts(self, purpose: str) -> Sequence[NodePosterior]:
        if not self._likelihood.has_link:
            raise UndefinedResultError(
                f"{purpose} is for BayesianGLM. In a linear model the effects are the coefficients, "
                "so use params or contrast."
            )
        return self._select_prediction_nodes("average")

    @record_call
    def get_margeff(self, at: str = "overall", *, dummy: bool = True) -> MarginalEffects:
        """Compute each variable's effect on the probability or on the expected count.

        The effect is a derivative, or a factor level's change from the reference level. It includes
        every interaction and power of the variable, and is computed on each posterior draw.

        Parameters
        ----------
        at : {"overall", "mean"}, default "overall"
            Whether to average the effect over the fitted rows, or to evaluate it at the means of
            their columns. Both use the rows' offsets and exposures, and count each trial.
        dummy : bool, default True
            Whether a numeric variable of 0s and 1s gets its change from 0 to 1, and not a
            derivative. In statsmodels the default is False.

        Returns
        -------
        MarginalEffects
            The posterior of each effect and, for a single fit, its maximum-likelihood estimate.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> data = spector.load_pandas().data
        >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
        >>> res.get_margeff().margeff.round(2).to_dict()
        {'GPA': 0.33, 'TUCE': 0.01, 'PSI': 0.34}
        """
        validation.validate_choice("at", at, ("overall", "mean"))
        validation.validate_choice("dummy", dummy, (True, False))
        groups = group_draws(self._get_link_parts("get_margeff"))
        label, classical, source_notes = self._describe_source()
        effects = compute_effects(groups, at == "mean", dummy, classical)
        if not effects.names:
            raise UndefinedResultError("The model has no variable, so it has no marginal effect.")
        response = groups[0].response
        quantity = "probability" if response.family.is_binary else "expected count"
        notes = [
            f"Each effect is on the {quantity}, through every term that has the variable.",
            f"From about {compute_effective_count(groups):,.0f} effective draws.",
        ]
        if response.offsets.any():
            notes.append("The effects are at the fitted offsets and exposures.")
        title = "Average marginal effects" if at == "overall" else "Marginal effects at the means"
        return MarginalEffects(title, effects, label, notes + source_notes)

    @record_call
    def get_ratios(self) -> Ratios:
        """Compute the odds ratios of a logit model, or the rate ratios of a count model.

        Each is the exponential of a coefficient. A probit model raises `UndefinedResultError`.

        Returns
        -------
        Ratios
            The posterior median and interval of each ratio and, for a single fit, its
            maximum-likelihood estimate and Wald interval.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> data = spector.load_pandas().data
        >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
        >>> res.get_ratios().summary_frame()["coef"].round(1).to_dict()["PSI"]
        10.8
        """
        responses = [group.response for group in group_draws(self._get_link_parts("get_ratios"))]
        if any(response.link_name == "probit" for response in responses):
            raise UndefinedResultError(
                "A probit model's odds ratio differs from row to row, so it is not the exponential "
                "of a coefficient. Use get_margeff(), or family='logit'."
            )
        name = RATIO_NAMES[responses[0].link_name]
        label, classical, source_notes = self._describe_source()
        notes = [
            f"A ratio multiplies the {name} for each unit of its column. That of an intercept is the "
            f"{name} where all other columns are 0."
        ]
        designs = (response.design for response in responses)
        if any(any(find_prerequisites(item.regressors.factors).values()) for item in designs):
            notes.append(
                "With an interaction or a power, a variable's ratio depends on several rows of this "
                "table. Use contrast('exp(...)') or get_margeff()."
            )
        title, marginals = f"{name.capitalize()} ratios", self._get_marginals()
        return Ratios(title, self._names, marginals, classical, label, notes + source_notes)
