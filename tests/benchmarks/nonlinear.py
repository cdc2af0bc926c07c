"""Nonlinear contrasts against ten million plain draws, and their cost."""

from itertools import product

import numpy as np
from scipy import stats

import sm_bayescompare as smb

from ..comparison.plain_draws import draw_plain_samples, simulate_series
from .timing import measure_median_seconds, print_measurement, simulate_regression

FORMULA = "y ~ a + b"
PROBABILITIES = {"median": 0.5, "lower": 0.025, "upper": 0.975}
COEFFICIENT_EXPRESSIONS = {
    "a / (1 - b)": lambda draws: draws["a"] / (1 - draws["b"]),
    "-b / (2 * Intercept)": lambda draws: -draws["b"] / (2 * draws["Intercept"]),
    "100 * (exp(a) - 1)": lambda draws: 100 * np.expm1(draws["a"]),
    "sqrt(a ** 2 + b ** 2)": lambda draws: np.hypot(draws["a"], draws["b"]),
}
ERROR_EXPRESSIONS = {
    "a / (1 - ar.L1)": lambda draws: draws["a"] / (1 - draws["ar.L1"]),
    "1 / (1 - ar.L1 ** 2)": lambda draws: 1 / (1 - draws["ar.L1"] ** 2),
}


def draw_student_samples(frame, size, df):
    """Draw from the posterior under t errors, by importance resampling of a wide multivariate t."""
    x, y = np.column_stack([np.ones(len(frame)), frame[["a", "b"]]]), frame["y"].to_numpy()
    estimates, (sse,), *_ = np.linalg.lstsq(x, y)
    shape = np.diag(np.full(4, 1 / len(y)))
    shape[:3, :3] = 1.5 * sse / len(y) * np.linalg.inv(x.T @ x)
    centre = np.append(estimates, np.log(0.7 * sse / len(y)) / 2)
    proposal = stats.multivariate_t(centre, shape, df=5, seed=1)
    points = proposal.rvs(size)
    log_weights = -proposal.logpdf(points) - len(y) * points[:, 3]
    precisions = np.exp(-2 * points[:, 3]) / df
    for row, response in zip(x, y):
        log_weights -= (df + 1) / 2 * np.log1p((response - points[:, :3] @ row) ** 2 * precisions)
    cumulative = np.exp(log_weights - log_weights.max()).cumsum()
    indices = np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])
    return dict(zip(["Intercept", "a", "b"], points[indices].T))


def iterate_cases(frame, size):
    """Yield a label, a result, independent draws from its posterior, and whether it has ar.L1."""
    terms = ["a", "b"]
    model = smb.BayesianOLS(FORMULA, frame)
    draws = draw_plain_samples(frame, [(terms, None)], size)
    yield "OLS", model.fit(), draws, False
    yield "truncated", model.fit_constrained("b > 0.2"), draws[draws["b"] > 0.2], False
    ar_model = smb.BayesianGLSCov(FORMULA, frame, cov=smb.AR(1))
    draws = draw_plain_samples(frame, [(terms, "ar.L1")], size)
    yield "AR(1)", ar_model.fit(), draws, True
    yield "AR(1), truncated", ar_model.fit_constrained("b > 0.2"), draws[draws["b"] > 0.2], True
    rivals = [model.fit(), smb.BayesianGLSCov(FORMULA, frame, cov=smb.MA(1)).fit()]
    models = [(terms, parameter) for parameter in (None, "ar.L1", "ma.L1")]
    draws = draw_plain_samples(frame, models, size)
    yield "pooled", ar_model.fit().model_average(rivals), draws, True
    models = list(product([[], ["a"], ["b"], terms], [None, "ar.L1"]))
    average = smb.BayesianOLS(FORMULA, frame, prior=smb.GPrior(40)).model_average(
        cov=[smb.IID(), smb.AR(1)], model_prior=smb.Uniform()
    )
    yield "subsets", average, draw_plain_samples(frame, models, size, g=40), True
    student_fit = smb.BayesianOLS(FORMULA, frame, errors=smb.StudentT(4)).fit()
    yield "Student t", student_fit, draw_student_samples(frame, size, 4), False


def measure_quantile_errors(size=10_000_000, seed=0):
    """Print how many medians and 95% limits are within their reported error of the plain draws'."""
    for label, results, draws, has_errors in iterate_cases(simulate_series(seed), size):
        differences, errors, widths = [], [], []
        expressions = COEFFICIENT_EXPRESSIONS | (ERROR_EXPRESSIONS if has_errors else {})
        for text, evaluate in expressions.items():
            row = results.contrast(text).summary_frame().iloc[0]
            expected = np.quantile(evaluate(draws), list(PROBABILITIES.values()))
            differences += list(np.abs(row[list(PROBABILITIES)] - expected))
            errors += [row[f"{name}_error"] for name in PROBABILITIES]
            widths += [expected[2] - expected[1]] * len(PROBABILITIES)
        differences, errors = np.array(differences), np.array(errors)
        covered_count = np.count_nonzero(differences <= errors)
        print_measurement(f"{label}: within the error, of {len(errors)}", covered_count, unit="")
        ratios = differences / np.where(differences > 0, errors, 1.0)
        print_measurement("  largest difference over its error", ratios.max(), unit="x")
        print_measurement(
            "  largest difference, in interval widths", max(differences / widths), unit=""
        )


def benchmark_speed():
    for row_count in (100, 1_000_000):
        frame = simulate_regression(row_count, 10)
        ols_fit = smb.BayesianOLS("y ~ .", frame).fit()
        ar_fit = smb.BayesianGLSCov("y ~ .", frame, cov=smb.AR(1)).fit()
        cases = {
            "OLS": (ols_fit, "x0 / (1 - x1)"),
            "AR(1)": (ar_fit, "x0 / (1 - ar.L1)"),
            "1,024 subsets": (ols_fit.model_average(), "x0 / (1 - x1)"),
        }
        for label, (results, text) in cases.items():
            contrast_seconds, tail_seconds = measure_median_seconds(
                lambda: str(results.contrast(text)),
                lambda: results.prob(f"{text} > 100"),
                min_seconds=0.5,
            )
            print_measurement(f"printed contrast, {label}, n = {row_count:,}", contrast_seconds)
            print_measurement("  tail probability", tail_seconds)
