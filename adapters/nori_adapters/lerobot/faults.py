"""Why a checkpoint will not load on this machine, and what to do: told before loading where its files show it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.hub import causes, explaining_hub_errors, is_hub_id
from nori_adapters.lerobot.families import FAMILIES
from nori_adapters.lerobot.pipelines import Pipelines
from nori_bus import BusError, printable
from nori_bus.sdk import suggestion

_BASE_MODEL_FIELDS = ("base_model_path", "checkpoint_path", "vlm_model_name")
_NAMES_A_MODEL = ("_name", "_path", "_dir", "_id", "_base", "vlm", "_tokenizer")
# By what a library's error says.
_REMEDIES = {
    "trust_remote_code": "it needs code that comes with it: read that code, then use --set trust_remote_code=true",
    "not found in registry": "it uses a processor step that this LeRobot lacks: install the plug-in that has it, or "
    "save its processors again with this release",
    "out of memory": "free the device's memory, or use --set dtype=bfloat16",
    "pip install": "install what is missing",
}
_OTHERWISE = "check that its files are whole, and that it runs in this release of LeRobot"


def unknown_type(checkpoint: Checkpoint, known: Iterable[str]) -> BusError:
    name = str(checkpoint.config["type"])
    return checkpoint.refusal(
        f"is of type {printable(name)}, which no installed LeRobot policy has; {suggestion(name, known)}"
    )


def check_type(checkpoint: Checkpoint) -> None:
    """Without importing LeRobot, and so torch. Where a plug-in or a later LeRobot may have the type, `load` says."""
    name = str(checkpoint.config["type"])
    if name in FAMILIES or "lerobot.configs" in sys.modules:
        return
    lerobot = find_spec("lerobot")
    if lerobot and lerobot.origin and (Path(lerobot.origin).parent / "policies" / name).is_dir():
        return
    if not any(str(package.name).startswith("lerobot_policy_") for package in distributions()):
        raise unknown_type(checkpoint, FAMILIES)


def check_paths(checkpoint: Checkpoint, pipelines: Pipelines) -> None:
    """Of the folders that are sure to be read. A config also keeps paths that only training used."""
    for file, name, value in _named_models(checkpoint, pipelines):
        is_read = name in _BASE_MODEL_FIELDS if file == "config.json" else not value.endswith(".safetensors")
        if is_read and (Path(value).is_absolute() or PureWindowsPath(value).drive) and not Path(value).exists():
            raise _elsewhere(checkpoint, file, name, value)


@contextmanager
def explaining(checkpoint: Checkpoint, pipelines: Pipelines | None) -> Iterator[None]:
    """LeRobot wraps an error in others of its own, so the cause is the innermost."""
    try:
        with explaining_hub_errors(f"a base model or tokenizer that {checkpoint.source} names"):
            yield
    except (BusError, ModuleNotFoundError):
        raise
    except Exception as error:
        root = [*causes(error)][-1]
        for file, name, value in _named_models(checkpoint, pipelines):
            if "/" in value and not is_hub_id(value) and value in str(root) and not Path(value).exists():
                raise _elsewhere(checkpoint, file, name, value) from error
        remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in str(root)), _OTHERWISE)
        cause = printable(" ".join(str(root).split()), 400)
        raise checkpoint.refusal(f"does not run in LeRobot ({type(root).__name__}: {cause}); {remedy}") from error


def _named_models(checkpoint: Checkpoint, pipelines: Pipelines | None) -> Iterator[tuple[str, str, str]]:
    """File, field and value of each setting that may name a tokenizer or a base model."""
    places = [("config.json", checkpoint.config)]
    for step in pipelines.before if pipelines else ():
        settings = {name: value for name, value in step.config.items() if name not in step.artifacts}
        places.append(("policy_preprocessor.json", settings))
    for file, fields in places:
        for name, value in fields.items():
            if isinstance(value, str) and name.endswith(_NAMES_A_MODEL) and name != "pretrained_path":
                yield file, name, value


def _elsewhere(checkpoint: Checkpoint, file: str, name: str, path: str) -> BusError:
    return checkpoint.refusal(
        f"is built on {printable(path)}, which is not on this machine; copy that folder here, or put its place or its "
        f"Hub id in the checkpoint's JSON files ({printable(name)} in {file})"
    )
