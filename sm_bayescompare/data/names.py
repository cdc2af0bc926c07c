"""The equivalent spellings of a coefficient's or a term's name."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import permutations

import pandas as pd

from ..numerics.arrays import Array
from .frame import suggest_name
from .time.clocks import format_count

# An interaction of more factors than this has too many orders (120 or more) to list.
MAX_PERMUTED_FACTORS = 4
MAX_LISTED_ITEMS = 12  # about two lines of a note


def normalize_spelling(text: str) -> str:
    """Remove every space that is not between two words, and replace double quotes by single."""
    return re.sub(r"(?<![\w.]) | (?![\w.])", "", " ".join(text.split())).replace('"', "'")


def _split_interaction(name: str) -> list[str]:
    """Split a name at the colons outside brackets."""
    factors = [""]
    depth = 0
    for character in normalize_spelling(name):
        depth += (character in "([") - (character in ")]")
        if character == ":" and not depth:
            factors.append("")
        else:
            factors[-1] += character
    return factors


@lru_cache(maxsize=8192)
def canonicalize_name(name: str) -> str:
    """Return a key that is equal for a:b and b:a, and for I(x**2) and I(x ** 2)."""
    return ":".join(sorted(_split_interaction(name)))


@lru_cache(maxsize=8192)
def list_spellings(name: str) -> tuple[str, ...]:
    """Return the normalized spellings of `name`: its factors in any order, with or without Q()."""
    factors = _split_interaction(name)
    orders = permutations(factors) if len(factors) <= MAX_PERMUTED_FACTORS else [tuple(factors)]
    spellings = [":".join(order) for order in orders]
    spellings.append(f"Q('{normalize_spelling(name)}')")
    if first_lag := re.fullmatch(r"(lag\([^(),]*(?:\([^()]*\))?)(,1)?\)", normalize_spelling(name)):
        spellings.append(first_lag[1] + (")" if first_lag[2] else ",1)"))
    if quoted := re.fullmatch(r"Q\('([^\W\d][\w .]*)'\)", normalize_spelling(name)):
        spellings.append(quoted[1])
    return tuple(spellings)


def resolve_name(name: str, candidates: Collection[str], label: str) -> str:
    """Return the candidate that `name` spells. `label`, such as "term", is for the error message."""
    for candidate in candidates:
        if normalize_spelling(str(name)) in list_spellings(candidate):
            return candidate
    raise ValueError(f"The model has no {label} {name!r}. {suggest_name(str(name), candidates)}")


def truncate_term_names(names: list[str]) -> list[str]:
    """Shorten a list of more than 12 terms, so that it fits about two lines of a note."""
    return names if len(names) <= 12 else [*names[:10], f"{len(names) - 10} more terms"]


def format_listing(items: list[str]) -> str:
    """Join the first items with commas, and count the others."""
    listing = ", ".join(items[:MAX_LISTED_ITEMS])
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return f"{listing} and {omitted_count} more" if omitted_count > 0 else listing


def format_rows(index: pd.Index, row_mask: Array) -> str:
    """Return the count and the labels of the masked rows, as in "2 rows (index 3, 7)"."""
    labels = list(map(str, index[row_mask]))
    return f"{format_count(len(labels), 'row')} (index {format_listing(labels)})"
