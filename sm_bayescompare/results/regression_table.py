"""The tables and notes in the summary of a fitted model. `frame` is its `summary_frame`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..classical.residuals import Residuals
from ..comparison.fit_statistics import SlopesTest
from ..comparison.model_pair import ModelPair
from ..comparison.power_tests import compute_pair_figures
from ..comparison.residual_checks import find_violation
from ..inference.classical_fit import NO_TEST, ClassicalTest
from ..inference.nickell_bias import has_large_bias
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..report import numbers
from ..report.tables import Table
from ..student_t.densities import summarise_df_prior
from .df_notes import build_df_notes
from .estimates import to_index
from .extrapolation_note import EXTRAPOLATION_CELL
from .notes import (
    DISAGREEMENT_NOTE,
    build_accuracy_notes,
    build_evidence_columns,
    build_interaction_note,
    build_posterior_notes,
    build_sample_notes,
    find_disagreements,
)
from .response_table import build_power_rows, build_scale_notes


class ResidualSummary(NamedTuple):
    """What a summary reports about the residuals."""

    durbin_watson: float
    jarque_bera: ClassicalTest
    note: str  # empty unless they contradict an assumption


def describe_residuals(specification: Specification) -> ResidualSummary:
    """Compute the residuals' statistics, and the note if they invalidate the Bayes factors."""
    residuals = Residuals(specification)
    note = ""
    if not specification.likelihood.is_normal:  # The checks are calibrated for least squares.
        return ResidualSummary(residuals.compute_durbin_watson(), NO_TEST, note)
    if specification.fit and has_large_bias(specification):
        # Nickell's bias correlates the least-squares residuals, and the usual refits are refused.
        if violation := find_violation(
            Residuals(specification, specification.fit.nodes.mixture.mean())
        ):
            note = (
                f"Warning: {violation.finding}, so these Bayes factors and intervals do not hold. "
                "A dynamic panel needs enough lags to leave independent errors, and no "
                "outliers: see get_outliers()."
            )
    elif violation := find_violation(residuals):
        note = (
            f"Warning: {violation.finding}, so these Bayes factors and p-values do not hold. "
            f"{violation.advice}: {violation.call}"
        )
    return ResidualSummary(residuals.compute_durbin_watson(), residuals.test_jarque_bera(), note)


def build_header(
    specification: Specification,
    model_name: str,
    residuals: ResidualSummary,
    slopes_test: SlopesTest,
) -> Table:
    """Return the table that describes the model and its overall fit."""
    design = specification.design
    classical = specification.classical
    left: dict[str, Any] = {
        "Dep. Variable": design.response,
        "Model": model_name,
        "Prior": type(specification.prior).__name__,
        "No. Observations": design.nobs,
        "Rows dropped": design.dropped_count,
        "Df Residuals": classical.df_resid,
    }
    if specification.bound_errors.response:
        left["Response"] = "Box-Cox"
    if specification.error_label:
        left["Errors"] = specification.error_label
    else:
        left["Covariance Type"] = specification.likelihood.label
    left["Durbin-Watson"] = f"{residuals.durbin_watson:.3f}"
    rsquared_label = "R-squared" if classical.is_centred else "R-squared (uncentered)"
    statistic, pvalue, log_bf10, _ = slopes_test
    evidence = {
        "BF10 (all slopes)": numbers.format_from_log(log_bf10),
        "Evidence": numbers.describe_evidence(log_bf10),
        "Log-Likelihood": f"{classical.log_likelihood:#.5g}",
    }
    if not specification.likelihood.is_normal:
        right = {
            "R-squared (weighted)": f"{classical.rsquared:.3f}",
            "LR statistic": f"{statistic:#.4g}",
            "Prob (LR statistic)": f"{pvalue:#.3g}",
        }
        return Table.from_mappings(left, right | evidence)
    right = {
        rsquared_label: f"{classical.rsquared:.3f}",
        "Adj. R-squared": f"{classical.rsquared_adj:.3f}",
        "F-statistic": f"{statistic:#.4g}",
        "Prob (F-statistic)": f"{pvalue:#.3g}",
        **evidence,
        "Jarque-Bera (JB)": numbers.format_statistic(residuals.jarque_bera.statistic),
        "Prob(JB)": f"{residuals.jarque_bera.pvalue:#.3g}",
    }
    return Table.from_mappings(left, right)


def build_coefficient_tables(
    specification: Specification, frame: pd.DataFrame, is_extrapolated: Array, alpha: float
) -> list[Table]:
    """Return the table of tests and the table of the posterior."""
    statistic_name = "t" if specification.classical.uses_t else "z"
    test_columns = {
        "coef": ("coef", numbers.format_number),
        "std err": ("std_err", numbers.format_number),
        statistic_name: ("t", numbers.format_statistic),
        f"P>|{statistic_name}|": ("pvalue", numbers.format_pvalue),
    } | build_evidence_columns()
    headers = ["posterior mean", "sd", *numbers.format_interval_headers(alpha)]
    posterior_columns = {
        header: (name, numbers.format_number)
        for header, name in zip(headers, ["mean", "sd", "lower", "upper"])
    }
    if "df" in frame:
        posterior_columns["df"] = ("df", numbers.format_df)
    tests = Table.from_frame(frame, test_columns)
    # The last three cells are those of `build_evidence_columns`.
    rows = [
        (*row[:-3], "", EXTRAPOLATION_CELL, "") if has_no_verdict else row
        for row, has_no_verdict in zip(tests.rows, is_extrapolated)
    ]
    return [Table(tests.headers, rows), Table.from_frame(frame, posterior_columns)]


def build_coefficient_notes(
    specification: Specification,
    fit: PosteriorFit,
    frame: pd.DataFrame,
    log_bfs_and_errors: tuple[Array, Array],
    alpha: float,
) -> list[str]:
    """Return the notes on the prior, the Bayes factors and the constraints."""
    log_bfs, log_bf_errors = log_bfs_and_errors
    notes = build_posterior_notes(specification, fit)
    definition = "BF10 weighs H1, the coefficient is not 0, against H0, it is 0."
    if specification.is_stated.any():
        definition += " The other coefficients keep their stated or flat priors in both."
    elif specification.prior.flat_part == "shared":
        definition += " The other coefficients are flat in both."
    notes.append(f"{definition} Strengths are Kass and Raftery's.")
    notes += build_accuracy_notes(dict(zip(specification.design.names, log_bf_errors)))
    if frame["disagree"].to_numpy().any():
        notes.append(DISAGREEMENT_NOTE.format(alpha))
    notes += specification.likelihood.build_coefficient_notes(specification, alpha)
    can_be_undefined = specification.likelihood.is_normal or specification.hypotheses
    if can_be_undefined and (np.isnan(log_bfs) & frame["sd"].notna().to_numpy()).any():
        notes.append("A coefficient that is flat, or that a constraint fixes, has no Bayes factor.")
    notes += [f"Imposed: {hypothesis.text}." for hypothesis in specification.hypotheses]
    if specification.restriction.has_inequalities:
        notes.append("The classical columns impose the equalities only.")
    return notes


def build_error_tables(
    specification: Specification, posterior_frame: pd.DataFrame, alpha: float
) -> tuple[list[Table], list[str]]:
    """Return the tables and notes on the error parameters, and on the tests of their null values."""
    labels = list(posterior_frame.index)
    estimates = specification.classical.factor.error_parameters[0]
    cells = np.column_stack([estimates, posterior_frame.to_numpy()])
    notes = ["coef, t and P>|t| are those of GLS at the exact maximum-likelihood error parameters."]
    null_name = "white noise"
    if not specification.likelihood.is_normal:
        notes, null_name = [], "normal errors"
        if labels:  # In a small sample the prior of df dominates its posterior.
            cells = np.vstack([cells, [np.nan, *summarise_df_prior(alpha)]])
            labels.append("prior of df")
    elif not specification.error_label:
        notes = ["coef, t and P>|t| are those of least squares at the maximum-likelihood lambda."]
    error_frame = pd.DataFrame(
        cells, to_index(labels), to_index(["ML estimate", *posterior_frame.columns])
    )
    tables = [Table.from_frame(error_frame, title="Error parameters")] if labels else []
    notes = specification.classical.build_notes() or notes
    notes += build_scale_notes(specification) + specification.bound_errors.notes
    rows = build_power_rows(specification)
    if rows:
        notes.append("Against levels and logs (H0), the classical test is the likelihood ratio.")
    if specification.error_label and (white_noise := specification.to_white_noise()):
        model_pair = ModelPair(specification, white_noise, ("", ""))
        rows[f"against {null_name}"] = compute_pair_figures(model_pair)
        test_name = model_pair.classical_test.name
        notes.append(f"Against {null_name} (H0), the classical test is: {test_name}.")
    if not rows:
        return tables, notes
    statistics, pvalues, log_bfs = np.array(list(rows.values())).T
    disagreements = find_disagreements(pvalues, log_bfs, alpha)
    figures = {"statistic": statistics, "pvalue": pvalues, "log_bf10": log_bfs}
    tests = pd.DataFrame(figures | {"disagree": disagreements}, to_index(list(rows)))
    columns = {
        "statistic": ("statistic", numbers.format_statistic),
        "p-value": ("pvalue", numbers.format_pvalue),
    } | build_evidence_columns()
    tables.append(Table.from_frame(tests, columns))
    if disagreements.any():
        notes.append(DISAGREEMENT_NOTE.format(alpha))
    return tables, notes


def build_data_notes(specification: Specification, frame: pd.DataFrame) -> list[str]:
    """Return the notes on infinite standard deviations, interactions and the sample."""
    notes = build_df_notes(specification, bool(np.isinf(frame["sd"]).any()))
    uses_time = specification.likelihood.uses_time or specification.bound_errors.uses_time
    notes.append(build_interaction_note(specification.design))
    return notes + build_sample_notes(specification.design, uses_time)
