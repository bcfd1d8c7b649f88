import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(not find_spec("tensorflow"), reason="needs the tensorflow extra")
@pytest.mark.slow
def test_real_saved_models_in_a_process_of_their_own():
    checks = Path(__file__).with_name("savedmodel_checks.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", checks], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
