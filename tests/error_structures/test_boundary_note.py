"""The summary's note on a highest-density interval that reaches the boundary of its range."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare.inference.posterior_fit import PosteriorFit
from sm_bayescompare.results.boundary_note import build_boundary_notes

from .. import dense
from ..benchmarks import error_priors

NOTE_PATTERN = r"(\S+): the 95% highest-density interval, \[(\S+), (\S+)\], reaches the boundary"


def fit_first_sample(scenario):
    return next(error_priors.iterate_fits(scenario, 1))


def read_noted_intervals(result):
    matches = re.findall(NOTE_PATTERN, " ".join(str(result.summary()).split()))
    return {name: [float(lower), float(upper)] for name, lower, upper in matches}


@pytest.mark.parametrize(
    ("scenario", "boundaries"),
    [
        (error_priors.build_serial_scenario(smb.AR(1), 100, [0.95]), (-1, 1)),
        (error_priors.build_serial_scenario(smb.MA(1), 20, ma=[-0.9]), (-1, 1)),
        (error_priors.build_serial_scenario(smb.AR(1, prior=stats.uniform()), 20, [0.1]), (0, 1)),
        (error_priors.build_equicorrelated_scenario((5,) * 4, 0.3), (0, 1)),
    ],
    ids=range(4),
)
def test_note_appears_exactly_when_hpd_interval_reaches_a_boundary(scenario, boundaries):
    note_count = 0
    for _, result in error_priors.iterate_fits(scenario, 4):
        (name,) = result.error_params.index
        expected = result.contrast(name).hpd_interval().to_numpy()[0]
        noted = read_noted_intervals(result)
        assert bool(noted) == (np.abs(expected - boundaries).min() < 1e-7)
        if noted:
            assert_allclose(noted[name], expected, atol=1e-3)
            note_count += 1
    assert note_count > 0


def test_noted_interval_matches_dense_quadrature():
    frame, result = fit_first_sample(error_priors.build_equicorrelated_scenario((5,) * 4, 0))
    is_same_group = np.equal.outer(*[frame["g"].to_numpy()] * 2)
    rhos = (np.arange(500) + 0.5) / 500
    grid = dense.GridPosterior(
        frame["y"].to_numpy(),
        dense.build_design_matrix(frame, "x"),
        lambda rho: rho * is_same_group + (1 - rho) * np.eye(20),
        rhos,
        np.full(500, 1 / 500),
    )
    upper = np.interp(0.95, np.cumsum(grid.weights), rhos + 0.001)
    assert grid.weights[0] > np.interp(upper, rhos, grid.weights)
    assert_allclose(read_noted_intervals(result)["rho"], [0, upper], atol=1e-3)


def test_note_covers_both_arma_parameters():
    scenario = error_priors.build_serial_scenario(smb.ARMA(1, 1), 20, [0.95], [0.9])
    _, result = fit_first_sample(scenario)
    noted = read_noted_intervals(result)
    assert list(noted) == ["ar.L1", "ma.L1"]
    for name, (lower, upper) in noted.items():
        assert upper == 1
        assert_allclose(result.prob(f"{name} > {lower}"), 0.95, atol=1e-3)


def test_parameter_fixed_on_the_boundary_has_no_note():
    _, result = fit_first_sample(error_priors.build_equicorrelated_scenario((5,) * 4, 0))
    assert not read_noted_intervals(result.model.fit_constrained("rho = 0"))


@pytest.mark.parametrize("cov", [smb.IID(), smb.AR(1), smb.Groupwise("g")], ids=range(3))
def test_screen_skips_the_marginal_far_from_a_boundary(data, cov, monkeypatch):
    result = smb.BayesianGLSCov("y ~ a + b", data, cov=cov).fit()
    monkeypatch.delattr(PosteriorFit, "compute_error_marginal")
    assert build_boundary_notes(result._fit) == []
