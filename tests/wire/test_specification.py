"""docs/protocol.md is the specification, so it must name all that is on the wire."""

import re
from typing import get_args

import msgspec

from nori_bus.errors import Code
from nori_bus.wire import codec, messages
from nori_bus.wire.cautions import UNDERSTANDS_ACTION_KINDS
from tests.support.commands import ROOT

PROSE = re.sub(r"```.*?```", "", (ROOT / "docs/protocol.md").read_text(), flags=re.DOTALL)
NAMED = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", PROSE))))


def test_every_field_is_specified():
    kinds = [kind for kind in vars(messages).values() if isinstance(kind, type) and issubclass(kind, msgspec.Struct)]
    fields = {field for kind in kinds for field in kind.__struct_fields__}
    assert fields - NAMED == {"ability"}  # it travels as the op


def test_every_op_feature_and_error_code_is_specified():
    names = {*codec._TO_NODE, *codec._TO_CLIENT, *codec.UNDERSTOOD, UNDERSTANDS_ACTION_KINDS, *get_args(Code)}
    assert names - NAMED == set()
