"""The default prior."""

from dataclasses import dataclass, field, replace
from typing import cast

from .base import BoundPrior, Prior, PriorContext, ScaleFamilies
from .g_priors import GFamily, PerTermZellnerSiow, SparseZellnerSiow

# With fewer rows per term, the model prior would fill the models beside pivots with null terms.
MIN_ROWS_PER_TERM = 20


@dataclass(frozen=True)
class Reference(Prior):
    """Flat for estimation, so that estimates equal OLS or GLS and the HPD test is the F test.

    In a comparison, what all the models share stays flat and the rest gets `alternative`
    (Osiewalski and Steel 1993, equations 5.3, 3.10 and 5.10). Among more models than one nested
    pair, a term that is beyond doubt or has 5 or more columns is tested alone and is then flat, so
    that it cannot hide the others. The prior then depends on the data through those terms.

    Parameters
    ----------
    alternative : GFamily, optional
        The prior on what is tested, such as `ZellnerSiow` or `HyperG`. The default is Zellner-Siow
        with scale² = terms/columns.
    has_pivots : bool
        If False, all that is tested shares one g, and the prior does not depend on the response.
        A strong term then hides the evidence for weaker ones.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.Reference(alternative=smb.ZellnerSiow(0.35))
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=prior).fit()
    >>> print(f"{results.log_bayes_factors['AIRFLOW']:.1f}")
    14.4
    """

    alternative: GFamily | None = None
    has_pivots: bool = field(default=True, kw_only=True)
    flat_part = "shared"
    is_conjugate = True

    def __post_init__(self) -> None:
        if self.alternative is not None and not isinstance(self.alternative, GFamily):
            raise ValueError(
                "alternative must be ZellnerSiow(), GPrior(), HyperG(), HyperGN(), RobustG() or "
                f"another GFamily, not {self.alternative!r}."
            )
        if not isinstance(self.has_pivots, bool):
            raise ValueError(f"has_pivots must be True or False, not {self.has_pivots!r}.")

    @property
    def mixing(self) -> GFamily:
        """The prior on what is tested."""
        return self.alternative or PerTermZellnerSiow()

    def to_sparse(self, nobs: int) -> Prior:
        if self.alternative is not None:
            return self
        term_limit = max(nobs / MIN_ROWS_PER_TERM, 1.0)
        return Reference(SparseZellnerSiow(term_limit=term_limit))

    def bind(self, context: PriorContext) -> BoundPrior:
        return self.mixing.bind(context)

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return self.mixing.build_scale_families(nobs)

    def adopt_variant(self, variant: Prior) -> Prior:
        return replace(self, alternative=cast(GFamily, variant))

    def list_alternatives(self) -> list[Prior]:
        return self.mixing.list_alternatives()

    def describe(self) -> str:
        tested = repr(self.alternative) if self.alternative else "Zellner-Siow, scaled per term,"
        suffix = "" if self.has_pivots else ", with one g"
        return f"Reference: flat for estimation; {tested} on what is tested{suffix}"
