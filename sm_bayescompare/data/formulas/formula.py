"""A formula's text and terms, with a snapshot of the caller's variables that it uses."""

import keyword
import pickle
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import patsy
from patsy.parse_formula import parse_formula

from ..dataset import Dataset
from ..names import normalize_spelling
from .expression import parse_expression
from .foreign_syntax import validate_operators
from .formula_algebra import count_terms, validate_algebra
from .lag_blocks import LagCall, format_literal, format_sum, rewrite_blocks
from .snapshot import Snapshot, copy_value

type Term = tuple[str, ...]  # the code of each factor; the intercept has none

_STRING_OR_DOT = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w)\].])\.(?![\w.])""")
# patsy reads these names as numbers, so they are escaped while it parses.
_NUMBER_LIKE_NAME = re.compile(r"(?i)(?<![\w.])(inf|infinity|nan)(?!\w)")
_ESCAPE_PREFIX = "_not_a_number_"
_SUMMAND = r"\s*(?:[A-Za-z_]\w*|Q\('[^'\\]*'\))\s*"
_LONG_SUM = re.compile(rf"(?<=\+)(?:{_SUMMAND}\+){{29}}{_SUMMAND}(?=\+)")


class _CapturedVariables(Snapshot):
    """A captured variable may merely share a column's name, so it need not pickle."""

    ignored_errors = (pickle.PicklingError, TypeError, AttributeError, NotImplementedError)


@dataclass(frozen=True, eq=False)
class Formula:
    """The text, and the values that the caller's variables had."""

    text: str
    variables: Mapping[str, Any] = field(default_factory=dict)
    #: Whether stateful transforms also learn from incomplete rows, as in a statsmodels fit.
    learns_from_all_rows: bool = False
    #: Whether ambiguous terms raise ValueError. Only those from a release 0.1.0 file do not.
    is_strict: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", _CapturedVariables(self.variables))

    @classmethod
    def capture(cls, text: str, scope: Mapping[str, Any]) -> Formula:
        """Return the formula with copies of the variables in `scope` that `text` mentions."""
        identifiers = {
            name: unicodedata.normalize("NFKC", name) for name in re.findall(r"[^\W\d]\w*", text)
        }
        # A table named C has no bearing on C(firm), and may be large.
        value_names = set(re.findall(r"[^\W\d]\w*+(?!\s*\()", text))
        variables = {
            name: copy_value(scope[identifier])
            for name, identifier in identifiers.items()
            if identifier in scope and (name in value_names or callable(scope[identifier]))
        }
        return cls(rewrite_blocks(text, variables, format_literal), variables)

    @property
    def has_dot(self) -> bool:
        """Whether the right side has a `.`, which stands for all other columns."""
        return any(not match[1] for match in _STRING_OR_DOT.finditer(self.text.partition("~")[2]))

    def expand_terms(self, dataset: Dataset) -> tuple[str | None, list[Term]]:
        """Return the code of the response, if there is one, and the terms."""
        left, tilde, right = self.text.partition("~")
        if not tilde:
            raise ValueError(f"The formula {self.text!r} has no '~'. Write it as 'y ~ x1 + x2'.")
        if self.is_strict:
            validate_operators(self.text)
        excluded_names: set[str] = set()

        def expand_dot(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            names = {role.name for role in dataset.roles}
            for code in _parse(f"{left} ~ 1", self.is_strict, frozenset())[0]:
                names.update(parse_expression(code).values)
            excluded_names.update(name for name in (*names, *dataset.index.names) if name)
            columns = [
                quote_name(name) for name in dataset.list_dot_columns(self) if name not in names
            ]
            return f"({' + '.join(columns) or '1'})"

        text = f"{left}~{_STRING_OR_DOT.sub(expand_dot, right)}"
        if self.is_strict:
            text = rewrite_blocks(text, self.variables, self._expand_block)
        responses, terms = _parse(text, self.is_strict, frozenset(excluded_names))
        if () in terms and ("Intercept",) in terms:
            raise ValueError(
                "Intercept is the name of the constant. For a column, write Q('Intercept')."
            )
        return (responses[0] if responses else None), list(terms)

    def _expand_block(self, block: LagCall) -> str:
        # A file lacks the user's own lag function, but holds the factor that it evaluated whole.
        is_saved = normalize_spelling(block.code) in getattr(self, "factors", ())
        return block.code if is_saved else format_sum(block)

    def map_lag_blocks(self) -> dict[str, list[str]]:
        """Return the code of each factor that has a sequence of lags, with that of its terms."""
        blocks: dict[str, list[str]] = {}

        def record_block(block: LagCall) -> str:
            blocks[block.code] = block.expand_block()
            return block.code

        rewrite_blocks(self.text, self.variables, record_block)
        return blocks

    @contextmanager
    def suggest_quoting(self, dataset: Dataset) -> Iterator[None]:
        """Add Q() to the remedy of a ValueError if the text has a column name that needs it."""
        try:
            yield
        except ValueError as error:
            text = _STRING_OR_DOT.sub("", self.text)
            names = [
                name
                for name in dataset.frame.columns
                if name.strip() not in ("", "0", "1")
                and quote_name(name) != name
                and re.search(rf"(?<![\w.]){re.escape(name.strip())}(?![\w.])", text)
            ]
            if not names:
                raise
            spellings = ", ".join(f'Q("{name}")' for name in names[:5])
            raise ValueError(
                f"A column whose name is not a Python identifier must be quoted: write "
                f"{spellings}. As it stands: {error}"
            ) from error


def quote_name(name: str) -> str:
    """Return a column's name as a formula spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _unescape(text: str) -> str:
    return text.replace(_ESCAPE_PREFIX, "")


@lru_cache(maxsize=256)
def _parse(
    text: str, is_strict: bool, removable_names: frozenset[str]
) -> tuple[tuple[str, ...], tuple[Term, ...]]:
    # patsy recurses once for each term, so long sums are bracketed into groups.
    text = _LONG_SUM.sub(r"(\g<0>)", _NUMBER_LIKE_NAME.sub(_ESCAPE_PREFIX + r"\1", text))
    try:
        tree = parse_formula(text)
        if is_strict:
            count_terms(tree.args[-1])
            validate_algebra(tree, removable_names, _unescape)
        description = patsy.ModelDesc.from_formula(tree)
    except (patsy.PatsyError, SyntaxError, RecursionError) as error:
        problem = _unescape(str(error))
        hint = (
            "\nFor arithmetic with numbers, write I(2 * x)." if "numbers besides" in problem else ""
        )
        raise ValueError(f"The formula cannot be read: {problem}{hint}") from error
    left, right = (
        [tuple(_unescape(factor.code) for factor in term.factors) for term in side]
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return sum(left, ()), tuple(right)


def get_caller_scope(depth: int) -> Mapping[str, Any]:
    """Return the variables of the function `depth` frames above the one that calls this."""
    return patsy.EvalEnvironment.capture(depth + 1).namespace
