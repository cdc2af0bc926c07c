"""The interface of error structures: `ErrorStructure`, and `BoundErrorStructure` on a sample."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..data.design import Design
from ..exceptions import UndefinedResultError, build_missing_method_error
from ..hypotheses.hypothesis import ParameterNamespace
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import LazyQR, RFactor, compute_log_det, compute_r, normalize_signs
from ..numerics.integrate import MAX_DIMENSIONS
from ..numerics.polytope import Polytope
from ..numerics.row_cache import RowCache
from .absorbed_effects import AbsorbedEffectsMixin, eliminate_effects
from .conditioning import ConditioningMixin
from .future_errors import ForecastIndex, FutureErrors
from .parameter_transform import IDENTITY_MAP, ParameterTransform
from .parameters import Parameter, clip_to_margins, format_parameter_prior
from .part_mixin import PartMixin
from .response_mixin import ResponseMixin
lazy from .combined import Combined
lazy from .iid import IID

# The cache of R factors holds at most this many nodes, and 256 MiB of floats.
MAX_CACHED_NODES = 200_000
MAX_CACHED_ELEMENTS = 2**25
# The relative deviation of V from a multiple of I that is attributed to rounding and margins.
WHITE_NOISE_TOLERANCE = 1e-8


class ErrorStructure(ABC):
    """Base class of error covariances sigma² V(eta), independent of any data.

    A subclass defines `label` and `bind`, and `column_names` if it reads columns of the data.
    An instance is passed to `BayesianGLSCov` as `cov`.

    See Also
    --------
    BoundErrorStructure : The computations on one sample.
    Custom : A structure from a function that returns a dense V.

    Examples
    --------
    The standard deviation is proportional to a power of a column:

    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from scipy import stats
    >>> from statsmodels.datasets import stackloss
    >>> class VariancePower(smb.ErrorStructure):
    ...     label = "VariancePower(AIRFLOW)"
    ...     column_names = ("AIRFLOW",)
    ...
    ...     def bind(self, design):
    ...         return BoundVariancePower(self, design)
    >>> class BoundVariancePower(smb.BoundErrorStructure):
    ...     names = ("power",)
    ...     parameters = (smb.Parameter(stats.norm(0, 1)),)
    ...
    ...     def whiten(self, values, columns):
    ...         return columns / (self.read_column("AIRFLOW") ** values)[:, :, None]
    ...
    ...     def compute_log_det(self, values):
    ...         return 2 * values[:, 0] * np.log(self.read_column("AIRFLOW")).sum()
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=VariancePower()).fit()
    >>> results.error_params.index.tolist()
    ['power']
    """

    @property
    @abstractmethod
    def label(self) -> str:
        """The name in summaries. Structures are compared by their V, never by this name."""

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names of the data's columns that the structure reads."""
        return ()

    @abstractmethod
    def bind(self, design: Design) -> BoundErrorStructure:
        """Return the structure on one sample.

        Parameters
        ----------
        design : Design
            The model's rows and columns, to pass to `BoundErrorStructure`.

        Returns
        -------
        BoundErrorStructure
            The object that whitens this sample.

        Examples
        --------
        >>> def bind(self, design):
        ...     return BoundVariancePower(self, design)
        """

    def _adapt_formula_text(self, text: str) -> str:
        """Return a rival's formula, with its response written as this structure's model has it."""
        return text

    def __add__(self, other: ErrorStructure) -> ErrorStructure:
        parts = [part for part in Combined([self, other]).parts if not isinstance(part, IID)]
        return Combined(parts) if len(parts) > 1 else [*parts, self][0]

    def find_complete_rows(self, dataset: Dataset) -> Array:
        """Find the rows with no missing value in the columns that the structure reads.

        Parameters
        ----------
        dataset : Dataset
            The model's data.

        Returns
        -------
        ndarray of bool
            One element for each row of the data. By default `column_names` are checked.

        Examples
        --------
        >>> def find_complete_rows(self, dataset):
        ...     return (dataset.get_column("AIRFLOW") > 0).to_numpy()
        """
        is_complete = np.ones(len(dataset), dtype=bool)
        for name in self.column_names:
            is_complete &= dataset.get_column(name).notna().to_numpy()
        return is_complete

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure] | None:
        """Return the structure under a symmetric prior of another width, for `sensitivity`.

        Parameters
        ----------
        scale : float
            The width of the prior.

        Returns
        -------
        tuple of (str, ErrorStructure) or None
            The name of the family of priors, and the structure. None, the default, means that
            `sensitivity` does not vary this prior.

        Examples
        --------
        >>> def rescale_prior(self, scale):
        ...     return "N(0, scale^2)", VariancePower(prior=stats.norm(0, scale))
        """
        return None

    def find_nesting_structure(self, other: ErrorStructure) -> ErrorStructure | None:
        """Find the smallest structure that nests this one and another, for classical tests.

        Parameters
        ----------
        other : ErrorStructure
            The structure of the rival model.

        Returns
        -------
        ErrorStructure or None
            None, the default, means that a likelihood-ratio test is reported only if one of the
            two structures is a special case of the other.

        Examples
        --------
        >>> def find_nesting_structure(self, other):
        ...     if isinstance(other, type(self)):
        ...         return max(self, other, key=lambda structure: structure.order)
        ...     return None
        """
        return None


class WhitenedFactor(NamedTuple):
    """The R factor of the whitened basis and two log determinants, at each node."""

    r: Array  # (nodes, columns, columns)
    log_det: Array  # log|V|
    log_det_absorbed: Array | float = 0.0  # log|D'V⁻¹D|, if the dummies D are projected out


class BoundErrorStructure(AbsorbedEffectsMixin, ConditioningMixin, PartMixin, ResponseMixin):
    """Base class of an error structure on one sample.

    A subclass sets `names` and `parameters`, and defines `whiten` and `compute_log_det`. That
    suffices for estimates, tests, comparisons and averages. Prediction intervals also need
    `compute_variances`, and forecasts need `forecast_errors` or `is_diagonal`.

    Every method takes `values` of shape (nodes, parameters): a node is one point at which the
    posterior of the error parameters is evaluated. V is the covariance of the sample's rows over
    sigma², after each is multiplied by the square root of any weight.

    Parameters
    ----------
    structure : ErrorStructure
        The structure whose `bind` creates this object.
    design : Design
        The argument of `bind`. It may hold a subset of the fitted rows, as in `sequential`.

    Attributes
    ----------
    names : sequence of str
        The names of the error parameters in summaries and hypotheses.
    parameters : sequence of Parameter
        Their independent priors. Set both attributes on the class, or before this constructor runs.
    is_diagonal : bool
        Whether the errors are independent, so that forecasts need only `compute_variances`.
    absorbs_effects : bool
        Whether `whiten` keeps the row order and combines only rows of one absorbed level. If so,
        `absorb=` is faster and has no limit on the number of levels.
    null_on_boundary : bool
        Whether white noise lies on the boundary of the parameter space.
    is_identified_at_white_noise : bool
        Whether the parameters are identified under white noise, as a likelihood-ratio test assumes.
    uses_time : bool
        Whether V depends on the periods of the rows.
    random_effect_codes : ndarray of shape (rows,), optional
        Each row's group, numbered from 0, if V has random intercepts. `encompass` needs it.

    See Also
    --------
    ErrorStructure : The class that users pass as `cov`, with a complete example.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from scipy import stats
    >>> class BoundVariancePower(smb.BoundErrorStructure):
    ...     names = ("power",)
    ...     parameters = (smb.Parameter(stats.norm(0, 1)),)
    ...
    ...     def whiten(self, values, columns):
    ...         return columns / (self.read_column("AIRFLOW") ** values)[:, :, None]
    ...
    ...     def compute_log_det(self, values):
    ...         return 2 * values[:, 0] * np.log(self.read_column("AIRFLOW")).sum()
    """

    names: Sequence[str] = ()
    parameters: Sequence[Parameter] = ()
    coordinate_map = IDENTITY_MAP
    is_diagonal = False
    null_on_boundary = False
    is_identified_at_white_noise = True
    uses_time = False
    random_effect_codes: Array | None = None

    def __init__(self, structure: ErrorStructure, design: Design) -> None:
        self.structure = structure
        self.design = design
        if not 0 < len(self.parameters) <= len(self.names):
            raise ValueError(
                f"{type(self).__name__} has {len(self.parameters)} parameters and "
                f"{len(self.names)} names. Set at least one of each before calling __init__."
            )
        if not all(isinstance(parameter, Parameter) for parameter in self.parameters):
            raise ValueError(f"{type(self).__name__}.parameters must hold smb.Parameter(prior).")
        if len(self.parameters) > MAX_DIMENSIONS:
            raise UndefinedResultError(
                f"{structure.label} has {len(self.parameters)} error parameters; the limit is "
                f"{MAX_DIMENSIONS}. Use fewer lags or groups, or BayesianOLS with a robust cov_type."
            )
        self._configure_absorption(structure.label)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_factor_cache"}

    # Methods that a subclass must define.

    @abstractmethod
    def whiten(self, values: Array, columns: Array) -> Array:
        """Multiply columns by a matrix W with W'W = V⁻¹, at each node.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters. If they have margins, apply `clip_values` first.
        columns : ndarray of shape (rows, columns)
            Weighted columns on the sample's rows, in the order of the data. Do not modify them.

        Returns
        -------
        ndarray of shape (nodes, rows, columns)
            The whitened columns.

        Examples
        --------
        >>> def whiten(self, values, columns):
        ...     return columns / (self.read_column("AIRFLOW") ** values)[:, :, None]
        """

    def compute_log_det(self, values: Array) -> Array:
        """Compute log|V| at each node.

        Only a subclass that overrides `compute_whitened_factor` may omit this method.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.

        Returns
        -------
        ndarray of shape (nodes,)
            The log determinants, without the weights.

        Examples
        --------
        >>> def compute_log_det(self, values):
        ...     return 2 * values[:, 0] * np.log(self.read_column("AIRFLOW")).sum()
        """
        raise build_missing_method_error(self, self.compute_log_det, "The likelihood")

    # Methods that predictions need.

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        """Compute the diagonal of V for the rows to predict.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.
        dataset : Dataset
            The rows to predict, to pass to `read_column`.

        Returns
        -------
        ndarray of shape (nodes, rows) or (nodes, 1)
            The error variances over sigma². One column means that all rows share it.

        Examples
        --------
        >>> def compute_variances(self, values, dataset):
        ...     return self.read_column("AIRFLOW", dataset) ** (2 * values)
        """
        raise build_missing_method_error(self, self.compute_variances, "A new row's variance")

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        """Compute the distribution of future errors conditional on the sample's errors.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.
        columns : ndarray of shape (rows, columns)
            Weighted columns, each of which is treated in turn as the sample's errors.
        future : ForecastIndex
            The future rows: their `dataset`, and `entity` and `period` of shape (entities, steps).

        Returns
        -------
        FutureErrors
            The conditional means and covariance. The default requires `is_diagonal`.

        Examples
        --------
        Independent errors need no code:

        >>> import sm_bayescompare as smb
        >>> class BoundIndependent(smb.BoundErrorStructure):
        ...     is_diagonal = True
        """
        if not self.is_diagonal:
            purpose = "Unless is_diagonal is True, a forecast"
            raise build_missing_method_error(self, self.forecast_errors, purpose)
        shape = (len(values), *future.period.shape)
        variances = self.compute_variances(values, future.dataset)
        scales = np.sqrt(np.broadcast_to(variances, (len(values), future.period.size)))
        means = np.zeros((*shape, columns.shape[1]))
        return FutureErrors(means, scales.reshape(shape), np.zeros((*shape, 0)))

    # Optional methods, whose defaults are correct for any structure.

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        """Compute the R factor of the whitened `basis`, and log|V|, at each node.

        The default whitens every row at every node. Override it if sufficient statistics make
        that unnecessary. With `absorbs_effects`, the result must be net of the absorbed effects.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.

        Returns
        -------
        tuple of ndarray
            Upper triangular R of shape (nodes, columns, columns) with R'R = basis' V⁻¹ basis;
            log|V|; and log|D'V⁻¹D| if the dummies D were projected out, or else 0.

        Examples
        --------
        >>> def compute_whitened_factor(self, values):
        ...     r = np.linalg.qr(self.whiten(values, self.basis), mode="r")
        ...     return r, self.compute_log_det(values), 0.0
        """
        log_det = self.compute_log_det(values)
        shapes = np.shape(log_det), np.shape(self.whiten(values[:1], self.weighted_constant))
        if shapes != ((len(values),), (1, self.design.nobs, 1)):
            raise ValueError(
                f"In {type(self).__name__}, compute_log_det must return the shape (nodes,), and "
                f"whiten must return (nodes, rows, columns), not {shapes[0]} and {shapes[1]}."
            )
        node_batches = [values[batch] for batch in iter_batches(len(values), self.basis.size)]
        if not (self.absorbs_effects and self.design.absorbed_rank):
            factors = [compute_r(self.whiten(nodes, self.basis)) for nodes in node_batches]
            return WhitenedFactor(np.concatenate(factors), log_det)
        grams, sums = [], []
        for nodes in node_batches:
            whitened = self.whiten(nodes, np.hstack([self.basis, self.weighted_constant]))
            grams.append(whitened[..., :-1].swapaxes(1, 2) @ whitened[..., :-1])
            sums.append(self._sum_by_level(whitened))
        return self._eliminate_effects(np.concatenate(grams), np.concatenate(sums), log_det)

    def nests_white_noise(self) -> bool:
        """Return whether V is a multiple of the identity when every parameter is zero.

        Only then is there a likelihood-ratio test against iid errors. The default checks that
        zero is in range, and that whitening there multiplies the cross-products of two fixed
        pseudo-random columns by a constant. Override it to declare the answer.

        Returns
        -------
        bool
            Whether iid errors are a special case.

        Examples
        --------
        >>> def nests_white_noise(self):
        ...     return True
        """
        supports = [parameter.support for parameter in self.get_unrestricted_parameters()]
        if not all(low <= 0 <= high for low, high in supports):
            return False
        probes = np.linalg.qr(np.random.default_rng(0).normal(size=(self.design.nobs, 2)))[0]
        with np.errstate(all="ignore"):
            whitened = self.whiten(self.clip_values(np.zeros((1, len(supports)))), probes)[0]
            gram = whitened.T @ whitened
            return bool(np.abs(gram / gram[0, 0] - np.eye(len(gram))).max() < WHITE_NOISE_TOLERANCE)

    def to_reported(self, values: Array) -> Array:
        """Convert values to the parameters that `names` labels, by default the same ones.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters, on the scale of their priors.

        Returns
        -------
        ndarray of shape (nodes, names)
            The reported parameters. They must be affine in each column of `values`.

        Examples
        --------
        >>> def to_reported(self, values):
        ...     return 100 * values
        """
        return values

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        """Return the parameters with the range over which the likelihood is maximized.

        Returns
        -------
        sequence of Parameter
            By default `parameters`, so that the range is the support of the prior.

        Examples
        --------
        >>> def get_unrestricted_parameters(self):
        ...     return [smb.Parameter(stats.norm(0, 1))]
        """
        return self.parameters

    def find_start_values(self) -> Array | None:
        """Return starting values near local maxima that the default mode search misses.

        Returns
        -------
        ndarray of shape (nodes, parameters) or None
            The additional starting values. By default there are none.

        Examples
        --------
        >>> def find_start_values(self):
        ...     return np.array([[-0.95], [0.95]])
        """
        return None

    def validate_mode(self, values: Array) -> None:
        """Raise `UndefinedResultError` if the likelihood is inaccurate at the posterior mode.

        Parameters
        ----------
        values : ndarray of shape (1, parameters)
            The posterior mode. By default every mode is accepted.

        Examples
        --------
        >>> def validate_mode(self, values):
        ...     if abs(values[0, 0]) > 20:
        ...         raise smb.UndefinedResultError("power exceeds 20. Use a narrower prior.")
        """

    def clip_unit_roots(self, values: Array, distance: float) -> Array:
        """Move values away from those at which the errors have infinite variance.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.
        distance : float
            The minimum distance from a unit root.

        Returns
        -------
        ndarray of shape (nodes, parameters)
            The clipped values. By default there is no unit root, and they are unchanged.

        Examples
        --------
        >>> def clip_unit_roots(self, values, distance):
        ...     return np.clip(values, distance - 1, 1 - distance)
        """
        return values

    def rebind_design(self, design: Design) -> BoundErrorStructure:
        """Bind the structure to another design on all or some of this sample's rows.

        Parameters
        ----------
        design : Design
            The other design.

        Returns
        -------
        BoundErrorStructure
            By default the result of `ErrorStructure.bind`.

        Examples
        --------
        >>> def rebind_design(self, design):
        ...     return self.structure.bind(design)
        """
        return self.structure.bind(design)

    @property
    def notes(self) -> list[str]:
        """Sentences about the errors to print below the regression table."""
        return []

    @cached_property
    def prior_note(self) -> str:
        """The description of the error parameters' prior in summaries."""
        pairs = zip(self.parameters, self.names)
        return ", ".join(
            f"{format_parameter_prior(parameter.prior)} on {name}" for parameter, name in pairs
        )

    # Methods that a subclass or the package calls, and that need no override.

    def read_column(self, name: str, dataset: Dataset | None = None) -> Array:
        """Read a column of the data, on the sample's rows or on the rows to predict.

        Parameters
        ----------
        name : str
            One of the structure's `column_names`.
        dataset : Dataset, optional
            The argument of `compute_variances`. By default the sample is read.

        Returns
        -------
        ndarray of shape (rows,)
            The column's values.

        Examples
        --------
        >>> def compute_variances(self, values, dataset):
        ...     return self.read_column("AIRFLOW", dataset) ** (2 * values)
        """
        if dataset is None:
            return self.design.dataset.get_column(name).iloc[self.design.rows].to_numpy()
        return dataset.get_column(name)[dataset.subset_mask].to_numpy()

    def clip_values(self, values: Array) -> Array:
        """Clip values to the bounds of the parameters, less their margins.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.

        Returns
        -------
        ndarray of shape (nodes, parameters)
            Values at which V is not singular.

        Examples
        --------
        >>> def compute_variances(self, values, dataset):
        ...     return 1 / (1 - self.clip_values(values) ** 2)
        """
        return clip_to_margins(values, self.parameters)

    def replace_prior(self, structure: ErrorStructure) -> BoundErrorStructure:
        """Bind a structure that differs only in its prior, sharing the cache of R factors.

        Parameters
        ----------
        structure : ErrorStructure
            A structure with the same V.

        Returns
        -------
        BoundErrorStructure
            That structure on this sample.

        Examples
        --------
        >>> def double_prior_scale(self):
        ...     return self.replace_prior(self.structure.rescale_prior(2.0)[1])
        """
        other = structure.bind(self.design)
        other._factor_cache = self._factor_cache
        return other

    def build_transform(
        self, equal: Polytope | None = None, region: Polytope | None = None
    ) -> ParameterTransform:
        """Build the coordinates in which the prior of the error parameters is standard normal.

        Parameters
        ----------
        equal : Polytope, optional
            Linear equalities on the reported parameters.
        region : Polytope, optional
            Linear inequalities on the reported parameters.

        Returns
        -------
        ParameterTransform
            A callable from standard normal points to values and their log prior weights.

        Examples
        --------
        >>> def compute_prior_medians(self):
        ...     return self.build_transform()(np.zeros((1, len(self.parameters))))[0]
        """
        return ParameterTransform(
            self.parameters,
            self.to_reported,
            equal,
            region,
            self.coordinate_map,
            self.find_start_values,
        )

    @cached_property
    def namespace(self) -> ParameterNamespace:
        """The names of the coefficients and error parameters that hypotheses may use."""
        design = self.design
        return ParameterNamespace.from_parameters(
            design.names, design.lag_blocks | design.terms, self.names, design.dataset.is_strict
        )

    @cached_property
    def _data_qr(self) -> LazyQR:
        # Whitening orthonormal columns keeps cross-products well conditioned.
        return LazyQR(self.design.within_columns, self.design.root_weights, self.design.r)

    @cached_property
    def basis(self) -> Array:
        """Any dense absorbed dummies, followed by an orthonormal basis of the weighted [X y]."""
        q = self._data_qr.compute_q()
        return np.hstack([self._build_dummies(), q]) if self._dummy_count else q

    @cached_property
    def _log_det_weights(self) -> float:
        return 0.0 if self.design.weights is None else -float(np.log(self.design.weights).sum())

    @cached_property
    def _factor_cache(self) -> RowCache:
        return RowCache(
            min(MAX_CACHED_NODES, MAX_CACHED_ELEMENTS // (self.design.column_count + 4) ** 2)
        )

    def compute_factor(self, values: Array) -> RFactor:
        """Compute the R factor of whitened [X y] at each node, or read it from the cache.

        Parameters
        ----------
        values : ndarray of shape (nodes, parameters)
            The error parameters.

        Returns
        -------
        RFactor
            The factors `r`, net of absorbed effects, and the log determinants.

        Examples
        --------
        >>> def compute_gls_residual_sums(self, values):
        ...     return self.compute_factor(values).r[:, -1, -1] ** 2
        """
        design = self.design
        values = self.clip_values(values)
        node_size = 4 * (self._dummy_count + design.column_count + 1) ** 2
        r, log_det, log_det_absorbed = self._factor_cache(self._factorize_data, values, node_size)
        reported = self.to_reported(values)
        return RFactor(r, design.nobs, design.absorbed_rank, log_det, log_det_absorbed, reported)

    def _factorize_data(self, values: Array) -> tuple[Array, Array, Array]:
        """Convert the factor of `basis` to that of [X y]: (nodes, k + 1, k + 1), with log dets."""
        r, log_det, log_det_absorbed = self.compute_whitened_factor(values)
        # Rounding breaks the factorization only where the likelihood is negligible, so it is set to 0.
        has_full_rank = np.abs(r.diagonal(axis1=1, axis2=2)).min(axis=1) > 0
        has_failed = ~has_full_rank | ~np.isfinite(log_det + log_det_absorbed)
        r[has_failed] = np.eye(r.shape[-1])
        count = self._dummy_count
        log_det_absorbed = log_det_absorbed + 2 * compute_log_det(r[:, :count, :count])
        r = r[:, count:, count:] @ self._data_qr.r
        if r.shape[1] < r.shape[2]:
            r = np.pad(r, ((0, 0), (0, r.shape[2] - r.shape[1]), (0, 0)))
        log_det = np.where(has_failed, np.inf, log_det + self._log_det_weights)
        return normalize_signs(r), log_det, np.where(has_failed, 0.0, log_det_absorbed)

    def _eliminate_effects(self, grams: Array, level_sums: Array, log_det: Array) -> WhitenedFactor:
        """Return the factor net of absorbed effects; `eliminate_effects` gives the shapes."""
        r, log_det_absorbed = eliminate_effects(grams, level_sums)
        return WhitenedFactor(r, log_det, log_det_absorbed)


def validate_lagged_response(design: Design, label: str) -> None:
    """Raise UndefinedResultError if the response is lagged and the sample has many separate runs.

    With correlated errors, conditioning on the first row of each run biases the estimates.
    """
    if design.regressors.lagged_response is None:
        return
    previous_rows = design.dataset.timeline.find_lagged_rows(1)[design.rows]
    run_count = np.count_nonzero(~np.isin(previous_rows, design.rows))
    # The bias is of order runs / nobs, and the standard error of order 1 / sqrt(nobs).
    max_runs = max(2, np.sqrt(design.nobs) / 2)
    if run_count > max_runs:
        raise UndefinedResultError(
            f"The response is lagged and the sample has {run_count} unbroken runs; with {label} "
            f"errors more than {int(max_runs)} bias the estimates. Use a long series with few gaps, "
            "drop the lag, or use iid errors."
        )
