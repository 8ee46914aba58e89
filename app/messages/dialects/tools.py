"""Tools and response formats in any protocol, and how OpenAI writes them out for its models."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from app.messages import codec

_UNSHOWN = ("required", "additionalProperties")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
# Only `default` is known to be shown. The others are counted in case they are.
_REMARKS = ("default", "examples", "format", "pattern", "minimum", "maximum")
_MAX_REFERENCES = 200
_MAX_DEPTH = 30


class Tool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]

    def for_chat(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.schema}
        return {"type": "function", "function": function}


def tools_text(tools: list[dict[str, Any]], *, terse: bool) -> str:
    """Older models get the `terse` form: plain objects on one line, and one `//` for a whole comment."""
    declarations = "".join(_declaration(tool, terse) for tool in tools)
    return f"namespace functions {{\n\n{declarations}}} // namespace functions"


def tool_names(tools: Iterable[Any]) -> Iterator[str]:
    """In any protocol's form, also inside a namespace, and those allowed of a hosted MCP server."""
    for tool in tools:
        fields = _object(_object(tool).get("function")) or _object(tool)
        if isinstance(name := fields.get("name", tool), str):
            yield name
        for inner in (fields.get("tools"), fields.get("allowed_tools")):
            yield from tool_names(inner if isinstance(inner, list) else ())


def chosen_tool_name(choice: dict[str, Any]) -> str:
    return str(_object(choice.get("function", choice)).get("name", ""))


def response_format_text(response_format: dict[str, Any]) -> str:
    """Empty unless the format has a schema. Takes the chat form and the flat form of the Responses API."""
    fields = _object(response_format.get("json_schema")) or response_format
    if "schema" not in fields:
        return ""
    schema = codec.as_text(_shown(fields["schema"]))
    return f"# Response Formats\n\n## {fields.get('name')}\n\n{_comment(fields.get('description'))}{schema}"


def _declaration(tool: dict[str, Any], terse: bool) -> str:
    function = _object(tool.get("function")) or tool
    if tool.get("type", "function") != "function" or "name" not in function:
        return f"{codec.as_text(tool)}\n\n"
    schema = _object(function.get("parameters") or function.get("input_schema"))
    parameters = ""
    if schema.get("properties"):
        written = _TypeWriter(schema, terse).type_of(schema, 0)
        parameters = f"_: {_comment(schema.get('description'))}{written}"
    return (
        f"{_comment(function.get('description'), terse)}type {function['name']} = ({parameters}) => any;\n\n"
    )


class _TypeWriter:
    """JSON Schema as TypeScript. References are written out, up to a limit, since they may be circular."""

    def __init__(self, root: dict[str, Any], terse: bool) -> None:
        self._definitions = _object(root.get("definitions")) | _object(root.get("$defs"))
        self._terse = terse
        self._open: set[str] = set()
        self._references = 0

    def type_of(self, value: Any, depth: int) -> str:
        schema = _object(value)
        if depth > _MAX_DEPTH:
            return codec.as_text(schema)
        if "$ref" in schema:
            return self._referenced(str(schema["$ref"]).rpartition("/")[2], depth)
        if isinstance(options := schema.get("enum", [schema["const"]] if "const" in schema else None), list):
            return " | ".join(codec.as_text(option) for option in options)
        if isinstance(options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list):
            return " | ".join(self.type_of(option, depth + 1) for option in options)
        if _object(schema.get("properties")):
            return self._fields(schema, depth)
        if "items" in schema:
            return f"{self.type_of(schema['items'], depth + 1)}[]"
        kind = schema.get("type", "any")
        return " | ".join(map(str, kind if isinstance(kind, list) else [kind])).replace("integer", "number")

    def _referenced(self, name: str, depth: int) -> str:
        self._references += 1
        if name in self._open or self._references > _MAX_REFERENCES:
            return name
        self._open.add(name)
        definition = _object(self._definitions.get(name))
        written = _comment(definition.get("description")) + self.type_of(definition, depth + 1)
        self._open.remove(name)
        return written

    def _fields(self, schema: dict[str, Any], depth: int) -> str:
        names = schema.get("required")
        required = set(map(str, names)) if isinstance(names, list) else set()
        fields = []
        for name, value in schema["properties"].items():
            field = _object(value)
            before = "".join(_comment(field.get(key), self._terse) for key in ("title", "description"))
            after = "".join(f" // {key}: {codec.as_text(field[key])}" for key in _REMARKS if key in field)
            mark = "" if name in required else "?"
            fields.append((before, f"{name}{mark}: {self.type_of(field, depth + 1)}", after))
        if self._terse and not any(before or after for before, _, after in fields):
            return "{ " + ", ".join(field for _, field, _ in fields) + " }"
        return "{\n" + "".join(f"{before}{field},{after}\n" for before, field, after in fields) + "}"


def _shown(schema: Any, keys_are_names: bool = False) -> Any:
    if isinstance(schema, list):
        return [_shown(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _shown(value, not keys_are_names and key in _NAMED_SCHEMAS)
        for key, value in schema.items()
        if keys_are_names or key not in _UNSHOWN
    }


def _comment(text: Any, terse: bool = True) -> str:
    if not text:
        return ""
    return f"// {text}\n" if terse else "".join(f"// {line}\n" for line in str(text).splitlines())


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
