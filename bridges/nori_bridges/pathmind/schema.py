"""Pathmind's schema.yaml, and the request bodies that it describes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic

from nori_bus import BusError, printable
from nori_bus.sdk import YamlProblem, YamlValue, read_yaml, suggestion
from nori_bus.sdk.limits import MAX_STATE_WIDTH

_SCALARS = {"int": Annotated[int, pydantic.Field(gt=-(2**63), lt=2**63)], "float": pydantic.FiniteFloat, "bool": bool}
_TYPES = (*_SCALARS, *(f"List[{name}]" for name in _SCALARS))
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Numbers = list[int | float | bool]


class Observed(pydantic.BaseModel):
    def flat(self) -> Numbers:
        """In the schema's order, whatever the request's."""
        return [number for _, value in self for number in (value if isinstance(value, list) else [value])]


class RawObservation(Observed):
    obs: list[pydantic.FiniteFloat] = pydantic.Field(fail_fast=True)


@dataclass(frozen=True)
class Schema:
    is_discrete: bool
    is_tuple: bool
    api_key: str | None
    url_path: str | None
    observations: dict[str, dict[str, Any]]  # name -> type, and perhaps min_items and max_items

    @classmethod
    def read(cls, path: Path) -> "Schema":
        try:
            return _schema(read_yaml(path))
        except YamlProblem as problem:
            place = f"{path}, line {problem.line}" if problem.line else str(path)
            raise BusError("bad_setting", f"cannot use the schema {printable(place)}: {problem}") from None

    @property
    def has_one_choice(self) -> bool:
        return self.is_discrete and not self.is_tuple

    def public(self) -> dict[str, Any]:
        """All but the API key."""
        parameters: dict[str, Any] = {"discrete": self.is_discrete, "tuple": self.is_tuple}
        if self.url_path:
            parameters["url_path"] = self.url_path
        return {"parameters": parameters, **({"observations": self.observations} if self.observations else {})}

    def observation_model(self) -> type[Observed]:
        # By alias, since an observation may have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"field{at}": (_annotation(entry), pydantic.Field(alias=name))
            for at, (name, entry) in enumerate(self.observations.items())
        }
        return pydantic.create_model("Observation", __base__=Observed, **fields) if fields else RawObservation


def _annotation(entry: dict[str, Any]) -> Any:
    if entry["type"] in _SCALARS:
        return _SCALARS[entry["type"]]
    # As in Pathmind, min_items counts only beside max_items.
    fewest, most = (entry.get("min_items"), entry["max_items"]) if entry.get("max_items") else (None, None)
    item = _SCALARS[entry["type"].removeprefix("List[").removesuffix("]")]
    return Annotated[list[item], pydantic.Field(min_length=fewest, max_length=most, fail_fast=True)]  # type: ignore[valid-type]


def _schema(document: YamlValue) -> Schema:
    sections = _entries(document, ["parameters"], ["observations"])
    parameters = _entries(sections["parameters"], ["discrete"], ["tuple", "api_key", "url_path"])
    api_key, url_path = (parameters[name].text() if name in parameters else "" for name in ("api_key", "url_path"))
    if not re.fullmatch(r"[\w./~-]*", url_path):
        raise parameters["url_path"].problem("use letters, digits and - _ . ~ /")
    observations = sections["observations"].entries() if "observations" in sections else {}
    return Schema(
        is_discrete=_switch(parameters["discrete"]),
        is_tuple="tuple" in parameters and _switch(parameters["tuple"]),
        api_key=api_key or None,
        url_path=url_path.strip("/") or None,
        observations={name: _observation(value) for name, value in observations.items()},
    )


def _observation(value: YamlValue) -> dict[str, Any]:
    entries = _entries(value, ["type"], ["min_items", "max_items"], ignored=("description", "example"))
    written = entries.pop("type")
    kind = {name.lower(): name for name in _TYPES}.get(written.text().lower().replace(" ", ""))
    if kind is None:
        raise written.problem(f"there is no type {written.text()}; {suggestion(written.text(), _TYPES)}")
    lengths = {name: _length(entry) for name, entry in entries.items()}
    if lengths.get("min_items", 0) > (lengths.get("max_items") or MAX_STATE_WIDTH):
        raise value.problem("min_items is above max_items")
    return {"type": kind, **lengths}


def _entries(
    value: YamlValue, required: list[str], optional: list[str], ignored: tuple[str, ...] = ()
) -> dict[str, YamlValue]:
    """An unknown key is refused: a misspelled `api_key` would leave the server open."""
    entries = {name: entry for name, entry in value.entries().items() if name not in ignored}
    for name, entry in entries.items():
        if name not in (*required, *optional):
            raise entry.problem(f"there is no such key; {suggestion(name, [*required, *optional])}")
    entries = {name: entry for name, entry in entries.items() if entry.content is not None}
    for name in required:
        if name not in entries:
            raise value.problem(f"{name} is missing")
    return entries


def _switch(value: YamlValue) -> bool:
    if value.text().lower() not in _SWITCHES:
        raise value.problem("write true or false")
    return _SWITCHES[value.text().lower()]


def _length(value: YamlValue) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", value.text()) or int(value.text()) > MAX_STATE_WIDTH:
        raise value.problem(f"write a whole number from 0 to {MAX_STATE_WIDTH}")
    return int(value.text())
