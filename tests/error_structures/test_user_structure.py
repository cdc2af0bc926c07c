"""An error structure that a user defines answers every question, or names what it lacks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare.error_structures.base import BoundErrorStructure, ErrorStructure
from sm_bayescompare.error_structures.parameters import Parameter
from tests import dense


class VariancePower(ErrorStructure):
    """The variance is proportional to a power of the column `size`."""

    label = "VariancePower(size)"
    column_names = ("size",)

    def bind(self, design):
        return BoundVariancePower(self, design)


class BoundVariancePower(BoundErrorStructure):
    names = ("power",)
    parameters = (Parameter(stats.norm(0, 1)),)

    def whiten(self, values, columns):
        return columns / (self.read_column("size") ** (values / 2))[:, :, None]

    def compute_log_det(self, values):
        return values[:, 0] * np.log(self.read_column("size")).sum()


class BoundCompleteVariancePower(BoundVariancePower):
    """Adds what prediction intervals, forecasts and fast absorption need."""

    is_diagonal = True
    absorbs_effects = True

    def compute_variances(self, values, dataset):
        return self.read_column("size", dataset) ** values


class BoundFirstOrder(BoundErrorStructure):
    """AR(1) errors in row order, whose whitening combines rows of different absorbed levels."""

    names = ("rho",)
    parameters = (Parameter(smb.Beta(3, 3), -1, 1, (1e-10, 1e-10)),)

    def whiten(self, values, columns):
        rho = self.clip_values(values)[:, :, None]
        return np.hstack([np.sqrt(1 - rho**2) * columns[:1], columns[1:] - rho * columns[:-1]])

    def compute_log_det(self, values):
        return -np.log1p(-(values[:, 0] ** 2))


class Variant(VariancePower):
    def __init__(self, bound_class):
        self.bound_class = bound_class

    def bind(self, design):
        return self.bound_class(self, design)


@pytest.fixture
def frame(data):
    """log(size) is standardized, so that `power` equals the slope of `Multiplicative`."""
    z = stats.zscore(data["z"])
    return data.assign(z=z, size=np.exp(z))


def fit_model(frame, cov, formula="y ~ a + b", **options):
    return smb.BayesianGLSCov(formula, frame, cov=cov, **options).fit()


def build_dense_structure(frame):
    sizes = frame["size"].to_numpy()
    return smb.Custom(lambda eta: np.diag(sizes ** eta[0]), {"power": stats.norm(0, 1)})


def fit_ols(results, frame):
    return smb.BayesianOLS("y ~ a + b", frame).fit()


QUERIES = {
    "summary": lambda results, frame: results.summary_frame(),
    "error_params": lambda results, frame: [results.error_params, results.error_bse],
    "bayes_factor": lambda results, frame: results.bayes_factor("b = 0").log_bf10,
    "bayes_factor_iid": lambda results, frame: (
        results.bayes_factor(fit_ols(results, frame)).log_bf10
    ),
    "sddr": lambda results, frame: results.sddr("power = 0").log_bf10,
    "hpd_test": lambda results, frame: results.hpd_test("b + power = 0").summary_frame(),
    "encompass": lambda results, frame: results.encompass("y ~ a + c").summary_frame(),
    "compare": lambda results, frame: smb.compare([results, fit_ols(results, frame)]).probabilities,
    "listed_average": lambda results, frame: results.model_average(["y ~ a", "y ~ c"]).params,
    "subset_average": lambda results, frame: results.model_average().inclusion,
    "sequential": lambda results, frame: (
        results.bayes_factor("b = 0").sequential([30, 45]).summary_frame()
    ),
    "conditional": lambda results, frame: (
        results.bayes_factor("b = 0").conditional().summary_frame()
    ),
    "information_criteria": lambda results, frame: results.information_criteria().summary_frame(),
    "predict": lambda results, frame: results.predict(frame[:5]),
}


@pytest.mark.parametrize("query", QUERIES)
def test_minimal_structure_matches_dense_covariance(frame, query):
    actual = QUERIES[query](fit_model(frame, VariancePower()), frame)
    expected = QUERIES[query](fit_model(frame, build_dense_structure(frame)), frame)
    if isinstance(actual, pd.DataFrame):
        actual = actual.select_dtypes("number")
        expected = expected.select_dtypes("number")
    assert np.isfinite(np.asarray(actual, dtype=float)).any()
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-8)


def test_posterior_matches_independent_quadrature(frame):
    x = dense.build_design_matrix(frame, "a", "b")
    expected = dense.GridPosterior(
        frame["y"].to_numpy(),
        x,
        lambda power: np.diag(frame["size"] ** power),
        *dense.build_normal_rule(80),
    )
    results = fit_model(frame, VariancePower())
    assert_allclose(results.params, expected.mean, rtol=1e-5)
    assert_allclose(results.bse, expected.sd, rtol=1e-5)
    assert_allclose(results.bayes_factor("power = 0").log_bf10, expected.log_bf, atol=1e-5)
    assert "norm(0, 1) on power" in " ".join(str(results.summary()).split())


@pytest.mark.parametrize("options", [{}, {"absorb": "id"}, {"absorb": "id", "weights": "w"}])
@pytest.mark.parametrize(
    ("bound_class", "built_in"),
    [
        (BoundVariancePower, smb.Multiplicative("~ z", prior=stats.norm(0, 1))),
        (BoundCompleteVariancePower, smb.Multiplicative("~ z", prior=stats.norm(0, 1))),
        (BoundFirstOrder, smb.AR(1, prior=smb.Beta(3, 3))),
    ],
)
def test_default_factor_matches_built_in_structure(frame, bound_class, built_in, options):
    actual = fit_model(frame, Variant(bound_class), **options)
    expected = fit_model(frame, built_in, **options)
    for name in ("params", "error_params", "tvalues", "log_bayes_factors", "fittedvalues"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"absorb": "g"}])
def test_declared_variances_give_intervals_and_forecasts(frame, options):
    actual = fit_model(frame, Variant(BoundCompleteVariancePower), **options)
    expected = fit_model(frame, smb.Multiplicative("~ z", prior=stats.norm(0, 1)), **options)
    new_data = frame[:4].drop(columns="y")
    for method, arguments in [("get_prediction", [new_data]), ("get_forecast", [4, new_data])]:
        tables = [getattr(fit, method)(*arguments).summary_frame() for fit in (actual, expected)]
        assert_allclose(*tables, rtol=1e-5)


def test_rows_outside_subset_or_with_missing_column_are_dropped(frame):
    frame.loc[20, "size"] = np.nan
    structure = Variant(BoundCompleteVariancePower)
    actual = fit_model(frame, structure, subset=frame.index >= 10)
    expected = fit_model(frame[10:].dropna(), structure)
    expected_table = expected.get_prediction().summary_frame()
    assert actual.nobs == 49
    assert_allclose(
        actual.get_prediction().summary_frame().loc[expected_table.index], expected_table
    )


def test_missing_prediction_methods_are_named(frame):
    results = fit_model(frame, VariancePower())
    with pytest.raises(smb.UndefinedResultError, match="compute_variances.*BoundVariancePower"):
        results.get_prediction(frame[:3]).summary_frame()
    with pytest.raises(smb.UndefinedResultError, match="forecast_errors.*BoundVariancePower"):
        results.get_forecast(3, frame[["a", "b", "size"]][:3]).summary_frame()


def test_missing_log_determinant_is_named(frame):
    class BoundIncomplete(BoundVariancePower):
        compute_log_det = BoundErrorStructure.compute_log_det

    with pytest.raises(smb.UndefinedResultError, match="compute_log_det"):
        fit_model(frame, Variant(BoundIncomplete)).summary()


@pytest.mark.parametrize("attribute", ["names", "parameters"])
def test_missing_names_or_parameters_raise_value_error(frame, attribute):
    bound_class = type("BoundIncomplete", (BoundVariancePower,), {attribute: ()})
    with pytest.raises(ValueError, match=f"0 {attribute}"):
        fit_model(frame, Variant(bound_class))


class BoundShiftedPower(BoundVariancePower):
    def whiten(self, values, columns):
        return super().whiten(values + 1, columns)


class BoundPositivePower(BoundVariancePower):
    parameters = (Parameter(stats.uniform(1, 2)),)


@pytest.mark.parametrize(
    ("structure", "expected"),
    [
        (VariancePower(), True),
        (Variant(BoundFirstOrder), True),
        (Variant(BoundShiftedPower), False),
        (Variant(BoundPositivePower), False),
        (smb.ARMA(2, 1, prior=stats.uniform(0.2, 0.5)), True),
        (smb.Custom(lambda eta: 3 * np.eye(60) + eta[0], [stats.uniform(0, 1)]), True),
        (smb.Custom(lambda eta: np.eye(60) + 1 + eta[0], [stats.uniform(0, 1)]), False),
    ],
)
def test_nesting_of_white_noise_is_computed(frame, structure, expected):
    model = smb.BayesianGLSCov("y ~ a", frame, cov=structure)
    assert model._specification.bound_errors.nests_white_noise() is expected


@pytest.mark.parametrize(
    ("structure", "expected"),
    [
        (smb.IID(), ()),
        (smb.Groupwise("g"), ("g",)),
        (smb.Equicorrelated(pd.Series([0, 1], name="id")), ("id",)),
        (smb.Equicorrelated([0, 1]), ()),
        (smb.Multiplicative("~ np.log(w) + C(g):Q('a b') + w"), ("w", "g", "a b")),
        (smb.Multiplicative("~ z + . - y"), ("z",)),
    ],
)
def test_column_names_list_columns_read_by_name(structure, expected):
    assert structure.column_names == expected


def test_structure_survives_pickling(frame):
    restored = pickle.loads(pickle.dumps(VariancePower()))
    assert_allclose(fit_model(frame, restored).params, fit_model(frame, VariancePower()).params)
