"""The one reader of YAML. A file that is to be edited and saved goes through `UserYaml`."""

import re
from typing import Any

import yaml

_MAX_DEPTH = 100
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class BadYaml(ValueError):
    """Text that cannot be read as YAML. The caller names the file and the remedy."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.line = line


class Yaml12(yaml.SafeLoader):
    """A loader that reads scalars as DVC does (YAML 1.2): `no` and `010` are not False and 8."""


Yaml12.yaml_implicit_resolvers = {}
for _tag, _pattern in _SCALAR_PATTERNS.items():
    Yaml12.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)
Yaml12.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))

# A loader that leaves every scalar as text, as an MD5 of only digits must be. It is far quicker.
AllText = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_yaml(content: bytes | str, loader: Any = Yaml12) -> Any:
    """Returns a document's value, or None for an empty one. Raises `BadYaml`."""
    try:
        # The C loader would recurse until the process crashed, where Python's own raises.
        if loader is not AllText or not _is_too_deep(content):
            return yaml.load(content, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise BadYaml(str(error.problem), line) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise BadYaml("it is not YAML") from None
    raise BadYaml(f"it nests deeper than the limit of {_MAX_DEPTH}")


def _is_too_deep(content: bytes | str) -> bool:
    depth = 0
    for event in yaml.parse(content, AllText):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            return True
    return False
