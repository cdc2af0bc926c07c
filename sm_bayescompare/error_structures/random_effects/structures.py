"""The public structures with random effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...data.dataset import Dataset
from ...data.design import Design
from ...data.formulas.formula import Formula, get_caller_scope
from ...data.formulas.formula_regressors import FormulaRegressors
from ...numerics.arrays import Array
from ..base import BoundErrorStructure, ErrorStructure
from ..combined import LayeredStructure
from ..groups import GroupedStructure, list_formula_inputs
from ..parameters import rescale_beta_prior
from .bound import BoundRandomEffects
from .terms import EffectFactor


@dataclass(frozen=True, eq=False)
class EffectStructure(GroupedStructure, LayeredStructure):
    """The base class of the structures that add random effects to the rest of a sum."""

    layer = 1

    def _build_factor(self, design: Design) -> EffectFactor:
        """Return the groups and the regressors of the effects."""
        return EffectFactor.from_design(self, design, None, is_weighted=False)

    def _bind_layer(
        self, parts: Sequence[EffectStructure], whole: ErrorStructure, inner: BoundErrorStructure
    ) -> BoundErrorStructure:
        return BoundRandomEffects(
            whole, [part._build_factor(inner.design) for part in parts], inner
        )

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure]:
        return rescale_beta_prior(self, scale)


@dataclass(frozen=True, eq=False)
class Equicorrelated(EffectStructure):
    """Errors in one group have correlation `rho`, and sigma² is their variance.

    Without weights this is the model of `RandomEffects(groups)`, but `predict` and `fittedvalues`
    leave out the groups' effects.

    Parameters
    ----------
    groups : str or array_like
        A column name, or the group of each row.
    prior : Beta or frozen scipy distribution, optional
        The prior of rho, truncated to [0, 1). By default it is uniform.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> cov = smb.Equicorrelated("firm")
    >>> results = smb.BayesianGLSCov("invest ~ value + capital", data, cov=cov).fit()
    >>> print(f"{results.error_params['rho']:.1f}")
    0.7
    """


@dataclass(frozen=True, eq=False)
class RandomEffects(EffectStructure):
    """An intercept, and optionally slopes, that vary by group around the formula's coefficients.

    The effects are independent and normal. Each has a parameter rho = t / (1 + t), where t is its
    variance over that of the remaining errors. Add two for nested or crossed levels.

    Parameters
    ----------
    groups : str or array_like
        A column name, or the group of each row.
    slopes : str or list of str, optional
        Terms, as in a formula, whose coefficients vary too. They are centred and standardised.
    prior : Beta or frozen scipy distribution, optional
        The prior of each rho, truncated to [0, 1). By default it is uniform.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> cov = smb.RandomEffects("firm", slopes="capital")
    >>> results = smb.BayesianGLSCov("invest ~ value + capital", data, cov=cov).fit()
    >>> results.error_params.index.tolist()
    ['rho[firm]', 'rho[firm:capital]']
    """

    slopes: Any = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.slopes, Formula):
            return
        terms = [self.slopes] if isinstance(self.slopes, str) else self.slopes
        is_list = isinstance(terms, list | tuple) and all(isinstance(term, str) for term in terms)
        if not is_list or any("~" in term for term in terms):
            raise ValueError(f"slopes must be terms such as ['x', 'np.log(z)'], not {terms!r}.")
        text = f"~ {' + '.join(terms)} + 1"
        formula = Formula.capture(text, get_caller_scope(2)) if terms else ()
        object.__setattr__(self, "slopes", formula)

    @property
    def label(self) -> str:
        if not self.slopes:
            return super().label
        return f"{super().label[:-1]}, slopes={self.slopes.text[2:-4]})"

    @property
    def column_names(self) -> tuple[str, ...]:
        return super().column_names + (list_formula_inputs(self.slopes) if self.slopes else ())

    def find_complete_rows(self, dataset: Dataset) -> Array:
        is_complete = super().find_complete_rows(dataset)
        if not self.slopes:
            return is_complete
        return is_complete & FormulaRegressors(self.slopes, dataset).find_complete_rows()

    def _build_factor(self, design: Design) -> EffectFactor:
        return EffectFactor.from_design(self, design, self.slopes or None, is_weighted=True)
