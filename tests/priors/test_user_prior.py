"""A prior that a user defines answers every question, or the error names the missing method."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

import sm_bayescompare as smb
from sm_bayescompare.priors.bound_g_prior import compute_log_bayes_factor


@dataclass(frozen=True)
class InverseGammaG(smb.GFamily):
    """The Zellner-Siow prior, defined by its density alone."""

    scale: float = 1.0

    def compute_log_density(self, g, nobs):
        return stats.invgamma.logpdf(g, 0.5, scale=nobs * self.scale**2 / 2)


class ParetoG(smb.GFamily):
    """The hyper-g prior, as a class that is not a dataclass."""

    def __init__(self, tail_power):
        self.tail_power = tail_power

    def compute_log_density(self, g, nobs):
        return np.log(self.tail_power) - (1 + self.tail_power) * np.log1p(g)


@dataclass(frozen=True)
class Ridge(smb.Prior):
    """beta is N(0, sigma² variance I), and 4 / sigma² is chi-square with nu degrees of freedom."""

    variance: float = 2.0
    nu: float = 4.0
    flat_part = "nothing"

    def bind(self, context):
        return BoundRidge(context, self)


class BoundRidge(smb.BoundPrior):
    def __init__(self, context, prior):
        super().__init__(context)
        self.sd = np.sqrt(prior.variance)
        self.nu = prior.nu + len(context.names) - self.space.dimension

    def update_distribution(self, errors, df=0, *data_rows):
        """Return the log normalising constant and the distribution after `df` rows of data."""
        offsets = self.space.compute_offsets(errors)
        rows = np.array([np.c_[self.space.basis, -offset] / self.sd for offset in offsets])
        rows = np.pad(rows, ((0, 0), (0, 1), (0, 0)))
        rows[:, -1, -1] = 2
        r = np.linalg.qr(np.hstack([rows, *data_rows]), "r")
        df, sse, theta = self.nu + df, r[:, -1, -1:] ** 2, r[:, None, :-1, -1]
        root = self.space.basis @ np.linalg.inv(r[:, :-1, :-1])
        log_constant = gammaln(df / 2) - df / 2 * np.log(np.pi * sse[:, 0])
        mixture = smb.Mixture(offsets, root, theta, np.ones_like(theta), sse / df, df, 0 * sse)
        return log_constant - np.linalg.slogdet(r[:, :-1, :-1])[1], mixture

    def compute_log_evidence(self, factor):
        errors, rows = factor.error_parameters, self.space.restrict_factor(factor)
        return (
            factor.log_jacobian
            + self.update_distribution(errors, factor.df, rows)[0]
            - self.update_distribution(errors)[0]
        )

    def compute_posterior(self, factor):
        rows = self.space.restrict_factor(factor)
        return self.update_distribution(factor.error_parameters, factor.df, rows)[1]


class CompleteRidge(Ridge):
    """Adds the optional methods."""

    def bind(self, context):
        return BoundCompleteRidge(context, self)

    def select_coefficients(self, parent_names, names):
        return replace(self, nu=self.nu + len(parent_names) - len(names))

    def build_scale_families(self, nobs):
        return {"Ridge": lambda scale: replace(self, variance=self.variance * scale**2)}


class BoundCompleteRidge(BoundRidge):
    def build_prior_mixture(self, errors):
        return self.update_distribution(errors)[1]

    def compute_log_prior_tilt(self, errors):
        return self.update_distribution(errors)[0]


NORMAL_GAMMA = smb.NormalGamma(0, 2, s2=1, nu=4)
QUERIES = {
    "summary": lambda fit: fit.summary_frame(),
    "bayes_factor": lambda fit: fit.bayes_factor("a + b = 1").log_bf10,
    "nested_formula": lambda fit: fit.bayes_factor("y ~ a").log_bf10,
    "non_nested_formula": lambda fit: fit.bayes_factor("y ~ a + c").log_bf10,
    "inequality": lambda fit: fit.bayes_factor("a > b > 0").log_bf10,
    "probability": lambda fit: float(fit.prob("a > b")),
    "sddr": lambda fit: fit.sddr("b = 0").log_bf10,
    "hpd_test": lambda fit: fit.hpd_test("b = 0").summary_frame(),
    "encompass": lambda fit: fit.encompass("y ~ a + c").summary_frame(),
    "anova": lambda fit: fit.anova().summary_frame(),
    "information_criteria": lambda fit: fit.information_criteria().summary_frame(),
    "subset_average": lambda fit: fit.model_average().params,
    "sensitivity": lambda fit: fit.bayes_factor("b = 0").sensitivity([0.5, 2]).log_bf10,
    "sequential": lambda fit: fit.bayes_factor("b = 0").sequential([30, 45]).summary_frame(),
    "prediction": lambda fit: fit.get_prediction().summary_frame(),
}
REQUIRED_METHODS = {
    "non_nested_formula": "select_coefficients",
    "encompass": "select_coefficients",
    "subset_average": "select_coefficients",
    "inequality": "build_prior_mixture",
    "sddr": "build_prior_mixture",
    "sensitivity": "build_scale_families",
}


def fit_model(data, prior, **options):
    return smb.BayesianOLS("y ~ a + b", data, prior=prior).fit(**options)


def assert_same_figures(query, actual_fit, expected_fit):
    actual, expected = QUERIES[query](actual_fit), QUERIES[query](expected_fit)
    if isinstance(actual, pd.DataFrame):
        actual, expected = actual.select_dtypes("number"), expected.select_dtypes("number")
    assert np.isfinite(np.asarray(actual, dtype=float)).any()
    # The mode of g is interpolated, so it depends on the grid.
    assert_allclose(actual, expected, rtol=1e-2 if query == "encompass" else 1e-4, atol=1e-7)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(
    ("prior", "built_in"),
    [
        (InverseGammaG(0.5), smb.ZellnerSiow(0.5)),
        (ParetoG(1.0), smb.HyperG(4)),
        (smb.Reference(InverseGammaG()), smb.Reference(smb.ZellnerSiow())),
        (CompleteRidge(), NORMAL_GAMMA),
    ],
)
def test_user_prior_matches_built_in_prior(data, prior, built_in, query):
    assert_same_figures(query, fit_model(data, prior), fit_model(data, built_in))


@pytest.mark.parametrize("query", QUERIES)
def test_minimal_prior_answers_or_names_missing_method(data, query):
    fit = fit_model(data, Ridge())
    if query in REQUIRED_METHODS:
        with pytest.raises(smb.UndefinedResultError, match=f"{REQUIRED_METHODS[query]}.*Ridge"):
            QUERIES[query](fit)
    else:
        assert_same_figures(query, fit, fit_model(data, NORMAL_GAMMA))


def test_evidence_matches_dense_student_t(data):
    x = np.column_stack([np.ones(60), data[["a", "b"]]])
    expected = stats.multivariate_t(shape=np.eye(60) + 2 * x @ x.T, df=4).logpdf(data["y"])
    assert_allclose(fit_model(data, Ridge()).log_marginal_likelihood, expected)


def test_restriction_on_error_parameters_needs_prior_tilt(data):
    def compute_log_bf10(prior):
        model = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1), prior=prior)
        return model.fit().bayes_factor("b = ar.L1").log_bf10

    assert_allclose(compute_log_bf10(CompleteRidge()), compute_log_bf10(NORMAL_GAMMA), atol=1e-6)
    with pytest.raises(smb.UndefinedResultError, match="compute_log_prior_tilt.*BoundRidge"):
        compute_log_bf10(Ridge())


def test_g_mixture_supports_robust_covariance(data):
    priors = (InverseGammaG(), smb.ZellnerSiow())
    fits = [fit_model(data, smb.Reference(prior), cov_type="HC3") for prior in priors]
    assert_same_figures("summary", *fits)


@pytest.mark.parametrize("nobs", [5, 100, 10**7])
@pytest.mark.parametrize("tested_count", [1, 3])
@pytest.mark.parametrize("gain", [1e-8, 0.1, 1e9])
@pytest.mark.parametrize(
    ("prior", "built_in"),
    [(InverseGammaG(0.01), smb.ZellnerSiow(0.01)), (ParetoG(0.2), smb.HyperG(2.4))],
)
def test_default_grid_is_accurate_for_extreme_samples(prior, built_in, nobs, tested_count, gain):
    arguments = (np.array([gain]), nobs, 1, tested_count)
    expected = compute_log_bayes_factor(built_in, *arguments)
    assert_allclose(compute_log_bayes_factor(prior, *arguments), expected, atol=1e-6)


@dataclass(frozen=True)
class BetaPrimeG(smb.GFamily):
    a: float

    def compute_log_density(self, g, nobs):
        return stats.betaprime.logpdf(g, self.a, 1)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (ParetoG(0.5), 2),
        (InverseGammaG(), np.inf),
        (BetaPrimeG(0.25), 1),
        (BetaPrimeG(0.5), 1),
        (BetaPrimeG(1.2), 3),
    ],
)
def test_pole_dimension_is_derived_from_density(prior, expected):
    assert prior.pole_dimension == expected


def test_hpd_test_is_refused_only_at_a_pole(data):
    with pytest.raises(smb.UndefinedResultError, match="infinite where 1 or more"):
        fit_model(data, BetaPrimeG(0.25)).hpd_test("b = 0")
    assert fit_model(data, BetaPrimeG(2)).hpd_test("a = 0, b = 0").reject


def test_density_that_a_built_in_grid_would_ignore_is_rejected():
    with pytest.raises(TypeError, match="Subclass GFamily"):
        type("Modified", (smb.HyperG,), {"compute_log_density": ParetoG.compute_log_density})


def test_posterior_with_several_components_needs_modal_posterior(data):
    class BoundTwoComponents(BoundRidge):
        def compute_posterior(self, factor):
            posterior = super().compute_posterior(factor)
            names = ("coordinates", "spread", "s2", "log_weights")
            fields = {name: np.repeat(getattr(posterior, name), 2, axis=1) for name in names}
            return replace(posterior, **fields).add_log_weights(np.log([0.5]))

    class TwoComponents(CompleteRidge):
        def bind(self, context):
            return BoundTwoComponents(context, self)

    with pytest.raises(smb.UndefinedResultError, match="compute_modal_posterior.*BoundTwo"):
        QUERIES["encompass"](fit_model(data, TwoComponents()))


def test_missing_or_unnormalised_density_is_reported(data):
    class Unnormalised(InverseGammaG):
        def compute_log_density(self, g, nobs):
            return super().compute_log_density(g, nobs) + np.log(2)

    with pytest.raises(smb.UndefinedResultError, match="compute_log_density"):
        fit_model(data, smb.GFamily())
    with pytest.raises(ValueError, match="integrates to 2, not 1"):
        fit_model(data, Unnormalised())


def test_missing_or_invalid_flat_part_is_rejected():
    with pytest.raises(TypeError, match="flat_part"):
        type("Incomplete", (smb.Prior,), {"bind": Ridge.bind})()
    with pytest.raises(ValueError, match="flat_part"):
        type("Misspelt", (Ridge,), {"flat_part": "none"})


def test_summary_names_prior_and_its_parameters(data):
    assert "ParetoG(tail_power=1.0) on all slopes" in str(fit_model(data, ParetoG(1.0)).summary())
    assert "Ridge(variance=2.0, nu=4.0)" in str(fit_model(data, Ridge()).summary())
