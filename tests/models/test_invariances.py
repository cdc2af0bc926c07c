import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sm_bayescompare as smb

SEEDS = st.integers(0, 10_000)
PRIORS = st.sampled_from([None, smb.ZellnerSiow(), smb.HyperGN(), smb.RobustG(), smb.GPrior()])
STRUCTURES = st.sampled_from(
    [smb.IID(), smb.MA(1), smb.Multiplicative("~ b"), smb.Equicorrelated("g")]
)


def simulate_frame(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(36, 3)), columns=list("aby"))
    return frame.assign(
        y=frame["y"] + frame["a"] / 2, g=rng.permutation(list("uvw") * 12), t=np.arange(36)
    )


def collect_statistics(formula, frame, prior, cov=None):
    res = smb.BayesianGLSCov(formula, frame, prior=prior, cov=cov or smb.IID(), time="t").fit()
    bayes_factors = [
        res.bayes_factor(rival_formula) for rival_formula in ("y ~ a", "y ~ b + I(a ** 2)")
    ]
    return [
        *(result.log_bf10 for result in bayes_factors),
        *(result.pvalue for result in bayes_factors),
        *res.model_average().inclusion.sort_values(),
    ]


@given(SEEDS, PRIORS, STRUCTURES, st.lists(st.integers(-12, 12), min_size=3, max_size=3))
@pytest.mark.simulation
def test_results_are_invariant_to_units(seed, prior, cov, powers):
    frame = simulate_frame(seed)
    scaled = frame.assign(**{name: frame[name] * 10.0**power for name, power in zip("aby", powers)})
    assert_allclose(
        collect_statistics("y ~ a * b + g", scaled, prior, cov),
        collect_statistics("y ~ a * b + g", frame, prior, cov),
        atol=2e-6,
    )


@given(SEEDS, PRIORS, STRUCTURES)
@pytest.mark.simulation
def test_results_are_invariant_to_row_and_term_order(seed, prior, cov):
    frame = simulate_frame(seed)
    assert_allclose(
        collect_statistics(
            "y ~ g + b:a + b + a", frame.sample(frac=1, random_state=seed), prior, cov
        ),
        collect_statistics("y ~ a * b + g", frame, prior, cov),
        atol=2e-6,
    )


@given(
    SEEDS,
    PRIORS,
    st.sampled_from(["C(g, Sum)", "C(g, Helmert)", "C(g, Treatment('w'))", "0 + C(g)"]),
)
def test_results_are_invariant_to_factor_coding(seed, prior, coded_term):
    frame = simulate_frame(seed)
    assert_allclose(
        collect_statistics(f"y ~ {coded_term} + a", frame, prior),
        collect_statistics("y ~ g + a", frame, prior),
        atol=1e-8,
    )
    res = smb.BayesianOLS("y ~ g + a + b", frame, prior=prior).fit()
    assert_allclose(
        res.bayes_factor(f"y ~ {coded_term} + center(a)").log_bf10,
        res.log_bayes_factors["b"],
        atol=1e-9,
    )


@given(SEEDS)
@pytest.mark.simulation
def test_variance_priors_are_invariant_to_coding_and_level_order(seed):
    frame = simulate_frame(seed)
    iid_fit = smb.BayesianOLS("y ~ a", frame).fit()
    pairs = [
        (smb.Groupwise("g"), smb.Groupwise(frame["g"].map({"u": 2, "v": 0, "w": 1}))),
        (smb.Multiplicative("~ g"), smb.Multiplicative("~ C(g, Sum)")),
    ]
    for pair in pairs:
        assert_allclose(
            *(
                smb.BayesianGLSCov("y ~ a", frame, cov=cov).fit().bayes_factor(iid_fit).log_bf10
                for cov in pair
            ),
            atol=1e-6,
        )
