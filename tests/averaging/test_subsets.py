"""Enumeration matches `compare` over the same models, and the samplers match enumeration."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import sm_bayescompare as smb
from sm_bayescompare.averaging.engines import model_prior_summary, tree

from .. import dense

V = 0.5 * np.eye(6) + 0.2
PRIORS = [
    smb.Reference(),
    smb.Reference(smb.HyperGN()),
    smb.ZellnerSiow(0.5),
    smb.GPrior("bric"),
    smb.HyperG(),
    smb.RobustG(),
    smb.NormalGamma(0.1, V, s2=1, nu=3),
    smb.NormalGamma(0.1, [1e6, 1, 2, 3, 1e9, 1], s2=1, nu=3, restricted="marginal"),
    smb.IndependentNormalGamma(0.1, V, s2=1, nu=3),
]
parametrize_priors = pytest.mark.parametrize(
    "prior", PRIORS, ids=lambda prior: type(prior).__name__
)


def build_subset_formulas(terms, is_allowed=lambda subset: True):
    subsets = (subset for size in range(len(terms) + 1) for subset in combinations(terms, size))
    return ["y ~ " + " + ".join(["1", *subset]) for subset in subsets if is_allowed(set(subset))]


def assert_averages_match(actual, expected, new_data, tolerance=1e-7):
    terms, names = actual.inclusion.index, actual.params.index
    for get_values in (
        lambda result: result.inclusion.reindex(terms, fill_value=0),
        lambda result: result.params.reindex(names, fill_value=0),
        lambda result: result.cov_params().reindex(index=names, columns=names, fill_value=0),
        lambda result: result.conf_int().reindex(names, fill_value=0),
        lambda result: result.top_models(3).iloc[:, :2].astype(float),
        lambda result: result.get_prediction(new_data).summary_frame(),
        lambda result: result.predict(new_data, using="best"),
    ):
        assert_allclose(
            get_values(actual), get_values(expected), atol=10 * tolerance, rtol=tolerance
        )
    assert_allclose(actual.model_size["posterior"].sum(), 1)


@parametrize_priors
@pytest.mark.parametrize("cov", [smb.IID(), smb.AR(1)], ids=lambda cov: cov.label)
@pytest.mark.simulation
def test_enumeration_with_a_factor_matches_compare(data, prior, cov):
    average = smb.BayesianGLSCov("y ~ g + a + b + c", data, prior=prior, cov=cov).model_average(
        method="enumerate"
    )
    expected = smb.compare(
        build_subset_formulas("gabc"),
        data=data,
        prior=prior,
        cov=cov,
        model_prior=smb.BetaBinomial(),
    ).average()
    if cov.label == "iid":
        assert_averages_match(average, expected, data[:3])
    for attribute in (
        "inclusion",
        "log_inclusion_bf",
        "params",
        "bse",
        "prior_inclusion",
        "model_size",
    ):
        # Under AR errors the intercept's sd depends slightly on the nodes next to the unit root.
        rows = slice(int(attribute == "bse"), None)
        assert_allclose(
            getattr(average, attribute)[rows],
            getattr(expected, attribute)[rows],
            atol=2e-6,
            err_msg=attribute,
        )
    assert_allclose(average.jointness(), expected.jointness(), atol=1e-6)
    assert_allclose(average.conf_int(), expected.conf_int(), atol=1e-5)


TERMS = ["g", "g:a", "a", "b", "I(b ** 2)", "c"]


def satisfies_heredity(subset):
    return ("g:a" not in subset or {"g", "a"} <= subset) and (
        "I(b ** 2)" not in subset or "b" in subset
    )


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({}, lambda subset: True),
        ({"keep": ["I(b**2)"]}, lambda subset: "I(b ** 2)" in subset),
        ({"max_size": 2}, lambda subset: len(subset) <= 2),
        ({"keep": "c", "max_size": 3}, lambda subset: "c" in subset and len(subset) <= 4),
        (
            {"together": [["c", "I(b ** 2)"]]},
            lambda subset: ("c" in subset) == ("I(b ** 2)" in subset),
        ),
    ],
)
@pytest.mark.parametrize("prior", [None, smb.GPrior()])
@pytest.mark.parametrize(
    "model_prior", [smb.Uniform(), smb.Parsimony(), smb.Bernoulli({"a": 0.9, "g": 0.2})]
)
@pytest.mark.simulation
def test_constrained_enumeration_matches_compare(data, options, is_allowed, prior, model_prior):
    model = smb.BayesianOLS("y ~ " + " + ".join(TERMS), data, prior=prior)
    average = model.model_average(model_prior=model_prior, **options)
    formulas = build_subset_formulas(
        TERMS, lambda subset: satisfies_heredity(subset) and is_allowed(subset)
    )
    expected = smb.compare(formulas, data=data, prior=prior, model_prior=model_prior).average()
    assert average.n_models == len(formulas)
    assert_averages_match(average, expected, data[:3])
    terms = expected.inclusion.index
    assert_allclose(
        [average.prior_inclusion[terms], average.log_inclusion_bf[terms]],
        [expected.prior_inclusion, expected.log_inclusion_bf],
        atol=1e-7,
    )


@pytest.mark.simulation
def test_model_priors_match_compare_without_heredity(data):
    model, formulas = smb.BayesianOLS("y ~ a * b", data), build_subset_formulas(["a", "b", "a:b"])
    for subset_prior, listed_prior in [
        (smb.BetaBinomial(2, 5),) * 2,
        (
            smb.Favoured("y ~ b + a", 0.6, smb.Parsimony()),
            smb.Favoured("y ~ 1 + a + b", 0.6, smb.Parsimony()),
        ),
    ]:
        average, expected = (
            model.model_average(heredity=False, model_prior=subset_prior),
            smb.compare(formulas, data=data, model_prior=listed_prior).average(),
        )
        assert_averages_match(average, expected, data[:2])
        assert_allclose(average.prior_inclusion, expected.prior_inclusion)
        assert_allclose(
            model.model_average(
                heredity=False, model_prior=subset_prior, method="sample"
            ).inclusion,
            average.inclusion,
            atol=0.01,
        )
    explicit_average = model.model_average(model_prior={"y ~ a": 0.25, "a + b": 0.75})
    assert_allclose(
        explicit_average.probabilities,
        smb.compare(["y ~ a", "y ~ a + b"], data=data, model_prior=[1, 3]).probabilities,
    )


def test_marginalized_correlated_prior_matches_compare(data):
    prior = smb.NormalGamma(0.1, V[:3, :3], s2=1, nu=3, restricted="marginal")
    expected = smb.compare(
        build_subset_formulas("ab"), data=data, prior=prior, model_prior=smb.BetaBinomial()
    ).average()
    assert_averages_match(
        smb.BayesianOLS("y ~ a + b", data, prior=prior).model_average(), expected, data[:2]
    )


@pytest.mark.parametrize(
    "prior", [None, smb.Reference(has_pivots=False), smb.NormalGamma(0, 1, s2=1, nu=3)]
)
@pytest.mark.simulation
def test_aliased_subsets_have_no_weight(data, prior):
    frame = data.assign(both=data["a"] + data["b"], twin=data["a"] * 3, five=5.0)
    model = smb.BayesianOLS("y ~ a + b + both + twin + five", frame, prior=prior)
    valid_formulas = build_subset_formulas(
        ["a", "b", "both", "twin"], lambda subset: len(subset) < 3 and subset != {"a", "twin"}
    )
    average = model.model_average(model_prior=smb.Uniform())
    assert (average.n_models, average.inclusion["five"]) == (len(valid_formulas), 0)
    assert "aliased" in str(average)
    if prior is None:
        assert_allclose(average.inclusion["a"], average.inclusion["twin"])
    # With pivots, compare treats a model with twin as one with a, and the subsets do not.
    if prior == smb.Reference(has_pivots=False):
        expected = smb.compare(valid_formulas, data=frame, prior=prior).average()
        assert_averages_match(average, expected, frame[:2])
    assert_allclose(
        model.model_average(model_prior=smb.Uniform(), method="sample").inclusion,
        average.inclusion,
        atol=0.015,
    )


def test_model_size_is_capped_when_terms_outnumber_rows(data):
    frame = data[:6].assign(d=data["c"][6:12].to_numpy())
    average = smb.BayesianOLS("y ~ g + a + b + c + z + d", frame).model_average()
    formulas = build_subset_formulas("gabczd", lambda subset: len(subset) + ("g" in subset) <= 4)
    expected = smb.compare(formulas, data=frame, model_prior=smb.BetaBinomial()).average()
    for attribute in ("inclusion", "prior_inclusion", "params"):
        assert_allclose(
            getattr(average, attribute),
            getattr(expected, attribute)[getattr(average, attribute).index],
            atol=1e-7,
        )
    assert "capped at 4" in " ".join(str(average).split())


def simulate_regression(row_count, column_count, effects, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(y=x[:, : len(effects)] @ effects + rng.normal(size=row_count))
    )


def test_many_terms_with_small_max_size_match_the_closed_form():
    frame = simulate_regression(50, 70, [1.0])
    average = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior()).model_average(
        max_size=2, model_prior=smb.Uniform(), method="enumerate"
    )
    correlations, models = (
        frame.corr().to_numpy(),
        [list(subset) for size in range(3) for subset in combinations(range(70), size)],
    )
    residual_ratios = [
        1
        - correlations[-1, model]
        @ np.linalg.solve(correlations[np.ix_(model, model)], correlations[-1, model])
        for model in models
    ]
    weights = special.softmax(
        [
            (49 - len(model)) / 2 * np.log(51) - 49 / 2 * np.log1p(50 * ratio)
            for model, ratio in zip(models, residual_ratios)
        ]
    )
    assert_allclose(
        average.inclusion,
        [weights @ [term in model for model in models] for term in range(70)],
        atol=1e-10,
    )
    assert_allclose(average.top_models(2000).iloc[:, 0], np.sort(weights)[::-1][:2000], rtol=1e-8)


def test_median_model_can_differ_from_best_model(data):
    formulas = ["y ~ a + b", "y ~ a + c", "y ~ a + z", "y ~ a + c + z"]
    likelihoods = smb.compare(formulas, data=data).probabilities.to_numpy()
    prior = np.array([0.4, 0.3, 0.05, 0.25]) / likelihoods
    prior = dict(zip(formulas, prior / prior.sum()))
    for average in (
        smb.compare(formulas, data=data, model_prior=prior).average(),
        smb.BayesianOLS("y ~ a + b + c + z", data).model_average(keep=["a"], model_prior=prior),
    ):
        assert_allclose(average.inclusion[["b", "c", "z"]], [0.4, 0.55, 0.3])
        for selected_fit, formula in zip((average.best_model(), average.median_model()), formulas):
            assert_allclose(selected_fit.params, smb.BayesianOLS(formula, data).fit().params)
        assert_allclose(
            average.predict(data, using="median"), average.predict(data.assign(b=0), using="median")
        )


@pytest.mark.simulation
def test_very_large_bayes_factors_stay_finite(monkeypatch):
    frame = simulate_regression(20_000, 6, [3.0, 1.0, 0.02])
    expected = smb.compare(
        build_subset_formulas(frame.columns[:-1]), data=frame, model_prior=smb.BetaBinomial()
    ).average()
    assert expected.log_inclusion_bf.max() > 10_000
    for block_size in (2**17, 2):
        monkeypatch.setattr(tree, "BLOCK_MODELS", block_size)
        average = smb.BayesianOLS("y ~ .", frame).model_average()
        assert_allclose(
            [average.log_inclusion_bf, average.bse[1:]],
            [expected.log_inclusion_bf, expected.bse[1:]],
            rtol=1e-7,
        )


@pytest.mark.simulation
def test_averaging_over_structures_and_regressors_matches_compare(data):
    structures = [smb.IID(), smb.AR(1), smb.Groupwise("g")]
    model = smb.BayesianOLS("y ~ a + b", data)
    average = model.model_average(cov=structures, model_prior=smb.Uniform())
    comparison = smb.compare(
        [
            smb.BayesianGLSCov(formula, data, cov=cov).fit()
            for cov in structures
            for formula in build_subset_formulas("ab")
        ]
    )
    assert_allclose(
        average.structure_probabilities,
        comparison.probabilities.to_numpy().reshape(3, 4).sum(axis=1),
        atol=1e-6,
    )
    assert_allclose(
        [*average.params, *average.bse[1:]],
        [*comparison.average().params, *comparison.average().bse[1:]],
        atol=1e-6,
    )
    assert_allclose(
        average.get_forecast(2, data[:2]).summary_frame(),
        comparison.average().get_forecast(2, data[:2]).summary_frame(),
        atol=1e-4,
    )
    sampled = model.model_average(
        cov=structures, model_prior=smb.Uniform(), method="sample", tol=0.01
    )
    assert_allclose(
        [*sampled.structure_probabilities, *sampled.inclusion],
        [*average.structure_probabilities, *average.inclusion],
        atol=0.03,
    )


def test_enumeration_handles_error_parameters_that_vary_across_models():
    """Without the regressor `slow`, the autocorrelation is many standard deviations higher."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"slow": np.cumsum(rng.normal(size=3000)) / 10, "a": rng.normal(size=3000)}
    )
    frame["y"] = frame["slow"] + 0.05 * frame["a"] + rng.normal(size=3000)
    average = smb.BayesianGLSCov("y ~ slow + a", frame, cov=smb.AR(1)).model_average()
    expected = smb.compare(
        build_subset_formulas(["slow", "a"]),
        data=frame,
        cov=smb.AR(1),
        model_prior=smb.BetaBinomial(),
    ).average()
    assert_allclose(average.log_inclusion_bf, expected.log_inclusion_bf, atol=1e-6)


@parametrize_priors
@pytest.mark.simulation
def test_sampler_matches_enumeration(data, prior):
    model = smb.BayesianOLS("y ~ g + a * b", data, prior=prior)
    exact, sampled = model.model_average(), model.model_average(method="sample", tol=0.01)
    assert (exact.method, sampled.method, sampled.converged) == ("enumerate", "sample", True)
    assert (
        np.abs(sampled.inclusion - exact.inclusion) <= 4.5 * sampled.inclusion_mcse + 1e-4
    ).all()
    assert_allclose([sampled.params, sampled.bse], [exact.params, exact.bse], atol=0.025)
    assert_allclose(
        sampled.top_models(3).iloc[:, :2].astype(float),
        exact.top_models(3).iloc[:, :2].astype(float),
        atol=0.02,
    )


@pytest.mark.parametrize("distance", [0, 1e-3])
@pytest.mark.simulation
def test_sampler_mixes_between_nearly_collinear_columns(distance):
    frame = simulate_regression(500, 8, [5.0, 3.0])
    frame["x7"] = frame["x0"] + distance * frame["x7"]
    model = smb.BayesianOLS("y ~ .", frame)
    exact, sampled = model.model_average(), model.model_average(method="sample")
    assert 0.2 < exact.inclusion["x7"] < 0.8
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)


@pytest.mark.simulation
@pytest.mark.calibration
def test_reported_mcse_matches_the_empirical_error(read_published_csv):
    model = smb.BayesianOLS(
        "y ~ .", read_published_csv("fls_growth.csv", index_col=0), prior=smb.GPrior("bric")
    )
    long_run = read_published_csv("published/fls_long_run_pip.csv", index_col=0)
    runs = [
        model.model_average(model_prior=smb.Uniform(), tol=0.008, seed=seed) for seed in range(5)
    ]
    z_scores = np.array(
        [
            (run.inclusion - long_run["pip"])
            / np.sqrt(run.inclusion_mcse**2 + long_run["mcse"] ** 2 + 5e-5**2)
            for run in runs
        ]
    )
    assert all(run.method == "sample" and run.inclusion_mcse.max() < 0.008 for run in runs)
    assert 0.7 < np.sqrt((z_scores**2).mean()) < 1.35
    assert np.abs(z_scores).max() < 4.5


def test_reports_nonconvergence_at_max_steps():
    average = smb.BayesianOLS("y ~ .", simulate_regression(40, 12, [0.4])).model_average(
        method="sample", tol=1e-6, max_steps=1
    )
    assert not average.converged
    assert "NOT CONVERGED" in str(average)


def test_ssvs_matches_exact_enumeration(data):
    res = smb.BayesianOLS("y ~ a + b + c", data, prior=smb.SSVS(0.3, 5)).fit()
    average, standard_errors = (
        res.model_average(model_prior=smb.Uniform(), tol=0.003),
        res.frequentist.bse[1:].to_numpy(),
    )
    basis = np.linalg.svd(dense.build_annihilator(dense.build_design_matrix(data)))[0][:, :59]
    x, y = basis.T @ data[["a", "b", "c"]].to_numpy(), basis.T @ data["y"].to_numpy()
    log_likelihoods, means, models = [], [], np.array(list(product([0, 1], repeat=3)))
    for model, sigma2 in product(models, np.exp(np.linspace(-1.5, 1.5, 40))):
        prior_covariance = np.diag((np.where(model, 5, 0.3) * standard_errors) ** 2)
        covariance = sigma2 * np.eye(59) + x @ prior_covariance @ x.T
        log_likelihoods.append(stats.multivariate_normal(cov=covariance).logpdf(y))
        means.append(prior_covariance @ x.T @ np.linalg.solve(covariance, y))
    weights = special.softmax(log_likelihoods)
    assert (
        np.abs(average.inclusion - weights @ np.repeat(models, 40, axis=0))
        < 4 * average.inclusion_mcse
    ).all()
    assert_allclose(average.params[1:], weights @ means, atol=0.004)
    assert_allclose(
        average.get_prediction().summary_frame()["mean"],
        dense.build_design_matrix(data, *"abc") @ average.params,
        atol=0.03,
    )


def test_reports_the_probability_of_the_models_used_for_intervals():
    frame = simulate_regression(40, 13, [0.3] * 4)
    average = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior(2)).model_average(
        model_prior=smb.Uniform()
    )
    assert average.interval_probability < 0.9
    assert f"{average.interval_probability:.2%}" in str(average)
    assert_allclose(average._get_marginals().std(), average.bse, rtol=0.03)
    assert_allclose(
        average.predict(),
        dense.build_design_matrix(frame, *frame.columns[:-1]) @ average.params,
        atol=1e-10,
    )


@pytest.mark.simulation
def test_prior_inclusion_is_sampled_above_the_branch_limit(data, monkeypatch):
    expected = smb.BayesianOLS("y ~ (a + b + c) ** 2", data).model_average().prior_inclusion
    monkeypatch.setattr(model_prior_summary, "MAX_BRANCHES", 0)
    assert_allclose(
        smb.BayesianOLS("y ~ (a + b + c) ** 2", data).model_average().prior_inclusion,
        expected,
        atol=0.008,
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.simulation
def test_result_does_not_depend_on_the_executor():
    from distributed import Client, LocalCluster

    model = smb.BayesianOLS("y ~ .", simulate_regression(60, 19, [1.0, 0.3]))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as thread_pool,
    ):
        for method in ("enumerate", "sample"):
            expected, *executor_averages = (
                model.model_average(method=method, tol=0.02, executor=executor)
                for executor in (None, client.get_executor(), thread_pool)
            )
            for average in executor_averages:
                assert_allclose(
                    [*average.inclusion, *average.bse],
                    [*expected.inclusion, *expected.bse],
                    rtol=1e-12,
                )


def test_keyboard_interrupt_stops_the_worker_threads():
    model = smb.BayesianOLS("y ~ .", simulate_regression(60, 33, [1.0]))
    initial_thread_count = threading.active_count()
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.model_average(method="enumerate", tol=1e-9)
    for _ in range(300):
        if threading.active_count() > initial_thread_count + 1:
            time.sleep(0.1)
    assert threading.active_count() <= initial_thread_count + 1


def test_invalid_arguments_raise_value_error(data):
    model = smb.BayesianOLS("y ~ a + b", data)
    for call, message in [
        (
            lambda: smb.BayesianOLS("y ~ .", simulate_regression(100, 70, [1.0])).model_average(
                method="enumerate"
            ),
            r"would take about \d",
        ),
        (lambda: model.model_average(keep=["aa"]), "Did you mean 'a'"),
        (lambda: model.model_average(max_size=-1), "max_size"),
        (lambda: model.model_average(method="mcmc"), "method"),
        (lambda: model.model_average(model_prior=[0.5, 0.5]), "mapping from formulas"),
        (lambda: model.model_average(model_prior=smb.Bernoulli({"z": 0.2})), "Bernoulli names"),
        (lambda: model.fit_constrained("a = b").model_average(), "constrained"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_allclose(model.model_average(keep=["a", "b"]).params, model.fit().params)
