"""Rival formulas and first rows are checked for Nickell's bias, as fitted models are."""

import numpy as np
import pytest

import sm_bayescompare as smb

from ..panels import simulate_dynamic_panel

ROLES = {"entity": "g", "time": "t"}


def test_rival_formulas_are_refused():
    data = simulate_dynamic_panel(np.random.default_rng(0), 100, 4)
    with pytest.raises(smb.UndefinedResultError, match="Nickell"):
        smb.compare(["y ~ x", "y ~ lag(y) * x"], data=data, absorb="g", **ROLES)
    fit = smb.BayesianOLS("y ~ lag(y)", data, **ROLES).fit()
    for method in fit.bayes_factor, fit.encompass, fit.model_average:
        with pytest.raises(smb.UndefinedResultError, match="Nickell"):
            method("y ~ lag(y) + C(g)")


@pytest.mark.parametrize(
    ("formula", "absorb"), [("y ~ lag(y) * x", "g"), ("y ~ lag(y) * x + C(g)", None)]
)
def test_sequential_omits_uncorrected_short_panels(formula, absorb):
    data = simulate_dynamic_panel(np.random.default_rng(0), 20, 60)
    fit = smb.BayesianOLS(formula, data, absorb=absorb, **ROLES).fit()
    frame = fit.bayes_factor("lag(y) = 0").sequential([60, 1000]).summary_frame()
    assert frame.index.tolist() == [1000]
