"""The prior of stochastic search variable selection."""

from dataclasses import dataclass

from ..exceptions import UndefinedResultError
from ..validation import validate_number
from .base import BoundPrior, Prior, PriorContext, ScaleFamilies
from .bound_g_prior import BoundGPrior


@dataclass(frozen=True)
class SSVS(Prior):
    """George and McCulloch's (1993) mixture of two normals, for `model_average()`.

    The intercept, the terms in `keep` and log sigma are flat. A fit under this prior shows the flat
    posterior, whose standard errors set the prior's scale.

    Parameters
    ----------
    spike : float
        The prior standard deviation of an excluded coefficient, as a multiple of its
        least-squares standard error in the full model.
    slab : float
        The prior standard deviation of an included coefficient, in the same units.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data, prior=smb.SSVS())
    >>> model.model_average().inclusion.idxmax()
    'AIRFLOW'
    """

    spike: float = 0.1
    slab: float = 10.0
    flat_part = "shared"
    subset_algorithm = "ssvs"

    def __post_init__(self) -> None:
        validate_number("slab", self.slab, above=validate_number("spike", self.spike))

    def bind(self, context: PriorContext) -> BoundPrior:
        if context.column_count:
            raise UndefinedResultError(
                "SSVS puts no mass on a coefficient being exactly zero, so it has no Bayes factor "
                "for a restriction. Use model_average() over subsets, or another prior."
            )
        return BoundGPrior.build_flat(context.space)

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return {"SSVS": lambda scale: SSVS(self.spike * scale, self.slab * scale)}

    def describe(self) -> str:
        return f"{self!r} in model_average(), and flat otherwise"
