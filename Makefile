PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || echo python3)
COMMA := ,
CONDA ?= conda
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
ROBOT := .venv-robot
RLLIB := .venv-rllib
RESULTS := benchmarks/results
COMPARE := $(BIN)/python benchmarks/compare.py --engine mujoco
TUNE = $(or $4,$(BIN))/python benchmarks/tune.py $(subst wholebody,$(LEGGED_V0),$1) benchmarks/spaces/$1-$2.toml --algo $2 --steps $3 --engine mujoco \
	--trials 6 --episodes 30 --out runs/tuning-$1-$2
LEGGED_V0 := maniploco/WholeBodyTracking-v0
DEMO := runs/demo
SEED ?= 0

.PRECIOUS: %/.created %/.pybullet-wheel %/.core
.PHONY: demo demo-training test test-robot test-rllib test-install test-conda test-docs results from-scratch tuning papers lint install

install: $(INSTALLED)

# It creates the environment before anything is downloaded, so a missing Python or compiler is reported at once.
%/.created:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 12) <= sys.version_info[:2] <= ($(subst .,$(COMMA) ,$(PYTHON_VERSION))))' \
		2> /dev/null || { echo "Python $(PYTHON_VERSION) is missing: ONNX Runtime and Ray have no build for later versions." \
		"Install it as python$(PYTHON_VERSION), or run: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; exit 1; }
	@$(PYTHON) scripts/install_pybullet.py --check
	$(PYTHON) -m venv $(@D)
	touch $@

%/.pybullet-wheel: %/.created
	nice $*/bin/python scripts/install_pybullet.py --build
	touch $@

# Enough to train in MuJoCo: every core dependency but PyBullet.
%/.core: %/.created setup.cfg
	@echo "Installing the dependencies. PyTorch is a download of several GB."
	$*/bin/python -c 'import configparser; config = configparser.ConfigParser(); config.read("setup.cfg"); \
		print(config["options"]["install_requires"])' | grep -v '^pybullet' > $*/core-requirements.txt
	$*/bin/python -m pip install --quiet --requirement $*/core-requirements.txt
	$*/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

# PyBullet compiles while the other packages download.
$(INSTALLED) $(RLLIB)/.installed: setup.cfg
	@$(MAKE) --no-print-directory --jobs 2 $(@D)/.core $(@D)/.pybullet-wheel
	$(@D)/bin/python scripts/install_pybullet.py
	$(@D)/bin/python -m pip install --quiet --editable $(REQUIREMENTS)
	touch $@

$(INSTALLED): REQUIREMENTS = '.[dev]'
$(RLLIB)/.installed: REQUIREMENTS = '.[dev,rllib]' rl_zoo3

# A second call continues an unfinished run, and leaves a finished one as it is. Only scoring waits for PyBullet.
demo:
	@$(MAKE) --no-print-directory --jobs 2 demo-training $(VENV)/.pybullet-wheel
	@$(MAKE) --no-print-directory --silent install
	$(BIN)/maniploco eval $(DEMO)
	test -e $(DEMO)/video.mp4 || $(BIN)/maniploco play $(DEMO) --video $(DEMO)/video.mp4 > /dev/null
	@echo "The policy, learning_curve.png and video.mp4 are in $(DEMO)"

demo-training: $(VENV)/.core
	$(BIN)/maniploco train wholebody --engine mujoco --seed $(SEED) --out $(DEMO) --resume

$(VENV)/.ros: $(INSTALLED) requirements-ros.txt
ifeq ($(shell uname -sm),Linux x86_64)
	$(BIN)/python -m pip install --quiet --requirement requirements-ros.txt
endif
	touch $@

# The ROS tests run in real time, so they get the machine to themselves.
test: $(VENV)/.ros
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/deployment/test_ros.py
	$(BIN)/pytest tests/deployment/test_ros.py || test $$? = 5  # 5: ROS has no wheels for this platform

# The ROS tests, with the robot's nodes run from a light install. ROS's wheels stand in for the robot's own ROS.
test-robot: $(VENV)/.ros
	$(PYTHON) -m venv $(ROBOT)
	$(ROBOT)/bin/python -m pip install --quiet --requirement requirements-robot.txt --requirement requirements-ros.txt
	$(ROBOT)/bin/python -m pip install --quiet --no-deps .
	ROBOT_COMMAND=$(abspath $(ROBOT))/bin/maniploco $(BIN)/pytest tests/deployment/test_ros.py

# RLlib pins the oldest Gymnasium that we support, so the environments are checked under it too.
test-rllib: $(RLLIB)/.installed
	$(RLLIB)/bin/pytest tests/agents/test_rllib.py tests/envs/test_contract.py -k 'rllib or checker or autoreset'

test-install:
	tests/installed.sh $(PYTHON)

# The same, over conda-forge's Python 3.12, PyBullet and PyTorch.
test-conda:
	$(CONDA) create --yes --quiet --prefix $(abspath .venv-conda) --channel conda-forge python=3.12 pybullet pytorch pip
	tests/installed.sh $(abspath .venv-conda)/bin/python --system-site-packages

test-docs: $(VENV)/.ros
	$(BIN)/pytest tests/docs/doc_commands.py

# docs/results.md: about five hours. It needs the extra [peers], and an idle machine.
results: $(VENV)/.ros
	for name in wholebody jobs husky calibration; do \
		$(BIN)/python benchmarks/$$name.py --out $(RESULTS)/$$name.json || exit; done
	$(BIN)/python benchmarks/wholebody.py wholebody-hints --out $(RESULTS)/wholebody-hints.json
	$(BIN)/python benchmarks/perception.py picking --out $(RESULTS)/camera-picking.json
	$(BIN)/python benchmarks/perception.py frames --out $(RESULTS)/estimator.json
	$(BIN)/python benchmarks/robots.py --out $(RESULTS)/robots.json
	$(BIN)/python benchmarks/terrain.py --out $(RESULTS)/terrain.json
	$(BIN)/python benchmarks/ros.py --out $(RESULTS)/ros.json
	$(BIN)/python benchmarks/soak.py --out $(RESULTS)/soak.json
	$(BIN)/python benchmarks/throughput.py --out $(RESULTS)/throughput.json
	$(BIN)/python benchmarks/publish.py

# The table "Training from scratch" in docs/results.md: about three hours on one core.
from-scratch: $(INSTALLED)
	$(COMPARE) wholebody --episodes 300 --out $(RESULTS)/scratch-3m --algos unified-ppo
	$(COMPARE) wholebody --episodes 300 --out $(RESULTS)/scratch-3m --algos untrained controller --seeds 1
	$(COMPARE) wholebody --episodes 300 --out $(RESULTS)/scratch-8m --steps 8e6 --algos unified-ppo
	$(COMPARE) wholebody --episodes 300 --out $(RESULTS)/scratch-ppo --config ppo --algos ppo --seeds 1
	$(COMPARE) wholebody --episodes 100 --out $(RESULTS)/residual --config residual --steps 5e5 --algos residual ppo-residual --seeds 1
	$(BIN)/python benchmarks/publish.py

# The baselines' searches, which chose their presets: about an hour and a quarter.
tuning: $(INSTALLED) $(RLLIB)/.installed
	$(call TUNE,wholebody,ppo,5e5)
	$(call TUNE,wholebody,a2c,5e5)
	$(call TUNE,wholebody,td3,2e5)
	$(call TUNE,husky,a2c,2e5)
	$(call TUNE,husky,pg,2e5)
	$(call TUNE,husky,appo,2e5,$(RLLIB)/bin)

# docs/comparisons.md: about 10 core-hours. Runs that benchmarks/results/ lists are not repeated.
papers: $(INSTALLED) $(RLLIB)/.installed
	$(COMPARE) wholebody --config benchmarks/paper.toml --steps 2e6 --out $(RESULTS)/adaptation --paper-measures \
		--algos unified-ppo domain-randomization separate uncoordinated no-mixing history rma \
		raw-roa raw-rma raw-history raw-domain-randomization
	$(COMPARE) wholebody --config benchmarks/paper.toml --steps 5e5 --out $(RESULTS)/ablations \
		--algos unified-ppo no-dense-reward long-horizon no-symmetry no-muon no-position-head no-advantage-clip full-mixing
	$(COMPARE) wholebody --config benchmarks/paper.toml --minutes 2 --out $(RESULTS)/equal-time \
		--algos unified-ppo ppo a2c td3 sac controller untrained
	$(COMPARE) wholebody --config benchmarks/paper.toml --steps 2e6 --out $(RESULTS)/paper-task \
		--algos unified-ppo untrained --seeds 1 --env reward=paper gains=paper orientation=so3
	$(COMPARE) husky --steps 1e6 --out $(RESULTS)/husky --algos ppo unified-ppo a2c pg td3
	$(COMPARE) husky --steps 1e6 --out $(RESULTS)/husky --algos untrained --seeds 1
	$(RLLIB)/bin/python benchmarks/compare.py --engine mujoco husky --steps 1e6 --out $(RESULTS)/husky --algos appo
	$(BIN)/python benchmarks/publish.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
