"""Size limits, checked before anything large is built. docs/limits.md states them."""

from math import isqrt

# A QR decomposition of this many columns takes several seconds.
MAX_COLUMNS = 5_000
# Elements of any one array: 8 GB of doubles.
MAX_ARRAY_ELEMENTS = 10**9
MAX_FORECAST_ROWS = 10**6
# The complement of m inequalities is sampled in m pieces of up to m dimensions.
MAX_INEQUALITIES = 30
# The variances of two absorbed factors' effects invert a matrix with a row for each level of the
# smaller factor. Beyond the limit, each row of data takes an iterative solve instead.
MAX_INVERTED_LEVELS = 5_000
MAX_ITERATIVE_ROWS = 100
# A search over subsets holds several square matrices of this order.
MAX_OPTIONAL_COLUMNS = 3_000
# It holds about ten arrays with such a matrix for each node, which at this size take 2 GB.
MAX_NODE_ELEMENTS = 25 * 10**6


def validate_array_size(description: str, element_count: float, remedy: str) -> None:
    """Raise ValueError if an array of `element_count` elements would exceed the limit."""
    if element_count > MAX_ARRAY_ELEMENTS:
        raise ValueError(
            f"{description} needs {element_count:,.0f} array elements; the limit is "
            f"{MAX_ARRAY_ELEMENTS:,}. {remedy}"
        )


def validate_optional_columns(column_count: int) -> None:
    """Raise ValueError if an average over subsets has too many optional columns."""
    if column_count > MAX_OPTIONAL_COLUMNS:
        raise ValueError(
            f"model_average() has {column_count:,} optional columns; the limit is "
            f"{MAX_OPTIONAL_COLUMNS:,}. Remove candidates from the formula, or move a factor with "
            "many levels to absorb= or keep=."
        )


def validate_node_count(cause: str, node_count: int, column_count: int, remedy: str) -> None:
    """Raise ValueError if `node_count` factors of `column_count` columns would exceed the limit."""
    if node_count * column_count**2 > MAX_NODE_ELEMENTS:
        raise ValueError(
            f"With {cause}, model_average() needs at least {node_count:,} matrices of "
            f"{column_count:,} columns; the limit on matrices x columns^2 is {MAX_NODE_ELEMENTS:,}. "
            f"Use at most {isqrt(MAX_NODE_ELEMENTS // node_count):,} columns, or {remedy}."
        )
