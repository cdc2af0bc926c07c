"""Error structures are equal or nested according to their covariances, whatever their labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare.classical import matching

ROWS = np.arange(60)
LAGS = np.abs(np.subtract.outer(ROWS, ROWS))


def build_model(data, cov, formula="y ~ a", **options):
    return smb.BayesianGLSCov(formula, data, cov=cov, **options)


def classify_pair(first, second):
    """Return the relation of the first model's errors to the second's."""
    first, second = first._specification, second._specification
    if matching.has_same_errors(first, second):
        return "same"
    nesting = matching.find_nesting(first, second)
    return "unrelated" if nesting is None else "outer" if nesting[0] is first else "inner"


def build_custom(function):
    return smb.Custom(function, {"rho": smb.Beta(2, 2)})


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (smb.Groupwise(ROWS % 3), smb.Groupwise(ROWS // 20), "unrelated"),
        (smb.Groupwise(ROWS % 3), smb.Groupwise(np.where(ROWS == 7, 0, ROWS % 3)), "unrelated"),
        (smb.Groupwise(ROWS % 3), smb.Groupwise("g"), "same"),
        (smb.Groupwise((ROWS + 1) % 3), smb.Groupwise(ROWS % 3), "same"),
        (smb.Groupwise(7 * ROWS % 20), smb.Groupwise(ROWS % 20), "same"),
        (smb.Groupwise(ROWS % 6), smb.Groupwise("g"), "outer"),
        (smb.Groupwise(ROWS // 10), smb.Groupwise(ROWS % 3), "unrelated"),
        (smb.Groupwise("g"), smb.Multiplicative("~ g"), "same"),
        (smb.Multiplicative("~ a + z"), smb.Multiplicative("~z+I(2*a)"), "same"),
        (smb.Multiplicative("~ I(a + z)"), smb.Multiplicative("~ a + z"), "inner"),
        (smb.Equicorrelated("id"), smb.Equicorrelated(5 - ROWS // 10), "same"),
        (smb.Equicorrelated(ROWS % 6), smb.Equicorrelated(ROWS // 10), "unrelated"),
        (smb.AR(1), smb.ARMA(1, 0, prior=smb.Beta(3, 3)), "same"),
        (smb.AR(1), smb.MA(1), "unrelated"),
        (smb.AR(1), smb.MA(12), "unrelated"),
        (smb.AR(12), smb.MA(1), "unrelated"),
        (smb.ARMA(3, 2), smb.ARMA(2, 1), "outer"),
        (smb.ARMA(2, 1), smb.ARMA(1, 2), "unrelated"),
        (smb.SeasonalAR(4), smb.AR(4), "inner"),
        (smb.SeasonalAR(4), smb.AR(3), "unrelated"),
        (smb.IID(), smb.MA(2), "inner"),
        (build_custom(lambda eta: 3 * eta[0] ** LAGS), smb.AR(1), "same"),
        (
            build_custom(lambda eta: eta[0] ** LAGS),
            build_custom(lambda eta: np.diag(np.exp(eta[0] * ROWS / 60))),
            "unrelated",
        ),
        (
            smb.Custom(lambda eta: np.diag(np.exp(eta[0] * ROWS)), [stats.norm(0, 10)]),
            smb.Multiplicative("~ I(10 * id + t)"),
            "same",
        ),
    ],
    ids=lambda value: getattr(value, "label", value),
)
def test_relation_between_structures(data, first, second, expected):
    assert classify_pair(build_model(data, first), build_model(data, second)) == expected


def test_nesting_is_found_with_outlying_variance_regressors():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 3)), columns=list("yab"))
    frame["z"] = rng.lognormal(0, 2, 5000)
    first, second = map(smb.Multiplicative, ("~ z + b", "~ I(b - z) + I(b + z)"))
    assert classify_pair(build_model(frame, first), build_model(frame, second)) == "same"


def test_nesting_is_found_at_a_bound(data):
    blocks = ROWS[:, None] // 10 == ROWS // 10
    two_components = smb.Custom(
        lambda eta: eta[0] ** LAGS + eta[1] * blocks,
        [stats.uniform(-0.9, 1.8), stats.uniform(0, 2)],
    )
    assert classify_pair(build_model(data, two_components), build_model(data, smb.AR(1))) == "outer"


def test_relation_depends_on_the_data(data):
    serial = smb.AR(1)
    panel = build_model(data, serial, time="t", entity="id")
    shuffled = data.sample(frac=1, random_state=0)
    assert classify_pair(panel, build_model(shuffled, serial, time="t", entity="id")) == "same"
    assert classify_pair(panel, build_model(data, serial)) == "unrelated"
    assert classify_pair(panel, build_model(data, serial, time="id", entity="t")) == "unrelated"
    weighted = build_model(data, serial, time="t", entity="id", weights="w")
    assert classify_pair(panel, weighted) == "unrelated"


def test_groupwise_on_different_arrays_has_no_f_test(data):
    large = build_model(data, smb.Groupwise(ROWS % 2), "y ~ a + b").fit()
    small = build_model(data, smb.Groupwise(ROWS // 30)).fit()
    assert np.isnan(large.bayes_factor(small).pvalue)
    relabelled = build_model(data, smb.Groupwise(np.where(ROWS % 2, "p", "q"))).fit()
    assert_allclose(large.bayes_factor(relabelled).pvalue, large.bayes_factor("b = 0").pvalue)


def test_merged_groups_have_a_likelihood_ratio_test(data):
    large = build_model(data, smb.Groupwise("g")).fit()
    small = build_model(data, smb.Groupwise(data["g"] == "w")).fit()
    expected = large.bayes_factor("log_var[u] = log_var[v]")
    assert_allclose(large.bayes_factor(small).pvalue, expected.pvalue, rtol=1e-5)


@pytest.mark.parametrize("cov", [smb.Multiplicative("~ z"), smb.AR(1)], ids=lambda cov: cov.label)
def test_one_structure_on_different_data_has_no_classical_test(data, cov):
    other_data = data.assign(z=data["c"])
    large = build_model(data, cov, "y ~ a + b").fit()
    small = build_model(other_data, cov, time="t", entity="id").fit()
    assert np.isnan([large.bayes_factor(small).pvalue, small.bayes_factor(large).pvalue]).all()


def test_equalities_on_error_parameters_count(data):
    first = build_model(data, smb.AR(2), "y ~ a + b").fit_constrained("ar.L2 = 0")
    second = build_model(data, smb.AR(2)).fit_constrained("ar.L2 = 0.3")
    assert np.isnan(first.bayes_factor(second).pvalue)
    expected = build_model(data, smb.AR(1), "y ~ a + b").fit().bayes_factor("b = 0").pvalue
    actual = first.bayes_factor(build_model(data, smb.AR(1)).fit()).pvalue
    assert_allclose(actual, expected, rtol=1e-5)


def test_summary_lists_each_prior_of_one_label(data):
    fits = [build_model(data, smb.AR(1, prior=smb.Beta(shape, shape))).fit() for shape in (1, 4)]
    notes = " ".join(smb.compare(fits).summary().notes)
    assert "Beta(1, 1) on ar.L1" in notes
    assert "Beta(4, 4) on ar.L1" in notes
