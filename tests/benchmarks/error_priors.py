"""Frequentist error rates of the default priors on error parameters, on hard designs.

Each replication draws x and the errors, and fits `y ~ x`. The true slope is 0, so one fit gives both
the coverage of the slope's interval and a Bayes factor for a true null.
"""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import linalg, stats

import sm_bayescompare as smb
from sm_bayescompare.numerics.marginals import Marginals

from ..dense import build_arma_covariance

BAYES_FACTOR_THRESHOLD = 20
REGRESSOR_AUTOCORRELATION = 0.5
REPLICATION_COUNT = 400
DRAW_COUNT = 4000
MIN_COVERAGE = 0.9
# `hpd_interval` leaves a probability of 5e-9 between its end and a boundary that it reaches.
BOUNDARY_TOLERANCE = 1e-7
MANY_COLUMNS_REPLICATION_COUNT = 40
MANY_COLUMNS_STRUCTURES = (
    smb.Groupwise("g"),
    smb.Multiplicative("~ C(g)"),
    smb.Multiplicative(" + ".join(f"z{index}" for index in range(8))),
)


@dataclass(frozen=True)
class Scenario:
    """A true error covariance, and the structure that is fitted to data drawn from it."""

    description: str
    cov: smb.ErrorStructure
    covariance: np.ndarray  # (rows, rows)
    true_values: np.ndarray  # in the order of `error_params`
    columns: dict = field(default_factory=dict)  # those that `cov` reads

    @property
    def is_white_noise(self):
        return not self.true_values.any()

    @property
    def parameter_count(self):
        # The log variances of Groupwise sum to zero, so one is not free.
        return len(self.true_values) - isinstance(self.cov, smb.Groupwise)


def build_serial_scenario(cov, row_count, ar=(), ma=()):
    values = np.r_[ar, ma]
    if isinstance(cov, smb.SeasonalAR):
        ar = np.r_[np.zeros(cov.period - 1), ar]
    description = f"n = {row_count}; {', '.join(f'{value:g}' for value in values)}"
    return Scenario(description, cov, build_arma_covariance(row_count, ar, ma), values)


def format_groups(sizes):
    if len(set(sizes)) == 1:
        return f"{len(sizes)} groups of {sizes[0]}"
    return f"groups of {', '.join(map(str, sizes))}"


def format_variances(variances):
    if len(set(variances)) == 1:
        return "equal variances"
    if len(variances) > 3 and len(set(variances[1:])) == 1:
        return f"variance {variances[0]:g} in one, {variances[1]:g} in the rest"
    return f"variances {', '.join(f'{variance:g}' for variance in variances)}"


def build_groupwise_scenario(sizes, variances):
    groups = np.repeat(range(len(sizes)), sizes)
    log_variances = np.log(variances)
    return Scenario(
        f"{format_groups(sizes)}; {format_variances(variances)}",
        smb.Groupwise("g"),
        np.diag(np.repeat(variances, sizes)),
        log_variances - log_variances.mean(),
        {"g": groups},
    )


def build_multiplicative_scenario(description, columns, log_variances):
    """Build the scenario whose `log_variances` are linear in the numeric `columns` or a factor."""
    z = stats.zscore(pd.get_dummies(pd.DataFrame(columns), drop_first=True).to_numpy(float))
    slopes = np.linalg.lstsq(z, log_variances - log_variances.mean())[0]
    return Scenario(
        f"{description}; variance ratio {np.exp(np.ptp(log_variances)):g}",
        smb.Multiplicative(" + ".join(columns)),
        np.diag(np.exp(log_variances)),
        slopes,
        columns,
    )


def build_factor_scenario(sizes, variances):
    levels = np.repeat(list("abc")[: len(sizes)], sizes)
    log_variances = np.repeat(np.log(variances), sizes)
    return build_multiplicative_scenario(format_groups(sizes), {"z": levels}, log_variances)


def build_trend_scenario(name, z, variance_ratio, **other_columns):
    log_variances = np.log(variance_ratio) * z / np.ptp(z)
    return build_multiplicative_scenario(
        f"n = {len(z)}, {name}", {"z": z, **other_columns}, log_variances
    )


def build_equicorrelated_scenario(sizes, rho):
    groups = np.repeat(range(len(sizes)), sizes)
    covariance = rho * np.equal.outer(groups, groups) + (1 - rho) * np.eye(len(groups))
    return Scenario(
        f"{format_groups(sizes)}; {rho:g}",
        smb.Equicorrelated("g"),
        covariance,
        np.array([rho]),
        {"g": groups},
    )


def list_scenarios():
    uniform = np.linspace(0, 1, 20)
    lognormal = stats.lognorm.ppf((np.arange(20) + 0.5) / 20, 1)
    unequal_sizes = (2, 2, 3, 5, 8)
    return [
        *(build_serial_scenario(smb.AR(1), 20, [phi]) for phi in (0, 0.9, 0.99, -0.99)),
        build_serial_scenario(smb.AR(1), 100, [0.99]),
        *(
            build_serial_scenario(smb.AR(2), 20, phis)
            for phis in ([0, 0], [1.33, -0.4], [0.69, 0.3], [1, -0.98])
        ),
        *(build_serial_scenario(smb.MA(1), 20, ma=[theta]) for theta in (0, 0.9, 0.99, -0.99)),
        build_serial_scenario(smb.MA(1), 100, ma=[-0.99]),
        *(
            build_serial_scenario(smb.ARMA(1, 1), 20, [phi], [theta])
            for phi, theta in ((0, 0), (0.99, 0.4), (0.95, -0.5), (0.5, 0.99))
        ),
        *(build_serial_scenario(smb.SeasonalAR(4), 20, [phi]) for phi in (0, 0.9, 0.99)),
        build_groupwise_scenario((5, 95), (1, 1)),
        build_groupwise_scenario((5, 95), (100, 1)),
        build_groupwise_scenario((5, 95), (1, 100)),
        build_groupwise_scenario((3, 17), (10_000, 1)),
        build_groupwise_scenario((8, 8, 8), (1, 100, 10_000)),
        build_groupwise_scenario((8, 8, 8), (1, 1, 10_000)),
        build_groupwise_scenario((3, 5, 12), (1, 1, 1)),
        build_groupwise_scenario((3, 5, 12), (10_000, 100, 1)),
        build_groupwise_scenario((3, 5, 12), (1, 100, 10_000)),
        build_groupwise_scenario((5,) * 8, (10_000,) + (1,) * 7),
        build_groupwise_scenario((10,) * 10, (10_000,) + (1,) * 9),
        build_trend_scenario("uniform z", uniform, 1),
        build_trend_scenario("uniform z", uniform, 10_000),
        build_trend_scenario("lognormal z", lognormal, 10_000),
        build_trend_scenario("two z's", uniform, 10_000, w=np.arange(20) % 4),
        build_factor_scenario((5, 95), (100, 1)),
        build_factor_scenario((10, 10), (1, 10_000)),
        build_factor_scenario((3, 5, 12), (1, 1, 1)),
        build_factor_scenario((3, 5, 12), (10_000, 100, 1)),
        *(build_equicorrelated_scenario(unequal_sizes, rho) for rho in (0, 0.01, 0.5, 0.9, 0.99)),
        build_equicorrelated_scenario((5,) * 4, 0.99),
    ]


def iterate_fits(scenario, replication_count):
    """Yield the data and the fit of each replication. The seed depends only on the scenario."""
    seed = zlib.crc32(f"{scenario.cov.label} {scenario.description}".encode())
    rng = np.random.default_rng(seed)
    row_count = len(scenario.covariance)
    x_root = linalg.cholesky(build_arma_covariance(row_count, [REGRESSOR_AUTOCORRELATION]))
    error_root = linalg.cholesky(scenario.covariance)
    for _ in range(replication_count):
        x_innovations, innovations = rng.normal(size=(2, row_count))
        columns = {"x": x_innovations @ x_root, "y": innovations @ error_root}
        frame = pd.DataFrame(columns | scenario.columns)
        yield frame, smb.BayesianGLSCov("y ~ x", frame, cov=scenario.cov).fit()


def check_error_coverage(scenario, result):
    """Return (2, parameters): whether the equal-tailed and HPD intervals contain the true values."""
    names = result.error_params.index
    if scenario.parameter_count == 1:
        contrast = result.contrast(names[0])  # a second log variance is the negative of the first
        intervals = [contrast.conf_int(), contrast.hpd_interval()]
    else:
        # Intervals from draws take a fraction of the time of the exact ones.
        draws = result.sample(DRAW_COUNT)[names].to_numpy().T
        marginals = Marginals.from_points(draws, np.full(DRAW_COUNT, 1 / DRAW_COUNT))
        intervals = [
            marginals.compute_central_interval(0.05),
            marginals.compute_shortest_interval(0.05),
        ]
    lower, upper = np.moveaxis(intervals, -1, 0)
    true_values = scenario.true_values[: lower.shape[1]]
    return (lower - BOUNDARY_TOLERANCE <= true_values) & (true_values <= upper + BOUNDARY_TOLERANCE)


def simulate_scenario(scenario, replication_count):
    """Return the rates in one row of the table in docs/errors.md.

    They are the lowest equal-tailed and HPD coverage of an error parameter, the slope's coverage,
    and two false positive rates. The last is NaN unless the errors are white noise.
    """
    error_coverage, outcomes = [], []
    for frame, result in iterate_fits(scenario, replication_count):
        error_coverage.append(check_error_coverage(scenario, result))
        lower, upper = result.conf_int().loc["x"]
        rejects_slope = result.bayes_factor("x = 0").bf10 > BAYES_FACTOR_THRESHOLD
        rejects_white_noise = np.nan
        if scenario.is_white_noise:
            white_noise = smb.BayesianOLS("y ~ x", frame).fit()
            rejects_white_noise = result.bayes_factor(white_noise).bf10 > BAYES_FACTOR_THRESHOLD
        outcomes.append([lower <= 0 <= upper, rejects_slope, rejects_white_noise])
    return *np.mean(error_coverage, axis=0).min(axis=1), *np.mean(outcomes, axis=0)


def simulate_arcsine_coverage(scenario, replication_count):
    """Return the lowest equal-tailed and HPD coverage of a correlation under an arcsine prior."""
    is_equicorrelated = isinstance(scenario.cov, smb.Equicorrelated)
    prior = stats.beta(0.5, 0.5) if is_equicorrelated else smb.Beta(0.5, 0.5)
    scenario = replace(scenario, cov=replace(scenario.cov, prior=prior))
    fits = iterate_fits(scenario, replication_count)
    coverage = [check_error_coverage(scenario, result) for _, result in fits]
    return np.mean(coverage, axis=0).min(axis=1)


def format_scenario_row(scenario):
    """Simulate `scenario`, and again under an arcsine prior if a correlation's coverage is low."""
    rates = simulate_scenario(scenario, REPLICATION_COUNT)
    cells = ["" if np.isnan(rate) else f"{rate:.3f}" for rate in rates]
    arcsine_rates = []
    is_correlation = not isinstance(scenario.cov, smb.Groupwise | smb.Multiplicative)
    if is_correlation and min(rates[:2]) < MIN_COVERAGE:
        arcsine_rates = simulate_arcsine_coverage(scenario, REPLICATION_COUNT)
    cells.append(", ".join(f"{rate:.3f}" for rate in arcsine_rates))
    name = scenario.cov.label if not scenario.columns else type(scenario.cov).__name__
    return f"| {' | '.join([f'`{name}`', scenario.description, *cells])} |"


def measure_error_priors():
    """Print the rows of the table of error rates in docs/errors.md."""
    for scenario in list_scenarios():
        print(format_scenario_row(scenario), flush=True)


def iterate_many_columns_tests(cov, log_variance_sd, replication_count):
    """Yield the Bayes factor of `cov` against iid errors in samples of 200 rows.

    The log variances are normal across 20 groups of 10, or linear in 8 standard normal columns.
    """
    rng = np.random.default_rng(zlib.crc32(f"{cov.label} {log_variance_sd:g}".encode()))
    groups = np.repeat(range(20), 10)
    for _ in range(replication_count):
        z = rng.normal(size=(len(groups), 8))
        if "z0" in cov.label:
            unit_log_variances = z @ rng.normal(size=8) / np.sqrt(8)
        else:
            unit_log_variances = rng.normal(size=20)[groups]
        x, innovations = rng.normal(size=(2, len(groups)))
        y = innovations * np.exp(log_variance_sd * unit_log_variances / 2)
        frame = pd.DataFrame(z).add_prefix("z").assign(g=groups, x=x, y=y)
        result = smb.BayesianGLSCov("y ~ x", frame, cov=cov).fit()
        yield result.bayes_factor(smb.BayesianOLS("y ~ x", frame).fit())


def format_many_columns_row(cov, log_variance_sd):
    """Count the samples with BF10 > 20, those with p < 0.001, and those of the latter with BF01 > 20."""
    tests = iterate_many_columns_tests(cov, log_variance_sd, MANY_COLUMNS_REPLICATION_COUNT)
    bf10, pvalues = np.transpose([(test.bf10, test.pvalue) for test in tests])
    significant_bf10 = bf10[pvalues < 0.001]
    counts = [
        np.sum(bf10 > BAYES_FACTOR_THRESHOLD),
        len(significant_bf10),
        np.sum(significant_bf10 < 1 / BAYES_FACTOR_THRESHOLD),
    ]
    return f"| `{cov.label}` | {log_variance_sd:g} | {' | '.join(map(str, counts))} |"


def measure_many_variances():
    """Print the counts for many variance parameters in docs/errors.md."""
    for cov in MANY_COLUMNS_STRUCTURES:
        for log_variance_sd in (0, 0.3, 0.5, 0.7, 1):
            print(format_many_columns_row(cov, log_variance_sd), flush=True)
