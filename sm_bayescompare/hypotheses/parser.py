"""Parsing expressions, equations and inequalities in named parameters.

The grammar, in which braces mean repetition and square brackets an option::

    relations = (chain | "(" relations ")") {("," | ";" | "&") (chain | "(" relations ")")}
    chain     = operands {("=" | "<" | ">") operands}
    operands  = sum | "(" sum {"," sum} ")"
    sum       = product {("+" | "-") product}
    product   = power {("*" | "/") power}
    power     = ("+" | "-") power | atom ["**" power]
    atom      = name | number | [function] "(" sum ")"
"""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import product
from typing import NoReturn

import numpy as np

from ..data.frame import suggest_name
from ..data.names import list_spellings, normalize_spelling
from ..numerics.arrays import Array
from ..numerics.subspace import subtract_snapped
from .expression import (
    FUNCTION_NAMES,
    OPERATORS,
    Expression,
    Operation,
    Relation,
    Tree,
    is_constant,
    select_row,
)

_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SYMBOL = re.compile(r"==|>=|<=|\*\*|[-+*/()=<>,;&≤≥]")
_FUNCTION = re.compile(rf"(?:np\.|numpy\.)?({'|'.join(FUNCTION_NAMES)})(?=\()")
_UNKNOWN_NAME = re.compile(r"[^-+*/=<>,;&()^]+(\([^()]*\))?(\[[^]]*\])?|.")
# Two characters between which a name cannot end, since it would be the prefix of a longer name.
_NAME_CONTINUATION = re.compile(r"\w[\w.\[(:]")
_SYNTAX_REMEDY = "Write it like 'a = 0, 2*b + c = 1'."
# The sign of left - right that each relation states.
RELATION_SIGNS = frozendict({"=": 0, "==": 0, ">": 1, ">=": 1, "≥": 1, "<": -1, "<=": -1, "≤": -1})
# Keeps the recursion well below Python's limit.
MAX_NESTING_DEPTH = 50
MAX_TREE_DEPTH = 150
# The product of two numbers below this does not overflow.
MAX_MAGNITUDE = 1e150


class Parser:
    """A recursive-descent parser for one string.

    A linear expression is an array (rows, parameters + 1), whose row [a, c] stands for a @ x + c,
    and any other is an `Operation`. The name of a term gives a row for each of its coefficients.
    A token is a symbol or an array.
    """

    def __init__(
        self, text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]], is_strict: bool
    ) -> None:
        self.text = text
        self.names = names
        self.is_strict = is_strict
        self.column_count = len(names) + 1
        self.name_indices = {**terms, **{name: [index] for index, name in enumerate(names)}}
        # A stack, whose last item is the next token.
        self.tokens = self._tokenize_text(normalize_spelling(text))[::-1]
        self._all_tokens = self.tokens.copy()

    def parse_relations(self) -> list[Relation]:
        """Return the relations, each of which may have several rows."""
        relations = self._parse_relation_list(0)
        self._expect_end()
        return relations

    def parse_linear_relations(self) -> tuple[Array, Array]:
        """Return the rows [a, c] that state a @ x + c = 0, and those that state a @ x + c > 0."""
        equalities = [np.zeros((0, self.column_count))]
        inequalities = [np.zeros((0, self.column_count))]
        for difference, sign, _ in self.parse_relations():
            if isinstance(difference, Operation):
                self._raise_error(
                    "is not linear: here a coefficient may be multiplied or divided only by a "
                    "number. Only contrast and prob take nonlinear expressions."
                )
            if sign:
                inequalities.append(sign * difference)
            else:
                equalities.append(difference)
        return np.vstack(equalities), np.vstack(inequalities)

    def parse_expressions(self) -> list[Expression]:
        """Return each row of a list of expressions, labelled as it was written."""
        expressions: list[Expression] = []
        while not expressions or self._accept_symbol(",", ";"):
            start = len(self.tokens)
            tree = self._parse_sum(0)
            tokens = self._all_tokens[len(self.tokens) : start][::-1]
            for index in range(len(tree)):
                label = self._format_tokens(tokens, index)
                expressions.append(Expression(label, select_row(tree, index)))
        self._expect_end()
        return expressions

    def _format_tokens(self, tokens: Sequence[str | Array], row_index: int) -> str:
        """Join `tokens`, with each term as its coefficient at `row_index`."""
        text, follows_operand = "", False
        for token in tokens:
            if isinstance(token, str):
                text += f" {token} " if follows_operand and token != ")" else token
            elif is_constant(token):
                text += f"{token[0, -1]:.12g}"
            else:
                text += self.names[int(token[row_index % len(token)].argmax())]
            follows_operand = not isinstance(token, str) or token == ")"
        return text

    def _raise_error(self, problem: str) -> NoReturn:
        raise ValueError(f"The hypothesis {self.text!r} {problem}")

    def _tokenize_text(self, text: str) -> list[str | Array]:
        """Split normalized text into tokens. The longest name that matches takes precedence."""
        spellings: dict[str, Sequence[int]] = {}
        for name, indices in self.name_indices.items():
            spellings |= dict.fromkeys(list_spellings(name), indices)
        # An exact name overrides another name's alternative spelling.
        for name, indices in self.name_indices.items():
            spellings[normalize_spelling(name)] = indices
        lengths = sorted({len(spelling) for spelling in spellings if spelling}, reverse=True)
        # If one numeric name is quoted, bare numbers are unambiguous.
        may_be_ambiguous = self.is_strict and not re.search(r"Q\('[\d.]+'\)", text)
        tokens: list[str | Array] = []
        while text:
            number = _NUMBER.match(text)
            lexeme = _match_name(text, spellings, lengths)
            if len(lexeme) > (number.end() if number else 0):
                self._validate_not_arithmetic(lexeme, spellings)
                rows = np.zeros((len(spellings[lexeme]), self.column_count))
                rows[np.arange(len(rows)), spellings[lexeme]] = 1.0
                tokens.append(rows)
            elif number:
                lexeme = number[0]
                is_zero_bound = lexeme == "0" and tokens and str(tokens[-1]) in RELATION_SIGNS
                if may_be_ambiguous and f"Q('{lexeme}')" in spellings and not is_zero_bound:
                    self._raise_error(
                        f"has {lexeme}, which is both a number and a coefficient's name. Write "
                        f"Q('{lexeme}') for the coefficient, or {float(lexeme)!r} for the number."
                    )
                tokens.append(self._validate_magnitude(self._build_constant(float(lexeme))))
            elif symbol := _SYMBOL.match(text):
                lexeme = symbol[0]
                tokens.append(lexeme)
            elif function := _FUNCTION.match(text):
                lexeme = function[0]
                tokens.append(function[1])
            elif text.startswith("^"):
                self._raise_error("uses '^'. Write a power as a ** 2.")
            elif text.startswith("!="):
                self._raise_error(
                    "uses '!='. State the equality; its negation is the other hypothesis."
                )
            else:
                self._raise_unknown_name(next(_UNKNOWN_NAME.finditer(text))[0], tokens)
            text = text[len(lexeme) :].lstrip()
        return tokens

    def _raise_unknown_name(self, name: str, tokens: Sequence[str | Array]) -> NoReturn:
        if len(tokens) > 1 and str(tokens[-2]) in FUNCTION_NAMES:
            # This may be a misspelled coefficient, such as log(x) for np.log(x).
            prefix = f"{tokens[-2]}("
            if any(prefix in candidate for candidate in self.name_indices):
                name = f"{prefix}{name})"
        remedy = suggest_name(name, self.name_indices)
        if "(" in name:
            remedy += f" The functions of parameters are {', '.join(FUNCTION_NAMES)}."
        self._raise_error(f"names {name!r}, which is not in the model. {remedy}")

    def _validate_not_arithmetic(self, name: str, spellings: Container[str]) -> None:
        """Raise ValueError if a name such as a-b is also an expression in other names."""
        operands = re.split(r"[-+]", name)
        if self.is_strict and len(operands) > 1 and all(item in spellings for item in operands):
            self._raise_error(
                f"has {name}, which is both a name and an expression. Write Q('{name}') for the "
                f"coefficient, or put ({operands[0]}) in brackets for the expression."
            )

    def _validate_magnitude(self, expression: Array) -> Array:
        magnitudes = np.abs(expression[expression != 0])
        if not ((magnitudes < MAX_MAGNITUDE) & (magnitudes > 1 / MAX_MAGNITUDE)).all():
            self._raise_error("has a number that is too large or too small. Rescale the variable.")
        return expression

    def _apply_operator(self, symbol: str, *operands: Tree) -> Tree:
        """Return the result as an array if it is linear, and as an `Operation` otherwise."""
        left, right = operands[0], operands[-1]
        if len(left) != len(right) and min(len(left), len(right)) > 1:
            self._raise_error(
                "combines terms with different numbers of coefficients. Name the coefficients."
            )
        if symbol == "/" and not isinstance(right, Operation) and not right.any():
            self._raise_error("divides by zero.")
        if not isinstance(left, Operation) and not isinstance(right, Operation):
            linear = self._fold_linear(symbol, left, right)
            if linear is not None:
                return self._validate_magnitude(linear)
        operation = Operation(symbol, operands)
        if operation.depth > MAX_TREE_DEPTH:
            self._raise_error(f"is too long; the limit is {MAX_TREE_DEPTH} chained operations.")
        return operation

    def _fold_linear(self, symbol: str, left: Array, right: Array) -> Array | None:
        """Apply an operator to linear operands, or return None if the result is not linear."""
        if symbol in ("+", "-"):
            return subtract_snapped(left, right if symbol == "-" else -right)
        if symbol == "*" and not left[:, :-1].any():
            left, right = right, left
        if not is_constant(right):
            return None
        scalar = right[:, -1]
        if symbol in ("*", "/"):
            return left * scalar if symbol == "*" else left / scalar
        if not is_constant(left):
            return left if symbol == "**" and scalar[0] == 1 else None
        with np.errstate(all="ignore"):
            (value,) = OPERATORS[symbol](*([left[:, -1], scalar] if symbol == "**" else [scalar]))
        if np.isnan(value):
            self._raise_error(f"applies {symbol} to {left[0, -1]:g}, where it is undefined.")
        return self._build_constant(value)

    def _build_constant(self, value: float) -> Array:
        return np.append(np.zeros(self.column_count - 1), value)[None]

    def _accept_symbol(self, *symbols: str) -> str | None:
        """Consume and return the next token if it is one of `symbols`."""
        if self.tokens and isinstance(symbol := self.tokens[-1], str) and symbol in symbols:
            self.tokens.pop()
            return symbol
        return None

    def _accept_group(self, symbols: Container[str]) -> bool:
        """Consume the next token if it opens a bracket that has one of `symbols` inside."""
        depth = 0
        for token in reversed(self.tokens):
            symbol = token if isinstance(token, str) else ""
            depth += (symbol == "(") - (symbol == ")")
            if depth <= 0:
                return False
            if symbol in symbols:
                self.tokens.pop()
                return True
        return False

    def _expect_closing_bracket(self) -> None:
        if not self._accept_symbol(")"):
            self._raise_error("has a bracket that is not closed.")

    def _expect_end(self) -> None:
        if self.tokens:
            label = repr(self.tokens[-1]) if isinstance(self.tokens[-1], str) else "value"
            self._raise_error(f"has an unexpected {label}. {_SYNTAX_REMEDY}")

    def _parse_relation_list(self, depth: int) -> list[Relation]:
        """Parse a list of relations, each of which may be in brackets."""
        relations = []
        while True:
            if depth <= MAX_NESTING_DEPTH and self._accept_group(RELATION_SIGNS):
                relations += self._parse_relation_list(depth + 1)
                self._expect_closing_bracket()
            else:
                relations += self._parse_chain()
            if not self._accept_symbol(",", ";", "&"):
                return relations

    def _parse_chain(self) -> list[Relation]:
        """Parse a chain such as a > (b, c) > 0. A single operand equals zero."""
        left = self._parse_operands()
        relations = []
        while symbol := self._accept_symbol(*RELATION_SIGNS):
            right = self._parse_operands()
            for pair in product(left, right):
                difference = self._apply_operator("-", *pair)
                is_weak = symbol not in ("<", ">")
                relations.append(Relation(difference, RELATION_SIGNS[symbol], is_weak))
            left = right
        return relations or [Relation(operand, 0, True) for operand in left]

    def _parse_operands(self) -> list[Tree]:
        if not self._accept_group({","}):
            return [self._parse_sum(0)]
        operands = [self._parse_sum(1)]
        while self._accept_symbol(","):
            operands.append(self._parse_sum(1))
        self._expect_closing_bracket()
        return operands

    def _parse_sum(self, depth: int) -> Tree:
        total = self._parse_product(depth)
        while symbol := self._accept_symbol("+", "-"):
            total = self._apply_operator(symbol, total, self._parse_product(depth))
        return total

    def _parse_product(self, depth: int) -> Tree:
        left = self._parse_power(depth)
        while symbol := self._accept_symbol("*", "/"):
            left = self._apply_operator(symbol, left, self._parse_power(depth))
        return left

    def _parse_power(self, depth: int) -> Tree:
        if depth > MAX_NESTING_DEPTH:
            self._raise_error(f"is nested too deeply; the limit is {MAX_NESTING_DEPTH} levels.")
        if sign := self._accept_symbol("+", "-"):
            factor = self._build_constant(-1.0 if sign == "-" else 1.0)
            return self._apply_operator("*", self._parse_power(depth + 1), factor)
        base = self._parse_atom(depth)
        if self._accept_symbol("**"):
            return self._apply_operator("**", base, self._parse_power(depth + 1))
        return base

    def _parse_atom(self, depth: int) -> Tree:
        if function := self._accept_symbol(*FUNCTION_NAMES):
            return self._apply_operator(function, self._parse_atom(depth))
        if self._accept_symbol("("):
            expression = self._parse_sum(depth + 1)
            self._expect_closing_bracket()
            return expression
        token = self.tokens.pop() if self.tokens else "its end"
        if isinstance(token, str):
            self._raise_error(f"needs a name or a number before {token}. {_SYNTAX_REMEDY}")
        return token


def _match_name(text: str, spellings: Container[str], lengths: list[int]) -> str:
    """Return the longest spelling that starts `text`, or "". `lengths` is in descending order."""
    for end in lengths:
        if text[:end] in spellings and not _NAME_CONTINUATION.fullmatch(text[end - 1 : end + 1]):
            return text[:end]
    return ""
