"""Results match published values and values from an independent dense computation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import beta, comb, hyp2f1

import sm_bayescompare as smb

STACKLOSS = "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"


@pytest.mark.parametrize(
    ("prior", "against_intercept", "against_acid"),
    [
        (smb.ZellnerSiow(1), 15.86219649, -1.689459933),
        (smb.ZellnerSiow(np.sqrt(2) / 4), 15.05997507, -1.628394376),
        (smb.GPrior("n"), 15.92464675, -1.19253788),
        (smb.HyperG(3), 14.79896475, -1.629369202),
        (smb.HyperGN(3), 15.79093033, -1.749109357),
        (smb.RobustG(), 15.65015975, -1.772547526),
    ],
)
def test_stackloss_matches_reference_under_each_g_prior(
    stackloss, prior, against_intercept, against_acid
):
    res = smb.BayesianOLS(STACKLOSS, stackloss, prior=prior).fit()
    assert_allclose(res.bayes_factor("STACKLOSS ~ 1").log_bf10, against_intercept, rtol=1e-8)
    actual = [
        res.bayes_factor("ACIDCONC = 0").log_bf10,
        res.sddr("ACIDCONC = 0").log_bf10,
        res.log_bayes_factors["ACIDCONC"],
    ]
    assert_allclose(actual, against_acid, rtol=1e-8)


def test_stackloss_matches_reference_under_the_default_prior(stackloss):
    res = smb.BayesianOLS(STACKLOSS, stackloss).fit()
    assert_allclose(
        res.log_bayes_factors, [2.39826185, 6.221191372, 2.718350377, -1.341444894], rtol=1e-8
    )
    assert_allclose(res.bayes_factor("AIRFLOW + WATERTEMP = 2").log_bf10, -1.790290585, rtol=1e-8)
    average = res.model_average()
    assert_allclose(average.inclusion, [0.9984183157, 0.9335577723, 0.3413009478], rtol=1e-8)
    assert_allclose(average.params[1:], [0.6948454689, 1.188413597, -0.05067188352], rtol=1e-7)
    assert_allclose(average.bse[1:], [0.163923234, 0.4989272255, 0.1210328941], rtol=1e-7)
    test = (
        smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss).fit().encompass("~ WATERTEMP + ACIDCONC")
    )
    assert_allclose(
        [test.discrepancy, test.calibrated_pvalue], [2.577943046, 0.02365665138], rtol=1e-8
    )


def test_grunfeld_matches_reference(grunfeld):
    model = smb.BayesianOLS("invest ~ value + capital", grunfeld)
    assert_allclose(
        model.fit().bayes_factor("invest ~ value + capital + C(firm)").log_bf10,
        -106.0436828,
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    ("n", "slope_count", "r2", "expected"),
    [
        (900, 2, 0.94, 1252.65285833),
        (20_000, 1, 0.99, 46038.5857884),
        (1_000_000, 20, 0.5, 346453.111999),
        (50, 3, 0.0, -2.90785138616),
        (5, 3, 0.9, -0.044415175741),
        (30, 2, 0.999999999, 265.148062053),
    ],
)
def test_extreme_sample_sizes_and_fits_match_reference(n, slope_count, r2, expected):
    cosine_basis = np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(slope_count + 2)) / n)
    y = np.sqrt(r2) * cosine_basis[:, 1] + np.sqrt(1 - r2) * cosine_basis[:, -1]
    res = smb.BayesianOLS(y, cosine_basis[:, :-1], prior=smb.ZellnerSiow(np.sqrt(2) / 4)).fit()
    result = res.bayes_factor(np.eye(slope_count + 1)[1:])
    assert_allclose(result.log_bf10, expected, rtol=1e-8)
    assert "inf" not in str(result) + str(res)


def test_defence_matches_reference(read_published_csv):
    res = smb.BayesianOLS("y ~ x2 + x3 + x4", read_published_csv("defence.csv")).fit()
    assert_allclose(
        res.pvalues, [3.719584286e-06, 0.03007661962, 0.144687799, 7.370438059e-05], rtol=1e-8
    )
    assert_allclose(
        res.log_bayes_factors, [8.794184903, 0.5881155832, -0.6999937494, 6.020386067], rtol=1e-8
    )


@pytest.mark.parametrize(
    ("restricted", "expected"),
    [
        ("conditional", [-0.1808349556, 88.03789839, -0.1161990192, 42.20133524, 24.10437765]),
        ("marginal", [-1.419999399, 88.99195197, 0.9309471746, 43.20723118, 25.12792885]),
    ],
)
def test_house_prices_match_reference(read_published_csv, restricted, expected):
    prior = smb.NormalGamma(
        [0, 10, 5000, 1e4, 1e4],
        [2.4, 6e-7, 0.15, 0.6, 0.6],
        s2=5000**2,
        nu=5,
        restricted=restricted,
    )
    res = smb.BayesianOLS(
        "price ~ lotsize + bedrooms + bathrooms + stories",
        read_published_csv("house_prices.csv"),
        prior=prior,
    ).fit()
    assert_allclose(res.log_marginal_likelihood, -6150.69840346, rtol=1e-11)
    assert_allclose(
        res.params, [-4035.052764, 5.431623537, 2886.81217, 16965.23537, 7641.234182], rtol=1e-8
    )
    assert_allclose(res.log_bayes_factors, expected, rtol=1e-8)
    actual = [
        res.bayes_factor("price ~ lotsize + bathrooms + stories").log_bf10,
        res.sddr("bedrooms = 0").log_bf10,
    ]
    assert_allclose(actual, expected[2], rtol=1e-8)
    assert (
        round(res.predict({"lotsize": 5000, "bedrooms": 2, "bathrooms": 2, "stories": 1}).item())
        == 70468
    )


def build_polynomial_formula(degree):
    return "y ~ x" + "".join(f" + I(x ** {power})" for power in range(2, degree + 1))


@pytest.mark.parametrize(
    ("name", "formula", "digits"),
    [
        ("Norris", "y ~ x", 7),
        ("Pontius", build_polynomial_formula(2), 7),
        ("NoInt1", "y ~ 0 + x", 7),
        ("NoInt2", "y ~ 0 + x", 7),
        ("Longley", "y ~ .", 7),
        ("Filip", build_polynomial_formula(10), 6),
        ("Wampler3", build_polynomial_formula(5), 7),
        ("Wampler4", build_polynomial_formula(5), 7),
        ("Wampler5", build_polynomial_formula(5), 5),
    ],
)
def test_nist_regressions_match_certified_values(read_published_csv, name, formula, digits):
    certified = read_published_csv("nist/certified_parameters.csv").query("dataset == @name")
    res = smb.BayesianOLS(formula, read_published_csv(f"nist/{name}.csv")).fit()
    assert_allclose(res.params, certified["estimate"], rtol=10.0**-digits)
    assert_allclose(res.summary_frame()["std_err"], certified["std_error"], rtol=10.0**-digits)


@pytest.mark.parametrize("name", ["Wampler1", "Wampler2"])
def test_nist_exact_fits_raise_value_error(read_published_csv, name):
    with pytest.raises(ValueError, match="exact fit"):
        smb.BayesianOLS(build_polynomial_formula(5), read_published_csv(f"nist/{name}.csv")).fit()


def test_ill_conditioned_filip_comparisons_are_consistent(read_published_csv):
    res = smb.BayesianOLS(build_polynomial_formula(10), read_published_csv("nist/Filip.csv")).fit()
    assert_allclose(
        res.bayes_factor(build_polynomial_formula(9)).log_bf10,
        res.log_bayes_factors.iloc[-1],
        rtol=1e-5,
    )
    comparison = smb.compare(
        ["y ~ 1", *map(build_polynomial_formula, range(1, 11))],
        data=read_published_csv("nist/Filip.csv"),
    )
    assert_allclose(
        res.model_average(model_prior=smb.Uniform()).inclusion,
        comparison.average().inclusion,
        atol=1e-6,
    )


PINKHAM = {
    0.5: {
        "log_bf10 against white noise": [0.2933840033, 1.481957282],
        "probabilities": [0.1988810743, 0.6528062044, 0.1483127213],
        "AR(1) means": [0.3012831211, 0.6556538115, 0.2130542533, -0.3114226559],
        "AR(1) sds": [0.1177268627, 0.0876308996, 0.03459998653, 0.1373087905],
        "MA(1) means": [0.2072375551, 0.7366645578, 0.1986993969, -0.4677602472],
        "MA(1) sds": [0.1116307405, 0.09007287758, 0.03365403127, 0.1763656197],
        "averaged means": [0.2645410497, 0.6896887452, 0.202690706],
        "averaged sds": [0.1471503289, 0.1166104191, 0.0356608061],
        "lag(sales) + ma.L1": [0.2689043106, 0.1272975237],
    },
    1: {
        "log_bf10 against white noise": [0.6821813028, 1.780422479],
        "probabilities": [0.2220051514, 0.6657683337, 0.1122265149],
        "AR(1) means": [0.3035142522, 0.653938738, 0.2129834418, -0.3051330261],
        "AR(1) sds": [0.1164699701, 0.08800798096, 0.03472037502, 0.1361315295],
        "MA(1) means": [0.216225336, 0.7288686692, 0.2001288885, -0.4457744967],
        "MA(1) sds": [0.1119295988, 0.08964080614, 0.03359700707, 0.1674238985],
        "averaged means": [0.2638031357, 0.6897540799, 0.2036821393],
        "averaged sds": [0.1398624342, 0.1106199737, 0.03527943898],
        "lag(sales) + ma.L1": [0.2830941724, 0.1219120146],
    },
    2: {
        "log_bf10 against white noise": [0.969270498, 1.928740328],
        "probabilities": [0.2506471787, 0.6542673876, 0.0950854337],
        "AR(1) means": [0.3078070809, 0.6506398051, 0.2128451157, -0.2933697593],
        "AR(1) sds": [0.1174308138, 0.08872303226, 0.03495008971, 0.1339999924],
        "MA(1) means": [0.2298022571, 0.7172441329, 0.2020106425, -0.4141598214],
        "MA(1) sds": [0.1134767244, 0.09006259524, 0.0337205259, 0.1594191783],
        "averaged means": [0.2719551416, 0.6826089905, 0.2051399838],
        "averaged sds": [0.1357879878, 0.1066806632, 0.03519295311],
        "lag(sales) + ma.L1": [0.3030843116, 0.1175517606],
    },
}
# Osiewalski and Steel's Table 3: means, then sds, of the intercept, lag(sales) and advertising.
TABLE_3 = {
    0.5: [0.2076, 0.7363, 0.1988, 0.1114, 0.0899, 0.0336],
    1: [0.2162, 0.7288, 0.2001, 0.1119, 0.0896, 0.0336],
    2: [0.2298, 0.7172, 0.2020, 0.1135, 0.0901, 0.0337],
}


@pytest.mark.parametrize("shape", PINKHAM)
def test_pinkham_matches_reference(read_published_csv, shape):
    frame = read_published_csv("pinkham_monthly.csv", index_col=0, parse_dates=True) / 1e5
    formula, options = "sales ~ lag(sales) + advertising", {"subset": frame.index >= "1954-09"}
    ar_fit, ma_fit = (
        smb.BayesianGLSCov(
            formula, frame, cov=structure_class(1, prior=smb.Beta(shape, shape)), **options
        ).fit()
        for structure_class in (smb.AR, smb.MA)
    )
    iid_fit = smb.BayesianOLS(formula, frame, **options).fit()
    average, koyck = ma_fit.model_average([ar_fit, iid_fit]), ma_fit.contrast("lag(sales) + ma.L1")
    actual = {
        "log_bf10 against white noise": [
            ar_fit.bayes_factor(iid_fit).log_bf10,
            ma_fit.bayes_factor(iid_fit).log_bf10,
        ],
        "probabilities": smb.compare([ar_fit, ma_fit, iid_fit]).probabilities,
        "AR(1) means": [*ar_fit.params, *ar_fit.error_params],
        "AR(1) sds": [*ar_fit.bse, *ar_fit.error_bse],
        "MA(1) means": [*ma_fit.params, *ma_fit.error_params],
        "MA(1) sds": [*ma_fit.bse, *ma_fit.error_bse],
        "averaged means": average.params,
        "averaged sds": average.bse,
        "lag(sales) + ma.L1": [koyck.mean, koyck.sd],
    }
    for name, expected in PINKHAM[shape].items():
        # Under Beta(0.5, 0.5) and AR errors the intercept's variance diverges as the inverse root of
        # the distance to the unit root, so those two reference values depend on the last quadrature node.
        first_index = int(shape == 0.5 and name in ("AR(1) sds", "averaged sds"))
        assert_allclose(
            list(actual[name])[first_index:], expected[first_index:], rtol=1e-6, err_msg=name
        )
    if shape == 0.5:
        # Direct integration gives these with the cut-off at 1 - 1e-4 and at 1 - 1e-10.
        assert 0.115965 < ar_fit.bse["Intercept"] < 0.117187
    assert_allclose([*ma_fit.params, *ma_fit.bse], TABLE_3[shape], atol=5e-4)
    assert_allclose(iid_fit.residual_test(1).statistic, 8.18, atol=0.005)
    if shape == 1:
        assert_allclose(
            ma_fit.hpd_test("lag(sales) + ma.L1 = 0").tail_probability, 0.01571, atol=5e-6
        )


@pytest.mark.parametrize(
    ("cov", "log_bf", "means", "sds"),
    [
        (
            smb.AR(1),
            -1.405267025,
            [-10.2325506, 4.34632227, -0.1006062976],
            [0.9523908197, 0.2095360114, 0.07078986788],
        ),
        (
            smb.MA(1),
            -1.371474124,
            [-10.20963813, 4.33958513, -0.1015434015],
            [0.9435954482, 0.2088312494, 0.07003442935],
        ),
    ],
)
def test_macrodata_matches_reference(cov, log_bf, means, sds):
    frame = 400 * np.log(sm.datasets.macrodata.load_pandas().data[["realinv", "realgdp"]])
    formula = "diff(realinv) ~ diff(realgdp)"
    res = smb.BayesianGLSCov(formula, frame, cov=cov).fit()
    assert_allclose(
        res.bayes_factor(smb.BayesianOLS(formula, frame).fit()).log_bf10, log_bf, rtol=1e-6
    )
    assert_allclose([*res.params, *res.error_params], means, rtol=1e-6)
    assert_allclose([*res.bse, *res.error_bse], sds, rtol=1e-6)


# Inclusion probability, mean and sd.
USCRIME = {
    "M": [0.8497938212, 1.138588981, 0.6760635154],
    "Ed": [0.9734987451, 1.853579344, 0.6381625799],
    "Po1": [0.664250642, 0.6019244542, 0.5363098318],
    "Po2": [0.4477211075, 0.3201911777, 0.5225593796],
    "LF": [0.1987746885, 0.05825902378, 0.3189257494],
    "MF": [0.2015976877, -0.02158228043, 0.8078033042],
    "Pop": [0.365300416, -0.02225960335, 0.03982737133],
    "NW": [0.6881824336, 0.06607313585, 0.05756679683],
    "U1": [0.2484557412, -0.02368272519, 0.175654497],
    "U2": [0.6088983195, 0.2047259856, 0.2211170017],
    "GDP": [0.3545607339, 0.2032201893, 0.3697692545],
    "Ineq": [0.9964070924, 1.390680949, 0.3709103958],
    "Prob": [0.8955325972, -0.2140017298, 0.1179748609],
    "Time": [0.3657242802, -0.08268477033, 0.1598032292],
    "So": [0.2703865036, 0.0352084369, 0.0920334673],
}


def test_uscrime_matches_reference(read_published_csv):
    frame = read_published_csv("uscrime.csv").rename(columns={"M.F": "MF"})
    frame = np.log(frame.drop(columns="So")).assign(So=frame["So"])
    model = smb.BayesianOLS("y ~ .", frame, prior=smb.ZellnerSiow())
    average = model.model_average(model_prior=smb.Uniform())
    actual = pd.concat([average.inclusion, average.params, average.bse], axis=1)
    assert_allclose(actual.loc[list(USCRIME)], list(USCRIME.values()), rtol=1e-7)


def assert_matches_printed_table(average, table, decimals):
    actual = pd.concat([average.inclusion, average.params, average.bse], axis=1).loc[table.index]
    for column, name, decimal_count in zip(
        actual.to_numpy().T, ["pip", "post_mean", "post_sd"], decimals
    ):
        assert_allclose(column, table[name], rtol=0, atol=0.51 * 10.0**-decimal_count)


def test_attitude_matches_published_bms_output(read_published_csv):
    model = smb.BayesianOLS("rating ~ .", read_published_csv("attitude.csv"), prior=smb.GPrior("n"))
    assert_matches_printed_table(
        model.model_average(model_prior=smb.Uniform()),
        read_published_csv("published/attitude_bms_uip_uniform.csv", index_col=0),
        (7, 9, 8),
    )


def test_growth_with_fixed_regressors_matches_published_bms_output(read_published_csv):
    frame, table = (
        read_published_csv("fls_growth.csv", index_col=0),
        read_published_csv("published/fls_bms_culture_enumeration.csv", index_col=0),
    )
    fixed_terms = [name for name in frame.columns[1:] if name not in table.index]
    average = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior(72)).model_average(
        keep=fixed_terms, model_prior=smb.BetaBinomial(1, 13)
    )
    assert_matches_printed_table(average, table, (8, 8, 10))
    assert_allclose(average.params[table.index], table["post_mean"], rtol=5e-7)


def test_bayes_factors_match_r_bayesfactor():
    """regressionBF in BayesFactor 0.9.12, with its default scale."""
    frame = sm.datasets.statecrime.load_pandas().data
    formulas = [
        "murder ~ 1",
        "murder ~ poverty",
        "murder ~ poverty + single",
        "murder ~ poverty + hs_grad + single + urban",
    ]
    comparison = smb.compare(formulas, data=frame, prior=smb.ZellnerSiow(np.sqrt(2) / 4))
    assert_allclose(
        comparison.log_bayes_factors.iloc[1:, 0],
        [6.186483802569, 31.617638259967, 30.650311852471],
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (
            smb.GPrior("n"),
            [
                [0.6150993178615, 0.190407723359, 0.1894252059575],
                [0.2531116921567, 0.001244247452816, 0.00937677806593],
            ],
        ),
    ],
)
def test_average_matches_r_bms(prior, expected):
    """bms in BMS 0.3.5 with mprior="random": inclusion, mean and sd of poverty and urban."""
    frame = sm.datasets.statecrime.load_pandas().data
    average = smb.BayesianOLS(
        "murder ~ poverty + hs_grad + single + urban + white", frame, prior=prior
    ).model_average()
    assert_allclose(
        pd.concat([average.inclusion, average.params, average.bse], axis=1).loc[
            ["poverty", "urban"]
        ],
        expected,
        rtol=1e-7,
    )


def test_hyper_g_average_matches_the_closed_form():
    """Liang et al. (2008), equations 17 and 19. BMS 0.3.5 is 3e-5 away, so is no reference here."""
    frame = sm.datasets.statecrime.load_pandas().data
    terms, df = np.array(["poverty", "hs_grad", "single", "urban", "white"]), len(frame) - 1
    centred = frame - frame.mean()
    y, total_weight, moments = centred["murder"].to_numpy(), 0.0, np.zeros((3, 5))
    for term_mask in np.array(list(np.ndindex(2, 2, 2, 2, 2)), dtype=bool):
        x, size = centred[terms[term_mask]].to_numpy(), term_mask.sum()
        inverse = np.linalg.inv(x.T @ x)
        slopes = inverse @ x.T @ y
        r2 = y @ x @ slopes / (y @ y)
        # The posterior weight times the first powers of g/(1 + g).
        weight, first_moment, second_moment = (
            beta(1 + power, (size + 1) / 2)
            * hyp2f1(df / 2, 1 + power, (size + 3) / 2 + power, r2)
            / comb(5, size)
            for power in range(3)
        )
        within_variance = (
            (first_moment - second_moment * r2) * (y @ y) / (df - 2) * inverse.diagonal()
        )
        total_weight += weight
        moments[:, term_mask] += [
            np.full(size, weight),
            first_moment * slopes,
            second_moment * slopes**2 + within_variance,
        ]
    inclusion, mean, mean_square = moments / total_weight
    average = smb.BayesianOLS(
        "murder ~ " + " + ".join(terms), frame, prior=smb.HyperG(3)
    ).model_average()
    assert_allclose(average.inclusion[terms], inclusion, rtol=1e-7)
    assert_allclose(average.params[terms], mean, rtol=1e-7)
    assert_allclose(average.bse[terms], np.sqrt(mean_square - mean**2), rtol=1e-7)
