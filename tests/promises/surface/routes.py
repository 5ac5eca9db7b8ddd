"""Routes, with the fields of their requests and replies."""

import re

from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis, Violation
from tests.promises.surface import fields


def lines(site):
    yield from _of_document("gateway", site.gateway.http.get("/openapi.json").json(), [])
    for path in ("/api/v1/gpus", "/api/v1/hosts", "/api/v1/jobs"):
        site.call("GET", path)
    yield from _of_document("admin", site.admin_app.openapi(), site.replies)
    yield from fields.of_value("route admin 4xx", site.call("GET", "/api/v1/jobs/none").json())
    for route in create_app(SimulatedChassis(1), 0).routes:
        if route.path == "/sim/violations":
            yield from fields.of_value(f"route simulator GET {route.path} 200", list[Violation])


def _of_document(server, document, replies):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            # What a path's parameter is called does not reach a client.
            name = f"route {server} {method.upper()} {re.sub(r'{.*?}', '{id}', path)}"
            yield name
            yield from _of_request(name, operation, document)
            for status, reply in operation["responses"].items():
                schema = _schema_in(reply)
                if status.startswith("2") and "additionalProperties" in schema:
                    schema = _with_real_keys(schema, method.upper(), path, replies)
                if status.startswith("2"):
                    yield from fields.of_schema(f"{name} {status}", schema, document)
                elif server == "gateway":  # The admin API's errors are not in its document.
                    yield from fields.of_schema(f"route {server} 4xx", schema, document)


def _of_request(name, operation, document):
    inputs = {
        f"{each['in']}:{each['name']}": (each["schema"], each.get("required", False))
        for each in operation.get("parameters", ())
        if each["in"] != "path"
    }
    if body := operation.get("requestBody"):
        inputs["body"] = (_schema_in(body), body.get("required", False))
    for part, (schema, required) in inputs.items():
        given = {"is_input": True, "required": required}
        yield from fields.of_schema(f"{name} {part}", schema, document, **given)


def _schema_in(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _with_real_keys(schema, method, path, replies):
    """A reply that is typed as a mapping has fixed keys all the same."""
    pattern = re.sub(r"{.*?}", "[^/]+", path)
    keys = {
        key
        for reply in replies
        if reply.is_success and reply.request.method == method
        if re.fullmatch(pattern, reply.url.path)
        for key in reply.json()
    }
    if not keys:
        raise LookupError(f"{method} {path} has no known reply; give it a model, or call it here")
    value = schema["additionalProperties"]
    return {"type": "object", "properties": dict.fromkeys(keys, {} if value is True else value)}
