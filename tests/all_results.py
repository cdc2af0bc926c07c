"""One instance of every result class."""

import numpy as np

import sm_bayescompare as smb


def build_all_results(data):
    model = smb.BayesianOLS("y ~ a + b + g", data)
    res, ar_fit = model.fit(), smb.BayesianGLSCov("y ~ a + b + g", data, cov=smb.AR(1)).fit()
    dynamic_fit = smb.BayesianGLSCov("y ~ lag(y) + a", data, cov=smb.MA(1)).fit()
    comparison = smb.compare(["y ~ a", "y ~ a + b", "y ~ z"], data=data)
    ring = np.roll(np.eye(len(data)), 1, axis=1)
    logit = smb.BayesianGLM("I(y > 1) ~ a", data, family="logit").fit()
    return {
        "result": res,
        "robust": model.fit("cluster", {"groups": "id"}),
        "constrained": model.fit_constrained("a + b = 1, b > 0"),
        "gls": ar_fit,
        "glm": logit,
        "margeff": logit.get_margeff(),
        "ratios": logit.get_ratios(),
        "glm_prediction": logit.get_prediction(data[:4]),
        "bayes_factor": res.bayes_factor("y ~ a + c"),
        "inequality": res.bayes_factor("a > b > 0"),
        "sddr": res.sddr("b = 0"),
        "sddr_error": ar_fit.sddr("ar.L1 = 0"),
        "hpd": ar_fit.hpd_test("b + ar.L1 = 0"),
        "hpd_2d": res.hpd_test("a = 0.4, b = 0"),
        "encompass": res.encompass("y ~ a + z"),
        "anova": res.anova(),
        "contrast": res.contrast("a - b"),
        "nonlinear": comparison.average().contrast("a / (1 - b), a * b"),
        "random_effects": smb.BayesianGLSCov("y ~ a", data, cov=smb.RandomEffects("id"))
        .fit()
        .get_random_effects(),
        "impacts": smb.BayesianGLSCov("y ~ a", data, cov=smb.SpatialLag(ring)).fit().get_impacts(),
        "criteria": res.information_criteria(),
        "residual_test": res.residual_test(3),
        "diagnostics": smb.BayesianOLS("y ~ a + g", data, time="t", entity="id")
        .fit()
        .run_diagnostics(),
        "sensitivity": res.bayes_factor("a = 0.4").sensitivity(),
        "sequential": res.bayes_factor("a = 0").sequential(),
        "conditional": ar_fit.bayes_factor(res).conditional(),
        "compare": comparison,
        "hypotheses": res.compare_hypotheses(["b = 0", "b > 0"], complement=True),
        "pooled": comparison.average(),
        "stacked": comparison.average("stacking"),
        "loo": res.compute_loo(),
        "backtest": dynamic_fit.run_backtest(30),
        "loo_comparison": comparison.compute_loo(),
        "subsets": model.model_average(),
        "average_sensitivity": comparison.average().sensitivity([smb.HyperG()]),
        "sampled": model.model_average(method="sample", tol=0.05, cov=[smb.IID(), smb.AR(1)]),
        "ssvs": smb.BayesianOLS("y ~ a + b", data, prior=smb.SSVS()).model_average(tol=0.05),
        "prediction": res.get_prediction(data[:4]),
        "forecast": dynamic_fit.get_forecast(6, data[["a"]][:6]),
        "power": smb.power_study([0.1, 0.4, 0], [10, 30, 100, 1000], reps=2000),
        "side_by_side": smb.summary_col([res, ar_fit, res.frequentist, model.model_average()]),
    }
