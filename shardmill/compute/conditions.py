"""Conditions on rows, in DuckDB's SQL. Each is a function of its row alone."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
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
_NUMBER_TYPE = re.compile(r"U?\w*INT(EGER)?$|FLOAT$|DOUBLE$|DECIMAL")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
_ARITHMETIC = ("+", "-", "*", "<<", "abs")
_WIDER_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER"), "BIGINT"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "BIGINT"),
    "UBIGINT": "HUGEINT",
}
_LONG_INTEGER = re.compile(r"(?<![\d.])\d{16,}(?![\d.eE])")
_CLOCK = re.compile(r"current_(date|time|timestamp|setting)|localtime(stamp)?|ago|age", re.I)


class Judgement(NamedTuple):
    """Which rows meet a condition, and which could not be judged, as when a cell is no number."""

    chosen: np.ndarray
    failed: np.ndarray


class Condition:
    """A checked condition. `place` says where the user wrote `text`, such as `rows.where`."""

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
        """Work the condition out for each row.

        `untyped` gives the decimal mark of each column of cells that may be numbers.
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
        arrays = [array.cast(_without_float16(array.type)) for array in arrays]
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


def _without_float16(type: pa.DataType) -> pa.DataType:
    """The type with float32 in place of float16, which DuckDB lacks."""
    if "halffloat" not in str(type):
        return type
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_without_float16(field.type)) for field in type])
    if hasattr(type, "value_field"):
        return pa.list_(_without_float16(type.value_type))
    return pa.float32() if pa.types.is_float16(type) else type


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
    """The syntax tree of one expression. Anything more is a ValueError."""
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
    """The SQL of an expression's tree."""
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
    """The names of DuckDB's functions whose overloads together meet a HAVING clause."""
    return set(_ask(f"SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING {having}"))


def _impurity(node: Node) -> str | None:
    """What a node uses beyond its row's own values, if anything."""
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
    """The condition over columns c0, c1, ..., rewritten to treat numbers as users expect."""
    tree = _parse(text)
    # The list keeps each node alive, so that no later one can be given its id.
    cells, mentions = {}, [node for node, _ in _references(tree)]
    for node in mentions:
        number = names.index(node["column_names"][0])
        node["column_names"][0] = f"c{number}"
        if mark := marks[number]:
            cells[id(node)] = mark
    casts = _CellCasts(schema, cells)
    nodes = [(node, _number_type(node, above)) for node, above in _walk(tree)]
    # From the leaves up, so that each side of a comparison has its type before it is asked for.
    for node, number_type in reversed(nodes):
        casts.add_to(node, number_type)
        # What uses a lambda's own names has no type outside it.
        with suppress(require("duckdb", "sql", "A condition").BinderException):
            _widen_integers(node, schema)
            _take_nan_for_null(node, schema)
    if (found := _type_of(tree, schema)) not in ("BOOLEAN", '"NULL"'):
        raise TypeError(f"it gives {found}, not true or false. Compare it with something")
    return _written(tree)


def _number_type(node: Node, above: tuple[Node, ...]) -> str:
    """The type for a node's cells. Floats confuse long ids, and decimals lose tiny numbers."""
    comparison = next((n for n in (node, *above) if n["type"].startswith("COMPARE_")), node)
    has_long_id = any(
        part["class"] == "CONSTANT" and _LONG_INTEGER.search(_written(part))
        for part, _ in _walk(comparison)
    )
    return "DECIMAL(38, 15)" if has_long_id else "DOUBLE"


def _widen_integers(node: Node, schema: pa.Schema) -> None:
    """Keep arithmetic on a column from overflowing the narrow type in which it is stored."""
    is_arithmetic = node.get("function_name") in _ARITHMETIC and any(_references(node))
    if is_arithmetic and (wider := _WIDER_TYPES.get(_type_of(node, schema))):
        for operand in list(_children(node)):
            _replace(operand, f"CAST({_written(operand)} AS {wider})")


def _take_nan_for_null(node: Node, schema: pa.Schema) -> None:
    """Make NaN null where it is compared, since DuckDB holds it greater than every number."""
    if node["type"].startswith((*_COMPARISONS, *_NULL_TESTS)):
        for operand in list(_children(node)):
            if _type_of(operand, schema) in ("FLOAT", "DOUBLE"):
                _replace(operand, _null_if_nan(_written(operand)))


class _CellCasts(NamedTuple):
    """The casts that cells of text need where a condition uses them as numbers.

    `marks` has the decimal mark of each mention of such a column, by the id of its node.
    """

    schema: pa.Schema
    marks: Mapping[int, str]

    def add_to(self, node: Node, number_type: str) -> None:
        """Rewrite a node in place, if any of its children are cells."""
        cells = [child for child in _children(node) if id(child) in self.marks]
        others = [child for child in _children(node) if id(child) not in self.marks]
        if not cells:
            return
        if node["type"].startswith("COMPARE_") and not others and "DISTINCT" not in node["type"]:
            _replace(node, self._among_cells(node, cells))
        elif node["type"] in _NULL_TESTS:
            _replace(cells[0], _null_if_blank(cells[0]))
        elif self._takes_numbers(node, others):
            for cell in cells:
                _replace(cell, f"CAST({self._with_point(cell)} AS {number_type})")

    def _among_cells(self, node: Node, cells: list[Node]) -> str:
        """A comparison of cells alone: as integers or floats if all are such, and else as text."""
        numbers = [self._with_point(cell) for cell in cells]
        are_integers = " AND ".join(f"regexp_full_match({n}, '-?[0-9]{{1,38}}')" for n in numbers)
        integers = [f"TRY_CAST({number} AS HUGEINT)" for number in numbers]
        floats = [f"TRY_CAST({number} AS DOUBLE)" for number in numbers]
        are_floats = " AND ".join(f"{number} IS NOT NULL" for number in floats)
        texts = list(map(_written, cells))
        if node["type"] not in _EQUALITIES:  # a missing value has no place in an order
            floats = list(map(_null_if_nan, floats))
            texts = [f"nullif({text}, '')" for text in texts]
        return (
            f"CASE WHEN {are_integers} THEN {_with_operands(node, integers)} "
            f"WHEN {are_floats} THEN {_with_operands(node, floats)} "
            f"ELSE {_with_operands(node, texts)} END"
        )

    def _takes_numbers(self, node: Node, others: list[Node]) -> bool:
        """Whether a node compares with a number, or calls a function that takes no text."""
        types = (_type_of(other, self.schema) for other in others)
        if node["type"].startswith(_COMPARISONS) and any(map(_NUMBER_TYPE.match, types)):
            return True
        return node.get("function_name") in _functions(
            "bool_or(parameter_types[1] = 'DOUBLE') AND NOT bool_or('VARCHAR' IN parameter_types)"
        )

    def _with_point(self, cell: Node) -> str:
        return f"replace({_null_if_blank(cell)}, '{self.marks[id(cell)]}', '.')"


def _with_operands(node: Node, operands: list[str]) -> str:
    """The SQL of a node with these expressions in place of its children."""
    node = deepcopy(node)
    for child, sql in zip(list(_children(node)), operands, strict=True):
        _replace(child, sql)
    return _written(node)


def _null_if_nan(sql: str) -> str:
    return f"nullif({sql}, CAST('nan' AS FLOAT))"


def _type_of(node: Node, schema: pa.Schema) -> str:
    with _database().cursor() as cursor:
        return str(cursor.from_arrow(schema.empty_table()).select(_written(node)).types[0])


def _null_if_blank(cell: Node) -> str:
    return f"nullif(trim({_written(cell)}), '')"


def _replace(node: Node, sql: str) -> None:
    new = _parse(sql)
    node.clear()
    node.update(new)
