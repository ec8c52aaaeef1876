#!/usr/bin/env bash
# Installs the committed package and runs it from another folder. Usage: installed.sh PYTHON [VENV OPTIONS]
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

try() { # REQUIREMENT ENGINE
    venv/bin/pip install --quiet "$1"
    for task in wholebody husky; do
        venv/bin/maniploco train $task --engine "$2" --steps 6200 --out "$task-$2"
        venv/bin/maniploco eval "$task-$2" --episodes 1 --json
        venv/bin/maniploco play $task --engine "$2" --video "$task-$2.mp4" --env max_episode_steps=10 --json
    done
}

"$1" -m venv "${@:2}" venv
venv/bin/python -c 'import pybullet' 2> /dev/null || venv/bin/python "$repository/scripts/install_pybullet.py"
venv/bin/pip wheel --quiet --no-deps "git+file://localhost$repository"
try maniploco-*.whl pybullet
venv/bin/pip uninstall --quiet --yes maniploco
try "maniploco[all] @ git+file://localhost$repository" mujoco
venv/bin/maniploco eval husky --episodes 1 --env perception=camera --json
venv/bin/maniploco export wholebody --out wholebody.onnx
venv/bin/pip list 2> /dev/null | grep -iE '^(gymnasium|torch|pybullet) '
