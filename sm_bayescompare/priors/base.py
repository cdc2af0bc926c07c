"""The interface of priors on coefficients: `Prior`, and `BoundPrior` for one compared model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from ..exceptions import build_missing_method_error
from ..numerics.arrays import Array, Count
from ..numerics.factor import RFactor
from ..numerics.mixture import Mixture
from ..numerics.subspace import Subspace
from ..validation import validate_choice

type SubsetAlgorithm = Literal["g", "conjugate", "independent", "ssvs", "list"]
type ScaleFamilies = dict[str, Callable[[float], Prior]]
# Nodes in log g, and their log prior weights.
type Grid = tuple[Array, Array]

_DENSITY_PURPOSE = "A density ratio or an inequality"


class Mixing(Protocol):
    """A density on g. `GFamily` documents the members."""

    @property
    def pole_dimension(self) -> float: ...

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid: ...

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> Mixing: ...


@dataclass(frozen=True)
class PriorContext:
    """One model of one comparison, as the package passes it to `Prior.bind`.

    A hypothesis does not remove columns. It confines the model's k coefficients to `space`.

    Parameters
    ----------
    names : list of str
        The names of all k coefficients, in the order of the design's columns.
    space : Subspace
        The coefficients that satisfy the model's equalities: beta = offset + basis @ theta, with
        `space.basis` of shape (k, `space.dimension`). `space.compute_offsets(errors)` gives the
        offsets (nodes, k), and `space.restrict_factor(factor)` gives the regression on theta,
        [X @ basis, y - X @ offset], as (nodes, k + 1, dimension + 1).
    flat_count : int
        The number of leading elements of theta that must have density 1, as follows from
        `Prior.flat_part`. The others must have a proper prior. Under "constant", the first column
        of `space.basis` is the intercept's direction, if the model has one.
    centre : ndarray of shape (k,) or None
        The null value on which to centre a prior that has no mean parameter. None means zero.
    term_count : int
        The number of formula terms that have a proper prior.
    column_count : int
        The number of columns that have a proper prior, before the tested restriction.
    candidate_count : int
        The number of columns that have a proper prior in any model of the comparison.
    regression_cache : dict
        Regressions that the g-priors on this model share. Other priors ignore it.
    log_flat_density : float
        The log density of the flat part. It is 0 unless the prior has `has_pivots`.
    column_norms : ndarray of shape (k,) or None
        The norms of the design's columns, for choices that must not depend on their units.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> class PrintingPrior(smb.ZellnerSiow):
    ...     def bind(self, context):
    ...         print(context.names, context.space.dimension, context.flat_count)
    ...         return super().bind(context)
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=PrintingPrior()).fit()
    ['Intercept', 'AIRFLOW'] 2 1
    """

    names: list[str]
    space: Subspace
    flat_count: int
    centre: Array | None
    term_count: int
    column_count: int
    candidate_count: int
    regression_cache: dict[RFactor, Any] = field(default_factory=dict, repr=False)
    log_flat_density: float = 0.0
    column_norms: Array | None = field(default=None, repr=False)


class BoundPrior(ABC):
    """Base class of a prior on the coefficients and sigma² of one compared model.

    A subclass defines `compute_log_evidence` and `compute_posterior`. That suffices for estimates,
    predictions, HPD tests and Bayes factors for equalities. Each optional method says what else it
    enables; without it, those calls raise `UndefinedResultError` with the method's name.

    The data arrive as an `RFactor`: the triangular factor of whitened [X y] at each node. A node
    is one value of the error parameters, so OLS has one node, and a prior needs no code for GLS.

    Parameters
    ----------
    context : PriorContext
        The argument of `Prior.bind`.

    Attributes
    ----------
    space : Subspace
        The support of the coefficients, from `context`.
    flat_count : int
        The number of flat directions, from `context`.
    mixing : GFamily or None
        The density of g. Only the object that `GFamily.bind` returns has one.
    accepts_varying_nobs : bool
        Whether `compute_log_evidence` accepts `factor.nobs` of shape (nodes,), which makes
        `sequential` faster. The default is False.
    conditions_on_sigma : bool
        Whether sigma has a flat prior that scales the prior of the coefficients, whose marginal
        prior is then improper. Such a prior defines `compute_conditional_joint`, and any other
        `build_prior_mixture`. The default is False.
    stated_count : int
        The number of columns of `space.basis`, after the flat ones, whose prior does not depend on
        sigma even if `conditions_on_sigma`. `build_prior_mixture` then gives their prior. The
        default is 0.
    joint_size : int
        The approximate number of components of `compute_joint` at one node, if it is in the
        hundreds or more. It sets the number of nodes in a batch. The default is 0.

    See Also
    --------
    Prior : The class that users pass as `prior`, with a complete example.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> sorted(smb.BoundPrior.__abstractmethods__)
    ['compute_log_evidence', 'compute_posterior']
    """

    space: Subspace
    flat_count: int = 0
    mixing: Mixing | None = None
    accepts_varying_nobs = False
    conditions_on_sigma = False
    stated_count = 0
    joint_size = 0

    def __init__(self, context: PriorContext) -> None:
        self.space = context.space
        self.flat_count = context.flat_count

    @property
    def has_marginal_prior(self) -> bool:
        """Whether some coefficients have a prior that is proper without conditioning on sigma."""
        return not self.conditions_on_sigma or self.stated_count > 0

    @abstractmethod
    def compute_log_evidence(self, factor: RFactor) -> Array:
        """Compute the log marginal likelihood at each node, with density 1 on flat parameters.

        Parameters
        ----------
        factor : RFactor
            The data. Use `factor.df` as the number of rows, and add `factor.log_jacobian`.

        Returns
        -------
        ndarray of shape (nodes,)
            The log of the likelihood integrated over the coefficients and sigma².

        Examples
        --------
        With no free coefficient and sigma = 1:

        >>> def compute_log_evidence(self, factor):
        ...     sse = (self.space.restrict_factor(factor)[..., -1] ** 2).sum(axis=1)
        ...     return factor.log_jacobian - (sse + factor.df * np.log(2 * np.pi)) / 2
        """

    @abstractmethod
    def compute_posterior(self, factor: RFactor) -> Mixture:
        """Compute the posterior of all k coefficients and sigma², conditional on each node.

        Parameters
        ----------
        factor : RFactor
            The data.

        Returns
        -------
        Mixture
            One or more Student t components for each node, whose weights sum to 1 at that node.

        Examples
        --------
        One component, if `update` returns the posterior's triangular factor and its s2:

        >>> def compute_posterior(self, factor):
        ...     r, s2 = self.update(factor)
        ...     offset = self.space.compute_offsets(factor.error_parameters)
        ...     root = self.space.basis @ np.linalg.inv(r[:, :-1, :-1])
        ...     theta = r[:, None, :-1, -1]
        ...     return smb.Mixture(offset, root, theta, 1 + 0 * theta, s2, factor.df, 0 * s2)
        """

    def compute_modal_posterior(self, factor: RFactor) -> Mixture:
        """Compute the posterior with any mixing parameter fixed at its mode, for `encompass`.

        Parameters
        ----------
        factor : RFactor
            The data.

        Returns
        -------
        Mixture
            One component for each node. The default requires the posterior to have only one.

        Examples
        --------
        >>> def compute_modal_posterior(self, factor):
        ...     return self.compute_posterior_at(factor, self.find_modal_variance(factor))
        """
        posterior = self.compute_posterior(factor)
        if posterior.s2.shape[1] > 1:
            raise build_missing_method_error(self, self.compute_modal_posterior, "encompass()")
        return posterior

    def compute_joint(self, factor: RFactor, tail_prior: BoundPrior) -> Mixture:
        """Compute the posterior times the evidence, for densities and probabilities in a tail.

        Override it only if `compute_posterior` omits components that matter far from the mode.

        Parameters
        ----------
        factor : RFactor
            The data.
        tail_prior : BoundPrior
            The restricted model in whose support the result must be accurate, or this object.

        Returns
        -------
        Mixture
            The posterior, with weights that sum to the evidence at each node.

        Examples
        --------
        >>> def compute_joint(self, factor, tail_prior):
        ...     log_evidence = self.compute_log_evidence(factor)
        ...     return self.compute_posterior(factor).add_log_weights(log_evidence)
        """
        if self.conditions_on_sigma:
            return self.compute_conditional_joint(factor, tail_prior)[0]
        return self.compute_posterior(factor).add_log_weights(self.compute_log_evidence(factor))

    def build_prior_mixture(self, errors: Array) -> Mixture:
        """Build the prior of the coefficients, for `sddr` and Bayes factors for inequalities.

        Parameters
        ----------
        errors : ndarray of shape (nodes, parameters)
            The error parameters, to pass to `space.compute_offsets`.

        Returns
        -------
        Mixture
            The prior of all k coefficients, with weights that sum to 1 at each node.

        Examples
        --------
        Standard normal coordinates theta:

        >>> def build_prior_mixture(self, errors):
        ...     offset = self.space.compute_offsets(errors)
        ...     root = np.repeat(self.space.basis[None], len(errors), axis=0)
        ...     ones, s2 = np.ones((len(errors), 1, root.shape[2])), np.ones((len(errors), 1))
        ...     return smb.Mixture(offset, root, 0 * ones, ones, s2, np.inf, 0 * s2)
        """
        raise build_missing_method_error(self, self.build_prior_mixture, _DENSITY_PURPOSE)

    def compute_log_prior_tilt(self, errors: Array) -> Array:
        """Compute how a restriction such as "a = ar.L1" reweights the error parameters' prior.

        Parameters
        ----------
        errors : ndarray of shape (nodes, parameters)
            The error parameters, on which the offset of `space` depends.

        Returns
        -------
        ndarray of shape (nodes,)
            The log prior density of the restriction under the full model, up to a constant.

        Examples
        --------
        >>> def compute_log_prior_tilt(self, errors):
        ...     return -self.compute_squared_distances(self.space.compute_offsets(errors)) / 2
        """
        purpose = "A restriction that ties coefficients to error parameters"
        raise build_missing_method_error(self, self.compute_log_prior_tilt, purpose)

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior
    ) -> tuple[Mixture, ScaledPrior]:
        """Compute `compute_joint` and the prior given sigma, if `conditions_on_sigma` is True.

        It then replaces `build_prior_mixture`, and is also needed by `hpd_test`.

        Parameters
        ----------
        factor : RFactor
            The data.
        tail_prior : BoundPrior
            As in `compute_joint`.

        Returns
        -------
        joint : Mixture
            The posterior times the evidence, with one component for each value of g.
        prior : ScaledPrior
            The normal prior of the coefficients given sigma and each g.

        Examples
        --------
        With one component, and g = 1:

        >>> def compute_conditional_joint(self, factor, tail_prior):
        ...     log_evidence = self.compute_log_evidence(factor)
        ...     joint = self.compute_posterior(factor).add_log_weights(log_evidence)
        ...     return joint, smb.ScaledPrior(self.centre, self.root, np.zeros(1), np.zeros(1))
        """
        raise build_missing_method_error(self, self.compute_conditional_joint, _DENSITY_PURPOSE)

    def condition_on_sigma(self, factor: RFactor, s2: float) -> tuple[Mixture, ScaledPrior]:
        """Compute `compute_conditional_joint` given sigma² = `s2`, for the densities of `sddr`.

        Override it only if the components of that joint are normal, each with its own sigma.

        Parameters
        ----------
        factor : RFactor
            The data.
        s2 : float
            The value of sigma².

        Returns
        -------
        joint : Mixture
            Normal components, whose weights are proportional to their posterior given sigma².
        prior : ScaledPrior
            As in `compute_conditional_joint`.

        Examples
        --------
        >>> def condition_on_sigma(self, factor, s2):
        ...     return self.compute_joint_at(factor, [s2]), self.build_scaled_prior(factor)
        """
        joint, prior = self.compute_conditional_joint(factor, self)
        log_weights = joint.log_weights + joint.df / 2 * (np.log(joint.s2) - joint.s2 / s2)
        fixed_s2 = np.full_like(joint.s2, s2)
        return replace(joint, s2=fixed_s2, df=np.inf, log_weights=log_weights), prior


def build_single_component(
    offset: Array, root: Array, coordinates: Array, s2: Array, df: float
) -> Mixture:
    """Build one Student t per node, from `coordinates` (nodes, p) and `s2` (nodes,)."""
    spread = np.ones_like(coordinates[:, None])
    log_weights = np.zeros((len(s2), 1))
    return Mixture(offset, root, coordinates[:, None], spread, s2[:, None], df, log_weights)


@dataclass(frozen=True)
class ScaledPrior:
    """Given sigma and g, the proper part of beta is centre + sigma × sqrt(g) × root @ z.

    Parameters
    ----------
    centre : ndarray of shape (nodes, k)
        The prior mean.
    root : ndarray of shape (nodes, k, tested columns)
        A square root of the prior covariance when sigma = g = 1.
    log_g, log_weights : ndarray of shape (components,)
        The values of log g, one for each component of the joint, and their log prior weights.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> prior = smb.ScaledPrior(np.zeros((1, 2)), np.eye(2)[None], np.zeros(1), np.zeros(1))
    >>> prior.to_unit_normal().compute_covariance().diagonal()
    array([1., 1.])
    """

    centre: Array
    root: Array
    log_g: Array
    log_weights: Array

    def to_unit_normal(self) -> Mixture:
        """Return the normal distribution at sigma × sqrt(g) = 1."""
        zeros = np.zeros((len(self.root), self.root.shape[2]))
        return build_single_component(self.centre, self.root, zeros, np.ones(len(zeros)), np.inf)


class Prior(ABC):
    """Base class of priors on the regression coefficients and sigma², independent of any data.

    A subclass sets `flat_part` and defines `bind`. For a mixture of g-priors, subclass `GFamily`
    instead, which needs only the density of g. `check_prior` tests either.

    Attributes
    ----------
    is_conjugate : bool
        Whether the posterior is one Student t. If False, the default, the summary of `encompass`
        calls its calibration approximate.
    has_pivots : bool
        Whether dominant and wide terms are treated as controls among many models, as under
        `Reference`. If True, `flat_part` must be "shared", and `bind` must use a `GFamily`'s.

    See Also
    --------
    BoundPrior : The computations for one model.

    Examples
    --------
    A ridge prior with known sigma = 3, under which the coefficients are N(0, 30²):

    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> class Ridge(smb.Prior):
    ...     flat_part = "nothing"
    ...
    ...     def bind(self, context):
    ...         return BoundRidge(context)
    >>> class BoundRidge(smb.BoundPrior):
    ...     def factorize_rows(self, factor):
    ...         # The prior acts as further rows of data.
    ...         offsets = self.space.compute_offsets(factor.error_parameters)
    ...         rows = np.array([np.c_[self.space.basis, -offset] for offset in offsets]) / 30
    ...         rows = np.pad(rows, ((0, 0), (0, 1), (0, 0)))
    ...         all_rows = np.hstack([rows, self.space.restrict_factor(factor) / 3])
    ...         return offsets, np.linalg.qr(rows, "r"), np.linalg.qr(all_rows, "r")
    ...
    ...     def compute_log_evidence(self, factor):
    ...         _, prior, posterior = self.factorize_rows(factor)
    ...         logs = [-np.linalg.slogdet(r[:, :-1, :-1])[1] - r[:, -1, -1] ** 2 / 2
    ...                 for r in (prior, posterior)]
    ...         return factor.log_jacobian + logs[1] - logs[0] - factor.df / 2 * np.log(18 * np.pi)
    ...
    ...     def compute_posterior(self, factor):
    ...         offsets, _, r = self.factorize_rows(factor)
    ...         root = self.space.basis @ np.linalg.inv(r[:, :-1, :-1])
    ...         theta, s2 = r[:, None, :-1, -1], np.full((len(r), 1), 9.0)
    ...         return smb.Mixture(offsets, root, theta, 0 * theta + 1 / 3, s2, np.inf, 0 * s2)
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data, prior=Ridge()).fit()
    >>> print(f"{results.params['AIRFLOW']:.1f}", results.bayes_factor("AIRFLOW = 0").bf10 > 100)
    1.0 True
    """

    is_conjugate = False
    has_pivots = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(flat_part := vars(cls).get("flat_part"), str):
            validate_choice("flat_part", flat_part, ("shared", "constant", "nothing"))

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    @abstractmethod
    def flat_part(self) -> str:
        """The parameters with a flat prior: "nothing", "constant" or "shared".

        "nothing" means a proper prior, which has a marginal likelihood. "constant" means the
        intercept and log sigma. "shared" means log sigma and every coefficient that all compared
        models leave free, so that a model fitted alone is flat. Set it as a class attribute.
        """

    @property
    def pole_dimension(self) -> float:
        """The fewest slopes whose joint prior density is infinite at zero; inf if there is no pole."""
        return np.inf

    @property
    def mixing(self) -> Mixing | None:
        """The density of g if this is a mixture of g-priors, which have closed forms; else None."""
        return None

    @property
    def subset_algorithm(self) -> SubsetAlgorithm:
        """How `model_average()` scores subsets; "list" fits each one, so it suits any prior."""
        return "list" if self.mixing is None else "g"

    @abstractmethod
    def bind(self, context: PriorContext) -> BoundPrior:
        """Return the prior of one compared model.

        A restricted model should get the full model's prior, conditioned on `context.space`, as
        `sddr` assumes. Under any other rule, also define `to_conditional`.

        Parameters
        ----------
        context : PriorContext
            The model's coefficients, its restrictions and the number of flat directions.

        Returns
        -------
        BoundPrior
            The object that computes the model's evidence and posterior.

        Examples
        --------
        >>> def bind(self, context):
        ...     return BoundRidge(context)
        """

    def describe(self) -> str:
        """Describe the prior for the notes of a summary.

        Returns
        -------
        str
            A phrase without a full stop. By default the class's name and public attributes.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.GPrior(100).describe()
        'GPrior(g=100) on all slopes, flat on the intercept and log sigma'
        """
        return repr(self)

    def validate_names(self, names: list[str]) -> None:
        """Raise ValueError if the prior refers to a coefficient that the user's model lacks.

        It is not called for submodels and rivals, which may lack any coefficient.

        Parameters
        ----------
        names : list of str
            The coefficients of the model, or of all the formulas given to `compare`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.Reference().validate_names(["Intercept", "a"])
        """
        return

    def find_stated_coefficients(self, names: list[str]) -> Array:
        """Find the coefficients that have a proper prior even where `flat_part` makes them flat.

        Parameters
        ----------
        names : list of str
            The model's coefficients.

        Returns
        -------
        ndarray of bool
            The mask of those coefficients. By default there are none.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from scipy import stats
        >>> smb.Informative({"a": stats.norm(0, 1)}).find_stated_coefficients(["Intercept", "a"])
        array([False,  True])
        """
        return np.zeros(len(names), dtype=bool)

    def select_coefficients(self, parent_names: list[str], names: list[str]) -> Prior:
        """Return the prior of a submodel, for `model_average` and for formulas that are not nested.

        A proper prior must define it, because conditioning on zeros can change the other
        parameters' prior. If it does not, as with independent coefficients, return `self`.

        Parameters
        ----------
        parent_names : list of str
            The coefficients for which this prior is stated.
        names : list of str
            The submodel's coefficients, in its order. The others are zero.

        Returns
        -------
        Prior
            A prior on `names` that agrees with `bind` under that restriction.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.NormalGamma(0, 1, s2=1, nu=4).select_coefficients(["a", "b"], ["a"]).nu
        5
        """
        if self.flat_part == "nothing" and names != parent_names:
            raise build_missing_method_error(self, self.select_coefficients, "A submodel's prior")
        return self

    def to_sparse(self, nobs: int) -> Prior:
        """Return the prior of the terms beside flat pivots, in a search over many subsets.

        Parameters
        ----------
        nobs : int
            The number of rows.

        Returns
        -------
        Prior
            By default `self`. It is used only if `has_pivots` is True.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.HyperG().to_sparse(50)
        HyperG(a=3.0)
        """
        return self

    def to_conditional(self) -> Prior:
        """Return the variant whose submodels have this prior conditioned on their restriction.

        Returns
        -------
        Prior
            The prior whose densities `sddr` shows. By default `self`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.NormalGamma(0, 1, s2=1, nu=4, restricted="marginal").to_conditional().restricted
        'conditional'
        """
        return self

    def build_scale_families(self, nobs: int) -> ScaleFamilies:
        """Build the families of priors that `sensitivity` tabulates by scale.

        Parameters
        ----------
        nobs : int
            The number of rows.

        Returns
        -------
        dict of str to callable
            By label, functions from a scale to a prior with the same flat parameters. The last
            family gives the upper bound of the Bayes factor.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.HyperG().build_scale_families(50)["Zellner-Siow"](0.5)
        ZellnerSiow(scale=0.5)
        """
        raise build_missing_method_error(self, self.build_scale_families, "sensitivity()")

    def adopt_variant(self, variant: Prior) -> Prior:
        """Return the complete prior in which a scale family's member or an alternative applies.

        Parameters
        ----------
        variant : Prior
            From `build_scale_families` or `list_alternatives`.

        Returns
        -------
        Prior
            A prior that is flat in the same parameters as this one. By default it is `variant`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.Reference().adopt_variant(smb.HyperG()).alternative
        HyperG(a=3.0)
        """
        return variant

    def build_tested_families(self, nobs: int, tested_names: list[str]) -> ScaleFamilies:
        """Build `build_scale_families` for one Bayes factor, if they depend on what it tests.

        Parameters
        ----------
        nobs : int
            The number of rows.
        tested_names : list of str
            The coefficients that are not free in every model compared.

        Returns
        -------
        dict of str to callable
            By default, `build_scale_families(nobs)`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from scipy import stats
        >>> prior = smb.Informative({"a": stats.norm(0, 1), "b": stats.norm(0, 1)})
        >>> [family(2) for family in prior.build_tested_families(50, ["a"]).values()]
        [Informative({'a': norm(0, 2), 'b': norm(0, 1)})]
        """
        return self.build_scale_families(nobs)

    def list_alternatives(self) -> list[Prior]:
        """List the related priors without a scale that `sensitivity` also shows.

        Returns
        -------
        list of Prior
            Priors with the same flat parameters. By default there are none.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> smb.ZellnerSiow().list_alternatives()
        [HyperG(a=3.0), HyperGN(a=3.0), RobustG()]
        """
        return []
