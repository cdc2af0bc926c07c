"""The distribution of the response as a structure, and its form on one design."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np
from scipy import special
lazy from scipy import stats

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.names import format_rows, normalize_spelling
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..error_structures.iid import BoundIID
from ..error_structures.parameters import Parameter
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.factor import LazyQR
from .families import Family, Logit, NegativeBinomial, Poisson, Probit
from .problem import Sample
from .reference import Dispersion, FixedPoint, fit_fixed_point

# Beyond this, importance sampling misses its tolerance, and a summary takes minutes.
MAX_COLUMNS = 200
MAX_CACHED_ROWS = 10**6  # over all the cached fits
ROW_ARGUMENTS = ("offset", "exposure", "trials")


def refuse_for_glm(purpose: str, reason: str) -> NoReturn:
    """Raise UndefinedResultError for a `purpose` that only linear models allow."""
    raise UndefinedResultError(
        f"{purpose} is not available for BayesianGLM, because {reason}. Use bayes_factor, compare or "
        "model_average on this fit."
    )


@dataclass(frozen=True, eq=False)
class GLMResponse(ErrorStructure):
    """The family of a `BayesianGLM`, with the arguments that have a value for each row."""

    name: str  # "logit", "probit", "poisson" or "negative binomial"
    alpha: float | None = None  # of the negative binomial, if it is fixed
    offset: Any = None
    exposure: Any = None
    trials: Any = None
    seed: int = 0
    aliases: tuple[str, ...] = ()  # the left side as the user wrote it, and as it is fitted

    @property
    def family(self) -> Family:
        families = {"logit": Logit(), "probit": Probit(), "poisson": Poisson()}
        return families.get(self.name) or NegativeBinomial(self.alpha)

    @property
    def label(self) -> str:
        return self.family.label + ("" if self.alpha is None else f"({self.alpha:g})")

    @property
    def column_names(self) -> tuple[str, ...]:
        arguments = (getattr(self, name) for name in ROW_ARGUMENTS)
        names = (
            item if isinstance(item, str) else getattr(item, "name", None) for item in arguments
        )
        return tuple(name for name in names if isinstance(name, str))

    def read_argument(self, name: str, dataset: Dataset) -> Array | None:
        """Return the argument `name` on all the rows of `dataset`, or None if it was not passed."""
        if (argument := getattr(self, name)) is None:
            return None
        column = dataset.read_argument(argument, name)
        if column.dtype.kind not in "fiu":
            raise ValueError(f"{name} must be numeric, not {column.dtype}.")
        return column.to_numpy(dtype=float, na_value=np.nan)

    def find_complete_rows(self, dataset: Dataset) -> Array:
        is_complete = np.ones(len(dataset), dtype=bool)
        for name in ROW_ARGUMENTS:
            if (values := self.read_argument(name, dataset)) is not None:
                is_complete &= ~np.isnan(values)
        return is_complete

    def _adapt_formula_text(self, text: str) -> str:
        left, _, right = text.partition("~")
        is_alias = self.aliases and normalize_spelling(left) == normalize_spelling(self.aliases[0])
        return f"{self.aliases[1]} ~{right}" if is_alias else text

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundGLM(self, design)


class BoundGLM(BoundIID):
    """One design's responses. It names alpha, and caches the fits that its comparisons share."""

    structure: GLMResponse

    def __init__(self, structure: GLMResponse, design: Design) -> None:
        self.structure = structure
        self.design = design
        self.family = structure.family
        if design.column_count > MAX_COLUMNS:
            raise UndefinedResultError(
                f"The model has {design.column_count} columns; for BayesianGLM the limit is "
                f"{MAX_COLUMNS}. Remove terms, or merge levels."
            )
        self.counts = design.columns[:, -1]
        self.trials = self._read_rows("trials", 1.0)
        exposures, offsets = self._read_rows("exposure", 1.0), self._read_rows("offset", 0.0)
        self._require_rows(np.isfinite(offsets), "offset must be finite")
        self._require_rows(
            (exposures > 0) & np.isfinite(exposures), "exposure must be positive and finite"
        )
        self.offsets = offsets + np.log(exposures)
        self._validate_counts()
        if self.family.has_free_alpha:
            self.names = ("alpha",)
            self.parameters = (_get_alpha_parameter(),)
        self._fits: dict[Hashable, FixedPoint] = {}

    def _read_rows(self, name: str, default: float) -> Array:
        values = self.structure.read_argument(name, self.design.dataset)
        return (
            np.broadcast_to(default, self.design.nobs)
            if values is None
            else values[self.design.rows]
        )

    def _require_rows(self, is_valid: Array, requirement: str, remedy: str = "") -> None:
        if not is_valid.all():
            raise ValueError(
                f"{requirement}, but is not in {format_rows(self.design.index, ~is_valid)}. "
                f"{remedy or 'Correct those rows, or exclude them with subset=.'}"
            )

    def _validate_counts(self) -> None:
        counts, trials, name = self.counts, self.trials, self.design.response
        self._require_rows(counts >= 0, f"The count {name} must be at least 0")
        if self.family.is_binary:
            self._require_rows(
                (trials >= 1) & (trials % 1 == 0), "trials must be a positive integer"
            )
            requirement = (
                "0 or 1" if self.structure.trials is None else "a whole number up to trials"
            )
            remedy = "For grouped data, model the number of successes, and pass trials=."
            self._require_rows(
                (counts <= trials) & (counts % 1 == 0), f"{name} must be {requirement}", remedy
            )
        if not counts.any() or (self.family.is_binary and (counts == trials).all()):
            raise UndefinedResultError(
                f"The response {name} is constant in the rows used, so there is nothing to explain. "
                "Check the column and the subset."
            )

    def require_whole_counts(self, subject: str) -> None:
        """Raise ValueError, naming `subject`, unless the counts are integers."""
        requirement = f"For {subject}, {self.design.response} must be a whole number"
        self._require_rows(self.counts % 1 == 0, requirement, "Use Poisson() without scale=.")

    @property
    def prior_note(self) -> str:
        return "half-Cauchy(0, 1) on the square root of alpha"

    @property
    def boundary_names(self) -> list[str]:
        return list(self.names)

    @property
    def link_name(self) -> str:
        return self.family.label if self.family.is_binary else "log"

    @property
    def pearson_dispersion(self) -> float:
        """Pearson's chi-square per degree of freedom of a Poisson fit, and at least 1."""
        return self._full_dispersion.pearson

    @cached_property
    def log_count_constant(self) -> float:
        """The terms of the log likelihood that have no parameter."""
        terms = -special.gammaln(self.counts + 1)
        if self.family.is_binary:
            terms += special.gammaln(self.trials + 1) - special.gammaln(
                self.trials - self.counts + 1
            )
        return float(terms.sum())

    @cached_property
    def sample(self) -> Sample:
        design, size = self.design, self.design.column_count
        qr = LazyQR(design.columns[:, :size], None, design.r[:size, :size])
        columns = np.ascontiguousarray(qr.compute_q().T)
        return Sample(self.family, columns, qr.r, self.offsets, self.counts, self.trials)

    @cached_property
    def full_fit(self) -> FixedPoint:
        """The fixed-point fit of all the columns."""
        size = self.design.column_count
        return fit_fixed_point(self.sample, np.zeros(size), np.eye(size))

    def fit_subspace(self, offset: Array, basis: Array, dispersion: float = 1.0) -> FixedPoint:
        """Return the fixed-point fit of beta = `offset` + `basis` @ coordinates."""
        if basis.shape[1] == len(basis) and dispersion == 1:
            return self.full_fit
        key = (offset + 0.0).tobytes(), (basis + 0.0).tobytes(), dispersion
        if key not in self._fits:
            if len(self._fits) * self.design.nobs > MAX_CACHED_ROWS:
                self._fits.clear()
            sample = self.sample.divide_counts(dispersion)
            self._fits[key] = fit_fixed_point(
                sample, sample.r @ offset, sample.r @ basis, self.full_fit
            )
        return self._fits[key]

    @cached_property
    def _full_dispersion(self) -> Dispersion:
        return Dispersion.from_fit(self.full_fit)

    def measure_dispersion(self, offset: Array, basis: Array) -> Dispersion:
        """Return the overdispersion of the Poisson fit of that subspace."""
        if basis.shape[1] == len(basis):
            return self._full_dispersion
        return Dispersion.from_fit(self.fit_subspace(offset, basis))

    def compute_factor(self, values: Array) -> NoReturn:
        refuse_for_glm("This result", "its formula assumes normal errors")


@cache
def _get_alpha_parameter() -> Parameter:
    return Parameter(stats.betaprime(0.5, 0.5), 0.0)
