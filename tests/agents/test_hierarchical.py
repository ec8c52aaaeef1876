"""Jobs that are learned through commands to a frozen tracking policy."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import assert_usage_error, fields
from scipy.spatial.transform import Rotation

import maniploco_agents
from maniploco_agents.algorithms.hierarchical.commands import COMMAND_NAMES
from maniploco_agents.runs.directory import SHIPPED
from maniploco_envs import TASKS

PRESS = TASKS["legged-press"].id


@pytest.fixture
def train_press(cli, tmp_path):
    def train_press(*options, name="run", settings=""):
        config = tmp_path / "config.toml"
        config.write_text(f'algo = "commands"\nnum_envs = 2\n[settings]\nn_steps = 4\nbatch_size = 8\n{settings}')
        return cli(
            "train", "legged-press", "--engine", "mujoco", "--config", config, "--out", tmp_path / name, *options
        )

    return train_press


def get_weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


def test_run_holds_its_tracking_policy_and_leaves_it_unchanged(train_press, tmp_path):
    tracking_policy = shutil.copytree(SHIPPED / "wholebody-terrain", tmp_path / "tracking_policy")
    settings = f"tracking_policy = '{tracking_policy}'"
    assert train_press("--steps", 40, settings=settings)[0] == 0
    first = maniploco_agents.load(tmp_path / "run").module
    shutil.rmtree(tracking_policy)
    assert train_press("--steps", 120, "--resume", "--eval-every", 40, settings=settings)[0] == 0
    assert train_press("--steps", 40, "--init-from", tmp_path / "run", name="tuned")[0] == 0
    expected = get_weights(maniploco_agents.load("wholebody-terrain").model.policy)
    for path, checkpoint in (("run", "last"), ("run", "best"), ("tuned", "last")):
        module = maniploco_agents.load(tmp_path / path, checkpoint=checkpoint).module
        assert get_weights(module.low_level_policy.tracking_policy).equal(expected)
    assert not get_weights(module.high_level_policy).equal(get_weights(first.high_level_policy))


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ((), "tracking_policy = 'wholebody-hints'", "needs controller='none'"),
        (("--env", "arm_action=position"), "", "needs arm_action='delta'"),
        ((), "initial_commands = { griper = 1 }", "did you mean 'gripper'"),
        ((), "repeat = 0", "repeat must be"),
    ],
)
def test_unusable_setting_is_refused(train_press, options, settings, message):
    assert assert_usage_error(train_press("--steps", 40, *options, settings=settings), message)


def test_commands_move_the_hand_and_the_base(make):
    envs = make(PRESS, 3, engine="mujoco", history=10, dynamics="nominal")
    low_level_policy = maniploco_agents.load("legged-press-learned").module.low_level_policy
    commands = torch.zeros(3, len(COMMAND_NAMES))
    commands[1, COMMAND_NAMES.index("z")], commands[2, COMMAND_NAMES.index("pitch")] = 0.4, -0.5
    observation = envs.reset(seed=[0, 0, 0])[0]
    for _ in range(250):
        action = low_level_policy({key: torch.tensor(each) for key, each in observation.items()}, commands).numpy()
        observation = envs.step(envs.batch.packing.unpack(action))[0]
    work, signals = fields(envs, observation, "work"), envs.batch.task.signals
    np.testing.assert_allclose(work["target"][:, 0], 0.48, atol=0.08)  # it has parked
    assert work["hand_pos"][1, 2] - work["hand_pos"][0, 2] == pytest.approx(0.1, abs=0.025)
    pitches = Rotation.from_quat(signals.ee_quat, scalar_first=True).as_euler("xyz")[:, 1]
    np.testing.assert_allclose(pitches, (0, 0, -0.7), atol=0.2)


def test_export_is_one_file_that_presses_the_button(cli, make, tmp_path):
    assert cli("export", "legged-press-learned", "--out", tmp_path / "policy.onnx")[0] == 0
    assert [each.name for each in tmp_path.iterdir()] == ["policy.onnx"]
    agent, session = (
        maniploco_agents.load("legged-press-learned"),
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
    )
    envs = make(PRESS, 1, engine="mujoco", **agent.env_kwargs)
    observation, is_done = envs.reset(seed=0)[0], False
    while not is_done:
        outputs = session.run(None, {each.name: observation[each.name] for each in session.get_inputs()})
        action = dict(zip(envs.single_action_space, outputs, strict=True))
        for key, expected in agent.predict(observation)[0].items():
            np.testing.assert_allclose(action[key], expected, atol=1e-3)
        observation, _, terminated, truncated, info = envs.step(action)
        is_done = (terminated | truncated)[0]
    assert info["is_success"][0]
