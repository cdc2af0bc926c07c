"""Formatting of numbers and Bayes factors for tables."""

import math
from typing import Any

# Kass and Raftery (1995): the Bayes factor above which each description holds.
EVIDENCE_SCALE = ((150, "very strong"), (20, "strong"), (3, "positive"))
BARE_MENTION = "not worth more than a bare mention"


def format_number(value: Any) -> str:
    """Format an estimate, in scientific notation outside [1e-3, 1e6). Strings pass through."""
    if isinstance(value, str | int):
        return str(value)
    if value == 0 or not math.isfinite(value):
        return "0" if value == 0 else str(float(value))
    if 1e-3 <= abs(value) < 1e6:
        return f"{value:.{4 if abs(value) < 1e3 else 2}f}"
    return f"{value:.3e}"


def format_df(value: float) -> str:
    """Format fractional degrees of freedom."""
    return f"{value:.{1 if value < 100 else 0}f}"


def format_statistic(value: float) -> str:
    """Format a test statistic with 3 decimals, or 3 significant digits from 1e5."""
    return f"{value:.3g}" if abs(value) >= 1e5 else f"{value:.3f}"


def format_probability(value: float) -> str:
    """Format a probability with 4 decimals, or in scientific notation below 1e-4."""
    return f"{value:.1e}" if 0 < value < 1e-4 else f"{value:.4f}"


def format_pvalue(value: float) -> str:
    """Format a p-value with 3 decimals, as statsmodels does."""
    return f"{value:.3f}"


def format_from_log(log_value: float) -> str:
    """Format exp(log_value), which may be outside the range of a float."""
    if not math.isfinite(log_value):
        return format_number(math.exp(log_value))
    log10_value = log_value / math.log(10)
    if -3 <= log10_value < -1:
        return f"{math.exp(log_value):#.3g}"
    if -1 <= log10_value < 5:
        return f"{math.exp(log_value):.{min(3, max(0, 3 - math.floor(log10_value)))}f}"
    mantissa, carry = f"{10 ** (log10_value % 1):.2e}".split("e")
    return f"{mantissa}e{math.floor(log10_value) + int(carry):+03d}"


def describe_strength(log_bf: float) -> str:
    """Describe a log Bayes factor of either sign on `EVIDENCE_SCALE`."""
    for threshold, description in EVIDENCE_SCALE:
        if abs(log_bf) > math.log(threshold):
            return description
    return BARE_MENTION


def describe_evidence(log_bf: float, h1_label: str = "H1", h0_label: str = "H0") -> str:
    """Describe the strength of the evidence and the hypothesis it favours, for a table cell."""
    if math.isnan(log_bf):
        return "untestable"
    description = describe_strength(log_bf).replace(BARE_MENTION, "bare mention")
    return f"{description} for {h1_label if log_bf > 0 else h0_label}"


def format_interval_headers(alpha: float) -> list[str]:
    """Format the column headers of an equal-tailed interval, such as "[0.025" and "0.975]"."""
    return [f"[{alpha / 2:.6g}", f"{1 - alpha / 2:.6g}]"]
