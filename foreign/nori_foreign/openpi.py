"""How openpi's and vLLM-Omni's servers report an error. Ours add its code, in a way that their clients can bear."""

import re
from typing import Any, get_args

from nori_bus import BusError, printable
from nori_bus.sdk import Code

VLLM_PATH = "/v1/realtime/robot/openpi"
MAX_MESSAGE_BYTES = 2**26

_CLIENTS_FAULT = ("bad_input", "bad_request", "too_large")
_INVALID, _INTERNAL = "Invalid request payload", "Internal inference error"
_CODE_AT_END = re.compile(r"(.*) \[(\w+)\]")


def vllm_error(error: BusError) -> dict[str, str]:
    message = _INVALID if error.code in _CLIENTS_FAULT else _INTERNAL
    return {"type": "error", "message": message, "code": error.code, "detail": error.message}


def read_vllm_error(frame: dict[str, Any]) -> BusError:
    fallback: Code = "bad_input" if frame.get("message") == _INVALID else "model_error"
    return _remote_error(frame.get("code"), frame.get("detail") or frame.get("message") or frame.get("error"), fallback)


def read_text_error(text: str) -> BusError:
    """openpi sends a whole traceback. Only its last line is kept."""
    last_line = text.strip().rpartition("\n")[2]
    coded = _CODE_AT_END.fullmatch(last_line[:4000])
    if coded and coded[2] in get_args(Code):
        return _remote_error(coded[2], coded[1], "model_error")
    return _remote_error(None, last_line, "model_error")


def _remote_error(code: Any, message: object, fallback: Code) -> BusError:
    error = BusError(str(code), f"the remote server says: {printable(str(message), 500)}")  # type: ignore[arg-type]
    # Other codes would read as if they were about this node or its keys.
    keeps_code = error.retryable or error.code in (*_CLIENTS_FAULT, "stopped", "out_of_memory")
    return error if keeps_code else BusError(fallback, error.message)
