"""`get_random_effects` and the classical columns, against dense integrals and MixedLM."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import sm_bayescompare as smb

from ..benchmarks.multilevel import Scenario

RE = smb.RandomEffects


def simulate_levels():
    """Twelve unbalanced groups in four schools, crossed with five raters."""
    rng = np.random.default_rng(3)
    frame = Scenario(list(range(4, 16)), 1, 0.8).simulate(rng)
    frame = frame.assign(school=frame["id"] % 4, rater=rng.integers(5, size=len(frame)), one=1)
    frame["y"] += 4 * np.sin(2 * frame["school"]) + np.cos(frame["rater"])
    frame["x"] = 3 * frame["x"] + 10
    return frame.assign(centred=frame["x"] - frame["x"].mean(), w=rng.uniform(1, 9, len(frame)))


FRAME = simulate_levels()


def fit_model(cov, formula="y ~ x", frame=FRAME, **options):
    return smb.BayesianGLSCov(formula, frame, cov=cov, **options).fit()


@pytest.mark.parametrize("structure", [RE, smb.Equicorrelated])
def test_weighted_posterior_matches_dense_integral(structure):
    roots = np.sqrt(FRAME["w"].to_numpy())[:, None]
    x, y = np.column_stack([FRAME["one"], FRAME["x"]]) * roots, FRAME["y"].to_numpy() * roots[:, 0]
    z = np.eye(12)[FRAME["id"]] * (roots if structure is RE else 1)
    unit = stats.gmean(FRAME["w"]) if structure is RE else 1
    shares, masses = special.roots_sh_legendre(120)
    ratios, columns, df = shares / (1 - shares) / unit, np.hstack([z, x]), len(y) - 2
    # Henderson's equations, with a flat prior on the coefficients.
    precisions = columns.T @ columns + np.diag(np.arange(14) < 12) / ratios[:, None, None]
    covariances = np.linalg.inv(precisions)
    locations = covariances @ (columns.T @ y)
    sse = y @ y - locations @ (columns.T @ y)
    logs = np.linalg.slogdet(covariances)[1] - 12 * np.log(ratios) - df * np.log(sse)
    weights = special.softmax(logs / 2 + np.log(masses))
    scales = np.sqrt(covariances.diagonal(axis1=1, axis2=2) * sse[:, None] / df)[:, :12]
    posteriors = stats.t(df, locations[:, :12], scales)
    means = weights @ posteriors.mean()

    effects = fit_model(structure("id"), weights="w").get_random_effects()
    assert_allclose(effects.params, means, atol=1e-5)
    assert_allclose(effects.bse**2, weights @ posteriors.moment(2) - means**2, rtol=1e-4)
    assert_allclose(weights @ posteriors.cdf(effects.conf_int(0.1)[0].to_numpy()), 0.05, atol=1e-4)
    variances = stats.invgamma(df / 2, scale=sse * ratios / 2)
    mean = weights @ np.sqrt(sse * ratios / 2) / special.poch(df / 2 - 0.5, 0.5)
    row = effects.compute_standard_deviations().iloc[0]
    assert_allclose(
        row[["mean", "sd"]], [mean, np.sqrt(weights @ variances.mean() - mean**2)], 1e-3
    )
    tails = [weights @ variances.cdf(row[name] ** 2) for name in ("lower", "upper")]
    assert_allclose(tails, [0.025, 0.975], atol=2e-3)


@pytest.mark.parametrize(
    ("cov", "groups", "components"),
    [
        (RE("id"), "id", {"a": "1"}),
        pytest.param(
            RE("id", slopes="x"), "id", {"a": "1", "b": "0 + centred"}, marks=pytest.mark.simulation
        ),
        pytest.param(
            RE("id") + RE("school"),
            "school",
            {"a": "0 + C(id)", "b": "1"},
            marks=pytest.mark.simulation,
        ),
        pytest.param(
            RE("id") + RE("rater"),
            "one",
            {"a": "0 + C(id)", "b": "0 + C(rater)"},
            marks=pytest.mark.simulation,
        ),
    ],
    ids=["intercept", "slope", "nested", "crossed"],
)
def test_classical_figures_match_mixedlm(cov, groups, components):
    model = smf.mixedlm("y ~ x", FRAME, groups=groups, re_formula="0", vc_formula=components)
    with warnings.catch_warnings(action="ignore"):
        expected = model.fit(reml=False, method="bfgs", gtol=1e-7)
    res = fit_model(cov)
    table = res.summary_frame()
    assert_allclose(table["coef"], expected.fe_params, rtol=1e-5)
    assert_allclose(table["std_err"], expected.bse_fe, rtol=1e-5)
    assert_allclose(table["pvalue"], expected.pvalues[:2], rtol=1e-3)
    assert_allclose(res.frequentist.pvalues, table["pvalue"])
    assert_allclose(res.frequentist.llf, expected.llf, atol=1e-7)
    effects = res.get_random_effects()
    variances = effects.compute_standard_deviations()["ml"] ** 2
    assert_allclose(variances, [*expected.vcomp, expected.scale], rtol=1e-4)
    blups = pd.concat(expected.random_effects).droplevel(0)
    for name, (_, actual) in zip(components, effects.blups.groupby(level=[0, 1], sort=False)):
        assert_allclose(np.sort(actual), np.sort(blups[blups.index.str[0] == name]), atol=1e-4)


@pytest.mark.parametrize("smaller", [RE("id"), RE("rater")], ids=["id", "rater"])
def test_crossed_levels_nest_each_lone_intercept(smaller):
    larger, restricted = fit_model(RE("id") + RE("rater")), fit_model(smaller)
    statistic = 2 * (larger.frequentist.llf - restricted.frequentist.llf)
    assert_allclose(larger.bayes_factor(restricted).pvalue, stats.chi2.sf(statistic, 1) / 2)


def test_equicorrelated_retains_the_gls_convention():
    res = fit_model(smb.Equicorrelated("id"))
    rho = res._specification.classical.error_values[0, 0]
    sigma = rho * np.equal.outer(*[FRAME["id"].to_numpy()] * 2) + (1 - rho) * np.eye(len(FRAME))
    assert_allclose(res.pvalues, smf.gls("y ~ x", FRAME, sigma=sigma).fit().pvalues, rtol=1e-6)


def test_zero_variance_gives_the_ml_errors_of_least_squares():
    frame = FRAME.assign(y=FRAME["y"] - FRAME.groupby("id")["y"].transform("mean"))
    expected = smf.ols("y ~ 1", frame).fit().bse * np.sqrt(1 - 1 / len(frame))
    assert_allclose(fit_model(RE("id"), "y ~ 1", frame).frequentist.bse, expected, rtol=1e-5)


def test_effects_add_up_to_the_fitted_values():
    res = fit_model(RE("id", slopes="x"), weights="w")
    effects = res.get_random_effects()
    intercepts, slopes = effects.params.to_numpy().reshape(2, -1)[:, FRAME["id"]]
    deviations = intercepts + slopes * (FRAME["x"] - effects.centres["id", "x"])
    assert_allclose(res.params @ [FRAME["one"], FRAME["x"]] + deviations, res.fittedvalues)
    assert effects.plot(Figure().subplots(), "x").get_title() == "Random effects of id: x"
    with pytest.raises(ValueError, match="term"):
        effects.plot(term="z")


def test_absorbed_effects_equal_dummies():
    absorbed = fit_model(RE("id"), absorb="rater").get_random_effects()
    dummies = fit_model(RE("id"), "y ~ x + C(rater)").get_random_effects()
    assert_allclose(absorbed.summary_frame(), dummies.summary_frame(), atol=1e-4)


def test_many_groups_plot_by_rank_and_print_briefly():
    frame = Scenario([2] * 100, 1).simulate(np.random.default_rng(0))
    effects = fit_model(RE("id"), frame=frame).get_random_effects()
    centres = effects.plot(Figure().subplots()).lines[0].get_xdata()
    assert_allclose(centres, effects.params.sort_values(ascending=False))
    assert str(effects).count("\n") < 100 < effects.summary().as_csv().count("\n")


@pytest.mark.simulation
def test_effects_survive_saving(tmp_path):
    res = fit_model(RE("id"))
    effects = res.get_random_effects()
    res.save(tmp_path / "fit.smb")
    effects.save(tmp_path / "effects.smb")
    copies = [
        smb.load(tmp_path / "fit.smb").get_random_effects(),
        pickle.loads(pickle.dumps(effects)),
    ]
    for copy in [*copies, smb.load(tmp_path / "effects.smb")]:
        pd.testing.assert_frame_equal(copy.summary_frame(), effects.summary_frame())
        pd.testing.assert_frame_equal(copy.conf_int(0.2), effects.conf_int(0.2))


@pytest.mark.parametrize("method", ["get_random_effects", "test_fixed_effects"])
def test_fit_without_random_effects_raises_with_the_remedy(method):
    with pytest.raises(smb.UndefinedResultError, match=rf"{method} needs.*smb\.RandomEffects"):
        getattr(smb.BayesianOLS("y ~ x", FRAME).fit(), method)()
