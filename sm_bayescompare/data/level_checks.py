"""Detecting columns whose distinct values are not the levels that the user means."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

# A number with any sign, currency, grouping, decimal mark or percent sign.
_NUMBER_TEXT = re.compile(
    r"[-+−–(]?\s?[$€£¥]?\s?[-−–]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+−]?\d+)?\s?[%)€$£-]?"
)
# Bounds the cost of the check. Far fewer distinct values suffice to detect numeric text.
MAX_INSPECTED_VALUES = 2_000
# From this magnitude on, float64 cannot represent every integer.
MAX_EXACT_FLOAT = 2.0**53


def validate_not_numeric_text(name: str, column: pd.Series) -> None:
    """Raise ValueError if a text column is mostly numbers, each of which would be a level."""
    if column.dtype != object:
        return
    counts = column.value_counts(sort=False)
    inspected = counts.iloc[:MAX_INSPECTED_VALUES]
    labels = [str(value).strip() for value in inspected.index]
    is_number = np.array([bool(_NUMBER_TEXT.fullmatch(label)) for label in labels], dtype=bool)
    if is_number.sum() < 2:
        return
    if is_number.mean() <= 0.5 and inspected[is_number].sum() <= inspected.sum() / 2:
        return
    unparsable = counts.index[pd.to_numeric(counts.index.astype(str), errors="coerce").isna()]
    example = (unparsable if len(unparsable) else counts.index)[0]
    raise ValueError(
        f"Column {name!r} holds numbers stored as text, such as {example!r}. Convert it with "
        "pd.to_numeric, or read the file with decimal= and na_values=. If it is a factor, write "
        f"C({name})."
    )


def validate_distinct_labels(name: str, column: pd.Series, remedy: str) -> None:
    """Raise ValueError if text levels are blank, or differ only in case, spaces or encoding."""
    if column.dtype != object and not isinstance(column.dtype, pd.CategoricalDtype):
        return
    levels = pd.Series(column.unique(), dtype=column.dtype).dropna().tolist()
    keys = [" ".join(unicodedata.normalize("NFKC", str(x)).casefold().split()) for x in levels]
    if "" in keys:
        raise ValueError(
            f"{name} has the blank level {levels[keys.index('')]!r}. Replace it with a missing "
            f"value or a label. {remedy}"
        )
    for key, count in Counter(keys).items():
        if count > 1:
            spellings = ", ".join(repr(level) for level, other in zip(levels, keys) if other == key)
            raise ValueError(
                f"{name} has the levels {spellings}, which differ only in case or spacing. "
                f"Merge them with .str.strip().str.lower(). {remedy}"
            )


def validate_exact_ids(name: str, column: pd.Series) -> None:
    """Raise ValueError if levels are floats too large to represent distinct integers."""
    if column.dtype.kind == "f" and column.abs().max() >= MAX_EXACT_FLOAT:
        raise ValueError(
            f"{name} holds floats as large as {column.abs().max():.3g}, at which distinct ids "
            "merge. Read the column with dtype='Int64' or dtype=str."
        )
