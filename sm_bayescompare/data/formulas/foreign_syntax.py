"""This package's spelling for formula syntax from R, Stata, lme4, fixest and linearmodels."""

import re

import numpy as np

_STRING = re.compile(r""""[^"]*"|'[^']*'""")
_INSTRUMENTS = (
    "writes instrumental variables, which BayesianOLS and BayesianGLSCov do not fit. Use "
    "linearmodels' IV2SLS, or fit the reduced form 'y ~ w + z'."
)
# Patterns in the text outside all calls, and what to write instead.
_OPERATOR_PROBLEMS = (
    (r"~.*~|(^|[~+])\s*\[|\(\s*\w[^()=!<>]*=(?!=)", _INSTRUMENTS),
    (
        r"\([^()]*\|",
        "writes a random effect as lme4 does. For (1 + x | g), use BayesianGLSCov(..., "
        "cov=smb.RandomEffects('g', slopes='x')), and add one for each further level. For a "
        "logical or, write I(a | b).",
    ),
    (
        r"\|",
        "uses '|', which here is a bitwise or. For fixed effects, as in fixest's y ~ x | firm, "
        "pass absorb='firm'. For instrumental variables, as in ivreg's y ~ x | z, use "
        "linearmodels' IV2SLS. For a logical or, write I(a | b).",
    ),
    (
        r"\^",
        "uses '^', which in Python is a bitwise xor. Write a power as I(x ** 2), and all two-way "
        "interactions as (a + b) ** 2.",
    ),
    (r"#", "uses Stata's '#'. Write a#b as a:b, a##b as a * b, and c.x#c.x as I(x ** 2)."),
    (r"%\s*in\s*%", "uses R's %in%. Write b %in% a as a:b, or test membership with b.isin([...])."),
    (r"&", "uses '&', which here is a bitwise and. Write a:b for an interaction, or I(a & b)."),
    (r"`", "uses backticks. Write `a name` as Q('a name')."),
    (r"\$", "uses R's '$'. Write d$x as x, and pass d as the data."),
)
_STATA_OPERATORS = (
    (r"i(b\d+)?\.(\w+)", "C({name})"),
    (r"(c)\.(\w+)", "{name}"),
    (r"[Ll](\d*)\.(\w+)", "lag({name}, {count})"),
    (r"[Ff](\d*)\.(\w+)", "lag({name}, -{count})"),
    (r"[Dd]()\.(\w+)", "diff({name})"),
    (r"[Ss](\d*)\.(\w+)", "diff({name}, {count})"),
)
_FUNCTION_SPELLINGS = frozendict(
    factor="C(x)",
    i="C(x), or C(x, Treatment(reference)):z",
    relevel="C(x, Treatment(reference))",
    ordered="C(x, Poly)",
    poly="x + I(x ** 2), or bs(x, df=3)",
    ns="cr(x, df=3)",
    s="cr(x, df=3)",
    offset="I(y - offset) on the left of '~'",
    l="lag(x, k)",
    L="lag(x, k)",
    d="diff(x, k)",
    f="lag(x, -k)",
    ln="np.log(x)",
    ifelse="np.where(condition, a, b)",
    interaction="a:b",
)


def _remove_calls(text: str) -> str:
    """Return the formula without its strings and without the arguments of calls and subscripts."""
    characters, stack = [], []
    previous = ""
    for character in _STRING.sub("_", text):
        if character in "([":
            stack.append(bool(re.fullmatch(r"[\w)\]]", previous)))
        if not any(stack):
            characters.append(character)
        if character in ")]" and stack:
            stack.pop()
        if not character.isspace():
            previous = character
    return "".join(characters)


def validate_operators(text: str) -> None:
    """Raise ValueError if the formula has an operator that patsy would read as Python's."""
    outside = _remove_calls(text)
    for pattern, problem in _OPERATOR_PROBLEMS:
        if re.search(pattern, outside, re.DOTALL):
            raise ValueError(f"The formula {text!r} {problem}")


def suggest_spelling(code: str) -> str | None:
    """Return a sentence with the spelling of a factor that has one of Stata's prefixes."""
    for pattern, template in _STATA_OPERATORS:
        if match := re.fullmatch(pattern, code):
            spelling = template.format(name=match[2], count=match[1] or 1)
            return f"For Stata's {code}, write {spelling}."
    return None


def suggest_function(name: str) -> str:
    """Return a sentence with the spelling of an undefined function."""
    if name in _FUNCTION_SPELLINGS:
        return f"Write {_FUNCTION_SPELLINGS[name]}."
    return f"Write np.{name}." if hasattr(np, name) else "Define or import it first."
