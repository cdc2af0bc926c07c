"""python -m tests.benchmarks [name ...] runs the named benchmarks, or all of them."""

import argparse

from . import (
    breadth,
    calibration,
    diagnostics,
    error_priors,
    glm,
    glm_averages,
    guards,
    multilevel,
    nonlinear,
    peers,
    responses,
    robust,
    sampler,
    scores,
    skipping,
    student_t,
)

BENCHMARKS = {
    "ols": peers.benchmark_ols,
    "gls": peers.benchmark_gls,
    "enumeration": peers.benchmark_enumeration,
    "skipping": skipping.benchmark_skipping,
    "growth_enumeration": skipping.benchmark_growth_enumeration,
    "sampler": sampler.benchmark_speed,
    "sampler_accuracy": sampler.measure_accuracy,
    "wide": sampler.benchmark_wide_designs,
    "studies": peers.benchmark_studies,
    "panel": peers.benchmark_panel,
    "questions": breadth.benchmark_comparisons,
    "methods": breadth.benchmark_methods,
    "prediction": breadth.benchmark_prediction,
    "responses": responses.benchmark_responses,
    "loo": scores.benchmark_loo,
    "backtest": scores.benchmark_backtest,
    "nonlinear": nonlinear.benchmark_speed,
    "nonlinear_errors": nonlinear.measure_quantile_errors,
    "structures": breadth.benchmark_structures,
    "scaling": breadth.benchmark_scaling,
    "encompassing_size": calibration.measure_encompassing_size,
    "robust_rates": robust.measure_error_rates,
    "robust_power": robust.measure_power,
    "robust_averages": robust.measure_averages,
    "robust_sizes": robust.benchmark_sizes,
    "student_t": student_t.benchmark_speed,
    "student_t_rates": student_t.measure_error_rates,
    "student_t_shifts": student_t.measure_outlier_shifts,
    "student_t_errors": student_t.measure_numerical_errors,
    "glm": glm.benchmark_speed,
    "glm_rates": glm.measure_error_rates,
    "glm_errors": glm.measure_laplace_errors,
    "multilevel": multilevel.benchmark_speed,
    "multilevel_rates": multilevel.measure_error_rates,
    "glm_averages": glm_averages.benchmark_speed,
    "glm_average_errors": glm_averages.measure_errors,
    "random_effects": guards.measure_effects_test,
    "dynamic_panels": guards.measure_dynamic_panels,
    "tiny_samples": guards.measure_tiny_samples,
    "diagnostic_rates": diagnostics.measure_diagnostic_rates,
    "warning_rates": diagnostics.measure_warning_rates,
    "error_priors": error_priors.measure_error_priors,
    "many_variances": error_priors.measure_many_variances,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
for name in parser.parse_args().names or BENCHMARKS:
    print(f"\n## {name}")
    BENCHMARKS[name]()
