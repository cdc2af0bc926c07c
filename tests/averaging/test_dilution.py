"""The dilution prior, against dense determinants and brute-force enumeration."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import sm_bayescompare as smb
from sm_bayescompare.averaging import marginal_search
from sm_bayescompare.averaging.engines import model_prior_summary

from .brute_force import (
    FORMULA,
    TERMS,
    DenseSubsets,
    assert_inclusion_matches,
    format_formula,
    list_subsets,
    simulate_columns,
    simulate_frame,
)

G = 30.0
G_PRIOR = smb.Reference(smb.GPrior(G), has_pivots=False)
FRAME = simulate_frame()


class ListedGPrior(smb.GPrior):
    subset_algorithm = "list"


@pytest.mark.parametrize(
    ("terms", "flat", "model_options", "options"),
    [
        (["a", "b", "c", "d"], [], {}, {}),
        (["a", "b", "c", "d"], [], {}, {"max_size": 2}),
        (TERMS, [], {"weights": "w"}, {"max_size": 3}),
        (TERMS, ["d"], {}, {"keep": ["d"]}),
        (TERMS, ["C(firm)"], {"absorb": "firm", "weights": "w"}, {}),
        (["f", "a", "b", "f:a", "a:b"], [], {}, {}),
    ],
)
def test_subsets_match_brute_force(terms, flat, model_options, options):
    formula = format_formula([*options.get("keep", []), *terms])
    model = smb.BayesianOLS(formula, FRAME, prior=G_PRIOR, **model_options)
    average = model.model_average(model_prior=smb.Dilution(), **options)
    dense = DenseSubsets(FRAME, terms, flat, model_options.get("weights"))
    subsets = [
        subset
        for subset in list_subsets(terms)
        if len(subset) <= options.get("max_size", len(terms))
        and all(set(term.split(":")) <= set(subset) for term in subset)
    ]
    expected = dense.compute_inclusion(dense.compute_log_dilution, G, subsets)
    assert_inclusion_matches(average, terms, *expected)
    log_priors = [dense.compute_log_dilution(subset) for subset in subsets]
    sizes = np.bincount(list(map(len, subsets)), softmax(log_priors), len(terms) + 1)
    assert_allclose(average.model_size["prior"], sizes, atol=1e-12)
    log_evidences = np.array([dense.compute_log_evidence(subset, G) for subset in subsets])
    ranked = log_evidences[np.argsort(-(log_evidences + log_priors))]
    assert_allclose(average.top_models(100)["log_bf"], ranked - ranked[0], atol=1e-9)

    if "max_size" not in options:
        formulas = [format_formula([*options.get("keep", []), *subset]) for subset in subsets]
        listed = smb.compare(formulas, data=FRAME, model_prior=smb.Dilution(), **model_options)
        assert_allclose(listed.prior_probabilities, softmax(log_priors), atol=1e-12)


@pytest.mark.parametrize("terms", [["a", "b", "c", "d"], TERMS])
def test_base_and_favoured_priors_combine_with_dilution(terms):
    dense, subsets = DenseSubsets(FRAME, terms), list_subsets(terms)
    model = smb.BayesianOLS(format_formula(terms), FRAME, prior=G_PRIOR)
    determinants = np.exp([dense.compute_log_determinant(subset) for subset in subsets])
    base = smb.Bernoulli({"a": 0.2})
    base_weights = np.array([0.25 if "a" in subset else 1.0 for subset in subsets])
    is_favoured = np.array([subset == ("a", "b") for subset in subsets])

    def favour_model(weights):
        return np.where(is_favoured, 0.3, 0.7 * weights / weights[~is_favoured].sum())

    cases = [
        (smb.Dilution(base), base_weights * determinants),
        (smb.Dilution(lambda terms: 0.25 if "a" in terms else 1), base_weights * determinants),
        (smb.Favoured("a + b", 0.3, smb.Dilution(base)), favour_model(base_weights * determinants)),
        (smb.Dilution(smb.Favoured("a + b", 0.3, base)), favour_model(base_weights) * determinants),
    ]
    for model_prior, weights in cases:
        expected = dense.compute_inclusion(dict(zip(subsets, np.log(weights))).get, G)
        assert_inclusion_matches(model.model_average(model_prior=model_prior), terms, *expected)


def test_terms_that_enter_together_count_as_one():
    model = smb.BayesianOLS("y ~ a + b + c", FRAME)
    average = model.model_average(model_prior=smb.Dilution(smb.Uniform()), together=["a", "b"])
    determinant = 1 - smb.BayesianOLS("c ~ a + b", FRAME).fit().rsquared
    assert_allclose(average.prior_inclusion, (1 + determinant) / (3 + determinant))


def test_prior_is_invariant_to_units_origins_and_contrasts():
    def compute_priors(frame, factor):
        formula = f"y ~ {factor} * a + b + I(b ** 2)"
        average = smb.BayesianOLS(formula, frame).model_average(model_prior=smb.Dilution())
        formulas = [formula, f"y ~ 0 + {factor} + b", "y ~ a + b + I(b ** 2)", "y ~ 1"]
        comparison = smb.compare(formulas, data=frame, model_prior=smb.Dilution(smb.Uniform()))
        return np.append(average.prior_inclusion, comparison.prior_probabilities)

    rescaled = FRAME.assign(a=1e6 * FRAME["a"] + 3e7, b=5 - 0.1 * FRAME["b"])
    assert_allclose(compute_priors(rescaled, "C(f, Sum)"), compute_priors(FRAME, "f"), atol=1e-9)


def test_duplicated_term_shares_its_prior_probability():
    model = smb.BayesianOLS("y ~ a + copy", FRAME.assign(copy=2 * FRAME["a"]))
    average = model.model_average(model_prior=smb.Dilution(smb.Uniform()))
    assert_allclose(average.prior_inclusion, 1 / 3)
    assert_allclose(average.inclusion["a"], average.inclusion["copy"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": smb.NormalGamma(0, 1, s2=1, nu=3)},
        {"prior": ListedGPrior(G)},
        {"prior": smb.IndependentNormalGamma(0, 1, s2=1, nu=3)},
        {"prior": smb.ZellnerSiow(), "cov": smb.AR(1)},
    ],
)
def test_dilution_reweights_the_uniform_average(options):
    frame = FRAME.assign(y=FRAME["y"] + 3 * FRAME["d"])  # `d` is a pivot under the default prior
    terms = ["a", "b", "d", "f"]
    model = smb.BayesianGLSCov(format_formula(terms), frame, **{"cov": smb.IID()} | options)
    top = model.model_average(model_prior=smb.Uniform()).top_models(16)
    dense, included = DenseSubsets(frame, terms), top[terms].to_numpy()
    log_priors = [dense.compute_log_dilution(np.array(terms)[row]) for row in included]
    expected = softmax(top["log_bf"].to_numpy() + log_priors) @ included
    average = model.model_average(model_prior=smb.Dilution())
    assert_allclose(average.inclusion[terms], expected, atol=1e-6)


@pytest.mark.simulation
def test_sampler_matches_enumeration():
    frame, formula = simulate_columns(8, effect=0.4)
    frame["f"] = np.digitize(frame["x0"] + frame["x3"], [-0.5, 0.5])
    model = smb.BayesianOLS(f"{formula} + C(f) + x0:x2", frame)
    exact = model.model_average(model_prior=smb.Dilution())
    sampled = model.model_average(model_prior=smb.Dilution(), method="sample", tol=0.01)
    assert (abs(sampled.inclusion - exact.inclusion) < 4 * sampled.inclusion_mcse + 1e-4).all()


def test_error_bound_covers_the_skipped_models(monkeypatch):
    frame, formula = simulate_columns(16, effect=0.6)
    model = smb.BayesianOLS(formula, frame, prior=smb.ZellnerSiow())
    exact = model.model_average(model_prior=smb.Dilution(), keep=["x15"])
    monkeypatch.setattr(marginal_search, "MAX_FULL_SECONDS", 0.0)
    monkeypatch.setattr(marginal_search, "estimate_runtime", lambda *_: 10.0)
    bounded = model.model_average(model_prior=smb.Dilution(), keep=["x15"], method="enumerate")
    assert bounded.n_models < exact.n_models
    assert abs(bounded.inclusion - exact.inclusion).max() <= bounded.error_bound <= 1e-4


@pytest.mark.simulation
def test_sampled_prior_inclusion_is_within_its_reported_error(monkeypatch):
    frame, formula = simulate_columns(8)
    model = smb.BayesianOLS(f"{formula} + x0:x2", frame)
    exact = model.model_average(model_prior=smb.Dilution()).prior_inclusion
    monkeypatch.setattr(model_prior_summary, "MAX_ENUMERATION_SECONDS", 0.0)
    average = model.model_average(model_prior=smb.Dilution())
    error = average._search.prior_summary.max_mcse
    assert 0 < abs(average.prior_inclusion - exact).max() < 4 * error
    assert "prior inclusion probabilities are themselves sampled" in str(average.summary().notes)


@pytest.mark.simulation
def test_ssvs_and_student_errors_reweight_their_uniform_averages():
    determinant = 1 - FRAME["a"].corr(FRAME["b"]) ** 2
    for options, tolerance in [
        ({"prior": smb.SSVS(0.3, 3)}, 0.02),
        ({"errors": smb.StudentT()}, 0.005),
    ]:
        model = smb.BayesianOLS("y ~ a + b", FRAME, **options)
        top = model.model_average(model_prior=smb.Uniform(), tol=0.007).top_models(4)
        weights = top["probability"] * np.where(top["a"] & top["b"], determinant, 1)
        average = model.model_average(model_prior=smb.Dilution(smb.Uniform()), tol=0.007)
        assert_allclose(
            average.inclusion, weights @ top[["a", "b"]].to_numpy() / weights.sum(), atol=tolerance
        )


def test_eigenvalue_sums_match_independent_pairs_among_many_terms():
    rng = np.random.default_rng(0)
    centred = rng.standard_normal((100, 60))
    columns = np.linalg.qr(centred - centred.mean(axis=0)).Q
    columns[:, 1::2] = 0.8 * columns[:, ::2] + 0.6 * columns[:, 1::2]
    model = smb.BayesianOLS(rng.standard_normal(100), np.column_stack([np.ones(100), columns]))
    layout = model.model_average(max_size=1, model_prior=smb.Dilution(smb.Uniform()))._layout
    space = copy.replace(layout.space, max_groups=60)
    summary = model_prior_summary.summarise_model_prior(space)
    assert_allclose(expit(summary.log_odds), 1.36 / 3.36)
    assert_allclose(summary.log_total, 30 * np.log(3.36))


def test_invalid_base_raises_value_error():
    for base in (0.5, smb.Uniform, smb.HyperG()):
        with pytest.raises(ValueError, match="base must be a model prior"):
            smb.Dilution(base)
    with pytest.raises(ValueError, match="another Dilution"):
        smb.BayesianOLS(FORMULA, FRAME).model_average(model_prior=smb.Dilution(smb.Dilution()))
