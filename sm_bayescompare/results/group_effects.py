"""The result of `get_random_effects`: each group's effects, and their standard deviations."""

import numpy as np
import pandas as pd

from .. import validation
from ..comparison.group_effects import GroupEffects
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult
from .notes import build_posterior_notes

MAX_PRINTED_ROWS = 30


def _build_table(frame: pd.DataFrame, first_header: str, alpha: float, title: str) -> Table:
    headers = [first_header, "posterior mean", "sd", *numbers.format_interval_headers(alpha)]
    columns: dict[str, tuple[str, CellFormatter]] = {
        header: (name, numbers.format_number) for header, name in zip(headers, frame.columns)
    }
    return Table.from_frame(frame, columns, title)


class RandomEffectEstimates(AnalysisResult):
    """The posterior of each group's effects, as `get_random_effects` returns.

    An effect is a deviation from the formula's mean, in the units of the response. A slope is per
    unit of its regressor, and an intercept is the deviation at the slopes' `centres`. Rows are
    indexed by factor, term and level.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> cov = smb.RandomEffects("firm")
    >>> effects = smb.BayesianGLSCov("invest ~ value", data, cov=cov).fit().get_random_effects()
    >>> effects.params.idxmax()
    ('firm', 'Intercept', 'US Steel')
    """

    def __init__(self, specification: Specification, fit: PosteriorFit) -> None:
        self._specification, self._fit = specification, fit
        self._effects = GroupEffects(specification, fit)
        self._index = self._effects.index

    @property
    def params(self) -> pd.Series:
        """The posterior mean of each effect."""
        return pd.Series(self._effects.marginals.mean(), self._index, name="mean")

    @property
    def bse(self) -> pd.Series:
        """The posterior standard deviation of each effect."""
        return pd.Series(self._effects.marginals.std(), self._index, name="sd")

    @property
    def blups(self) -> pd.Series:
        """The best linear unbiased predictions, at the maximum-likelihood parameters."""
        return pd.Series(self._effects.compute_blups(), self._index, name="blup")

    @property
    def centres(self) -> pd.Series:
        """The sample mean of each slope's regressor, at which the intercepts are measured."""
        means = [np.append(np.nan, factor.means) for factor in self._effects.factors]
        return pd.Series(np.concatenate(means), self._effects.term_index, name="centre").dropna()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute equal-tailed posterior intervals for the effects.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval.

        Returns
        -------
        DataFrame
            A row for each effect, with the lower limit in column 0 and the upper in 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> res.get_random_effects().conf_int(0.1).shape
        (11, 2)
        """
        validation.validate_probability("alpha", alpha)
        return pd.DataFrame(self._effects.marginals.compute_central_interval(alpha), self._index)

    def compute_standard_deviations(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute the posterior of each term's standard deviation across groups.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval.

        Returns
        -------
        DataFrame
            A row for each term, in the data's units, and a last one for the remaining errors.
            `ml` is the maximum-likelihood estimate. `mean`, `sd`, `lower` and `upper` describe
            the posterior.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> res.get_random_effects().compute_standard_deviations().index.tolist()
        [('firm', 'Intercept'), ('Residual', '')]
        """
        validation.validate_probability("alpha", alpha)
        effects = self._effects
        intervals = effects.sd_marginals.compute_central_interval(alpha)
        cells = np.column_stack(
            [effects.compute_ml_sds(), *effects.compute_sd_moments(), intervals]
        )
        index = effects.term_index.insert(len(cells) - 1, ("Residual", ""))
        return pd.DataFrame(cells, index, ["ml", "mean", "sd", "lower", "upper"])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the figures of every effect, at full precision.

        Parameters
        ----------
        alpha : float, default 0.05
            The posterior probability outside each interval.

        Returns
        -------
        DataFrame
            `blup` is classical. `mean`, `sd`, `lower` and `upper` describe the posterior.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> res.get_random_effects().summary_frame().shape
        (11, 5)
        """
        cells = np.column_stack([self.blups, self.params, self.bse, self.conf_int(alpha)])
        return pd.DataFrame(cells, self._index, ["blup", "mean", "sd", "lower", "upper"])

    def _split_by_term(self, frame: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
        counts, frame = self._effects.level_counts, frame.droplevel([0, 1])
        triples = zip(self._effects.term_index, np.cumsum(counts), counts)
        return {key: frame.iloc[end - count : end] for key, end, count in triples}

    def _build_notes(self) -> list[str]:
        errors = self._specification.bound_errors
        notes = [
            "Each effect is a deviation from the formula's mean. Its posterior allows for the "
            "uncertainty in the coefficients and variances, which the BLUP fixes at their "
            "maximum-likelihood values.",
            "The standard deviations' limits are quasi-random estimates, good to about two digits.",
        ]
        if len(centres := self.centres):
            points = dict.fromkeys(
                f"{term} = {numbers.format_number(value)}" for (_, term), value in centres.items()
            )
            notes.append(
                "Slopes are per unit of their regressor. Intercepts are at the sample means, "
                f"{', '.join(points)}, where they are independent of the slopes."
            )
        if errors.design.weights is not None:
            notes.append("Residual is the standard deviation of a row with weight 1.")
            if not all(factor.is_weighted for factor in self._effects.factors):
                notes.append("A row has Equicorrelated's effect over the root of its weight.")
        if errors.response:
            notes.append("The effects are on the Box-Cox scale, as the coefficients are.")
        return notes + build_posterior_notes(self._specification, self._fit)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table of standard deviations, and a table of effects for each term.

        Parameters
        ----------
        alpha : float, default 0.05
            The posterior probability outside each interval.

        Returns
        -------
        Summary
            It prints the first and last 15 groups of a longer table, and exports all of them.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> res.get_random_effects().summary().title
        'Random effects'
        """
        sds = self.compute_standard_deviations(alpha)
        sds.index = pd.Index([": ".join(filter(None, key)) for key in sds.index])
        tables = [Table.from_mappings({"Model": self._specification.label})]
        tables.append(_build_table(sds, "ML estimate", alpha, "Standard deviations"))
        for key, frame in self._split_by_term(self.summary_frame(alpha)).items():
            tables.append(_build_table(frame, "BLUP", alpha, ": ".join(key)))
        return Summary("Random effects", tables, self._build_notes(), MAX_PRINTED_ROWS)

    def plot(
        self, ax: plots.Axes | None = None, term: str = "Intercept", factor: str | None = None
    ) -> plots.Axes:
        """Draw a caterpillar plot: one term's effects in rank order, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.
        term : str, default "Intercept"
            "Intercept", or the name of a slope.
        factor : str, optional
            The name of the grouping. By default it is the first that has `term`.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> res = smb.BayesianGLSCov("invest ~ value", data, cov=smb.RandomEffects("firm")).fit()
        >>> ax = res.get_random_effects().plot()  # doctest: +SKIP
        """
        keys = self._effects.term_index
        validation.validate_choice("term", term, list(keys.unique("term")))
        labels = [label for label, name in keys if name == term]
        label = labels[0] if factor is None else factor
        validation.validate_choice("factor", label, labels)
        frame = self._split_by_term(self.summary_frame())[label, term]
        title = f"Random effects of {label}: {term}"
        return plots.plot_ranked_intervals(ax, frame[["mean", "lower", "upper"]], title)
