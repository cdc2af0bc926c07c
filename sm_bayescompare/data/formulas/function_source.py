"""Converting a function to text and back: its source, or the name under which it is imported."""

import ast
import dis
import inspect
import linecache
import sys
from functools import lru_cache, reduce
from types import CodeType
from typing import Any

# Instructions whose operands are the same whether a function is compiled alone or in its file.
_COMPARED_INSTRUCTIONS = frozenset(
    {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"}
    | {"BINARY_OP", "COMPARE_OP"}
)


def find_import_name(value: Any) -> str | None:
    """Return the "module:name" under which `value` can be imported, if there is one."""
    name = str(getattr(value, "__qualname__", getattr(value, "__name__", None)))
    # ufuncs may have no __module__, and patsy's `center` is named after its class, `Center`.
    for module in (getattr(value, "__module__", ""), "numpy", "scipy.special", "patsy.builtins"):
        for path in (name, name.lower()):
            try:
                if reduce(getattr, path.split("."), sys.modules[module]) is value:
                    return f"{module}:{path}"
            except KeyError, AttributeError:
                continue
    return None


def compile_function(source: str) -> CodeType:
    """Return the code of the one def or lambda in `source`, without running anything."""
    # Registering the text lets `find_source` find it again.
    filename = f"<saved function {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = compile(source, filename, "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _list_operands(code: CodeType) -> list[Any]:
    operands: list[Any] = [code.co_varnames[: code.co_argcount]]
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            operands += _list_operands(instruction.argval)
        elif instruction.opname in _COMPARED_INSTRUCTIONS:
            operands.append(instruction.argval)
    return operands


def _unparse_function(node: ast.FunctionDef | ast.Lambda) -> str:
    """Return the source without defaults, annotations and decorators, which have already run."""
    node.args.defaults = []
    node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list = []
        node.returns = None
    return ast.unparse(node)


@lru_cache(maxsize=256)
def find_source(code: CodeType) -> str | None:
    """Return the source of a function's code, or None if it is unavailable or has been edited."""
    try:
        sources = set()
        for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0]))):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first_line = min(
                    part.lineno for part in [node, *getattr(node, "decorator_list", [])]
                )
                if first_line == code.co_firstlineno:
                    sources.add(_unparse_function(node))
        operands = _list_operands(code)
        matches = [text for text in sources if _list_operands(compile_function(text)) == operands]
    except OSError, SyntaxError:
        return None
    return matches[0] if len(matches) == 1 else None
