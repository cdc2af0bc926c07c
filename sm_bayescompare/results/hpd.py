"""The result of `hpd_test`: whether a point lies in the highest posterior density region."""

from functools import cached_property

import numpy as np
import pandas as pd

from .. import validation
from ..classical import matching
from ..comparison.hpd_regions import Contour, HPDRegions
from ..hypotheses.hypothesis import Hypothesis
from ..inference.classical_fit import ClassicalTest
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult, ClassicalTestMixin
from .notes import build_posterior_notes
lazy from ..comparison.student_hpd import StudentHPDRegions

CONTOUR_GRID_SIZE = 41  # points along each axis of the plot


class HPDTest(AnalysisResult, ClassicalTestMixin):
    """Lindley's test of a point hypothesis against the highest posterior density (HPD) regions.

    The method is that of Osiewalski and Steel (1993), "A Bayesian Perspective on Model Selection",
    equations (3.11) and (5.6).

    Attributes
    ----------
    tail_probability : float
        The posterior mass outside the smallest HPD region that contains the point.
    error : float
        The estimated error of `tail_probability` if it was sampled or smoothed, and otherwise 0.
    alpha : float
        The posterior mass outside `region`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> test = results.hpd_test("WATERTEMP = 0")
    >>> round(test.tail_probability, 4), test.reject
    (0.0024, True)
    """

    def __init__(
        self, specification: Specification, fit: PosteriorFit, hypothesis: Hypothesis, alpha: float
    ) -> None:
        self.alpha = validation.validate_probability("alpha", alpha)
        self._specification = specification
        self._hypothesis = hypothesis
        regions_class = HPDRegions
        tests_errors = hypothesis.rows[:, specification.design.column_count :].any()
        if tests_errors:
            specification.likelihood.require_sigma("hpd_test on alpha")
        if specification.likelihood.has_heavy_tails and not (fit.polytopes or tests_errors):
            regions_class = StudentHPDRegions
        self._regions = regions_class(specification, fit, hypothesis)
        self.tail_probability, self.error = self._regions.compute_tail_probability()

    @property
    def reject(self) -> bool:
        """Whether the point is outside the HPD region of mass 1 - `alpha`."""
        return self.tail_probability < self.alpha

    @cached_property
    def region(self) -> list[tuple[float, float]] | Contour:
        """The HPD region of mass 1 - `alpha`: intervals for one restriction, or else a `Contour`."""
        return self._regions.find_region(self.alpha)

    @cached_property
    def _classical(self) -> ClassicalTest:
        return matching.test_hypothesis(self._specification.drop_inequalities(), self._hypothesis)

    @property
    def _names(self) -> list[str]:
        namespace = self._specification.bound_errors.namespace
        return [namespace.format_combination(row) for row in self._regions.rows]

    def summary_frame(self) -> pd.DataFrame:
        names = ("tail_probability", "reject", "statistic", "pvalue")
        row = {name: getattr(self, name) for name in names}
        return pd.DataFrame([row], [self._hypothesis.text])

    def summary(self) -> Summary:
        regions = self._regions
        level = f"{100 * (1 - self.alpha):.6g}%"
        hypotheses = {
            "H1": f"{self._specification.label}, with no further restriction",
            "H0": self._hypothesis.text,
        }
        statistics = {
            "Tail probability": numbers.format_probability(self.tail_probability),
            f"In the {level} region": "no" if self.reject else "yes",
            "Decision": "reject H0" if self.reject else "do not reject H0",
        }
        marginals = regions.mixture.to_marginals()
        columns = {"H0": regions.point, "mean": marginals.mean(), "sd": marginals.std()}
        frame = pd.DataFrame(columns, self._names)
        if len(frame) == 1 and isinstance(self.region, list):
            frame[f"{level} HPD region"] = " and ".join(
                f"[{numbers.format_number(lower)}, {numbers.format_number(upper)}]"
                for lower, upper in self.region
            )
        notes = [
            "The tail probability is the posterior mass outside the smallest HPD region that "
            "reaches H0. It is not the probability of H0."
        ]
        if self.error:
            source = "a smoothed density" if regions.is_smoothed else "seeded draws"
            notes.append(f"It comes from {source}, with an error of about {self.error:.1e}.")
        test_table = Table.from_mappings(statistics, self._format_classical_test())
        tables = [Table.from_mappings(hypotheses), test_table, Table.from_frame(frame)]
        notes += build_posterior_notes(self._specification, regions.fit)
        return Summary("Highest posterior density test", tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the HPD region and the tested point.

        With more than two restrictions, plot the first two, with the others at their posterior means.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> ax = results.hpd_test("AIRFLOW = 0, WATERTEMP = 0").plot()  # doctest: +SKIP
        """
        point = self._regions.point
        region = self.region
        probability = numbers.format_probability(self.tail_probability)
        title = f"HPD test of {self._hypothesis.text}: tail probability {probability}"
        label = f"{100 * (1 - self.alpha):.6g}% HPD region"
        if isinstance(region, Contour):
            half_widths = 4.5 * np.sqrt(region.covariance.diagonal())
            if np.isinf(half_widths).any():
                marginals = self._regions.mixture.to_marginals()
                half_widths = np.ptp(marginals.compute_central_interval(self.alpha / 2), axis=1)
            grid = [
                np.linspace(centre - half_width, centre + half_width, CONTOUR_GRID_SIZE)
                for centre, half_width in zip(region.centre[:2], half_widths)
            ]
            points = np.tile(region.centre, (CONTOUR_GRID_SIZE**2, 1))
            points[:, :2] = np.stack(np.meshgrid(*grid), axis=-1).reshape(-1, 2)
            log_densities = region.log_density(points).reshape(CONTOUR_GRID_SIZE, -1)
            excess = np.maximum(log_densities - region.log_level, -50)  # finite, to interpolate
            markers = {"posterior mean": region.centre, "H0": point}
            return plots.plot_region(ax, grid, excess, markers, title, self._names, label)
        quantiles = self._regions.compute_first_marginal().compute_quantiles([0.0005, 0.9995])
        limits = np.append(quantiles, point)
        curve = self._regions.curve
        is_visible = np.abs(curve.x - (limits.min() + limits.max()) / 2) <= 0.55 * np.ptp(limits)
        x = curve.x[is_visible]
        densities = curve.densities[is_visible]
        ax = plots.plot_densities(ax, {"posterior": (x, densities)}, title, self._names[0])
        is_inside = np.any([(x >= lower) & (x <= upper) for lower, upper in region], axis=0)
        ax.fill_between(x, densities, where=is_inside, color=plots.LIGHT_COLOR, label=label)
        ax.axvline(point[0], color="black", linestyle="--", label="H0")
        return plots.add_legend(ax)
