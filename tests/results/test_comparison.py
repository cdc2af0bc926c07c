"""Probabilities, decisions and averages over a list of models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

from .. import dense

FORMULAS = {"small": "y ~ a", "middle": "y ~ a + b", "large": "y ~ a + b + g"}


@pytest.mark.parametrize(
    ("prior", "weights"),
    [
        (None, [1, 1, 1]),
        (smb.Bernoulli(0.2), [0.64, 0.16, 0.04]),
        (smb.Bernoulli({"g": 0.1}), [0.9, 0.9, 0.1]),
        (smb.BetaBinomial(1, 1), [2, 1, 2]),
        (smb.Parsimony(), [8, 4, 1]),
        (smb.Favoured("middle", 0.7, smb.Parsimony()), [0.3 * 8 / 9, 0.7, 0.3 / 9]),
        ([1, 0, 3], [1, 0, 3]),
        ({"large": 0.5, "small": 0.2, "middle": 0.3}, [2, 3, 5]),
    ],
)
def test_model_priors_give_the_expected_probabilities(data, prior, weights):
    comparison = smb.compare(FORMULAS, data=data, model_prior=prior)
    assert_allclose(comparison.prior_probabilities, np.divide(weights, np.sum(weights)))
    expected = weights * np.exp(comparison.log_bayes_factors["small"])
    assert_allclose(comparison.probabilities, expected / expected.sum())


def test_decide_minimizes_expected_loss(data):
    comparison = smb.compare(FORMULAS, data=data)
    assert comparison.decide() == comparison.probabilities.idxmax()
    loss = np.array([[0, 1, 0.01], [50, 0, 0.01], [900, 900, 0]])
    assert comparison.decide(loss) == "large"
    assert_allclose(comparison.decide(loss).expected_loss, comparison.probabilities @ loss)
    assert (
        comparison.decide(
            pd.DataFrame({"act": [0, 0, 9], "wait": [1, 1, 1]}, ["large", "middle", "small"])
        )
        == "wait"
    )
    for call in (
        lambda: comparison.decide(np.ones((2, 2))),
        lambda: smb.compare(FORMULAS, data=data, model_prior=[1, 1]),
        lambda: smb.compare(["y ~ a"], data=data),
        lambda: smb.compare(FORMULAS),
    ):
        with pytest.raises(ValueError):
            call()


def test_pooled_posterior_has_a_point_mass_at_zero(data):
    res = smb.BayesianOLS("y ~ a + b", data, prior=smb.Reference(smb.GPrior(9))).fit()
    average = res.model_average(["y ~ a"])
    inclusion, annihilator = (
        average.inclusion["b"],
        dense.build_annihilator(dense.build_design_matrix(data, "a")),
    )
    x, y = annihilator @ data["b"], annihilator @ data["y"]
    slab = stats.t(
        58,
        0.9 * (x @ y) / (x @ x),
        np.sqrt(0.9 * (y @ y - 0.9 * (x @ y) ** 2 / (x @ x)) / 58 / (x @ x)),
    )
    assert_allclose(average.log_inclusion_bf["b"], res.log_bayes_factors["b"])
    assert_allclose(
        [average.params["b"], average.bse["b"] ** 2],
        [inclusion * slab.mean(), inclusion * slab.moment(2) - (inclusion * slab.mean()) ** 2],
    )
    assert_allclose(average.conf_int(0.2).loc["b"], [0, slab.isf(0.1 / inclusion)])
    assert_allclose(
        average.sign_probabilities.loc["b"],
        [inclusion * slab.cdf(0), 1 - inclusion, inclusion * slab.sf(0)],
    )
    assert_allclose(
        average.conditional_frame().loc["b"],
        [slab.mean(), slab.std(), *slab.interval(0.95), slab.sf(0)],
    )
    assert_allclose(average.predict(), dense.build_design_matrix(data, "a", "b") @ average.params)
    assert average.best_model().model.formula == average.top_models(1).index[0]


def test_variance_columns_from_separate_frames_have_no_classical_test(data):
    fits = [
        smb.BayesianGLSCov("y ~ a", data[["y", "a", name]], cov=smb.Multiplicative(name)).fit()
        for name in ("c", "z")
    ]
    frame = smb.compare(fits).summary_frame()
    assert frame["pvalue"].isna().all()
    assert_allclose(frame["probability"].sum(), 1)
