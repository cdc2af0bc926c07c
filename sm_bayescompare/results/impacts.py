"""The result of `get_impacts`: the effects of the regressors under a spatial lag."""

from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..exceptions import UndefinedResultError
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult
from .notes import build_posterior_notes

EFFECT_NAMES = ("direct", "indirect", "total")
# The step of the multipliers' derivative, as a share of the distance to the end of rho's range.
DIFFERENCE_STEP = 1e-3
# A node with a smaller share of the largest weight is beyond the usual intervals.
MIN_NODE_WEIGHT = 1e-3


def _linearize_effects(
    matrix: Any, selector: Array, beta: Array, rho: float
) -> tuple[Array, Array]:
    """Return the effects of the coefficients `selector` @ beta, and their gradients in [beta, rho]."""
    rho = matrix.clip_parameter(rho)
    step = DIFFERENCE_STEP * (1 / matrix.radius - abs(rho))
    below, multipliers, above = matrix.compute_multipliers(rho + step * np.array([-1, 0, 1]))
    rows = np.kron(multipliers[:, None], selector)
    slopes = np.kron((above - below) / (2 * step), selector @ beta)
    return rows @ beta, np.column_stack([rows, slopes])


class Impacts(AnalysisResult):
    """The average effects of each regressor under a spatial lag, as returned by `get_impacts`.

    A coefficient b has the matrix of effects b (I - rho W)⁻¹. The direct effect is its mean diagonal
    entry, the total effect its mean row sum, and the indirect effect their difference.

    Attributes
    ----------
    alpha : float
        The probability outside each posterior interval.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> W = (np.eye(21, k=1) + np.eye(21, k=-1)) / 2
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.SpatialLag(W)).fit()
    >>> results.get_impacts().summary_frame().loc["total"].columns.tolist()
    ['coef', 'std_err', 'mean', 'sd', 'lower', 'upper']
    """

    def __init__(self, specification: Specification, fit: PosteriorFit, alpha: float) -> None:
        self.alpha = validation.validate_probability("alpha", alpha)
        design, matrix = specification.design, specification.bound_errors.lag_matrix
        if matrix is None:
            raise UndefinedResultError(
                f"{specification.label!r} has no spatial lag, so each coefficient is its direct "
                "effect and there is no indirect one. Use params, or fit cov=SpatialLag(W)."
            )
        indices = np.flatnonzero(np.ptp(design.columns[:, :-1], axis=0))
        if not len(indices):
            raise UndefinedResultError("No regressor varies, so there are no effects. Add one.")
        self._specification, self._fit = specification, fit
        self._names = [design.names[index] for index in indices]
        selector = np.eye(design.column_count)[indices]

        nodes = fit.nodes
        # Near rho = 0 an indirect effect has almost no variance given rho, so it needs dense nodes.
        plausible = nodes.values[nodes.weights > MIN_NODE_WEIGHT * nodes.weights.max(), -1]
        rho = np.clip(DIFFERENCE_STEP / matrix.radius, plausible.min(), plausible.max())
        gradients = _linearize_effects(matrix, selector, nodes.mixture.mean(), rho)[1]
        # The other error parameters come between the coefficients and rho.
        positions = [design.column_count] * (len(specification.bound_errors.names) - 1)
        nodes = fit.refine_nodes(np.insert(gradients, positions, 0.0, axis=1))
        multipliers = matrix.compute_multipliers(matrix.clip_parameter(nodes.values[:, -1]))
        rows = np.kron(multipliers[..., None], selector)
        marginals = nodes.mixture.apply_affine(rows).to_marginals()

        classical: Any = specification.classical
        estimates, gradients = _linearize_effects(
            matrix, selector, classical.estimates.values, classical.error_values[0, -1]
        )
        lower, upper = marginals.compute_central_interval(self.alpha).T
        columns = {
            "coef": estimates,
            "std_err": classical.compute_joint_standard_errors(gradients),
            "mean": marginals.mean(),
            "sd": marginals.std(),
            "lower": lower,
            "upper": upper,
        }
        self._frame = pd.DataFrame(columns, pd.MultiIndex.from_product([EFFECT_NAMES, self._names]))

    @property
    def params(self) -> pd.DataFrame:
        """The posterior means, with a row for each regressor and a column for each kind of effect."""
        return pd.DataFrame({name: self._frame.loc[name, "mean"] for name in EFFECT_NAMES})

    def summary_frame(self) -> pd.DataFrame:
        return self._frame.copy()

    def summary(self) -> Summary:
        specification: Any = self._specification
        headers = ["ML estimate", "std err", "posterior mean", "sd"]
        frame = self._frame.set_axis(
            [*headers, *numbers.format_interval_headers(self.alpha)], axis=1
        )
        tables = [Table.from_mappings({"Model": specification.label})]
        for name in EFFECT_NAMES:
            tables.append(Table.from_frame(frame.loc[name], title=f"{name.capitalize()} effects"))
        notes = [
            "The direct effect is that of a unit change in one region on its own response, feedback "
            "included, and the indirect effect is the sum over the other regions. Both are averages "
            "over the regions, and hold the other columns of the design fixed.",
            "The standard errors are by the delta method.",
            *specification.classical.build_bias_notes(),
            *build_posterior_notes(specification, self._fit),
        ]
        return Summary("Spatial impacts", tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        intervals = self._frame[["mean", "lower", "upper"]]
        groups = {name: intervals.loc[name].to_numpy() for name in EFFECT_NAMES}
        xlabel = f"Posterior mean and {100 * (1 - self.alpha):.6g}% interval"
        return plots.plot_grouped_intervals(ax, self._names, groups, "Spatial impacts", xlabel)
