"""A trained LeRobot ACT drives the demo's arm from a recorded graph, over the encrypted bus.

The sample is from `python scripts/train_narrow_act.py tests/adapters/speed/samples/demo_act.npz`.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ONLY_FROM_GRAPHS = """
from nori_adapters.lerobot.adapter import LeRobotAdapter

class OnlyFromGraphs(LeRobotAdapter):
    def act(self, observation):
        prediction = super().act(observation)
        assert prediction.info["graph"]
        return prediction
"""


def test_the_demos_act_reaches_its_target_from_a_graph(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[2] / "scripts")
    from train_narrow_act import widen

    model = widen(HERE / "samples" / "demo_act.npz", tmp_path / "act")
    (tmp_path / "strict.py").write_text(ONLY_FROM_GRAPHS)
    flags = ["--json", "--episodes=2", "--kind=strict:OnlyFromGraphs", "--model", model, "--set=graphs=true"]
    command = [sys.executable, "-m", "nori_bus", "demo", *flags]
    demo = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert demo.returncode == 0, demo.stderr
    assert json.loads(demo.stdout)["successes"] == 2
