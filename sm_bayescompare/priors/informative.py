"""Priors in the data's units on some coefficients, with the default prior on the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import stats

from ..data.names import format_listing, list_spellings, normalize_spelling, resolve_name
from ..numerics.arrays import Array
from .base import BoundPrior, Prior, PriorContext, ScaleFamilies
from .g_priors import GFamily
from .reference import Reference
lazy from .bound_informative import BoundInformative, StatedPriors

SCALE_LABEL = "All Informative priors"
TESTED_SCALE_LABEL = "Tested Informative priors"
# Each Student t prior multiplies the size of the quadrature grid by about 20.
MAX_STUDENT_PRIORS = 3
# With more degrees of freedom, the log density is the normal's within 1e-7 up to 4 scales.
MAX_STUDENT_DF = 1e9


class Density(NamedTuple):
    """A Student t density, which is normal if `df` is infinite."""

    df: float
    location: float
    scale: float

    def __str__(self) -> str:
        arguments = f"{self.location:g}, {self.scale:g}"
        return f"t({self.df:g}, {arguments})" if self.df < np.inf else f"norm({arguments})"

    def freeze(self) -> Any:
        """Return the scipy distribution."""
        return stats.t(*self) if self.df < np.inf else stats.norm(self.location, self.scale)


def _read_density(name: str, distribution: Any) -> Density:
    """Return the validated parameters of the frozen scipy `distribution` of coefficient `name`."""
    family = getattr(getattr(distribution, "dist", None), "name", None)
    if family not in ("norm", "t", "cauchy"):
        raise ValueError(
            f"The prior of {name!r} must be scipy.stats.norm(mean, sd) or scipy.stats.t(df, "
            f"location, scale), not {f'scipy.stats.{family}' if family else repr(distribution)}. "
            "To restrict a sign, use fit_constrained()."
        )
    names = ("df", "loc", "scale")[family != "t" :]
    arguments = {"df": 1.0 if family == "cauchy" else np.inf, "loc": 0.0, "scale": 1.0}
    arguments |= dict(zip(names, distribution.args)) | distribution.kwds
    try:
        df, location, scale = (float(np.asarray(value).item()) for value in arguments.values())
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Each parameter of the prior of {name!r} must be one number, not {arguments}."
        ) from error
    if not (df >= 1 and np.isfinite(location) and 0 < scale < np.inf):
        raise ValueError(
            f"The prior of {name!r} needs df >= 1, a finite loc and a finite scale > 0, not "
            f"{arguments}. To fix a coefficient use fit_constrained(); for a flat prior omit it."
        )
    return Density(df if df <= MAX_STUDENT_DF else np.inf, location, scale)


@dataclass(frozen=True, repr=False, eq=False)
class Informative(Prior):
    """Independent normal or Student t priors, in the data's units, on the coefficients named.

    The other coefficients are flat where the compared models share them, and have `alternative`
    where they are tested, as under `Reference`. Log sigma is flat (Osiewalski and Steel 1993,
    equation 6.3). A test of a named coefficient has its prior as the alternative, and any other
    test keeps the named priors in both models. A compared model that lacks one drops its prior.

    Parameters
    ----------
    priors : mapping of str to frozen scipy distribution
        By coefficient name, `scipy.stats.norm(mean, sd)`, `scipy.stats.t(df, location, scale)`
        with df >= 1, or `scipy.stats.cauchy(location, scale)`. At most 3 may be t or Cauchy.
    alternative : GFamily, optional
        The prior on tested coefficients that are not named. The default is that of `Reference`.
    has_pivots : bool
        As in `Reference`: whether, among many models, dominant and wide terms are tested alone.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from scipy import stats
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> prior = smb.Informative({"AIRFLOW": stats.t(3, 0.5, 0.2)})
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data, prior=prior).fit()
    >>> print(f"{results.params['AIRFLOW']:.2f} {results.log_bayes_factors['AIRFLOW']:.1f}")
    0.62 7.9
    """

    priors: Mapping[str, Any]
    alternative: GFamily | None = None
    has_pivots: bool = field(default=True, kw_only=True)
    flat_part = "shared"

    def __post_init__(self) -> None:
        if not isinstance(self.priors, Mapping | pd.Series) or not len(self.priors):
            raise ValueError(
                "priors must map at least one coefficient's name to a distribution, as in "
                f"{{'educ': scipy.stats.norm(0.08, 0.02)}}, not {self.priors!r}."
            )
        object.__setattr__(self, "priors", {str(key): item for key, item in self.priors.items()})
        self._reference  # noqa: B018 - validates alternative and has_pivots
        names = [name for name, density in self._densities.items() if density.df < np.inf]
        if len(names) > MAX_STUDENT_PRIORS:
            raise ValueError(
                f"Informative takes at most {MAX_STUDENT_PRIORS} Student t priors, because each "
                f"adds a dimension to the integral, but priors has {len(names)}: "
                f"{format_listing(names)}. Use scipy.stats.norm for the others."
            )

    @cached_property
    def _densities(self) -> dict[str, Density]:
        return {name: _read_density(name, item) for name, item in self.priors.items()}

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.alternative, has_pivots=self.has_pivots)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Informative):
            return NotImplemented
        return (self._densities, self._reference) == (other._densities, other._reference)

    def __hash__(self) -> int:
        return hash((frozenset(self._densities.items()), self._reference))

    def __repr__(self) -> str:
        items = ", ".join(f"{name!r}: {density}" for name, density in self._densities.items())
        suffix = f", alternative={self.alternative!r}" if self.alternative else ""
        suffix += "" if self.has_pivots else ", has_pivots=False"
        return f"Informative({{{items}}}{suffix})"

    def describe(self) -> str:
        items = [f"{name} ~ {density}" for name, density in self._densities.items()]
        return f"Informative: {format_listing(items)}; otherwise {self._reference.describe()}"

    def _match_keys(self, names: list[str]) -> dict[int, str]:
        """Return the key in `priors` of each named coefficient, by its index in `names`."""
        keys = {normalize_spelling(key): key for key in self.priors}
        return {
            index: keys[spelling]
            for index, name in enumerate(names)
            for spelling in list_spellings(name)
            if spelling in keys
        }

    def validate_names(self, names: list[str]) -> None:
        keys: dict[str, str] = {}
        for key in self.priors:
            try:
                name = resolve_name(key, names, "coefficient")
            except ValueError as error:
                raise ValueError(f"Informative has a prior for {key!r}. {error}") from None
            if keys.setdefault(name, key) != key:
                raise ValueError(
                    f"Informative has two priors for {name!r}: {keys[name]!r} and {key!r}. "
                    "Remove one."
                )

    def find_stated_coefficients(self, names: list[str]) -> Array:
        return np.isin(np.arange(len(names)), list(self._match_keys(names)))

    def bind(self, context: PriorContext) -> BoundPrior:
        reference = self._reference
        keys = self._match_keys(context.names)
        densities = {index: self._densities[key] for index, key in keys.items()}
        if not densities:
            return reference.bind(context)
        indices = sorted(densities, key=lambda index: densities[index].df < np.inf)
        priors = StatedPriors(np.array(indices), *np.array([densities[i] for i in indices]).T)
        counts = context.term_count, context.column_count, context.candidate_count
        return BoundInformative(context, priors, reference.mixing.bind_counts(*counts))

    def _multiply_scales(self, keys: list[str], multiplier: float) -> Informative:
        densities = {key: self._densities[key] for key in keys}
        scaled = {
            key: density._replace(scale=density.scale * multiplier).freeze()
            for key, density in densities.items()
        }
        return replace(self, priors={**self.priors, **scaled})

    def _replace_alternative(self, build_alternative: Any, scale: float) -> Informative:
        return replace(self, alternative=build_alternative(scale).mixing)

    def _build_families(self, nobs: int, label: str, keys: list[str]) -> ScaleFamilies:
        """Build the families of `alternative`, and that which scales the priors of `keys`."""
        families: list[tuple[str, Any]] = [
            (name, partial(self._replace_alternative, family))
            for name, family in self._reference.build_scale_families(nobs).items()
        ]
        families.insert(-1, (label, partial(self._multiply_scales, keys)))
        return dict(families)

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        return self._build_families(nobs, SCALE_LABEL, list(self.priors))

    def build_tested_families(self, nobs: int, tested_names: list[str]) -> ScaleFamilies:
        keys = self._match_keys(tested_names)
        label = TESTED_SCALE_LABEL if keys else SCALE_LABEL
        families = self._build_families(nobs, label, list(keys.values() or self.priors))
        return families if len(keys) < len(tested_names) else {label: families[label]}
