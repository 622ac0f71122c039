"""Which of its modules' code a function can reach, so that an edit to the rest spares its cache.

A statement is left out only if running it does nothing but bind a name, and no statement that is
kept mentions that name. Where code could find a name without spelling it, nothing is left out.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardmill.jobs.user_code import code_digest

# Code that mentions one of these may look names up at run time, as unpickling does too.
_DYNAMIC = {
    *("globals", "locals", "vars", "dir", "eval", "exec", "attrgetter", "methodcaller"),
    *("__dict__", "__globals__", "__getattribute__", "__subclasses__", "__import__"),
    *("importlib", "pkgutil", "inspect", "runpy", "_getframe"),
    *("pickle", "cloudpickle", "dill", "joblib", "read_pickle", "allow_pickle", "weights_only"),
}
_PURE_CALLS = {"re.compile", "frozenset", "set", "tuple"}
_PURE_DECORATORS = {"staticmethod", "classmethod", "property"}


def reached_digest(root: Path, modules: Sequence[str], function: str) -> str:
    """A digest of the code in `modules` that `function` may run, without comments and layout."""
    try:
        trees = {name: ast.parse((root / name).read_bytes()) for name in modules}
    except (SyntaxError, ValueError):
        return code_digest(root, modules)  # importing it gives the message
    statements = [(name, statement) for name, tree in trees.items() for statement in tree.body]
    kept = _reached([statement for _, statement in statements], function.partition(":")[2])
    texts = [(name, ast.dump(statement)) for name, statement in statements if statement in kept]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()


def _reached(statements: Sequence[ast.stmt], entry: str) -> set[ast.stmt]:
    """The statements to keep. Names are not told apart by module, which only keeps more."""
    binders: dict[str, list[ast.stmt]] = {}
    waiting = []
    for statement in statements:
        if (names := _only_binds(statement)) is None:
            waiting.append(statement)
        for name in names or ():
            # Python itself looks for such names as a module's `__getattr__`.
            (waiting if name.startswith("__") else binders.setdefault(name, [])).append(statement)
    waiting += binders.pop(entry, ())
    kept = set()
    while waiting:
        kept.add(statement := waiting.pop())
        for name in _mentions(statement):
            if name in _DYNAMIC:
                return set(statements)
            waiting += binders.pop(name, ())
    return kept


def _mentions(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Name("getattr"), [_, name, *_]) if not isinstance(name, ast.Constant):
                yield "vars"
            case ast.Name(name) | ast.Attribute(_, name) | ast.keyword(str(name)):
                yield name
            case ast.alias(name) | ast.ImportFrom(str(name)):
                yield from name.split(".")
            case ast.Constant(str(text)) if re.fullmatch(r"[\w.:]+", text):
                yield from set(re.split("[.:]", text)) - _DYNAMIC


def _only_binds(statement: ast.stmt) -> list[str] | None:
    """The names that a statement binds, or None if running it may do anything else."""
    match statement:
        case ast.FunctionDef(name=name, args=arguments, decorator_list=decorators):
            defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults])
            is_plain = _PURE_DECORATORS.issuperset(map(ast.unparse, decorators))
            return [name] if is_plain and all(map(_is_pure, defaults)) else None
        case ast.ClassDef(name=name, bases=[], keywords=[], decorator_list=[], body=body):
            return None if any(_only_binds(inner) is None for inner in body) else [name]
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            return [name] if value is None or _is_pure(value) else None
        case ast.Import(aliases) if all(_is_standard(alias.name) for alias in aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.ImportFrom(str(module), aliases, 0) if _is_standard(module):
            names = [alias.asname or alias.name for alias in aliases]
            return None if "*" in names else names
        case ast.Expr(ast.Constant()) | ast.Pass():
            return []
        case ast.If(test, _, []) if ast.unparse(test) == "__name__ == '__main__'":
            return []
    return None


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names and module != "__future__"


def _is_pure(value: ast.expr) -> bool:
    """Whether working an expression out runs none of the user's code, and binds no name."""
    for node in ast.walk(value):
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in _PURE_CALLS:
            return False
        if isinstance(node, ast.NamedExpr | ast.comprehension | ast.Starred):
            return False
    return True
