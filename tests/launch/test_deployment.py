"""The Dockerfile and the systemd unit, as far as they can be checked without Docker, systemd or a GPU."""

import re
import shlex
from pathlib import PurePosixPath

from tests.support.commands import ROOT

DOCKERFILE, UNIT = ((ROOT / "launch" / name).read_text() for name in ("Dockerfile", "nori-bus.service"))


def instructions(name):
    return [shlex.split(rest) for rest in re.findall(rf"^{name} (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)]


def settings(name):
    return re.findall(rf"^{name}=(.*)", UNIT, re.MULTILINE)


def test_the_image_installs_the_pinned_versions_and_a_compiler():
    copied = {
        str(PurePosixPath(to, PurePosixPath(s).name)): s for *sources, to in instructions("COPY") for s in sources
    }
    assert all((ROOT / source).exists() for source in copied.values())
    apt, pip = instructions("RUN")
    assert {"gcc", "libc6-dev"} <= set(apt)
    assert copied[pip[pip.index("--constraint") + 1]] == "constraints/all.txt"


def test_the_image_keeps_compiled_layers_in_the_folder_that_it_says_to_mount():
    variables = dict(word.split("=") for words in instructions("ENV") for word in words)
    mounted = re.search(r"-v ~/\.cache/\S+:(\S+)", DOCKERFILE)[1]
    assert PurePosixPath(variables["TORCHINDUCTOR_CACHE_DIR"]).is_relative_to(mounted)
    assert "-e HF_TOKEN" in DOCKERFILE and "HF_TOKEN" not in variables


def test_the_unit_readies_cuda_as_root_and_keeps_compiled_layers_outside_its_private_tmp():
    assert settings("NoNewPrivileges") == ["yes"]
    assert any(line.startswith("-+/usr/bin/nvidia-modprobe --unified-memory") for line in settings("ExecStartPre"))
    assert settings("Environment") == [f"TORCHINDUCTOR_CACHE_DIR=/var/cache/{settings('CacheDirectory')[0]}/compiled"]
