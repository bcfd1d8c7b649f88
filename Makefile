# Each target makes the environment that it needs. ARGS goes to the command, as in: make demo ARGS="--out out"

ANY_PYTHON := "3.12 3.13 3.11 3.10 3.14"
LEROBOT_PYTHON := "3.12 3.13"
BIN := .venv/bin
ROS_ENV := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),.venv-ros/.installed)
PIN := $(BIN)/uv pip compile pyproject.toml --quiet --universal --no-header --no-annotate

.PHONY: demo demo-lerobot test test-slow lint bench soak env constraints

demo: .venv-demo/.installed
	.venv-demo/bin/nori-bus demo $(ARGS)

demo-lerobot: out/act/model.safetensors
	$(BIN)/nori-bus demo --kind lerobot --model out/act $(ARGS)

# Tests often wait, so three workers fill two cores. With more threads each, they would spin for a core.
# The source is compiled first for the sake of the many child processes, which may not be allowed to cache it.
test: env
	$(BIN)/python -m compileall -q nori_bus adapters bridges foreign
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadfile $(ARGS)

test-slow: env .placo/.installed $(ROS_ENV)
	$(BIN)/python -m pytest -m slow $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: env $(ROS_ENV)
	$(BIN)/python -m benchmarks $(ARGS)

soak: env
	$(BIN)/python -m tests.faults.soak --minutes 30 $(ARGS)

env: .venv/.installed .venv-openpi/.installed

# Keeps the pins that still fit. ARGS=--upgrade takes the newest releases.
constraints: | .venv/.installed
	$(PIN) --python-version 3.12 --all-extras --output-file constraints/all.txt $(ARGS)
	$(PIN) --python-version 3.10 --extra onnx --output-file constraints/demo.txt $(ARGS)

out/act/model.safetensors: | .venv/.installed
	$(BIN)/python scripts/train_demo_act.py out/act

.venv-demo/.installed: pyproject.toml constraints/demo.txt
	@scripts/make_env.sh .venv-demo $(ANY_PYTHON) --constraint constraints/demo.txt --editable ".[onnx]"
	@touch $@

.venv/.installed: pyproject.toml constraints/all.txt
	@scripts/make_env.sh .venv $(LEROBOT_PYTHON) --constraint constraints/all.txt --editable . \
		--requirement pyproject.toml --all-extras
	@touch $@

# The real openpi client needs numpy below 2.
.venv-openpi/.installed: tests/openpi-requirements.txt
	@scripts/make_env.sh .venv-openpi "3.12 3.11 3.10" --requirement tests/openpi-requirements.txt
	@touch $@

.placo/.installed: tests/placo-requirements.txt | .venv/.installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .placo --requirement $<
	@touch $@

# As on a robot: ROS's Python, which is 3.10 on Humble, with nori-bus and none of its extras.
.venv-ros/.installed: pyproject.toml constraints/demo.txt tests/ros-requirements.txt
	@scripts/make_env.sh .venv-ros "3.10 3.12" --constraint constraints/demo.txt --requirement tests/ros-requirements.txt \
		--editable .
	@touch $@
