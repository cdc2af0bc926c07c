"""Rows that missing values remove are counted by column, and limited in a comparison."""

import numpy as np
import pytest

import sm_bayescompare as smb

FORMULAS = ["y ~ 1", "y ~ a", "y ~ a + z"]


def mask_rows(data, **row_slices):
    frame = data.copy()
    for name, rows in row_slices.items():
        frame.loc[frame.index[rows], name] = np.nan
    return frame


def join_notes(result):
    return " ".join(result.summary().notes)


def test_summaries_count_dropped_rows_by_column(data):
    frame = mask_rows(data, z=slice(30), a=slice(2))
    listing = "Rows with missing values: z in 30, a in 2."
    assert listing in join_notes(smb.compare(FORMULAS, data=frame))
    model = smb.BayesianOLS("y ~ a + np.exp(z) + I(z ** 2)", frame)
    assert listing in join_notes(model.fit())
    assert listing in join_notes(model.model_average())


def test_lags_roles_and_structures_are_counted(data):
    frame = mask_rows(data, w=slice(10, 14), z=slice(20, 22))
    model = smb.BayesianGLSCov("y ~ lag(a)", frame, weights="w", cov=smb.Multiplicative("~ z"))
    assert "w in 4, the error structure in 2, lag(a) in 1." in join_notes(model.fit())


@pytest.mark.parametrize("prior", [None, smb.NormalGamma(0, 1, s2=1, nu=3)])
def test_losing_most_rows_to_an_optional_column_raises(data, prior):
    frame = mask_rows(data, z=slice(31))
    model = smb.BayesianOLS("y ~ a + z", frame, prior=prior)
    arrays = smb.BayesianOLS(frame["y"], frame[["a", "z"]], prior=prior)
    for call in (
        lambda: smb.compare(FORMULAS, data=frame, prior=prior),
        lambda: model.fit().model_average(FORMULAS[:2]),
        model.model_average,
        arrays.model_average,
    ):
        with pytest.raises(ValueError, match=r"31 of its 60 rows.* z in 31\..*subset="):
            call()


def test_losses_to_several_columns_add_up(data):
    frame = mask_rows(data, z=slice(20), c=slice(20, 35))
    with pytest.raises(ValueError, match=r"35 of its 60 rows.* z in 20, c in 15"):
        smb.compare(["y ~ a", "y ~ z", "y ~ c"], data=frame)


def test_rows_that_no_model_can_use_are_not_a_loss(data):
    frame = mask_rows(data, z=slice(45))
    assert smb.compare(["y ~ z", "y ~ a + np.exp(z)"], data=frame).nobs == 15
    assert smb.compare(FORMULAS, data=frame, subset=frame["z"].notna()).nobs == 15
    assert smb.compare(FORMULAS[:2], data=frame, cov=smb.Multiplicative("~ z")).nobs == 15
    assert smb.BayesianOLS("y ~ a + z", frame).model_average(keep="z").n_models == 2
    assert smb.BayesianOLS("z ~ a + b", frame).model_average().n_models == 4


def test_questions_about_one_fit_keep_its_rows(data):
    frame = mask_rows(data, z=slice(45))
    large = smb.BayesianOLS("y ~ a + z", frame).fit()
    expected = large.bayes_factor("z = 0").log_bf10
    assert large.bayes_factor("y ~ a").log_bf10 == pytest.approx(expected)
    small = smb.BayesianOLS("y ~ a", frame).fit()
    for method in (small.bayes_factor, small.encompass, small.model_average):
        with pytest.raises(ValueError, match=r"45 of the 60 rows.* z in 45"):
            method("y ~ a + np.exp(z)")
