"""YAML as a bounded tree of values that know their place.

Every scalar stays text until its setting converts it, so `no`, `010` and `1.10` mean what they look like. The tree is
PyYAML's, before anything is constructed: no tag is ever obeyed.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from nori_bus.errors import printable
from nori_bus.files.text import read_text

MAX_FILE_BYTES = 2**18
MAX_DEPTH = 32
MAX_VALUES = 50_000  # these two count an alias as what it stands for
MAX_CHARACTERS = 2**20

_NULLS = ("", "~", "null")
_HINTS = {
    "'\\t'": "; indent with spaces",
    "'{'": "; inside [] or {}, quote a ${VARIABLE}",
    "'`'": "; remove the Markdown fence",
}
_UNQUOTED = "unquoted"
_HARMLESS_TAGS = (_UNQUOTED, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")))


class YamlProblem(Exception):
    """Something to mend in the file. Line 0 is the file as a whole."""

    def __init__(self, line: int, column: int, message: str) -> None:
        super().__init__(printable(message, 1200))
        self.line, self.column = line, column


@dataclass(frozen=True)
class YamlValue:
    content: "str | list[YamlValue] | dict[str, YamlValue] | None"
    line: int  # of its key, if it has one
    column: int
    name: str = ""  # the keys that lead here, such as processes.arm.flags
    is_quoted: bool = False

    def problem(self, message: str) -> YamlProblem:
        return YamlProblem(self.line, self.column, f"{self.name}: {message}" if self.name else message)

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self._wrong("one value")
        return self.content

    def items(self) -> "list[YamlValue]":
        """A lone value is a list of one."""
        if isinstance(self.content, dict):
            raise self._wrong("a list")
        if isinstance(self.content, list):
            return [replace(item, name=self.name) for item in self.content]
        return [] if self.content is None else [self]

    def entries(self) -> "dict[str, YamlValue]":
        if isinstance(self.content, str | list):
            raise self._wrong("`key: value` lines")
        prefix = f"{self.name}." if self.name else ""
        return {key: replace(value, name=prefix + key[:80]) for key, value in (self.content or {}).items()}

    def _wrong(self, wanted: str) -> YamlProblem:
        found = {list: "a list", dict: "`key: value` lines", type(None): "nothing"}.get(type(self.content))
        return self.problem(f"expected {wanted}, found {found or repr(str(self.content)[:80])}")


def read_yaml(path: Path) -> YamlValue:
    try:
        roots = list(yaml.compose_all(read_text(path, MAX_FILE_BYTES), _Loader))
    except OSError as error:
        raise YamlProblem(0, 0, f"cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error) from None
    except yaml.reader.ReaderError as error:
        raise YamlProblem(
            0, 0, f"is not text at position {error.position} ({error.reason}): save it as UTF-8"
        ) from None
    except (ValueError, OverflowError) as error:  # an escape such as "\Uffffffff"
        raise YamlProblem(0, 0, f"is not YAML: {error}") from None
    except RecursionError:
        raise YamlProblem(0, 0, f"is nested more than {MAX_DEPTH} deep") from None
    documents = [value for value in map(_Builder().value, roots) if value.content is not None]
    if len(documents) > 1:
        raise documents[1].problem("a second document starts here; the file must hold one")
    if not documents:
        raise YamlProblem(0, 0, "is empty")
    return documents[0]


def _syntax_problem(error: yaml.MarkedYAMLError) -> YamlProblem:
    mark, found = error.problem_mark, error.problem or ""
    hint = next((hint for culprit, hint in _HINTS.items() if culprit in found), "")
    if error.context_mark and mark and error.context_mark.line != mark.line:
        hint += f" ({error.context} from line {error.context_mark.line + 1})"
    return YamlProblem(*((mark.line + 1, mark.column + 1) if mark else (0, 0)), f"not YAML: {found}{hint}")


class _Loader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor's name be used again, and PyYAML does not
        elif event.anchor not in self.anchors or not self.anchors[event.anchor].end_mark:
            raise _place(event).problem(f"no anchor &{event.anchor} is complete before this alias")
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver(_UNQUOTED, re.compile(""), None)


class _Builder:
    def __init__(self) -> None:
        self._values = self._characters = 0

    def value(self, node: yaml.Node, depth: int = 1) -> YamlValue:
        here = _place(node)
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if node.tag not in _HARMLESS_TAGS:
            raise here.problem(f"the tag {node.tag} means nothing here; quote a value that starts with !")
        if depth > MAX_DEPTH:
            raise here.problem(f"nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise here.problem(f"over {MAX_VALUES} values or {MAX_CHARACTERS} characters, with aliases written out")
        if isinstance(node, yaml.SequenceNode):
            return replace(here, content=[self.value(item, depth + 1) for item in node.value])
        if isinstance(node, yaml.MappingNode):
            pairs = [(self.value(key, depth + 1), self.value(value, depth + 1)) for key, value in node.value]
            return replace(here, content=_mapping(pairs))
        is_null = node.tag == _UNQUOTED and node.value.lower() in _NULLS
        return replace(here, content=None if is_null else node.value, is_quoted=node.tag != _UNQUOTED)


def _place(marked: Any) -> YamlValue:
    return YamlValue(None, marked.start_mark.line + 1, marked.start_mark.column + 1)


def _mapping(pairs: list[tuple[YamlValue, YamlValue]]) -> dict[str, YamlValue]:
    own: dict[str, YamlValue] = {}
    for key, value in pairs:
        if not isinstance(key.content, str):
            raise key.problem("a key must be a name")
        if first := own.get(key.content):
            raise key.problem(f"{key.content} is given twice; the first is on line {first.line}")
        own[key.content] = replace(value, line=key.line, column=key.column)
    merged: dict[str, YamlValue] = {}
    if sources := own.pop("<<", None):
        for source in reversed(sources.content if isinstance(sources.content, list) else [sources]):
            merged |= source.entries()
    return merged | own
