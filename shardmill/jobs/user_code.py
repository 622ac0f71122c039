"""The Python that params.yaml names: which of the project's files it is, and importing it."""

import ast
import hashlib
import os
import re
import symtable
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from shardmill.base.causes import fixed_wording
from shardmill.base.errors import Error, suggest
from shardmill.base.file_state import state_of
from shardmill.base.git import redact
from shardmill.params.addresses import local_path, plain_path

_IMPORT_ROOTS = (".", "src")
EDITED = (
    "was edited during the build. Run again. If the function writes to a file or a folder, name "
    "that in its code, since those in `args` are watched."
)


@dataclass(frozen=True)
class WatchedFiles:
    """Files that a result depends on, with their digest and states when they were first seen.

    A name is a path from `root`, or else a path outside it as params.yaml spells that.
    """

    root: Path
    names: tuple[str, ...]
    digest: str
    states: tuple[str, ...]

    @classmethod
    def of(cls, root: Path, names: Sequence[str]) -> "WatchedFiles":
        states = _states(root, names)
        return cls(root, tuple(names), code_digest(root, names), states)

    def have_changed(self) -> bool:
        try:
            is_untouched = _states(self.root, self.names) == self.states  # spares reading a model
            return not is_untouched and code_digest(self.root, self.names) != self.digest
        except FileNotFoundError:
            return True


def _states(root: Path, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(state_of(local_path(root, name).stat()) for name in names)


def is_outside(name: str) -> bool:
    """Whether a watched file's name leads out of the project."""
    return name.startswith(("/", "../", "~"))


def code_files(root: Path, function: str) -> list[str]:
    """The function's module and those that it imports, as far as they are in the project."""
    found: set[Path] = set()
    waiting = [function.partition(":")[0].split(".")]
    while waiting:
        for path, package in _files_run_by(root, waiting.pop()):
            if path not in found:
                found.add(path)
                waiting += _imports(path, package)
    return sorted(path.relative_to(root).as_posix() for path in found)


def require_defined(root: Path, function: str, args: Iterable[str] = ()) -> None:
    """Refuse a function or an argument that its module plainly lacks, without importing that."""
    module, _, name = function.partition(":")
    parts = module.split(".")
    for path, package in _files_run_by(root, parts):
        if parts not in (package, [*package, path.stem]):
            continue  # a package above the module
        source = path.read_bytes()
        if re.search(rb"import\s+\*|\b(globals|vars|locals|exec|setattr|__getattr__)\b", source):
            return
        try:
            names = symtable.symtable(decode_source(source), path.name, "exec").get_identifiers()
        except (SyntaxError, ValueError):
            return  # importing it gives the message
        if name not in names:
            raise Error(f"does not exist. {suggest(name, names)}")
        if (parameters := _parameters(ast.parse(source), name)) is not None:
            for key in (key for key in args if key not in parameters):
                raise Error(f"takes no argument {key!r}. {suggest(key, parameters)}")
        return


def _parameters(scope: ast.Module | ast.ClassDef, name: str) -> list[str] | None:
    """The keywords that a function or class takes, or None unless it is plainly defined."""
    bindings = [
        node
        for node in ast.walk(scope)
        if name in (getattr(node, "name", None), getattr(node, "asname", None))
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
    ]
    match bindings:
        case [ast.ClassDef(decorator_list=[], keywords=[]) as found]:
            return _parameters(found, "__init__")
        case [ast.FunctionDef(decorator_list=[], args=ast.arguments(kwarg=None) as given) as found]:
            if found in scope.body:
                positional = given.args if given.posonlyargs else given.args[1:]  # the row, or self
                return [parameter.arg for parameter in [*positional, *given.kwonlyargs]]
    return None


def named_paths(root: Path, value: object) -> Iterator[str]:
    """The files and folders that a function's `args` name, such as a list of stop words."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from named_paths(root, item)
    elif isinstance(value, str) and value.strip("./~"):  # these alone are separators
        path = Path(os.path.normpath(local_path(root, value)))
        if not (os.path.isfile(path) or os.path.isdir(path)) or root.is_relative_to(path):
            return
        if path.is_relative_to(root):
            yield path.relative_to(root).as_posix()
        else:
            yield os.path.normpath(plain_path(value))


def code_digest(root: Path, names: Sequence[str]) -> str:
    running = hashlib.sha256()
    for name in names:
        with local_path(root, name).open("rb") as file:
            running.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{running.hexdigest()}"


def _files_run_by(root: Path, module: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """The files that importing a module runs, a/__init__.py too for a.b, each with its package."""
    for start in _IMPORT_ROOTS:
        for parts in (module[: n + 1] for n in range(len(module))):
            place = root.joinpath(start, *parts)
            if (place / "__init__.py").is_file():
                yield place / "__init__.py", parts
            elif place.with_name(f"{parts[-1]}.py").is_file():
                yield place.with_name(f"{parts[-1]}.py"), parts[:-1]


def _imports(path: Path, package: list[str]) -> Iterator[list[str]]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it gives the message
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base = base + (node.module.split(".") if node.module else [])
            yield from ([*base, alias.name] for alias in node.names)


@contextmanager
def imported(root: Path, name: str) -> Iterator[Callable[..., Any]]:
    """The function, with the project as its working directory and first on its import path."""
    module_name, _, function_name = name.partition(":")
    loaded, path, wrote_bytecode = set(sys.modules), sys.path[:], sys.dont_write_bytecode
    own = {str(root / file) for file in code_files(root, name)}
    sys.path[:0] = [str(root / start) for start in _IMPORT_ROOTS]
    sys.dont_write_bytecode = True  # __pycache__ would litter the user's repository
    invalidate_caches()
    try:
        with chdir(root):
            try:
                module = import_module(module_name)
            except (Exception, SystemExit) as error:
                raise Error(
                    f"cannot be imported: {type(error).__name__}: {redact(str(error))}"
                    f"{_place_of(error)}. Its module should be in the project's folder, or "
                    "installed."
                ) from error
            if not callable(function := getattr(module, function_name, None)):
                names = [n for n, value in vars(module).items() if callable(value)]
                raise Error(f"does not exist. {suggest(function_name, names)}")
            yield function
    finally:
        sys.path[:], sys.dont_write_bytecode = path, wrote_bytecode
        # A process that refreshes twice should see the project's code as it is then.
        for new in set(sys.modules) - loaded:
            if getattr(getattr(sys.modules[new], "__spec__", None), "origin", None) in own:
                del sys.modules[new]


def describe_failure(error: BaseException, quote: bool = False) -> str:
    """An exception of the user's code. Without `quote`, it holds no values of any record."""
    wording = redact(str(error) if quote else fixed_wording(error))
    return f"{type(error).__name__}{wording and ': '}{wording}{_place_of(error)}"


def _place_of(error: BaseException) -> str:
    """The last line of the user's code that an exception passed."""
    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is the caller's
    frames = [frame for frame in frames if "importlib" not in frame.filename]
    theirs = [f for f in frames if is_in_project(Path.cwd(), f.filename)] or frames
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return place.replace(f"({Path.cwd()}/", "(")


def is_in_project(root: Path, path: str) -> bool:
    """Whether a file is the project's own, and not of a virtual environment that lies in it."""
    place = root / path
    is_library = place.is_relative_to(sys.prefix) and not root.is_relative_to(sys.prefix)
    return place.is_relative_to(root) and not is_library and not path.startswith("<")
