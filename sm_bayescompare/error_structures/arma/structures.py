"""The public classes for serially correlated errors, along time and within entities."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ... import validation
from ...data.dataset import Dataset
from ...data.design import Design
from ...numerics.arrays import Array
from ..base import BoundErrorStructure, ErrorStructure
from ..parameters import Beta, rescale_beta_prior, validate_parameter_prior
from .bound import BoundARMA


class SerialStructure(ErrorStructure):
    """The base of the ARMA family, whose members differ in their orders and lag spacing."""

    prior: Any

    @property
    def orders(self) -> tuple[int, int]:
        """The numbers of autoregressive and moving-average parameters."""
        return getattr(self, "p", 0), getattr(self, "q", 0)

    @property
    def spacing(self) -> int:
        """The number of periods that one lag spans."""
        return getattr(self, "period", 1)

    def _validate_priors(self) -> list[Any]:
        """Return one prior for each parameter, autoregressive first, or raise ValueError."""
        count = sum(self.orders)
        is_sequence = isinstance(self.prior, list | tuple)
        priors = list(self.prior) if is_sequence else [self.prior or Beta()] * count
        if len(priors) != count:
            raise ValueError(
                f"{self.label} has {count} parameters, but prior has length {len(priors)}. Give "
                f"one prior for all, or a list of {count}."
            )
        for prior in priors:
            validate_parameter_prior(prior)
        return priors

    def find_complete_rows(self, dataset: Dataset) -> Array:
        return dataset.timeline.period >= 0

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundARMA(self, design, self._validate_priors(), self.orders[0], self.spacing)

    def rescale_prior(self, scale: float) -> tuple[str, ErrorStructure]:
        return rescale_beta_prior(self, scale)

    def find_nesting_structure(self, other: ErrorStructure) -> ErrorStructure | None:
        if not isinstance(other, SerialStructure) or other.spacing != self.spacing:
            return None
        return self if self.spacing > 1 else ARMA(*map(max, self.orders, other.orders, strict=True))


@dataclass(frozen=True)
class AR(SerialStructure):
    """Stationary autoregressive errors, e[t] = phi1 e[t-1] + ... + phip e[t-p] + u[t].

    The innovations u are independent and normal. The likelihood is exact: no row is dropped.

    Parameters
    ----------
    p : int, default 1
        The number of lags.
    prior : Beta, frozen scipy distribution or list of them, optional
        The prior of each partial autocorrelation, truncated to (-1, 1). A list has one prior for
        each lag. For p = 1 it is the prior of phi1. The default is the uniform ``Beta(1, 1)``.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.AR(2)).fit()
    >>> list(results.error_params.index)
    ['ar.L1', 'ar.L2']
    """

    p: int = 1
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        validation.validate_integer("p", self.p)
        self._validate_priors()

    @property
    def label(self) -> str:
        """The name of the structure in summaries, such as "AR(2)"."""
        return f"AR({self.p})"


@dataclass(frozen=True)
class MA(SerialStructure):
    """Invertible moving-average errors, e[t] = u[t] + theta1 u[t-1] + ... + thetaq u[t-q].

    The innovations u are independent and normal.

    Parameters
    ----------
    q : int, default 1
        The number of lags.
    prior : Beta, frozen scipy distribution or list of them, optional
        The prior of each partial autocorrelation of the MA polynomial, truncated to (-1, 1). A
        list has one prior for each lag. For q = 1 it is the prior of theta1. The default is the
        uniform ``Beta(1, 1)``.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.MA(1)).fit()
    >>> list(results.error_params.index)
    ['ma.L1']
    """

    q: int = 1
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        validation.validate_integer("q", self.q)
        self._validate_priors()

    @property
    def label(self) -> str:
        """The name of the structure in summaries, such as "MA(1)"."""
        return f"MA({self.q})"


@dataclass(frozen=True)
class ARMA(SerialStructure):
    """Stationary, invertible errors with the lags of both `AR` and `MA`.

    Parameters
    ----------
    p : int, default 1
        The number of autoregressive lags.
    q : int, default 1
        The number of moving-average lags. Either order may be 0, but not both.
    prior : Beta, frozen scipy distribution or list of them, optional
        The prior of each partial autocorrelation, truncated to (-1, 1). A list has p + q priors,
        those of the autoregressive part first. The default is the uniform ``Beta(1, 1)``.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.ARMA(1, 1)).fit()
    >>> list(results.error_params.index)
    ['ar.L1', 'ma.L1']
    """

    p: int = 1
    q: int = 1
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        if (
            validation.validate_integer("p", self.p, 0)
            + validation.validate_integer("q", self.q, 0)
            == 0
        ):
            raise ValueError("ARMA(0, 0) is white noise. Use IID().")
        self._validate_priors()

    @property
    def label(self) -> str:
        """The name of the structure in summaries, such as "ARMA(1, 1)"."""
        return f"ARMA({self.p}, {self.q})"


@dataclass(frozen=True)
class SeasonalAR(SerialStructure):
    """Stationary seasonal autoregressive errors, e[t] = phi e[t - period] + u[t].

    Parameters
    ----------
    period : int
        The length of the seasonal cycle, at least 2: 4 for quarterly data, 12 for monthly.
    prior : Beta or frozen scipy distribution, optional
        The prior of phi, truncated to (-1, 1). The default is the uniform ``Beta(1, 1)``.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.SeasonalAR(4)).fit()
    >>> list(results.error_params.index)
    ['ar.S.L4']
    """

    period: int
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        validation.validate_integer("period", self.period, 2)
        self._validate_priors()

    @property
    def orders(self) -> tuple[int, int]:
        """The numbers of autoregressive and moving-average parameters, always (1, 0)."""
        return 1, 0

    @property
    def label(self) -> str:
        """The name of the structure in summaries, such as "SeasonalAR(4)"."""
        return f"SeasonalAR({self.period})"
