"""Turns a JSON Schema, a type or a value into one line for each field.

`a[]` is an item of the list `a`, and `a{}` a value of a mapping whose keys are data.
"""

import dataclasses
import functools
import json

from pydantic import BaseModel, TypeAdapter

from tests.promises.pin import REQUIRED


def of_schema(name, schema, document=None, *, is_input=False, required=False, within=()):
    """Only an input can be required. `within` ends a schema that contains itself."""
    again = functools.partial(of_schema, document=document or schema, is_input=is_input)
    if reference := schema.get("$ref"):
        if reference not in within:
            target = functools.reduce(dict.get, reference.split("/")[1:], document or schema)
            yield from again(name, target, required=required, within=(*within, reference))
        return
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from again(name, choice, required=required, within=within)
        return
    for kind in _kinds(schema):
        yield f"{name}: {kind}".removesuffix(": any") + REQUIRED * required
    for key, field in schema.get("properties", {}).items():
        needed = is_input and key in schema.get("required", ())
        yield from again(f"{name}.{key}", field, required=needed, within=within)
    inner = [("[]", each) for each in (schema.get("items"), *schema.get("prefixItems", ()))]
    values = (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values())
    for suffix, each in inner + [("{}", each) for each in values]:
        if isinstance(each, dict):
            # An item that is an object has lines enough in its fields.
            lines = again(name + suffix, each, within=within)
            yield from (line for line in lines if line != f"{name}{suffix}: object")


def _kinds(schema):
    if "enum" in schema or "const" in schema:
        return [json.dumps(each) for each in schema.get("enum") or [schema["const"]]]
    kind = schema.get("type", "any")
    return {"null": [], "integer": ["number"]}.get(kind, [kind])


def of_value(name, value):
    """A typed value gives all the fields of its type, and so does a type in a value's place."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) or _is_type(value):
        yield from of_schema(name, _schema_of(value if _is_type(value) else type(value)))
    elif isinstance(value, dict):
        yield f"{name}: object"
        for key, field in value.items():
            yield from of_value(f"{name}.{key}", field)
    elif isinstance(value, list | tuple):
        yield f"{name}: array"
        lines = (line for each in value for line in of_value(f"{name}[]", each))
        yield from (line for line in lines if line != f"{name}[]: object")
    else:
        yield name  # With no kind, as it may be null on another machine.


def _is_type(value):
    return isinstance(value, type) or hasattr(value, "__args__")


@functools.cache
def _schema_of(kind):
    return TypeAdapter(kind).json_schema(mode="serialization")
