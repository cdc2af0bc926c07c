"""The public class `StudentT`, and its form on one sample."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NoReturn

lazy from scipy import stats

from .. import validation
from ..data.design import Design
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..error_structures.iid import BoundIID
from ..error_structures.parameters import Parameter
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from .densities import DF_RATE, DF_SHAPE, MIN_DF, validate_df
lazy from .flat_posteriors import FlatPosteriors

# Beyond this, importance sampling misses its tolerance, and a summary takes minutes.
MAX_COLUMNS = 60


def refuse_without_normal_errors(purpose: str, reason: str) -> NoReturn:
    """Raise UndefinedResultError for a `purpose` that Student-t errors do not allow."""
    raise UndefinedResultError(
        f"{purpose} is not available with errors=StudentT(), because {reason}. Use bayes_factor, "
        "compare or model_average on this fit, or leave errors= out."
    )


@dataclass(frozen=True)
class StudentT(ErrorStructure):
    """Independent errors with heavy tails: each is sigma times a Student t variable.

    Pass it to `BayesianOLS` as `errors`. A row with an extreme response then gets almost no weight.
    A row with extreme regressors is not discounted: see the leverage in `get_outliers`.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom, at least 1. By default they are estimated, under the prior that
        df - 1 is gamma with shape 2 and rate 0.1.
    seed : int, default 0
        The seed of the importance sampler.

    References
    ----------
    Geweke, J. (1993). Bayesian treatment of the independent Student-t linear model. Journal of
    Applied Econometrics 8, S19-S40.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> formula = "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"
    >>> res = smb.BayesianOLS(formula, data, errors=smb.StudentT(df=4)).fit()
    >>> round(float(res.params["AIRFLOW"]), 2)
    0.83
    """

    df: float | None = None
    seed: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        validation.validate_integer("seed", self.seed, 0)
        if self.df is not None:
            validate_df(validation.validate_number("df", self.df))

    @property
    def label(self) -> str:
        return "Student t" if self.df is None else f"Student t({self.df:g})"

    def bind(self, design: Design) -> BoundErrorStructure:
        return BoundStudentT(self, design)


class BoundStudentT(BoundIID):
    """Uncorrelated errors that name the parameter df. No R factor summarises their data."""

    structure: StudentT
    null_on_boundary = True  # normal errors are df = inf

    def __init__(self, structure: StudentT, design: Design) -> None:
        self.structure = structure
        self.design = design
        if design.absorbed_rank:
            raise UndefinedResultError(
                "absorb= cannot be combined with errors=StudentT(), because only normal errors let "
                "the effects be projected out. Write the factor as C(name) in the formula."
            )
        if design.column_count > MAX_COLUMNS:
            raise UndefinedResultError(
                f"The model has {design.column_count} columns; with errors=StudentT() the limit is "
                f"{MAX_COLUMNS}. Remove terms, or use normal errors with a robust cov_type."
            )
        if structure.df is None:
            self.names = ("df",)
            self.parameters = (_get_df_parameter(),)

    @property
    def prior_note(self) -> str:
        return f"Gamma(shape {DF_SHAPE}, rate {DF_RATE:g}) on df - {MIN_DF:g}"

    @cached_property
    def flat_posteriors(self) -> FlatPosteriors:
        return FlatPosteriors(self.design, self.structure.df, self.structure.seed)

    def compute_factor(self, values: Array) -> NoReturn:
        refuse_without_normal_errors("This result", "its formula assumes normal errors")


@cache
def _get_df_parameter() -> Parameter:
    return Parameter(stats.gamma(DF_SHAPE, loc=MIN_DF, scale=1 / DF_RATE), MIN_DF)
