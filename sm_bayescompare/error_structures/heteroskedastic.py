"""Independent errors whose log variance is linear in known columns."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
lazy from scipy import sparse, stats

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.coding import encode_levels, list_levels
from ..data.formulas.formula import Formula, get_caller_scope
from ..data.formulas.formula_regressors import FormulaRegressors
from ..exceptions import UndefinedResultError
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import (
    compute_cholesky,
    compute_column_norms,
    compute_r,
    find_independent_columns,
    normalize_signs,
)
from ..numerics.integrate import MAX_DIMENSIONS
from ..numerics.polytope import Polytope
from .base import BoundErrorStructure, ErrorStructure, WhitenedFactor
from .groups import GroupedStructure, list_formula_inputs
from .log_variance_priors import NormalScaleMixture
from .parameter_transform import ParameterTransform
from .parameters import Parameter, format_parameter_prior, validate_parameter_prior

# Cross-products lose a residual sum of squares below this fraction of the response's.
MIN_RESIDUAL_SHARE = 1e-10
# The same limit for QR of the weighted rows, which does not square the condition number.
MIN_QR_RESIDUAL_SHARE = 1e-24
# Below this fraction, cancellation could raise the likelihood by orders of magnitude.
MIN_ABSORBED_PIVOT_SHARE = 1e-13
# Products of precisions up to exp(150) do not overflow a float.
MAX_LOG_VARIANCE = 150
# Cross-products by cell are cached up to 128 MiB.
MAX_GRAM_ELEMENTS = 2**24


@cache
def _get_standard_normal() -> Any:
    return stats.norm(0, 1)


@dataclass(frozen=True, eq=False)
class Groupwise(GroupedStructure):
    """Independent errors with a variance for each group.

    The parameters `log_var[group]` sum to zero.

    Parameters
    ----------
    groups : str or array_like
        A column name, or the group of each row.
    prior : scipy.stats.norm(0, sd), optional
        The prior of each log variance, conditioned on their zero sum. The default is N(0, s²),
        where the groups share an s that is 0.5, 1.25 or 3.5 with equal probability.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> cov = smb.Groupwise(data["AIRFLOW"] > 60)
    >>> smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=cov).fit().error_params.index.tolist()
    ['log_var[False]', 'log_var[True]']
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        prior = self.prior
        if prior is not None and (
            not format_parameter_prior(prior).startswith("norm(") or prior.mean() != 0
        ):
            raise ValueError(
                "The prior of Groupwise must be scipy.stats.norm(0, sd): any other would depend "
                f"on the order of the groups. For {format_parameter_prior(prior)} use Multiplicative or Custom."
            )

    def bind(self, design: Design) -> BoundErrorStructure:
        return _BoundGroupwise(self, design)

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure]:
        return "N(0, scale^2)", replace(self, prior=stats.norm(0, scale))


@dataclass(frozen=True, eq=False)
class Multiplicative(ErrorStructure):
    """Independent errors whose log variance is linear in a formula's terms (Harvey, 1976).

    The parameters `log_var.z1`, ... are slopes per standard deviation of each column.

    Parameters
    ----------
    formula : str
        A formula with no response, such as "~ z1 + z2".
    prior : frozen scipy distribution, optional
        The prior of each slope. A factor's columns are orthonormalised first, so that its coding
        does not matter. The default for d slopes is N(0, s² / (d + 1)), where they share an s that
        is 0.5, 1.25 or 3.5 with equal probability.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> cov = smb.Multiplicative("~ AIRFLOW")
    >>> smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=cov).fit().error_params.index.tolist()
    ['log_var.AIRFLOW']
    """

    formula: Any
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        validate_parameter_prior(self.prior or _get_standard_normal())
        parsed = self.formula
        if isinstance(parsed, str):
            parsed = Formula.capture(
                parsed if "~" in parsed else f"~ {parsed}", get_caller_scope(2)
            )
        if not isinstance(parsed, Formula) or not parsed.text.strip().startswith("~"):
            raise ValueError(
                "Multiplicative takes a formula with no response, such as '~ z1 + z2', not "
                f"{self.formula!r}."
            )
        object.__setattr__(self, "formula", parsed)

    @property
    def label(self) -> str:
        return f"Multiplicative({self.formula.text.strip()})"

    @property
    def column_names(self) -> tuple[str, ...]:
        return list_formula_inputs(self.formula)

    def find_complete_rows(self, dataset: Dataset) -> Array:
        return FormulaRegressors(self.formula, dataset).find_complete_rows()

    def bind(self, design: Design) -> BoundErrorStructure:
        return _BoundMultiplicative(self, design)

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure]:
        return "N(0, scale^2)", replace(self, prior=stats.norm(0, scale))

    def find_nesting_structure(self, other: ErrorStructure) -> ErrorStructure | None:
        if not isinstance(other, Multiplicative):
            return None
        text = f"{self.formula.text} + ({other.formula.text.partition('~')[2]})"
        variables = {**other.formula.variables, **self.formula.variables}
        is_strict = self.formula.is_strict and other.formula.is_strict
        return Multiplicative(Formula(text, variables, is_strict=is_strict))


def _compute_log_variances(values: Array, scores: Array) -> Array:
    """Return (nodes, cells) from values (nodes, parameters) and scores (cells, parameters)."""
    return np.clip(values @ scores.T, -MAX_LOG_VARIANCE, MAX_LOG_VARIANCE)


def _has_small_pivot(r: Array, squared_norms: Array, min_share: float) -> Array:
    """Flag nodes where a squared pivot of `r` is NaN or below `min_share` of its column's."""
    return ~(r.diagonal(axis1=1, axis2=2) ** 2 > min_share * squared_norms).all(axis=1)


class _BoundLogLinear(BoundErrorStructure):
    """A diagonal V in which the rows of one cell share the log variance `scores[cell] @ values`."""

    absorbs_effects = True
    is_diagonal = True
    cells: Array  # (rows,)
    scores: Array  # (cells, parameters)
    report_matrix: Array  # (names, parameters)
    joint_prior: NormalScaleMixture | None = None  # None if the parameters are independent

    def _set_prior(self, prior: Any, default: NormalScaleMixture, count: int, subject: str) -> None:
        """Give `count` parameters the independent `prior`, or `default` if it is None."""
        if prior is None:
            self.joint_prior = default
            self.parameters = default.build_parameters(count)
            self.prior_note = f"{default.label} on {subject}"
        else:
            self.parameters = [Parameter(prior)] * count
            self.prior_note = f"{format_parameter_prior(prior)} on {subject}"

    def build_transform(
        self, equal: Polytope | None = None, region: Polytope | None = None
    ) -> ParameterTransform:
        transform = super().build_transform(equal, region)
        if self.joint_prior is not None:
            transform.compute_joint_log_prior = self.joint_prior.compute_log_density
        return transform

    def to_reported(self, values: Array) -> Array:
        return values @ self.report_matrix.T

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        return [Parameter(_get_standard_normal())] * len(self.parameters)

    def nests_white_noise(self) -> bool:
        return True

    def whiten(self, values: Array, columns: Array) -> Array:
        root_precisions = np.exp(-_compute_log_variances(values, self.scores) / 2)
        return columns * root_precisions[:, self.cells, None]

    @cached_property
    def _cell_grams(self) -> Array | None:
        """The basis's cross-products by cell, (cells, columns²), if they fit in memory."""
        if len(self.scores) * self.basis.shape[1] ** 2 > MAX_GRAM_ELEMENTS:
            return None
        membership = build_indicator(self.cells)
        return np.hstack([membership @ (self.basis * column[:, None]) for column in self.basis.T])

    @cached_property
    def _cell_level_sums(self) -> sparse.csr_matrix:
        """The constant's cross-products with [basis, constant]: (levels × columns, cells)."""
        products = np.hstack([self.basis, self.weighted_constant]) * self.weighted_constant
        width = products.shape[1]
        indices = (self.absorbed_codes[:, None] * width + np.arange(width)).ravel()
        return sparse.csr_matrix((products.ravel(), (indices, np.repeat(self.cells, width))))

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        """Factorize the precision-weighted sum of the cells' cross-products at each node."""
        basis = self.basis
        width = basis.shape[1]
        cell_sizes = np.bincount(self.cells)
        factors = []
        for batch in iter_batches(
            len(values), 8 * len(self.scores) + self.design.absorbed_rank * width
        ):
            log_variances = _compute_log_variances(values[batch], self.scores)
            precisions = np.exp(-log_variances)
            log_det = log_variances @ cell_sizes
            if self._cell_grams is None:
                grams = np.array([(basis.T * node[self.cells]) @ basis for node in precisions])
            else:
                grams = (precisions @ self._cell_grams).reshape(-1, width, width)
            squared_norms = grams.diagonal(axis1=1, axis2=2).copy()
            if self.design.absorbed_rank:
                sums = (self._cell_level_sums @ precisions.T).T.reshape(len(grams), -1, width + 1)
                factor = self._eliminate_effects(grams, sums, log_det)
                is_inaccurate = _has_small_pivot(factor.r, squared_norms, MIN_ABSORBED_PIVOT_SHARE)
                factor.r[is_inaccurate] = np.nan  # the base class gives these zero likelihood
            else:
                factor = WhitenedFactor(compute_cholesky(grams), log_det, np.zeros(len(grams)))
                is_inaccurate = _has_small_pivot(factor.r, squared_norms, MIN_RESIDUAL_SHARE)
                factor.r[is_inaccurate] = self._factorize_rows(precisions[is_inaccurate])
            factors.append(factor)
        return WhitenedFactor(*map(np.concatenate, zip(*factors)))

    def _factorize_rows(self, precisions: Array) -> Array:
        """Compute R at each row of `precisions` (nodes, cells), without forming cross-products.

        Householder QR stays accurate for widely different weights if the heaviest rows come first.
        """
        r = np.empty((len(precisions), self.basis.shape[1], self.basis.shape[1]))
        for batch in iter_batches(len(precisions), 2 * self.basis.size):
            root_precisions = np.sqrt(precisions[batch])[:, self.cells]
            order = np.argsort(-root_precisions, axis=1)
            weights = np.take_along_axis(root_precisions, order, axis=1)
            r[batch] = normalize_signs(compute_r(self.basis[order] * weights[..., None]))
        return r

    def validate_mode(self, values: Array) -> None:
        r = self.compute_whitened_factor(self.clip_values(values)).r[0]
        min_share = MIN_RESIDUAL_SHARE if self.design.absorbed_rank else MIN_QR_RESIDUAL_SHARE
        is_accurate = r[-1, -1] ** 2 > min_share * (r[:, -1] ** 2).sum()
        if not is_accurate and self.design.dataset.is_strict:
            raise UndefinedResultError(
                f"The regressors fit some rows almost exactly, so {self.structure.label} takes "
                "their variance to zero. Check for a response that is computed from the "
                "regressors in most rows, or use BayesianOLS with cov_type='HC3'. If a group "
                "has tied responses, pass prior=scipy.stats.norm(0, 1)."
            )


class _BoundGroupwise(_BoundLogLinear):
    """Each group is a cell. The values are orthonormal Helmert contrasts of the log variances."""

    structure: Groupwise

    def __init__(self, structure: Groupwise, design: Design) -> None:
        groups = structure._read_groups(design.dataset).iloc[design.rows]
        self.groups = list_levels(groups)
        if len(self.groups) < 2:
            raise UndefinedResultError("Groupwise needs at least two groups. With one, use IID().")
        self.names = [f"log_var[{group}]" for group in self.groups]
        subject = "the log variances, which sum to zero"
        self._set_prior(structure.prior, NormalScaleMixture(), len(self.groups) - 1, subject)
        super().__init__(structure, design)
        self.cells = encode_levels("groups", groups, self.groups)
        self.scores = self.report_matrix = linalg.helmert(len(self.groups)).T

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        groups = self.structure._read_new_groups(dataset, self.design)
        codes = encode_levels("groups", groups, self.groups)
        variances = np.exp(_compute_log_variances(values, self.scores))
        return np.where(codes < 0, np.nan, variances[:, codes])


class _BoundMultiplicative(_BoundLogLinear):
    """Each distinct row of the variance regressors z is a cell.

    The values are the slopes of z after it is standardized, and decorrelated within each term by
    the inverse square root of that term's correlation matrix.
    """

    def __init__(self, structure: Multiplicative, design: Design) -> None:
        self.regressors = regressors = FormulaRegressors(structure.formula, design.dataset)
        z = regressors.build_matrix(np.isin(np.arange(len(design.dataset)), design.rows))[:, :-1]
        self.mean = z.mean(axis=0)
        centred = z - self.mean
        slope_indices = [
            index for index, name in enumerate(regressors.names) if name != "Intercept"
        ]
        independent = slope_indices
        if len(slope_indices) <= MAX_DIMENSIONS:  # otherwise the base class raises ValueError
            independent = find_independent_columns(centred, compute_column_norms(z))
        if not slope_indices or independent != slope_indices:
            aliased = [
                regressors.names[index] for index in slope_indices if index not in independent
            ]
            raise UndefinedResultError(
                "The variance formula needs columns that vary and are not aliased; check "
                f"{aliased or regressors.text}."
            )
        self.names = [f"log_var.{regressors.names[index]}" for index in slope_indices]
        # This precision bounds the prior variance of a row's log variance as columns are added. For
        # a factor with equal group sizes it gives the default prior of Groupwise.
        default = NormalScaleMixture(precision=len(slope_indices) + 1)
        subject = "the slopes of log variance, per standard deviation"
        self._set_prior(structure.prior, default, len(slope_indices), subject)
        super().__init__(structure, design)
        blocks = []
        for term, indices in regressors.terms.items():
            if term != "Intercept":
                variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(centred[:, indices].T)))
                blocks.append(axes / np.sqrt(variances) @ axes.T)
        self.report_matrix = linalg.block_diag(*blocks)
        standard_deviations = centred[:, slope_indices].std(axis=0)
        self.loadings = np.zeros((z.shape[1], len(slope_indices)))
        self.loadings[slope_indices] = self.report_matrix / standard_deviations[:, None]
        distinct_rows = pd.DataFrame(z).groupby(list(range(z.shape[1])), sort=False)
        self.cells = distinct_rows.ngroup().to_numpy()
        self.scores = centred[np.unique(self.cells, return_index=True)[1]] @ self.loadings

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        scores = (self.regressors.build_new_matrix(dataset)[:, :-1] - self.mean) @ self.loadings
        return np.exp(_compute_log_variances(values, scores))

    def rebind_design(self, design: Design) -> BoundErrorStructure:
        try:
            return super().rebind_design(design)
        except np.linalg.LinAlgError:
            raise
        except ValueError as error:
            # The formula is valid on the full sample, so these rows lack a level or any variation.
            raise UndefinedResultError(str(error)) from error
