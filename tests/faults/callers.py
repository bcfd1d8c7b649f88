"""Clients that call all the time, each request with a number of its own, and check that the reply has it too."""

import io
import random
import threading
from contextlib import ExitStack
from functools import partial
from itertools import count

import httpx
import numpy as np
import PIL.Image
import zmq
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from nori_bus import BusError
from nori_foreign.packing import pack, unpack
from tests.faults import tracer
from tests.support.bridges import TOKEN, b64

PATIENCE_S = 2.0
_PAUSE_S = 0.4


class RefusedError(Exception):
    """An error or a time-out, as is to be expected during a fault."""


class Caller:
    def __init__(self, name, owner, ask, accuse):
        self.name = name
        self.replies = self.refusals = 0
        self.last_refusal = None
        self.answered_s = 0.0  # when the last good call started
        self._owner, self._ask, self._accuse = owner, ask, accuse
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join(10 * PATIENCE_S)

    def _run(self):
        for number in count(1):
            if self._closed.wait(_PAUSE_S):
                return
            asked_s = tracer.now_s()
            try:
                actions = self._ask(tracer.marked_frame(self._owner, number), tracer.marked_state(self._owner, number))
            except RefusedError as error:
                self.refusals, self.last_refusal = self.refusals + 1, repr(error.__cause__ or error)
            else:
                self.replies, self.answered_s = self.replies + 1, asked_s
                if not (np.asarray(actions)[:, :4] == [self._owner, number] * 2).all():
                    self._accuse("wrong request", f"call {number} of caller {self._owner} got {actions[0]}")


def impatient(bus, seed):
    """Half of these calls give up about when the reply is due, so that there are late replies to go astray."""
    choice = random.Random(seed)

    def ask(frame, state):
        timeout_s = choice.choice([choice.uniform(0.002, 0.03), PATIENCE_S])
        try:
            return bus.act(images=[frame], state=state, encoding="raw", timeout_s=timeout_s).actions
        except BusError as error:
            raise RefusedError from error

    return ask


def over_http(stack, port):
    options = {"headers": {"X-Nori-Token": TOKEN}, "timeout": PATIENCE_S, "trust_env": False, "verify": False}
    client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", **options))

    def ask(frame, state):
        PIL.Image.fromarray(frame).save(png := io.BytesIO(), "PNG")
        try:
            reply = client.post("/act", json={"images": [b64(png.getvalue())], "state": state, "instruction": ""})
            return reply.raise_for_status().json()["actions"]
        except httpx.HTTPError as error:
            raise RefusedError from error

    return ask


def over_openpi(stack, port):
    """One websocket, opened again after an error."""
    connection, websocket = stack.enter_context(ExitStack()), None
    options = {"open_timeout": PATIENCE_S, "close_timeout": 0.1, "proxy": None, "compression": None}
    dial = partial(
        connect, f"ws://127.0.0.1:{port}", additional_headers={"Authorization": f"Api-Key {TOKEN}"}, **options
    )

    def ask(frame, state):
        nonlocal websocket
        try:
            if websocket is None:
                websocket = connection.enter_context(dial())
                websocket.recv(PATIENCE_S)
            websocket.send(pack({tracer.CAMERA: frame, "state": np.float32(state), "prompt": ""}, "openpi"))
            if isinstance(reply := websocket.recv(PATIENCE_S), str):
                raise RefusedError(reply)
        except (OSError, WebSocketException, RefusedError) as error:
            connection.close()
            websocket = None
            raise RefusedError from error
        return unpack(reply).content["actions"]

    return ask


def over_groot(stack, port):
    """A REQ socket, replaced after a time-out."""
    stack.callback((context := zmq.Context()).destroy, linger=0)
    sockets = []

    def ask(frame, state):
        if not sockets:
            sockets.append(context.socket(zmq.REQ))
            sockets[0].connect(f"tcp://127.0.0.1:{port}")
        joints = {f"state.{joint}": np.float32([[value]]) for joint, value in zip(tracer.JOINTS, state, strict=True)}
        observation = {f"video.{tracer.CAMERA}": frame[np.newaxis], **joints}
        sockets[0].send(pack({"endpoint": "get_action", "data": observation, "api_token": TOKEN}, "nd"))
        if not sockets[0].poll(PATIENCE_S * 1e3):
            sockets.pop().close(linger=0)
            raise RefusedError
        if "error" in (reply := unpack(sockets[0].recv()).content):
            raise RefusedError(reply["error"])
        return np.column_stack([reply[f"action.{joint}"] for joint in tracer.JOINTS])

    return ask


BRIDGES = {"http": over_http, "openpi": over_openpi, "groot": over_groot}
