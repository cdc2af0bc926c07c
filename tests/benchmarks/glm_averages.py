"""The speed of a GLM's average over subsets against R's BAS, and its numerical errors."""

import numpy as np
import pandas as pd

import sm_bayescompare as smb
from tests.averaging.glm_designs import refit_all_subsets, simulate_glm

from .timing import measure_median_seconds, print_measurement, run_r_script

# bas.glm's other arguments have their defaults. "deterministic" enumerates the models.
BAS_SCRIPT = """
cat(system.time(summary(bas.glm(y ~ ., data = d, family = binomial(), n.models = 2^15,
    method = "deterministic", modelprior = beta.binomial(1, 1))))[["elapsed"]])
"""
#: The arguments of `simulate_glm`, by label.
DESIGNS = {
    "logit, n = 500, 2^15": ("logit", 500, 15),
    "logit, n = 60, 2^10": ("logit", 60, 10),
    "probit, n = 200, 2^10": ("probit", 200, 10),
    "quasi-Poisson, n = 200, 2^10": ("poisson", 200, 10),
    "negative binomial, n = 100, 2^10": ("negative binomial", 100, 10),
    "separated logit, n = 60, 2^10": ("separated", 60, 10),
}


def build_model(name, row_count, column_count):
    frame = simulate_glm(name, row_count, column_count)
    return smb.BayesianGLM("y ~ .", frame, family="logit" if name == "separated" else name)


def benchmark_speed():
    """Time the model, the average and its printed summary."""
    seconds = run_r_script("BAS", BAS_SCRIPT, simulate_glm("logit", 500, 15))
    for design in [
        ("logit", 500, 15),
        ("probit", 500, 15),
        ("poisson", 500, 15),
        ("negative binomial", 500, 15),
        ("logit", 500, 20),
        ("logit", 100_000, 15),
    ]:
        own = measure_median_seconds(
            lambda d=design: str(build_model(*d).model_average().summary())
        )
        peer = seconds[0] if seconds is not None and design == ("logit", 500, 15) else None
        print_measurement("{}, n = {:,}, 2^{}".format(*design), own, peer, "BAS")


def measure_errors(labels=DESIGNS, seed_count=3):
    """Compare the inclusion probabilities with those from refitting every subset."""
    for label in labels:
        model = build_model(*DESIGNS[label])
        averages = [model.model_average(seed=seed) for seed in range(seed_count)]
        expected = refit_all_subsets(averages[0])
        errors = pd.concat([(item.inclusion - expected).abs() for item in averages])
        reported = pd.concat([item.inclusion_mcse for item in averages])
        print(
            f"{label:<36} largest error {errors.max():.4f}, largest reported {reported.max():.4f}, "
            f"covered {np.mean(errors <= reported + 1e-9):.0%}",
            flush=True,
        )
