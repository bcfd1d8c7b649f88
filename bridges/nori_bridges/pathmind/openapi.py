"""The routes as an OpenAPI document, from which Pathmind's users generate their clients, and as a page to read."""

import json
from collections.abc import Awaitable, Callable, Mapping
from html import escape
from typing import Any, NamedTuple

import pydantic
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response

from nori_bridges.pathmind.schema import Schema

TOKEN_NAME = "access-token"
_MODELS = "#/components/schemas/"
_TITLE = "Policy server"
_REFUSALS = {
    "403": "The token is wrong.",
    "422": "The body does not fit the schema or the policy.",
    "503": "The policy is not ready.",
}


class Post(NamedTuple):
    endpoint: Callable[[Request], Awaitable[Response]]
    summary: str
    body: type[pydantic.BaseModel]
    answer: str = "Action"


def describe(schema: Schema, posts: Mapping[str, Post], *, needs_token: bool) -> dict[str, Any]:
    references, definitions = models_json_schema(
        [(post.body, "validation") for post in posts.values()], ref_template=_MODELS + "{model}"
    )
    places = ("header", "query", "cookie") if needs_token else ()
    paths: dict[str, Any] = {
        f"/{name}/": {
            "post": {
                "operationId": f"{name}_{name}__post",  # as FastAPI forms it, so generated clients keep their methods
                "tags": ["Predictions"],
                "summary": post.summary,
                "requestBody": {"required": True, **_json(references[post.body, "validation"])},
                "responses": {
                    "200": {"description": "The answer.", **_json({"$ref": _MODELS + post.answer})},
                    **{status: {"description": why} for status, why in _REFUSALS.items()},
                },
            }
        }
        for name, post in posts.items()
    }
    paths["/schema"] = {"get": _get("server_schema_schema_get", "Clients", "The schema, without its key.", "object")}
    paths["/"] = {"get": _get("health_check__get", "Health", '"ok" once the policy is ready.', "string")}
    paths["/"]["get"]["security"] = []
    return {
        "openapi": "3.1.0",
        "info": {"title": _TITLE, "version": "1.0.0"},
        "servers": [{"url": f"/{schema.url_path or ''}"}],
        "paths": paths,
        "security": [{place: []} for place in places],
        "components": {
            "schemas": definitions["$defs"] | _answers(schema),
            "securitySchemes": {place: {"type": "apiKey", "in": place, "name": TOKEN_NAME} for place in places},
        },
    }


def as_page(document: Mapping[str, Any]) -> str:
    """It loads nothing, so it works on a network with no way out."""
    parts = [
        f'<!doctype html><meta charset="utf-8"><title>{_TITLE}</title>',
        "<style>body { font: 16px/1.4 sans-serif; max-width: 50em; margin: 2em auto }</style>",
        f'<h1>{_TITLE}</h1><p>For tools and client generators: <a href="openapi.json">openapi.json</a>.</p>',
    ]
    if document["security"]:
        parts.append(f"<p>Send the token as <code>{TOKEN_NAME}</code>, in a header, the query or a cookie.</p>")
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            parts.append(f"<h2>{method.upper()} {path}</h2><p>{escape(route['summary'])}</p>")
            if body := route.get("requestBody"):
                parts.append(f"<p>Takes {_link(body)}, and answers with {_link(route['responses']['200'])}.</p>")
    for name, model in document["components"]["schemas"].items():
        shown = escape(json.dumps(model, indent=2, ensure_ascii=False))
        parts.append(f'<h3 id="{name}">{name}</h3><pre>{shown}</pre>')
    return "\n".join(parts)


def _answers(schema: Schema) -> dict[str, Any]:
    actions = {"type": "array", "items": {"type": "integer" if schema.is_discrete else "number"}}
    return {
        "Action": {
            "type": "object",
            "properties": {"actions": actions, "probability": {"type": ["number", "null"]}},
            "required": ["actions", "probability"],
        },
        "Distribution": {"type": "object", "additionalProperties": {"type": "number"}},
    }


def _get(name: str, tag: str, summary: str, kind: str) -> dict[str, Any]:
    answer = {"description": "The answer.", **_json({"type": kind})}
    return {"operationId": name, "tags": [tag], "summary": summary, "responses": {"200": answer}}


def _json(model: Mapping[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": model}}}


def _link(holder: Mapping[str, Any]) -> str:
    name = holder["content"]["application/json"]["schema"]["$ref"].removeprefix(_MODELS)
    return f'<a href="#{name}">{name}</a>'
