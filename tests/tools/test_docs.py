import re
import shlex

import PIL.Image

from tests.support.bus import solid
from tests.support.commands import ROOT


def test_every_tool_example_runs(bench, tmp_path, monkeypatch):
    bench.serve().robot()
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray(solid()).save("frame.png")
    examples = re.findall(r"^nori-bus (?!node)(.*)", (ROOT / "docs/tools.md").read_text(), re.MULTILINE)
    assert {example.split()[0] for example in examples} == {"status", "top", "topic", "act", "doctor", "view"}
    for example in examples:
        printed = bench.run(*shlex.split(example))
        assert (tmp_path / "arm1.rrd").stat().st_size if example.startswith("view") else printed
