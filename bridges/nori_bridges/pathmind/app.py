"""The routes. A request is checked in this order: token, whether the route applies, size, schema, the policy."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pydantic
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from nori_bridges.pathmind.fluentd import Fluentd
from nori_bridges.pathmind.openapi import TOKEN_NAME, Post, as_page, describe
from nori_bridges.pathmind.schema import Numbers, RawObservation, Schema
from nori_bridges.serving.gateway import Gateway, data_of
from nori_bridges.serving.server import WebServer
from nori_bridges.serving.settings import Settings
from nori_bridges.serving.tokens import Token
from nori_bridges.serving.web import json_app, json_response, parse_model, read_body
from nori_bus import BusError

Body = TypeVar("Body", bound=pydantic.BaseModel)

_MAX_BODY_BYTES = 2**22
_OF_ONE_CHOICE = ("predict_deterministic", "distribution")
_SAMPLES_HEADER = "X-Nori-Samples"
_FLUENTD_TAGS = {"predictions": "policy_server.predict", "experience": "policy_server.experience"}


@dataclass(frozen=True, kw_only=True)
class PathmindSettings(Settings):
    schema: Path
    fluentd: tuple[str, int] | None


class _Choices(msgspec.Struct):
    choices: list[int] = []  # none for a continuous action
    probabilities: list[float] = []


class _Distribution(msgspec.Struct):
    actions: list[_Choices]
    samples: int = 0


@contextmanager
def open_bridge(settings: PathmindSettings) -> Iterator[WebServer]:
    schema = Schema.read(settings.schema)
    tokens = [token for token in (schema.api_key and Token(schema.api_key), Token.read(settings.token_file)) if token]
    with ExitStack() as stack:
        fluentd = stack.enter_context(closing(Fluentd(settings.fluentd))) if settings.fluentd else None
        endpoints = _Endpoints(schema, tokens, stack.enter_context(Gateway(settings)), fluentd)
        posts = endpoints.posts()
        offered = {name: post for name, post in posts.items() if schema.has_one_choice or name not in _OF_ONE_CHOICE}
        document = describe(schema, offered, needs_token=bool(tokens))
        page = as_page(document)
        gets: dict[str, Callable[[Request], Any]] = {
            "": endpoints.health,
            "schema": endpoints.schema,
            "openapi.json": lambda request: json_response(document),
            **dict.fromkeys(["docs", "redoc"], lambda request: HTMLResponse(page)),
        }
        routes = []
        for prefix in ["", *([f"/{schema.url_path}"] if schema.url_path else [])]:  # a proxy may strip it, or not
            routes += [Route(f"{prefix}/{name}", endpoint) for name, endpoint in gets.items()]
            routes += [
                Route(f"{prefix}/{name}{slash}", post.endpoint, methods=["POST"])
                for name, post in posts.items()
                for slash in ("/", "")
            ]
        yield WebServer(json_app(routes), settings, is_guarded=bool(tokens))


class _Endpoints:
    def __init__(self, schema: Schema, tokens: list[Token], gateway: Gateway, fluentd: Fluentd | None) -> None:
        self._schema, self._tokens, self._gateway, self._fluentd = schema, tokens, gateway, fluentd
        self._observation = schema.observation_model()
        self._experience: Any = pydantic.create_model(
            "Experience", observation=(self._observation, ...), reward=(pydantic.FiniteFloat, ...), done=(bool, ...)
        )

    def posts(self) -> dict[str, Post]:
        observed = self._observation
        named = {"predict": Post(self.predict, "An action, drawn for the named observations.", observed)}
        return (named if self._schema.observations else {}) | {
            "predict_raw": Post(self.predict_raw, "An action, drawn for a flat observation.", RawObservation),
            "predict_deterministic": Post(self.predict_deterministic, "The likeliest action.", observed),
            "distribution": Post(self.distribution, "Each action's probability.", observed, "Distribution"),
            "collect_experience": Post(self.collect_experience, "An action; the step is recorded.", self._experience),
        }

    async def health(self, request: Request) -> Response:
        self._gateway.meta("act")
        return json_response("ok")

    async def schema(self, request: Request) -> Response:
        self._check_token(request)
        return json_response(self._schema.public())

    async def predict(self, request: Request) -> Response:
        return await self._act((await self._read(request, self._observation)).flat())

    async def predict_raw(self, request: Request) -> Response:
        return await self._act((await self._read(request, RawObservation)).flat())

    async def predict_deterministic(self, request: Request) -> Response:
        observed = await self._read(request, self._observation, needs_one_choice=True)
        self._gateway.meta("distribution")
        return await self._act(observed.flat(), options={"deterministic": True})

    async def collect_experience(self, request: Request) -> Response:
        step = await self._read(request, self._experience)
        return await self._act(step.observation.flat(), outcome={"reward": step.reward, "done": step.done})

    async def distribution(self, request: Request) -> Response:
        state = np.array((await self._read(request, self._observation, needs_one_choice=True)).flat(), float)
        self._gateway.meta("act")  # a token policy has a distribution too
        result = await self._gateway.in_thread(lambda: self._gateway.call("distribution", state=state))
        found = data_of(result, _Distribution)
        if len(found.actions) != 1 or not (action := found.actions[0]).choices:
            raise _mismatch("one discrete action", "several, or a continuous one")
        return _reply(dict(zip(action.choices, action.probabilities, strict=True)), found.samples)

    async def _act(
        self, observation: Numbers, options: dict[str, Any] | None = None, outcome: dict[str, Any] | None = None
    ) -> Response:
        state = np.array(observation, float)
        chunk = await self._gateway.in_thread(lambda: self._gateway.act("", images=[], state=state, options=options))
        actions, probability = self._as_schema_says(chunk.actions[0].tolist()), chunk.info.get("probability")
        record = {"observation": observation, "action": actions, "probability": probability}
        records = {"predictions": record, **({"experience": record | outcome} if outcome else {})}
        reply = _reply({"actions": actions, "probability": probability}, chunk.info.get("samples"))
        reply.background = BackgroundTask(self._note, records)  # once the reply is out
        return reply

    def _as_schema_says(self, actions: list[float]) -> list[float] | list[int]:
        if not self._schema.is_discrete:
            return actions
        if not all(value.is_integer() for value in actions):
            raise _mismatch("discrete actions", "continuous ones")
        if len(actions) > 1 and not self._schema.is_tuple:
            raise _mismatch("one action", f"a tuple of {len(actions)}")
        return [int(value) for value in actions]

    async def _note(self, records: dict[str, dict[str, Any]]) -> None:
        for topic, record in records.items():
            self._gateway.bus.publish(topic, record)
            if self._fluentd:
                self._fluentd.emit(_FLUENTD_TAGS[topic], record)

    async def _read(self, request: Request, model: type[Body], *, needs_one_choice: bool = False) -> Body:
        self._check_token(request)
        if needs_one_choice and not self._schema.has_one_choice:
            raise HTTPException(405, "this route is only for discrete actions that are not a tuple")
        return parse_model(await read_body(request, _MAX_BODY_BYTES), model)

    def _check_token(self, request: Request) -> None:
        offered = [place.get(TOKEN_NAME) for place in (request.headers, request.query_params, request.cookies)]
        if self._tokens and not any(token.matches(*offered) for token in self._tokens):
            raise HTTPException(403, "Could not validate credentials")


def _reply(content: object, samples: int | None) -> Response:
    """The body's form is fixed, so a header says that the answer is an estimate."""
    return json_response(content, headers={_SAMPLES_HEADER: str(samples)} if samples else None)


def _mismatch(promised: str, found: str) -> BusError:
    return BusError("bad_setting", f"the schema promises {promised}, and the policy gives {found}")
