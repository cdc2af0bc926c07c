"""Which terms need which: by heredity, and because of how factors are coded."""

import ast
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import combinations

from .expression import get_called_name


def _count_powers(node: ast.expr) -> Counter[str]:
    """Return an expression as a product of powers of other expressions."""
    if isinstance(node, ast.Call) and get_called_name(node) == "I" and len(node.args) == 1:
        return _count_powers(node.args[0])
    base = exponent = None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _count_powers(node.left) + _count_powers(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        base, exponent = node.left, node.right
    elif isinstance(node, ast.Call) and ast.unparse(node.func) == "np.square" and node.args:
        base, exponent = node.args[0], ast.Constant(2)
    elif (
        isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("np.power", "pow")
        and len(node.args) == 2
    ):
        base, exponent = node.args
    if base and isinstance(exponent, ast.Constant) and exponent.value in range(1, 100):
        multiplier = range(100).index(exponent.value)  # type: ignore[arg-type]
        return Counter({name: power * multiplier for name, power in _count_powers(base).items()})
    return Counter() if isinstance(node, ast.Constant) else Counter([ast.unparse(node)])


def _parse_monomial(factors: frozenset[str]) -> Counter[str]:
    total: Counter[str] = Counter()
    for code in factors:
        try:
            total += (
                Counter([unicodedata.normalize("NFKC", code)])
                if code.isidentifier()
                else _count_powers(ast.parse(code, mode="eval").body)
            )
        except SyntaxError:
            # The name of an array's column need not be an expression.
            total[code] += 1
    return total


def find_prerequisites(factors: Mapping[str, frozenset[str]]) -> dict[str, list[str]]:
    """Return, for each term, the other terms that divide it."""
    monomials = {term: _parse_monomial(codes) for term, codes in factors.items()}
    return {
        term: [other for other, part in monomials.items() if part and part < monomial]
        if monomial.total() > 1
        else []
        for term, monomial in monomials.items()
    }


def find_coding_prerequisites(
    factors: Mapping[str, frozenset[str]], categorical: Collection[str], keeps_constant: bool
) -> dict[str, list[str]]:
    """Return, for each term, the earlier terms without which patsy would give it more columns.

    A term spans its numeric factors times every subset of its categorical ones. patsy codes each
    such margin in the first term that spans it, so `f:x` after `x` has only the slopes' contrasts.
    `factors` is in the order of the columns. With `keeps_constant`, no term supplies the constant.
    """
    owners: dict[frozenset[str], str] = {}
    prerequisites = {}
    for term, codes in factors.items():
        optional = sorted(code for code in codes if code in categorical)
        margins = [
            codes.difference(omitted)
            for count in range(len(optional) + 1)
            for omitted in combinations(optional, count)
        ]
        terms = [
            owners.setdefault(margin, term) for margin in margins if margin or not keeps_constant
        ]
        prerequisites[term] = [other for other in dict.fromkeys(terms) if other != term]
    return prerequisites
