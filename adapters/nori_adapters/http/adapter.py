"""The adapter's settings and abilities. It reads the variables that laptops read."""

import base64
import io
import secrets
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import PIL.Image

from nori_adapters._common.declared import from_variable, required_model
from nori_adapters._common.remote import DEFAULT_WAIT_S, Deadline, check_unchanged, parse_url, patiently, tls_context
from nori_adapters.http.contract import PINNED, described_policy, read_contract
from nori_bus import Adapter, BusError, Guidance, Image, Observation, Prediction, printable
from nori_bus.sdk import as_floats, listing, needs_extra
from nori_foreign.tokens import read_token

_ACT_OPTIONS = ("num_steps", "enable_cuda_graph", "enable_grad")


class HttpAdapter(Adapter):
    keep_encoded = True

    def __init__(
        self,
        model: str = "",
        token_file: Path | None = None,
        ca_file: Path | None = None,
        rtc: bool | None = None,
        concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1,
        wait_s: Annotated[float, msgspec.Meta(gt=0, le=86400)] = DEFAULT_WAIT_S,
        joints: tuple[str, ...] = (),
    ) -> None:
        with needs_extra("bridges"):
            from nori_adapters.http.remote import Remote

        url = parse_url(required_model(model, "NORI_INFER_URL"), ("http", "https"))
        token = read_token(token_file, "NORI_INFER_TOKEN").encode()
        if not token:
            raise BusError("bad_setting", "the remote server needs its token: set NORI_INFER_TOKEN or token_file")
        bearer = read_token(None, "NORI_INFER_HF_TOKEN").encode() or token  # a hosting gateway's own
        headers = {"X-Nori-Token": token, "Authorization": b"Bearer " + bearer}
        self.concurrency = concurrency
        self._remote = Remote(url, headers, tls_context(ca_file), concurrency)
        self._described = patiently(lambda end: described_policy(self._remote.ask("/health", None, end)), wait_s)
        if rtc is None:  # a laptop may have the variable set whatever the policy
            rtc = from_variable("NORI_INFER_RTC", bool, False) and self._described.get("supports_rtc") is True
        self.meta = read_contract(self._described, url.geturl(), joints, rtc=rtc)

    def act(self, observation: Observation) -> Prediction:
        deadline = Deadline(observation.timeout_s)
        body: dict[str, Any] = {
            "images": [_as_base64(frame) for frame in self._in_order(observation)],
            "state": observation.state.tolist(),
            "instruction": observation.instruction,
            **{name: observation.options[name] for name in _ACT_OPTIONS if name in observation.options},
            **({"rtc": _cursor(observation)} if self.meta.supports_rtc else {}),
        }
        reply = self._remote.ask("/act", body, deadline)
        if isinstance(reply.get("meta"), dict):
            check_unchanged(self._described, reply["meta"], PINNED)
        actions = as_floats(reply.get("actions"), "the remote server's `actions`", "bad_output")
        report = reply["rtc"] if isinstance(reply.get("rtc"), dict) else {}
        if "rtc" in body and "had_target" in report:  # a chunk that it skipped is one that it did not keep
            observation.memory["last"] = body["rtc"]["session"], actions
        return Prediction(actions, guidance=_guidance(report), info={"remote_ms": reply.get("compute_ms")})

    def point(self, observation: Observation) -> dict[str, Any]:
        if len(observation.frames) != 1:
            raise BusError("bad_input", f"point takes one image, not {len(observation.frames)}")
        (frame,) = observation.frames.values()
        body = {"image": _as_base64(frame), "query": observation.instruction}
        body |= {name: value for name, value in observation.options.items() if name == "max_new_tokens"}
        reply = self._remote.ask("/point", body, Deadline(observation.timeout_s))
        if not {"raw", "points"} <= reply.keys():
            raise BusError("bad_output", "the remote server's answer to /point lacks `raw` or `points`")
        return {"raw": reply["raw"], "points": reply["points"]}

    def _in_order(self, observation: Observation) -> list[Image]:
        """The server goes by position, so only the last cameras may be left out."""
        if absent := [name for name in self.meta.cameras[: len(observation.frames)] if name not in observation.frames]:
            raise BusError(
                "bad_input",
                f"no image from camera {listing(absent)}: the remote server would take the next one's for it",
            )
        return list(observation.frames.values())


def _as_base64(frame: Image) -> str:
    """A JPEG as it is, and a raw frame as a PNG, which loses nothing."""
    if frame.encoding == "jpeg":
        frame.to_rgb()  # refuses one that has lost data, which the server would paint grey
        return base64.b64encode(frame.data).decode()
    file = io.BytesIO()
    PIL.Image.fromarray(frame.to_rgb()).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getbuffer()).decode()


def _cursor(observation: Observation) -> dict[str, Any]:
    """The server continues the last chunk that it made. If that is not the caller's, a new session has none.

    The memory is emptied first: after a call that fails, nobody knows which chunk the server holds.
    """
    session, last = observation.memory.pop("last", (None, None))
    continuation = observation.continuation
    if session and continuation and np.array_equal(last[-len(continuation.actions) :], continuation.actions):
        return {"session": session, "consumed": len(last) - len(continuation.actions), "delay": continuation.delay}
    return {"session": secrets.token_hex(8), "consumed": 0, "delay": 0}


def _guidance(report: dict[str, Any]) -> Guidance:
    if not report.get("had_target"):
        reason = report.get("skipped") or "the remote server does not hold the chunk that is to be continued"
        return Guidance(applied=False, reason=printable(str(reason), 200))
    counts = {name: report[name] for name in ("execution_horizon", "guided_steps") if type(report.get(name)) is int}
    return Guidance(applied=True, **counts)
