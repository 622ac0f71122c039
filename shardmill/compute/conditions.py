"""Conditions on rows, in DuckDB's SQL. Each is a function of its row alone."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error, require, suggest

Node = dict[str, Any]  # a part of DuckDB's syntax tree

_SETTINGS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
_BEYOND_THE_ROW = {"SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE"}
_COMPARISONS = ("COMPARE_", "OPERATOR_COALESCE")
_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN", "contains")
_CLOCK = re.compile(r"current_(date|time|timestamp|setting)|localtime(stamp)?|ago|age", re.I)


class Judgement(NamedTuple):
    """`failed` rows could not be judged, as when a cell is no number. They are not `chosen`."""

    chosen: np.ndarray
    failed: np.ndarray


class Condition:
    """`place` says where the user wrote `text`, such as `params.yaml: rows.where`."""

    def __init__(self, text: str, place: str) -> None:
        self.text, self.place = text, place
        self._duckdb = require("duckdb", "sql", place)
        try:
            tree = _parse(text)
        except ValueError as error:
            raise Error(f"{place}: {text!r} is not a SQL condition ({error}).") from None
        for node, _ in _walk(tree):
            if why := _impurity(node):
                raise Error(f"{place}: {text!r} uses {why}. Use only the row's own values.")
        self.names = list(dict.fromkeys(node["column_names"][0] for node, _ in _references(tree)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Condition, (self.text, self.place)

    def columns(self, available: Iterable[str]) -> list[str]:
        """The columns that it reads, among those `available`. Case only tells two apart."""
        names = list(available)
        return list(dict.fromkeys(self._resolve(name, names) for name in self.names))

    def sought_texts(self, available: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each text that a column is tested for by =, != or IN, after that column's name."""
        for node, parent in _references(_parse(self.text)):
            if parent and (parent.get("function_name") or parent["type"]) in _EQUALITIES:
                name = self._resolve(node["column_names"][0], list(available))
                for part in _children(parent):
                    if part["class"] == "CONSTANT" and (sql := _written(part)).startswith("'"):
                        yield name, sql[1:-1].replace("''", "'")

    def judge(self, rows: pa.RecordBatch, untyped: Mapping[str, str] | None = None) -> Judgement:
        """`untyped` gives the decimal mark of each column of cells that may be numbers.

        As in SQL, a row for which the condition is null is not chosen.
        """
        found = self._evaluate(rows, untyped or {}, "TRY(coalesce({}, false))")
        return Judgement(found.fill_null(False).to_numpy(), found.is_null().to_numpy())

    def failure(self, rows: pa.RecordBatch, untyped: Mapping[str, str] | None = None) -> str:
        """Why `rows`, which `judge` found to fail, could not be judged."""
        try:
            self._evaluate(rows, untyped or {}, "{}")
        except Error as error:
            return str(error)
        return f"{self.place}: {self.text!r} cannot be worked out."

    def _resolve(self, name: str, names: list[str]) -> str:
        alike = [name] if name in names else [n for n in names if n.lower() == name.lower()]
        if len(alike) != 1:
            raise Error(
                f"{self.place}: there is no column {name!r}. {suggest(name, names)} "
                "Text goes in single quotes, and a column's name may go in double quotes."
            )
        return alike[0]

    def _evaluate(
        self, rows: pa.RecordBatch, untyped: Mapping[str, str], form: str
    ) -> pa.ChunkedArray:
        names = [self._resolve(name, rows.schema.names) for name in self.names]
        # DuckDB ignores case in names, so the columns go by number. The last keeps the row count.
        arrays = [*(rows.column(name) for name in names), pa.nulls(len(rows))]
        table = pa.table(arrays, names=[f"c{number}" for number in range(len(arrays))])
        marks = tuple(untyped.get(name) for name in names)
        try:
            expression = _bound(self.text, tuple(self.names), table.schema, marks)
            with _database().cursor() as cursor:
                return cursor.from_arrow(table).select(form.format(expression)).to_arrow_table()[0]
        except (self._duckdb.Error, TypeError) as error:
            # Only what is raised before a row is read cannot quote one.
            early = (self._duckdb.BinderException, self._duckdb.CatalogException, TypeError)
            message = str(error) if isinstance(error, early) else cause_of(error)
            cause = re.sub(r"^\w[\w ]* Error: ", "", message.split("\n")[0]).rstrip(".!")
            hint = "".join(re.findall(r"\n(Did you mean .*)", message)[:1])
            cause = re.sub(
                r"\bc(\d+)\b", lambda m: dict(enumerate(names)).get(int(m[1]), m[0]), cause
            )
            raise Error(
                f"{self.place}: {self.text!r} cannot be worked out: {cause}. {hint}".strip()
            ) from None


@cache
def _database() -> Any:
    database = require("duckdb", "sql", "A condition").connect(config=_SETTINGS)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
    return database


def _ask(query: str, *values: str) -> list[Any]:
    with _database().cursor() as cursor:
        return [row[0] for row in cursor.execute(query, values).fetchall()]


def _statements(text: str) -> Node:
    return json.loads(_ask("SELECT json_serialize_sql(?)", f"SELECT {text}")[0])


def _parse(text: str) -> Node:
    parsed = _statements(text)
    if parsed["error"]:
        raise ValueError(parsed["error_message"])
    tree = parsed["statements"][0]["node"].get("select_list", [None])[0]
    if tree is None or tree["alias"] or _sql(parsed) != f"SELECT {_written(tree)}":
        raise ValueError("write only what follows WHERE, as in: lang = 'en'")
    return tree


def _sql(statements: Node) -> str:
    return _ask("SELECT json_deserialize_sql(?)", json.dumps(statements))[0]


def _written(tree: Node) -> str:
    statements = _statements("1")
    statements["statements"][0]["node"]["select_list"] = [tree]
    return _sql(statements).removeprefix("SELECT ")


def _children(value: Any) -> Iterator[Node]:
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            yield from _children(part)


def _walk(node: Node, above: tuple[Node, ...] = ()) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    yield node, above
    for child in _children(node):
        yield from _walk(child, (node, *above))


def _references(tree: Node) -> Iterator[tuple[Node, Node | None]]:
    """Each mention of a column, with the node that holds it. A lambda's own names are none."""
    for node, above in _walk(tree):
        lambdas = [n["lhs"] for n in above if n.get("syntax_type") == "LAMBDA_KEYWORD"]
        own = [n.get("column_names", [""])[0] for lhs in lambdas for n, _ in _walk(lhs)]
        if node["class"] == "COLUMN_REF" and node["column_names"][0] not in own:
            yield node, above[0] if above else None


@cache
def _functions(having: str) -> set[str]:
    return set(_ask(f"SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING {having}"))


def _impurity(node: Node) -> str | None:
    function, arguments = node.get("function_name", ""), len(list(_children(node)))
    if node["class"] in _BEYOND_THE_ROW or function in _functions(
        "min(function_type) = 'aggregate'"
    ):
        return "other rows"
    keyword = node.get("column_names", [""])[0]
    if (
        function in _functions("bool_or(stability = 'VOLATILE')")
        or (function and not arguments and function not in ("pi", "list_value"))
        or (_CLOCK.fullmatch(function) and arguments < 2)
        or (_CLOCK.fullmatch(keyword) and keyword.lower() not in ("age", "ago"))
    ):
        return f"{function or keyword}, which can give another answer tomorrow"
    return None


@lru_cache(maxsize=64)
def _bound(
    text: str, names: tuple[str, ...], schema: pa.Schema, marks: tuple[str | None, ...]
) -> str:
    """The condition over columns c0, c1, ..., with casts where cells are used as numbers."""
    tree = _parse(text)
    cells: dict[int, tuple[Node, Node | None, str]] = {}
    for node, parent in list(_references(tree)):
        number = names.index(node["column_names"][0])
        node["column_names"][0] = f"c{number}"
        if mark := marks[number]:
            cells[id(node)] = (node, parent, mark)
    # A float cannot tell long ids apart.
    kind = "DECIMAL(38, 15)" if re.search(r"\d{16}", text) else "DOUBLE"

    def type_of(node: Node) -> str:
        with _database().cursor() as cursor:
            return str(cursor.from_arrow(schema.empty_table()).select(_written(node)).types[0])

    def is_number(node: Node) -> bool:
        return bool(re.match(r"U?\w*INT(EGER)?$|FLOAT$|DOUBLE$|DECIMAL", type_of(node)))

    def filled(node: Node) -> str:
        return f"nullif(trim({_written(node)}), '')"

    def as_number(node: Node, cast: str = "CAST") -> str:
        return f"{cast}(replace({filled(node)}, '{cells[id(node)][2]}', '.') AS {kind})"

    def replace(node: Node, sql: str) -> None:
        new = _parse(sql)
        node.clear()
        node.update(new)

    # From the leaves up, so that each side of a comparison has its type before it is asked for.
    for node, _ in reversed(list(_walk(tree))):
        parts = list(_children(node))
        ours, others = (
            [p for p in parts if id(p) in cells],
            [p for p in parts if id(p) not in cells],
        )
        if not ours:
            continue
        if node["class"] == "COMPARISON" and not others and "DISTINCT" not in node["type"]:
            numbers = {**node, "left": _parse(as_number(ours[0], "TRY_CAST"))}
            numbers["right"] = _parse(as_number(ours[1], "TRY_CAST"))
            replace(node, f"coalesce({_written(numbers)}, {_written(node)})")
        elif node["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            replace(ours[0], filled(ours[0]))
        elif (node["type"].startswith(_COMPARISONS) and any(map(is_number, others))) or node.get(
            "function_name"
        ) in _functions(
            "bool_or(parameter_types[1] = 'DOUBLE') AND NOT bool_or('VARCHAR' IN parameter_types)"
        ):
            for part in ours:
                replace(part, as_number(part))
    if (found := type_of(tree)) not in ("BOOLEAN", '"NULL"'):
        raise TypeError(f"it gives {found}, not true or false. Compare it with something")
    return _written(tree)
