"""Checks on a formula's parse tree: its size, and operators that would silently do nothing."""

from collections.abc import Callable, Collection
from math import comb
from typing import Any

from patsy.desc import Evaluator

from ...limits import MAX_COLUMNS
from .expression import get_value_name, parse_expression

type ParseNode = Any


def count_terms(node: ParseNode) -> int:
    """Return an upper bound on the terms that a node expands to, without expanding it.

    Raise ValueError once it exceeds the limit.
    """
    counts = [count_terms(child) for child in node.args]
    match node.type, counts:
        case (("+" | "/" | "~"), _):
            count = sum(counts)
        case "-", [left, _]:
            count = left
        case ":", [left, right]:
            count = left * right
        case "*", [left, right]:
            count = left + right + left * right
        case "**", [base, _]:
            power = node.args[1].token.extra
            order = min(int(power), base) if str(power).isdecimal() else 1
            count = sum(comb(base, size) for size in range(1, order + 1))
        case _:
            count = int(node.type == "PYTHON_EXPR")
    if count > MAX_COLUMNS:
        raise ValueError(
            f"The formula expands to {count:,} terms or more; the limit is {MAX_COLUMNS:,}. Lower "
            "the order of the interactions, or list the terms that matter."
        )
    return count


def _expand_terms(node: ParseNode) -> set[Any]:
    return set(Evaluator().eval(node).terms)


def validate_algebra(
    tree: ParseNode, removable_names: Collection[str], restore_text: Callable[[str], str]
) -> None:
    """Raise ValueError where patsy's algebra of terms differs from the arithmetic it looks like.

    `removable_names` may be subtracted though they are not terms: the columns that `.` leaves out.
    """

    def get_text(node: ParseNode) -> str:
        return restore_text(node.origin.relevant_code()).strip()

    if len(tree.args) == 2 and tree.args[0].args:
        left_side = restore_text(tree.origin.code.partition("~")[0]).strip()
        raise ValueError(
            f"The left side, {left_side}, has formula operators, which make several responses or "
            f"drop a part. For arithmetic, write I({left_side}) ~ ..."
        )
    pending = [tree.args[-1]]
    while pending:
        node = pending.pop()
        pending += node.args
        if node.type not in ("-", "**", "*", ":") or len(node.args) != 2:
            continue
        left, right = node.args
        if node.type == "-":
            for term in _expand_terms(right) - _expand_terms(left):
                name = restore_text(term.name())
                if len(term.factors) > 1 or (
                    get_value_name(parse_expression(name).tree) not in removable_names
                ):
                    raise ValueError(
                        f"The formula removes {name}, which is not among the terms before it. "
                        "Check its spelling. For a difference, write I(a - b)."
                    )
        elif count_terms(left) == 1:
            is_power = node.type == "**" and right.type != "ONE"
            if is_power or (node.type != "**" and _expand_terms(left) == _expand_terms(right)):
                base = get_text(left)
                base = f"({base})" if left.args else base
                power = get_text(right) if is_power else "2"
                raise ValueError(
                    f"In a formula, a term crossed with itself is just that term, so the power of "
                    f"{base} would vanish. Write I({base} ** {power})."
                )
