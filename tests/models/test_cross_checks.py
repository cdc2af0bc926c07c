"""Answers to different questions agree, on seeded random designs.

The designs vary in factors, interactions, dominant terms, weights and error structures.
"""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

STRUCTURES = [smb.IID(), smb.AR(1), smb.IID(), smb.Equicorrelated("id"), smb.Groupwise("half")]
TERM_LISTS = [
    ["z", "a", "b", "f"],
    ["z", "a", "h", "a:h"],
    ["z", "a", "b", "a:b"],
    ["z", "a", "f", "h", "f:h"],
]


@dataclass
class Case:
    frame: pd.DataFrame
    terms: list[str]
    options: dict

    @property
    def tolerance(self):
        """The accuracy of a log Bayes factor: that of the tables, or of the quadrature."""
        return 1e-6 if self.options["cov"] == smb.IID() else 1e-4

    def fit_terms(self, terms=None, **columns):
        formula = format_formula(self.terms if terms is None else terms)
        return smb.BayesianGLSCov(formula, self.frame.assign(**columns), **self.options).fit()

    def compare_terms(self, *term_lists):
        return smb.compare(list(map(format_formula, term_lists)), data=self.frame, **self.options)


def format_formula(terms):
    return f"y ~ {' + '.join(terms) or '1'}"


def simulate_case(seed):
    """Simulate a design whose term z is dominant."""
    rng = np.random.default_rng(seed)
    row_count = 12 * int(rng.integers(5, 10))
    rows = np.arange(row_count)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("zab"))
    f, h = rng.permutation(rows) % 6, rng.permutation(rows) // 6 % 2
    h[np.argsort(f, kind="stable")] = rows % 2  # no cell of f:h is empty
    weights = rng.uniform(0.3, 3, row_count) if seed % 3 == 1 else np.ones(row_count)
    a, b, interaction, factor = rng.choice([0, 0.25, 0.5], 4)
    mean = rng.choice([10, 1000]) * frame.z + a * frame.a + b * frame.b + interaction * frame.a * h
    frame = frame.assign(
        y=mean + factor * rng.normal(size=6)[f] + rng.normal(size=row_count) / np.sqrt(weights),
        f=np.array(list("pqrstu"))[f],
        h=np.array(list("vw"))[h],
        id=rows // 4,
        half=rows % 2,
        weight=weights,
    )
    options = {"cov": STRUCTURES[seed % 5], "weights": "weight" if seed % 3 == 1 else None}
    return Case(frame, TERM_LISTS[seed % 4], options)


@pytest.fixture(params=range(8))
def case(request):
    return simulate_case(request.param)


def test_every_route_gives_one_bayes_factor(case):
    result = case.fit_terms()
    for term in (case.terms[0], case.terms[-1]):
        others = [other for other in case.terms if other != term]
        expected = result.bayes_factor(f"{term} = 0").log_bf10
        actual = [
            result.bayes_factor(format_formula(others)).log_bf10,
            result.bayes_factor(case.fit_terms(others)).log_bf10,
            result.sddr(f"{term} = 0").log_bf10,
            result.anova().summary_frame().loc[term, "log_bf10"],
            case.compare_terms(case.terms, others).log_bayes_factors.iloc[0, 1],
            result.log_bayes_factors.get(term, expected),
        ]
        # A decisive Bayes factor is integrated to fewer digits.
        assert_allclose(actual, expected, atol=case.tolerance, rtol=case.tolerance)


@pytest.mark.simulation
def test_negligible_model_changes_no_odds(case):
    models = [case.terms, case.terms[:-1], case.terms[:2], ["z", "a", "I(b ** 3)"]]
    for count in (2, 4):
        expected = case.compare_terms(*models[:count]).log_bayes_factors
        for negligible in ([], case.terms[1:]):
            actual = case.compare_terms(*models[:count], negligible)
            assert actual.probabilities.iloc[-1] < 1e-20
            assert_allclose(actual.log_bayes_factors.iloc[:-1, :-1], expected, atol=case.tolerance)


@pytest.mark.simulation
def test_stronger_dominant_term_changes_no_other_inclusion(case):
    expected = case.fit_terms().model_average()
    actual = case.fit_terms(y=case.frame.y + 1e5 * case.frame.z).model_average()
    assert_allclose(actual.inclusion, expected.inclusion, atol=case.tolerance)


@pytest.mark.parametrize("heredity", [True, False])
@pytest.mark.simulation
def test_every_label_refits_to_its_model(case, heredity):
    options = case.options | {"cov": smb.IID()}
    model = smb.BayesianGLSCov(format_formula(case.terms), case.frame, **options)
    top = model.model_average(heredity=heredity, model_prior=smb.Uniform()).top_models(100)
    actual = smb.compare(list(top.index), data=case.frame, **options)
    assert_allclose(actual.probabilities, top["probability"], atol=1e-6)


@pytest.mark.simulation
def test_figures_of_an_average_agree(case):
    average = case.fit_terms().model_average()
    frame, signs, top = average.summary_frame(), average.sign_probabilities, average.top_models(100)
    assert_allclose(
        top["probability"] @ top[case.terms].astype(float), average.inclusion[case.terms]
    )
    assert_allclose(average.inclusion_frame()["inclusion"], average.inclusion)
    assert_allclose(frame[["lower", "upper"]], average.conf_int())
    assert_allclose(signs.sum(axis=1), 1)
    assert_allclose(signs["positive"], frame["positive"])
    for inclusion in (frame["inclusion"], 1 - signs["zero"]):
        assert_allclose(inclusion[["z", "a"]], average.inclusion[["z", "a"]], atol=1e-9)
    assert ((frame["lower"] > 0) == (signs["positive"] > 0.975)).all()
    assert ((frame["upper"] < 0) == (signs["negative"] > 0.975)).all()
    assert f"{average.inclusion['a']:.4f}" in str(average)

    _, (bars, density) = plt.subplots(2)
    widths = [patch.get_width() for patch in average.plot(bars).patches]
    assert_allclose(sorted(widths), sorted(average.inclusion))
    x, heights = average.plot(density, kind="density", name="a").lines[0].get_data()
    assert_allclose(np.trapezoid(heights, x), average.inclusion["a"], rtol=0.01)
    plt.close()
