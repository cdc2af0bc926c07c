"""The model class for binary outcomes and counts."""

import sys
from dataclasses import replace
from typing import Any

from ..data.dataset import Dataset
from ..data.formulas.formula import Formula, get_caller_scope
from ..error_structures.base import BoundErrorStructure
from ..glm.comparison_prior import get_response
from ..glm.likelihood import GLMLikelihood, build_glm_likelihood
from ..inference.specification import Specification
from ..priors.base import Prior
from ..results.glm import BayesianGLMResults
from .glm_arguments import adapt_endog, adapt_formula, build_response, validate_glm_roles
from .model import Model
lazy from .glm_from_statsmodels import read_glm_specification, validate_same_glm_estimates


class BayesianGLM(Model):
    """Regression for a binary outcome or a count: logit, probit, Poisson or negative binomial.

    The estimates are finite even if a regressor separates the outcomes, and a Poisson fit allows
    for overdispersion.

    Parameters
    ----------
    formula : str or array_like
        A formula, or the response if `data` holds the regressors. A binomial response is 0 or 1,
        boolean, a column of two levels whose second counts as 1, or "successes + failures".
    data : DataFrame or array_like
        The table that the formula reads, or the regressors.
    family : statsmodels family or str
        `Binomial()` with the logit or probit link, `Poisson()` or `NegativeBinomial()`, or the
        name "logit", "probit", "poisson" or "negative binomial". The negative binomial's alpha is
        estimated, unless it is set to a value other than statsmodels' default of 1.
    offset : str or array_like, optional
        A column that is added to the linear predictor.
    exposure : str or array_like, optional
        For counts, a positive column whose logarithm is added to the linear predictor.
    trials : str or array_like, optional
        For a binomial family, each row's number of trials. The response is then its successes.
    prior : Reference, optional
        `Reference(ZellnerSiow(scale))` changes the scale of the tested coefficients' prior.
    subset : array_like, optional
        A boolean mask, or the labels of the rows to use.
    time : str or array_like, optional
        The period of each row, for `lag` and `diff`.
    freq : str or float, optional
        The length of one period, if the times leave it in doubt.
    entity : str or array_like, optional
        The entity of each row, in a panel.
    missing : {"drop", "raise"}, default "drop"
        Whether to drop and report the rows with missing values, or to raise ValueError.
    seed : int, default 0
        Selects the Sobol points of any importance sampling.
    endog, exog : array_like, optional
        The names that statsmodels has for `formula` and `data` as arrays.
    **unsupported
        `weights` and `absorb` raise ValueError, which names what to use instead.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> import statsmodels.api as sm
    >>> data = sm.datasets.spector.load_pandas().data
    >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family=sm.families.Binomial()).fit()
    >>> round(res.bayes_factor("TUCE = 0").bf01, 1)
    4.4
    """

    def __init__(
        self,
        formula: Any = None,
        data: Any = None,
        *,
        family: Any,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        prior: Prior | None = None,
        subset: Any = None,
        time: Any = None,
        freq: Any = None,
        entity: Any = None,
        missing: str = "drop",
        seed: int = 0,
        endog: Any = None,
        exog: Any = None,
        **unsupported: Any,
    ) -> None:
        formula = self._capture_formula(endog if formula is None else formula, sys._getframe(1))
        data = exog if data is None else data
        validate_glm_roles(unsupported)
        response = build_response(family, offset, exposure, trials, seed)
        roles = {"subset": subset, "time": time, "freq": freq, "entity": entity, "missing": missing}
        if isinstance(formula, Formula):
            formula, response = adapt_formula(formula, Dataset(data, True, **roles), response)
        else:
            formula, response = adapt_endog(formula, response)
        self._initialize(formula, data, prior, response, response=None, **roles)

    def _bind_specification(self, bound_errors: BoundErrorStructure, prior: Prior) -> None:
        likelihood = build_glm_likelihood(bound_errors, prior)
        self._specification = Specification(bound_errors, prior, likelihood=likelihood)

    @classmethod
    def from_results(cls, fit: Any, *, prior: Prior | None = None) -> BayesianGLM:
        """Create the model of a fitted statsmodels GLM, Logit, Probit, Poisson or NegativeBinomial.

        Parameters
        ----------
        fit : statsmodels result
            Its rows, columns, family, offset and exposure are used.
        prior : Reference, optional
            As in the constructor.

        Returns
        -------
        BayesianGLM
            The model, whose `fit` has the same classical estimates.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> import statsmodels.api as sm
        >>> data = sm.datasets.spector.load_pandas().data
        >>> fit = sm.Logit.from_formula("GRADE ~ GPA", data).fit(disp=0)
        >>> smb.BayesianGLM.from_results(fit).family
        'logit'
        """
        model = cls._from_specification(read_glm_specification(fit, prior, get_caller_scope(1)))
        validate_same_glm_estimates(model._specification, fit)
        return model

    @property
    def family(self) -> str:
        """The name of the family: "logit", "probit", "poisson" or "negative binomial"."""
        return get_response(self._specification).structure.name

    def _build_likelihood(self, scale: Any, cov_type: str) -> GLMLikelihood:
        return build_glm_likelihood(self._specification.bound_errors, self.prior, scale, cov_type)

    def fit(self, scale: Any = None, cov_type: str = "nonrobust") -> BayesianGLMResults:
        """Compute the posterior.

        Parameters
        ----------
        scale : {None, 1}, optional
            By default a Poisson likelihood is divided by the counts' dispersion. With 1 it is the
            plain one, which can be compared with a negative binomial fit.
        cov_type : {"nonrobust"}
            Any other value raises ValueError.

        Returns
        -------
        BayesianGLMResults
            The posterior, beside the maximum-likelihood fit.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import cpunish
        >>> model = smb.BayesianGLM("EXECUTIONS ~ SOUTH", cpunish.load_pandas().data, family="poisson")
        >>> model.fit(scale=1).scale
        1.0
        """
        likelihood = self._build_likelihood(scale, cov_type)
        return BayesianGLMResults(self, replace(self._specification, likelihood=likelihood))

    def fit_constrained(
        self, hypothesis: Any, scale: Any = None, cov_type: str = "nonrobust"
    ) -> BayesianGLMResults:
        """Compute the posterior under linear equalities or inequalities on the coefficients.

        Parameters
        ----------
        hypothesis : str or (R, q)
            The constraints, such as "a = b" or "a > 0".
        scale, cov_type : optional
            As in `fit`.

        Returns
        -------
        BayesianGLMResults
            The constrained posterior.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> model = smb.BayesianGLM("GRADE ~ GPA + PSI", spector.load_pandas().data, family="logit")
        >>> model.fit_constrained("GPA = PSI").df_model
        1
        """
        specification = self._build_constrained_specification(hypothesis)
        likelihood = self._build_likelihood(scale, cov_type)
        return BayesianGLMResults(self, replace(specification, likelihood=likelihood))
