"""Reading params.yaml, and saying what is wrong with it."""

import re
from difflib import get_close_matches
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shardmill.base.errors import Error, suggest
from shardmill.base.yaml_reader import BadYaml, Yaml12, read_yaml
from shardmill.params.column_keys import declared_kind
from shardmill.params.row_keys import StepKey
from shardmill.params.sections import Params
from shardmill.project import PARAMS, Project

_MAX_BYTES = 16_000_000


class _UniqueKeys(Yaml12):
    """A loader that refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_params(project: Project) -> Params:
    with (project / PARAMS).open("rb") as file:
        return parse_params(file.read(_MAX_BYTES + 1))


def parse_params(content: bytes) -> Params:
    """Checks the content of params.yaml. An error names the line and the key of each fault."""
    fields = read_sections(content)
    ours = {k: v for k, v in fields.items() if k in Params.model_fields and v is not None}
    try:
        return Params.model_validate(ours)
    except ValidationError as error:
        problems, tree = error.errors(), yaml.compose(content, Yaml12)
        # A misspelt key explains the "missing" one beside it, and an item's fault its list's.
        problems = [p for p in problems if p["type"] == "extra_forbidden"] or problems
        lines = [f"{_place(p['loc'], tree)}: {_explain(p, ours)}" for p in problems[:10]]
        raise Error("\n".join(lines)) from None


def read_sections(content: bytes) -> dict[Any, Any]:
    """Returns the top-level keys, with values that are not checked yet."""
    if len(content) > _MAX_BYTES:
        raise Error(f"{PARAMS} is over the limit of 16 MB. Name folders or globs, not each file.")
    # Text copied from a web page has these, and YAML takes them for part of a key or a value.
    if pasted := re.search(rb"^[ -]*(\w+: *)?\xc2\xa0", content, re.MULTILINE):
        number = content.count(b"\n", 0, pasted.end()) + 1
        raise Error(f"{PARAMS}, line {number}: there is a no-break space. Type a plain space.")
    try:
        fields = read_yaml(content, _UniqueKeys)
    except BadYaml as error:
        if error.line is None:
            raise Error(f"{PARAMS} is not readable YAML. Save it as UTF-8 text.") from None
        raise Error(f"{PARAMS}, {error}. Correct the YAML there.") from None
    fields = {} if fields is None else fields
    if not isinstance(fields, dict):
        raise Error(f"{PARAMS} should hold keys such as `sources:`. `shardmill init` writes one.")
    # Other top-level keys belong to the user's stages, unless they stand in for a missing one.
    missing = [name for name in Params.model_fields if name not in fields]
    for key in fields:
        meant = get_close_matches(str(key).lower(), missing, n=1, cutoff=0.8)
        if meant and key not in Params.model_fields:
            place = _place((key,), yaml.compose(content, Yaml12))
            raise Error(f"{place}: unknown key. Did you mean {meant[0]!r}?")
    return fields


def _place(location: tuple[Any, ...], node: yaml.Node | None) -> str:
    """Names the file, the line and the key at `location`."""
    line = None
    for part in location:
        if isinstance(node, yaml.MappingNode):
            key, node = next(((k, v) for k, v in node.value if k.value == part), (None, None))
            line = key.start_mark.line + 1 if key else line
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line + 1
    path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location if p != "[key]")
    return PARAMS + (f", line {line}" if line else "") + (f": {path[1:]}" if path else "")


def _explain(problem: ErrorDetails, sections: dict[str, Any]) -> str:
    """Rewords one of pydantic's errors for someone who is editing params.yaml."""
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "extra_forbidden":
        keys = _keys_at(problem["loc"][:-1], sections)
        return f"unknown key. {suggest(problem['loc'][-1], keys)}"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"{problem['input']!r} is not allowed. {suggest(problem['input'], choices)}"
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "value_error":
        return str(context["error"])
    if kind in ("model_type", "dict_type"):
        keys = _keys_at(problem["loc"], sections)
        return "expected keys and values" + (f", as in {{{keys[0]}: ...}}." if keys else ".")
    if kind == "tuple_type":
        return "expected a list. Start each item with '- '."
    expected = problem["msg"].replace("Input should", "it should")
    # A source's value may hold a credential, so it is never repeated.
    return f"{expected}." if problem["loc"][:1] == ("sources",) else (
        f"found {problem['input']!r}, but {expected}."
    )  # fmt: skip


def _keys_at(location: tuple[Any, ...], sections: dict[str, Any]) -> list[str]:
    """The keys allowed at `location`, skipping the names and positions that the user chose."""
    model: type[BaseModel] = Params
    is_in_column = len(location) > 1 and location[0] == "columns"
    if is_in_column and (kind := declared_kind(sections["columns"].get(location[1]))):
        model, location = kind, location[2:]
        if not location:
            return kind.allowed_keys()
    skip = 0
    for part in location:
        if skip:
            skip -= 1
        elif part in model.model_fields:
            field = model.model_fields[part]
            steps = [mark.step_class() for mark in field.metadata if isinstance(mark, StepKey)]
            inner, skip = _model_within(steps[0].Params if steps else field.annotation)
            if inner is None:
                return []
            model = inner
    return [] if skip else list(model.model_fields)


def _model_within(annotation: Any) -> tuple[type[BaseModel] | None, int]:
    """The model inside a type, and the number of containers around it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, 0
    container = getattr(annotation, "__origin__", None) in (dict, tuple, list)
    for argument in get_args(annotation):
        model, depth = _model_within(argument)
        if model:
            return model, depth + container
    return None, 0
