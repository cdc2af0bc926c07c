"""Each route to a robust scale and its degrees of freedom, against dense matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare.numerics import arrays
from sm_bayescompare.robust import cr2, crossed_effects

from . import dense
from .designs import simulate_ar1

FORMULA = "y ~ a + b + c"


def simulate_panel(entity_count=12, period_count=15, missing=0.25, seed=0):
    """Simulate a shuffled, unbalanced panel with persistent errors and a skewed regressor."""
    rng = np.random.default_rng(seed)
    y, a, b, c = simulate_ar1(rng, 0.7, 4, entity_count, period_count).reshape(4, -1)
    entity, period = np.divmod(np.arange(len(y)), period_count)
    frame = pd.DataFrame({"y": y, "a": a, "b": np.exp(b), "c": c, "id": entity, "t": period})
    frame = frame.assign(w=rng.lognormal(size=len(y)), g=rng.geometric(0.12, len(y)))
    return frame.sample(frac=1 - missing, random_state=seed)


def build_matrices(frame, absorb=(), weights=None):
    dummies = [pd.get_dummies(frame[name]) for name in absorb]
    x = np.column_stack([frame[["a", "b", "c"]], np.ones(len(frame)), *dummies]).astype(float)
    root_weights = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    return x * root_weights[:, None], frame["y"].to_numpy() * root_weights


def assert_tests_match(res, compute_expected, rtol=1e-7):
    """Compare the tests of 1, 2 and 3 coefficients with Hotelling's."""
    for names, tested in (["b"], [1]), (["a", "c"], [0, 2]), (["a", "b", "c"], [0, 1, 2]):
        covariance, eta = compute_expected(tested)
        estimates, df = res.params[names].to_numpy(), eta - len(names) + 1
        statistic = estimates @ np.linalg.solve(covariance, estimates) * df / eta / len(names)
        test = res.hpd_test(", ".join(f"{name} = 0" for name in names))
        assert_allclose(test.tail_probability, stats.f.sf(statistic, len(names), df), rtol=rtol)
    covariance, eta = compute_expected([1])
    expected = stats.t.interval(0.95, eta, res.params["b"], np.sqrt(covariance.item()))
    assert_allclose(res.conf_int().loc["b"], expected, rtol=rtol)


@pytest.mark.parametrize("groups", [None, "id", "g"])
@pytest.mark.parametrize("absorb", [(), ("id",), ("id", "t")])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.simulation
def test_cr2_matches_the_dense_formula(groups, absorb, weights):
    frame = simulate_panel()
    model = smb.BayesianOLS(FORMULA, frame, absorb=list(absorb) or None, weights=weights)
    res = model.fit("cluster", {"groups": groups}) if groups else model.fit("HC1")
    codes = frame[groups].to_numpy() if groups else np.arange(len(frame))
    x, y = build_matrices(frame, absorb, weights)
    assert_tests_match(res, lambda tested: dense.compute_cr2(x, y, codes, tested))


@pytest.mark.parametrize(
    ("constant", "value", "rtol"),
    [
        ("MAX_SERIES_LEVERAGE", 0.15, 3e-3),
        ("MAX_PAIR_COST", 0, 0.02),
        ("MAX_PAIRED_CLUSTERS", 0, 1e-7),
    ],
)
@pytest.mark.simulation
def test_routes_for_large_samples_approximate_the_dense_formula(monkeypatch, constant, value, rtol):
    monkeypatch.setattr(cr2, constant, value)
    monkeypatch.setattr(cr2, "MIN_PAIRED_CLUSTERS", 40)
    frame = simulate_panel(80, 3)
    absorb = ("t",) if constant == "MAX_PAIRED_CLUSTERS" else ()
    res = smb.BayesianOLS(FORMULA, frame, absorb=list(absorb) or None).fit(
        "cluster", {"groups": "id"}
    )
    x, y = build_matrices(frame, absorb)
    codes = frame["id"].to_numpy()
    assert_tests_match(res, lambda tested: dense.compute_cr2(x, y, codes, tested), rtol)


def test_many_small_leverages_give_hc2_and_satterthwaite_df():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(20_000, 2)), columns=["y", "a"])
    res = smb.BayesianOLS("y ~ a", frame).fit("HC0")
    squares = (frame["a"] - frame["a"].mean()) ** 2
    df = res.summary_frame().loc["a", "df"]
    assert_allclose(df, squares.sum() ** 2 / (squares @ squares), rtol=1e-9)
    assert_allclose(res.bse["a"] * np.sqrt(1 - 2 / df), res.frequentist.HC2_se["a"], rtol=1e-9)


def test_many_small_clusters_give_the_figures_of_the_direct_route(monkeypatch):
    frame = simulate_panel(15_000, 4).eval("b = log(b)")
    model = smb.BayesianOLS(FORMULA, frame, absorb="id")

    def compute_figures():
        res = model.fit("cluster", {"groups": "id"})
        figures = res.summary_frame()[["sd", "df"]].to_numpy().ravel()
        return [*figures, res.bayes_factor("a = b = 0").log_bf10]

    monkeypatch.setattr(cr2, "MAX_SERIES_LEVERAGE", 0.01)
    actual = compute_figures()
    monkeypatch.setattr(cr2, "MAX_SERIES_LEVERAGE", 0.0)
    assert_allclose(actual, compute_figures(), rtol=1e-8)


def test_many_crossed_levels_scale_the_sandwich_by_one_factor(monkeypatch):
    monkeypatch.setattr(crossed_effects, "MAX_JOINED_LEVELS", 5)
    frame = simulate_panel()
    res = smb.BayesianOLS(FORMULA, frame, absorb="t").fit("cluster", {"groups": "id"})
    within = frame[["a", "b", "c", "y"]] - frame.groupby("t")[["a", "b", "c", "y"]].transform(
        "mean"
    )
    factor = 1 + frame["t"].nunique() / res.df_resid

    def compute_expected(tested):
        x, y = within.to_numpy()[:, :3], within["y"].to_numpy()
        covariance, eta = dense.compute_cr2(x, y, frame["id"].to_numpy(), tested)
        return covariance * factor, eta / factor

    assert_tests_match(res, compute_expected)


@pytest.mark.parametrize(
    ("cov_type", "entity_count", "absorb", "weights"),
    [
        ("HAC", 1, (), None),
        ("HAC", 2, ("id",), "w"),
        ("hac-groupsum", 5, (), "w"),
        ("hac-groupsum", 4, ("id", "t"), None),
    ],
)
@pytest.mark.parametrize("batch_elements", [2**21, 500])
def test_cosines_match_the_dense_formula(
    monkeypatch, cov_type, entity_count, absorb, weights, batch_elements
):
    monkeypatch.setattr(arrays, "BATCH_ELEMENTS", batch_elements)
    frame = simulate_panel(entity_count, 80)
    roles = {"time": "t", "entity": "id", "absorb": list(absorb) or None, "weights": weights}
    res = smb.BayesianOLS(FORMULA, frame, **roles).fit(cov_type, {"maxlags": 3})
    arguments = *build_matrices(frame, absorb, weights), *frame[["id", "t"]].to_numpy().T, 3
    assert_tests_match(res, lambda tested: dense.compute_cosine_covariance(*arguments, tested))


def test_hac_with_many_entities_is_clustered_by_entity():
    model = smb.BayesianOLS(FORMULA, simulate_panel(), time="t", entity="id")
    hac, clustered = model.fit("HAC", {"maxlags": 2}), model.fit("cluster", {"groups": "id"})
    assert_allclose(hac.conf_int(), clustered.conf_int())
    assert not np.allclose(hac.tvalues, clustered.tvalues)


def test_two_way_scale_is_never_below_either_one_way_scale():
    for seed in range(10):
        model = smb.BayesianOLS("y ~ a + b + C(t)", simulate_panel(seed=seed))
        half_widths = []
        for groups in (["id", "t"], "id", "t"):
            frame = model.fit("cluster", {"groups": groups}).summary_frame().loc[["a", "b"]]
            half_widths.append((frame["upper"] - frame["mean"]) / stats.t.ppf(0.975, frame["df"]))
        assert (half_widths[0] >= np.max(half_widths[1:], axis=0) * (1 - 1e-12)).all()


def test_two_valued_response_has_at_least_half_the_classical_variance():
    frame = pd.DataFrame({"y": (np.arange(200) % 9 == 0) & (np.arange(200) > 20)}).astype(float)
    model = smb.BayesianOLS("y ~ 0 + C(d)", frame.assign(d=frame.index < 20))
    row = model.fit("HC1").summary_frame().iloc[1]
    scale = (row["upper"] - row["mean"]) / stats.t.ppf(0.975, row["df"])
    assert_allclose(scale**2, model.fit().frequentist.bse.iloc[1] ** 2 / 2)
