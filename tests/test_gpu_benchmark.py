"""benchmarks.gpu, as far as it goes without a GPU."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.gpu import report
from benchmarks.gpu.work import Result
from tests.support.commands import ROOT


def verdicts(model, results):
    return [str(aim)[:12].strip() for aim in report.aims(model, results)]


def test_each_aim_is_met_or_not_and_what_did_not_run_is_never_met():
    plain = Result(unguided=[0.1] * 9, guided=[0.1] * 9)
    good = Result(unguided=[0.02] * 9, guided=[0.021] * 9, together=[0.05] * 9, together_hz=160)
    bad = Result(unguided=[0.05] * 8 + [0.2], guided=[0.06] * 9, together=[0.4] * 9, together_hz=20)

    assert verdicts("pi05", {report.DEFAULT: good, report.FAST: good, report.PLAIN: plain}) == ["met"] * 9
    assert verdicts("pi05", {report.DEFAULT: bad, report.FAST: bad, report.PLAIN: plain}) == ["NOT MET"] * 9
    assert verdicts("smolvla", {report.FAST: good})[:3] == ["not measured", "not measured", "NOT MET"]
    assert verdicts("molmoact2", {report.DEFAULT: good, report.OWN_GRAPH: plain})[2] == "met"
    failed = {report.DEFAULT: Result(failure="no memory"), report.PLAIN: plain}
    assert set(verdicts("groot", failed)) == {"not measured"}
    assert "nori-bus FAILED: no memory" in list(report.table(failed))


# In a process of its own, since this one may have shrunk pi0 and pi0.5.
COUNT_PARAMETERS = """
import json, pathlib, sys, torch
from benchmarks.gpu import checkpoints

billions = {}
for name in sys.argv[2:]:
    root = pathlib.Path(sys.argv[1], name)
    with torch.device("meta"):
        if name in checkpoints.BASES:
            model, _ = checkpoints.BASES[name](root)
        else:
            config = checkpoints.full_config(name, root, "cpu")
            config.device = "meta"
            model = checkpoints.get_policy_class(name)(config)
    billions[name] = sum(weight.numel() for weight in model.parameters()) / 1e9
print(json.dumps(billions))
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_models_have_their_released_sizes(tmp_path):
    billions = {"pi05": 4.14, "pi0": 4.03, "smolvla": 0.507, "groot": 3.14, "molmoact2": 5.4}
    command, env = [sys.executable, "-c", COUNT_PARAMETERS, tmp_path, *billions], {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout.splitlines()[-1]) == pytest.approx(billions, rel=0.02)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_rehearsal_measures_every_aim():
    command = [sys.executable, "-m", "benchmarks.gpu", "pi05", "--tiny", "--calls=4", "--skip=compile_model"]
    env = {**os.environ, "TORCH_COMPILE_DISABLE": "1"}
    printed = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert sum(line.startswith(("met", "NOT MET")) for line in printed.splitlines()) == 9
    assert "layers=lean" in printed and "graphs=cpu" in printed
