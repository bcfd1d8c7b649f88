"""A node's refusal, in words that say what to change even if the node is older than the request."""

import re

from nori_bus.errors import BusError
from nori_bus.wire.messages import Failure

_OF_A_NAMED_POLICY = re.compile(r"there is no op (\w+@|swap;)")


def explained(failure: Failure) -> BusError:
    if failure.code == "unsupported" and _OF_A_NAMED_POLICY.match(failure.message):
        return BusError(
            "unsupported",
            "this node's release serves one policy, which has no name and cannot be swapped: name none, or upgrade it",
        )
    return failure.as_error()
