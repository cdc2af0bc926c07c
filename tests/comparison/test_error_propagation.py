"""A LinAlgError is a ValueError, but no table or file may turn it into an undefined figure."""

import numpy as np
import pytest

import sm_bayescompare as smb
from sm_bayescompare.inference.classical_fit import ClassicalFit
from sm_bayescompare.inference.model_set import ModelSet


def raise_linalg_error(*arguments):
    raise np.linalg.LinAlgError("injected")


@pytest.mark.parametrize(
    "query",
    [
        lambda fit, test, path: fit.log_bayes_factors,
        lambda fit, test, path: fit.summary(),
        lambda fit, test, path: fit.anova().summary_frame(),
        lambda fit, test, path: test.sequential([40]).summary_frame(),
        lambda fit, test, path: fit.save(path),
    ],
    ids=["coefficients", "summary", "anova", "sequential", "save"],
)
def test_error_in_a_bayes_factor_is_raised(data, monkeypatch, tmp_path, query):
    fit = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1)).fit_constrained("b = 0.2")
    test = fit.bayes_factor("a = 0")
    monkeypatch.setattr(ModelSet, "log_evidences", property(raise_linalg_error))
    with pytest.raises(np.linalg.LinAlgError, match="injected"):
        query(fit, test, tmp_path / "fit.smb")


def test_error_in_an_f_test_is_raised(data, monkeypatch):
    monkeypatch.setattr(ClassicalFit, "test_restrictions", raise_linalg_error)
    with pytest.raises(np.linalg.LinAlgError, match="injected"):
        smb.BayesianOLS("y ~ g", data).fit().anova().summary_frame()


def test_untestable_terms_are_nan(data):
    model = smb.BayesianOLS("y ~ a + g + b", data)
    constrained = model.fit_constrained("g[T.v] = 0, g[T.w] = 0").anova().summary_frame()
    assert constrained["F"].isna().tolist() == [True, False, False]
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": data["id"] % 2})
    assert clustered.anova(typ=1).summary_frame()["F"].isna().tolist() == [True, True, False]
