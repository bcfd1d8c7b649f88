"""The policy's logits are its observation, so each reply shows what reached it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from nori_bridges.pathmind.fluentd import MAX_WAITING, Fluentd
from tests.support.bridges import TOKEN, token_flags
from tests.support.bus import Rig, refused
from tests.support.models.graphs import write_echo
from tests.support.models.serving import assert_refused, bridge

SCHEMA = """
parameters:
  discrete: True
  tuple: False
  api_key: 0123456
  url_path: factory
observations:
  minute:
    type: int
  model_config:
    type: bool
  prices:
    type: List[float]
    min_items: 2
    max_items: 2
"""
KEY = {"access-token": "0123456"}
BODY = {"prices": [0.5, 3.0], "model_config": True, "minute": 2}
FLAT = [2, True, 0.5, 3.0]
SHARES = (np.exp(FLAT) / np.exp(FLAT).sum()).tolist()
ROUTES = ["predict", "predict_raw", "predict_deterministic", "distribution", "collect_experience"]


def pathmind(rig, node, schema, *flags):
    (rig.folder / "schema.yaml").write_text(schema)
    return bridge(rig, "pathmind", node, "--schema", rig.folder / "schema.yaml", *flags, headers=KEY)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("pathmind")) as rig:
        rig.policy = rig.node("onnx", model=write_echo(rig.folder / "model", 4, choices=[4]))
        rig.http = pathmind(rig, rig.policy, SCHEMA)
        yield rig


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict/", BODY),
        ("/factory/predict", BODY | {"minute": "2", "spare": 1}),
        ("/predict_raw/", {"obs": FLAT}),
        ("/collect_experience/", {"observation": BODY, "reward": 1, "done": False}),
    ],
)
def test_an_action_is_sampled_and_comes_with_its_probability(served, path, body):
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: served.http.post(path, json=body).json(), range(50)))
    assert len({answer["actions"][0] for answer in answers}) > 1
    for answer in answers:
        (action,) = answer["actions"]
        assert answer == {"actions": [action], "probability": pytest.approx(SHARES[action])}


def test_the_openapi_document_describes_what_the_routes_take_and_give(served):
    from fastapi.openapi.models import OpenAPI
    from jsonschema import Draft202012Validator

    reply = served.http.get("/factory/openapi.json", headers={"access-token": ""})
    document = reply.json()
    OpenAPI.model_validate(document)
    assert KEY["access-token"] not in reply.text
    assert document["paths"]["/predict/"]["post"]["operationId"] == "predict_predict__post"

    def fits(value, holder):
        return Draft202012Validator(document | holder["content"]["application/json"]["schema"]).is_valid(value)

    bodies = {
        "predict_raw": {"obs": [1, 2, 3, 4]},
        "collect_experience": {"observation": BODY, "reward": 1, "done": True},
    }
    for name in ROUTES:
        route, body = document["paths"][f"/{name}/"]["post"], bodies.get(name, BODY)
        assert fits(body, route["requestBody"])
        assert not fits({"minute": 2, "model_config": True, "prices": [1]}, route["requestBody"])
        assert fits(served.http.post(f"/{name}/", json=body).json(), route["responses"]["200"])


def test_the_docs_page_shows_names_as_text_and_only_routes_that_apply(served):
    http = pathmind(served, served.policy, 'parameters: {discrete: false}\nobservations: {"<script>": {type: int}}')
    page = http.get("/docs")
    assert page.headers["content-type"].startswith("text/html")
    assert "POST /predict/" in page.text
    assert "&lt;script&gt;" in page.text
    assert not any(text in page.text for text in ("<script>", "/distribution/", "access-token"))


def test_the_distribution_and_the_likeliest_action_are_exact(served):
    distribution = served.http.post("/distribution/", json=BODY)
    assert distribution.json() == pytest.approx(dict(zip("0123", SHARES, strict=True)))
    likeliest = served.http.post("/predict_deterministic/", json=BODY)
    assert likeliest.json() == {"actions": [3], "probability": pytest.approx(SHARES[3])}
    assert "x-nori-samples" not in {*distribution.headers, *likeliest.headers}


def test_the_schema_is_served_without_its_key(served):
    schema = served.http.get("/schema").json()
    assert schema["parameters"] == {"discrete": True, "tuple": False, "url_path": "factory"}
    assert list(schema["observations"]) == ["minute", "model_config", "prices"]
    assert schema["observations"]["prices"] == {"type": "List[float]", "min_items": 2, "max_items": 2}


def test_the_token_comes_as_a_header_a_query_or_a_cookie(served):
    wrong = {"access-token": "123456"}
    for reply in [
        served.http.get("/schema", headers=wrong),
        *(served.http.post(f"/{route}/", headers=wrong) for route in ROUTES),
    ]:
        assert (reply.status_code, reply.json()) == (403, {"detail": "Could not validate credentials"})
    assert served.http.get("/", headers=wrong).json() == "ok"
    assert served.http.get("/schema", headers=wrong, params=KEY).is_success
    assert served.http.get("/schema", headers=wrong | {"Cookie": "access-token=0123456"}).is_success


def test_with_no_key_it_is_open_on_loopback_alone(served):
    schema = "parameters: {discrete: true}"
    assert pathmind(served, served.policy, schema).get("/schema", headers={"access-token": ""}).is_success
    with refused("bad_setting", "anyone on the network"):
        pathmind(served, served.policy, schema, "--host", "0.0.0.0")
    guarded = pathmind(served, served.policy, schema, *token_flags(served))
    assert [guarded.get("/schema", headers=key).status_code for key in (KEY, {"access-token": TOKEN})] == [403, 200]


@pytest.mark.parametrize(
    ("path", "sent", "status", "words"),
    [
        ("/predict/", {"json": {"minute": 2, "model_config": True}}, 422, "prices: Field required"),
        ("/predict/", {"json": BODY | {"prices": [1, 2, 3]}}, 422, "prices: List should have at most 2"),
        ("/predict/", {"json": BODY | {"prices": [1]}}, 422, "at least 2"),
        ("/predict/", {"json": BODY | {"minute": 2.5}}, 422, "minute"),
        ("/predict/", {"json": BODY | {"minute": 10**400}}, 422, ""),
        ("/predict_raw/", {"json": {"obs": [1, 2, 3]}}, 422, "has 3 values, and the policy takes 4"),
        ("/predict_raw/", {"json": {"obs": []}}, 422, "has 0 values"),
        ("/predict_raw/", {"json": {"obs": [[1, 2, 3, 4]]}}, 422, "obs.0"),
        ("/predict_raw/", {"json": {"obs": [1, 2, 3, 1e60]}}, 422, "not a finite number"),
        ("/predict_raw/", {"content": b'{"obs": [1, 2, 3, NaN]}'}, 422, "finite"),
        ("/predict_raw/", {"json": {"obs": [0] * 70_000}}, 413, "over 65536 values"),
        ("/predict_raw/", {"content": b" " * 5_000_000}, 413, "over the limit"),
        ("/collect_experience/", {"json": {"observation": BODY, "done": True}}, 422, "reward"),
    ],
)
def test_a_bad_body_is_named(served, path, sent, status, words):
    assert_refused(served.http.post(path, **sent), status, words)


@pytest.mark.parametrize(
    ("parameters", "manifest", "kind"),
    [("discrete: true, tuple: true", {"choices": [2, 2]}, int), ("discrete: false", {"continuous": 2}, float)],
)
def test_tuples_and_continuous_actions_get_405_where_pathmind_gives_it(rig, parameters, manifest, kind):
    node = rig.node("onnx", model=write_echo(rig.folder / "model", 4, **manifest))
    client = pathmind(rig, node, f"parameters: {{{parameters}}}")
    assert [type(value) for value in client.post("/predict_raw/", json={"obs": FLAT}).json()["actions"]] == [kind] * 2
    assert_refused(client.post("/predict/", json=BODY), 404)
    for path in ("/predict_deterministic/", "/distribution/"):
        assert_refused(client.post(path, json={"obs": FLAT}), 405, "discrete")

    misled = pathmind(rig, node, "parameters: {discrete: true, tuple: false}")
    for path in ("/predict_raw/", "/distribution/"):
        assert_refused(misled.post(path, json={"obs": FLAT}), 500, "the schema promises")


def test_a_policy_with_no_distribution_says_so(rig):
    client = pathmind(rig, rig.node(), SCHEMA)
    assert_refused(client.post("/distribution/", json=BODY), 501, "fake offers no distribution")


def received(listener, count):
    connection, _ = listener.accept()
    with connection:
        connection.settimeout(30)
        events = msgpack.Unpacker(connection.makefile("rb", buffering=0))
        return [next(events) for _ in range(count)]


@pytest.fixture
def fluentd():
    """Bound and not yet listening, so connections are refused, as by a Fluentd that is down."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(30)
        yield listener


def test_records_reach_a_topic_at_once_and_fluentd_when_it_is_back(served, fluentd):
    client = pathmind(served, served.policy, SCHEMA, "--fluentd", f"127.0.0.1:{fluentd.getsockname()[1]}")
    with served.client(served.policy, "recorder", "viewer").subscribe(
        "bridge/predictions", "bridge/experience", depth=9
    ) as topics:
        answer = client.post("/collect_experience/", json={"observation": BODY, "reward": -1, "done": True}).json()
        record = {"observation": FLAT, "action": answer["actions"], "probability": answer["probability"]}
        experience = record | {"reward": -1, "done": True}
        heard = {message.topic: message.data for message in (topics.get(30), topics.get(30))}
    assert heard == {"bridge/predictions": record, "bridge/experience": experience}

    fluentd.listen()
    events = [(tag, type(when), content) for tag, when, content in received(fluentd, 2)]
    assert events == [("policy_server.predict", int, record), ("policy_server.experience", int, experience)]
    client.post("/predict_raw/", json={"obs": [1, 2, 3, 4]})  # the first connection is closed by now
    assert received(fluentd, 1)[0][2]["observation"] == [1, 2, 3, 4]


def test_a_fluentd_that_reads_nothing_blocks_no_one_and_the_backlog_is_bounded(fluentd):
    fluentd.listen()
    sender = Fluentd(fluentd.getsockname())
    for number in range(3 * MAX_WAITING):  # far more than the socket's buffers hold
        sender.emit("tag", {"number": number, "padding": "x" * 2000})
    assert len(sender._waiting) <= MAX_WAITING
    assert msgpack.unpackb(sender._waiting[-1])[2]["number"] == 3 * MAX_WAITING - 1
    sender.close()
