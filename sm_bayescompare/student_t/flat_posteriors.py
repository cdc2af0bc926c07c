"""The restrictions of one design under a flat prior, each computed once.

A comparison changes only the prior, so every comparison of a model reweights the same draws.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from ..data.design import Design
from ..data.names import format_listing
from ..exceptions import UndefinedResultError, UntestableError
from ..inference.restriction import Restriction
from ..numerics.arrays import Array, iter_batches
from ..numerics.polytope import Polytope
from ..numerics.sobol import floor_power_of_two
from .densities import validate_df
from .modes import ModeSearch, maximize_likelihoods, search_modes, select_search_rows
from .newton import Maxima
from .regression import Regression
from .sampling import MIN_SIZE, Sample, Sampler
from .starts import ELEMENTAL_COUNT

# A replicate's draws times the rows, and the limits on those draws: for a reported posterior, and
# for an evidence alone. With many rows the posterior is nearly normal, and needs fewer.
POSTERIOR_SIZES = 2**21, 128, 2048
EVIDENCE_SIZES = 2**16, MIN_SIZE, 256
MAX_CACHED_SAMPLES = 16


def _to_key(*arrays: Array) -> bytes:
    # Adding 0 turns -0.0 into 0.0.
    return b"".join((array + 0.0).tobytes() for array in arrays)


class FlatPosteriors:
    """The searches, likelihood maxima and samples of one design, cached by their restriction."""

    def __init__(self, design: Design, df: float | None, seed: int) -> None:
        design.validate_estimable()
        self.design = design
        self.df = df
        self.seed = seed
        self.regression = Regression.from_design(design)
        self._search_rows = select_search_rows(self.regression, seed)
        self._searches: dict[Hashable, ModeSearch] = {}
        self._maxima: dict[ModeSearch, Maxima] = {}
        self._samples: dict[Hashable, Sample] = {}

    @property
    def log_jacobian(self) -> float:
        """The term that weighting the rows adds to the log likelihood."""
        return 0.0 if self.design.weights is None else float(np.log(self.design.weights).sum()) / 2

    def _find_fixed_df(self, restriction: Restriction) -> float | None:
        if restriction.space.drift is not None:
            raise UndefinedResultError(
                "An equality cannot relate df to a coefficient. State one on each separately."
            )
        if equalities := restriction.error_equalities:
            return validate_df(float(equalities.bounds[0] / equalities.rows[0, 0]))
        return self.df

    def get_searches(self, restrictions: Sequence[Restriction]) -> list[ModeSearch]:
        """Return each restriction's search. New ones are much faster together than one by one."""
        keys = [
            (self._find_fixed_df(part), _to_key(part.space.basis, part.space.offset))
            for part in restrictions
        ]
        missing = {key: part for key, part in zip(keys, restrictions) if key not in self._searches}
        elements = ELEMENTAL_COUNT * max(self._search_rows.nobs, self.regression.r.size)
        for df in {df for df, _ in missing}:
            new_keys = [key for key in missing if key[0] == df]
            for batch in iter_batches(len(new_keys), elements):
                spaces = self.regression.convert_spaces(
                    [missing[key].space for key in new_keys[batch]]
                )
                searches = search_modes(self.regression, self._search_rows, spaces, df, self.seed)
                self._searches.update(zip(new_keys[batch], searches))
        return [self._searches[key] for key in keys]

    def get_maxima(self, restrictions: Sequence[Restriction]) -> list[Maxima]:
        """Return the maximum likelihood under each restriction. All must fix the same df, if any."""
        searches = self.get_searches(restrictions)
        if missing := [search for search in searches if search not in self._maxima]:
            self._maxima.update(zip(missing, maximize_likelihoods(missing)))
        return [self._maxima[search] for search in searches]

    def convert_regions(self, polytopes: Sequence[Polytope]) -> list[Polytope]:
        """Express polytopes of [coefficients, df if it is a parameter] in [b, df]."""
        size, inverse = len(self.regression.r), np.linalg.inv(self.regression.r)
        regions = []
        for polytope in filter(None, polytopes):
            df_rows = polytope.rows[:, size:].sum(axis=1)
            rows = np.column_stack([polytope.rows[:, :size] @ inverse, df_rows])
            regions.append(Polytope(rows, polytope.bounds))
        return regions

    def build_sampler(self, restriction: Restriction) -> Sampler:
        """Return the sampler of a restriction, or raise UntestableError if it has no posterior."""
        (search,) = self.get_searches([restriction])
        if len(search.exact_rows):
            raise self._build_exact_fit_error(search)
        return Sampler(search, self.seed, self.convert_regions(restriction.polytopes))

    def select_size(self, is_reported: bool) -> int:
        """Return the draws of a replicate: for a reported posterior, or for an evidence alone."""
        elements, minimum, maximum = POSTERIOR_SIZES if is_reported else EVIDENCE_SIZES
        return floor_power_of_two(elements / self.design.nobs, minimum, maximum)

    def get_sample(self, sampler: Sampler, size: int) -> Sample:
        """Return the sample of at least `size` draws per replicate from a flat `sampler`."""
        regions = [_to_key(region.rows, region.bounds) for region in sampler.regions]
        key = sampler.search, size, *regions
        sample = self._samples.pop(key, None) or sampler.draw_sample(size)
        self._samples[key] = sample
        if len(self._samples) > MAX_CACHED_SAMPLES:
            del self._samples[next(iter(self._samples))]
        return sample

    def describe_exact_fit(self, search: ModeSearch) -> str:
        """Return the clause that says which hyperplane fits too many rows."""
        design, rows = self.design, search.exact_rows
        y = design.columns[rows, -1]
        finding = f"one hyperplane fits {design.response} exactly"
        if not np.ptp(y):
            finding = f"{design.response} is {y[0]:g}"
        return f"{finding} in {len(rows):,} of the {design.nobs:,} rows"

    def _build_exact_fit_error(self, search: ModeSearch) -> UntestableError:
        design, rows, cause = self.design, search.exact_rows, self.describe_exact_fit(search)
        remedy = "Model those rows separately, or use normal errors."
        if other_count := design.nobs - len(rows):
            min_df = (len(rows) - search.space.dimensions[0]) // other_count + 1
            remedy = (
                f"Fix df at {min_df} or more, as in StudentT(df={min_df}), or use normal errors."
            )
        return UntestableError(
            f"With Student-t errors there is no posterior, because {cause}, which takes sigma to 0. "
            f"The rows are {format_listing(list(map(str, design.index[rows])))}. {remedy}",
            f"without it {cause}",
        )
