"""The declared mirror symmetry holds in the simulator, and UnifiedPPO's networks preserve it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import GO1, HUSKY, LEGGED_V1, actions
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor

import maniploco_envs
from maniploco_agents import UnifiedPPO, make_vec_env
from maniploco_envs.robots.catalog import ROBOTS
from maniploco_envs.robots.go1 import GO1_WIDOWX
from maniploco_envs.robots.symmetry import find_joint_mirror
from maniploco_envs.robots.widowx import widowx

SETTINGS = {"n_steps": 8, "n_minibatches": 2, "bfloat16": False, "seed": 0, "optimizer": "muon"}
JOINT_INDICES = [0, 1, 2, 3, 4, 5, 9, 10, 11, 6, 7, 8, 15, 16, 17, 12, 13, 14]
JOINT_SIGNS = np.array([-1, 1, 1, -1, 1, -1, *[-1, 1, 1] * 4])


def apply_mirror(mirror, values):
    return (values[..., mirror.indices] * mirror.signs).astype(values.dtype)


def symmetrize(inertia):
    """The real links' centres of mass are millimetres off the mirror plane, which contacts amplify."""
    reflection = np.diag([1, -1, 1])
    tensor = (inertia.tensor + reflection @ inertia.tensor @ reflection) / 2
    return replace(inertia, com=inertia.com * [1, 0, 1], tensor=tensor)


def get_symmetry(env):
    return env.metadata["task_structure"].symmetry


def test_joint_mirror_is_derived_from_model():
    mirror = find_joint_mirror(GO1.robot)
    assert mirror.indices.tolist() == JOINT_INDICES and mirror.signs.tolist() == JOINT_SIGNS.tolist()


@pytest.mark.parametrize("controller", ["none", "observe"])
def test_mirrored_simulation_gives_mirrored_observations(make, monkeypatch, controller):
    """The second environment is the first one's mirror image, set up by hand, under mirrored actions."""
    arm = GO1.arm
    links = tuple(replace(link, inertia=symmetrize(link.inertia)) for link in arm.links)
    trunk = replace(GO1.trunk, inertia=symmetrize(GO1.trunk.inertia))
    legs = tuple(tuple(replace(link, inertia=symmetrize(link.inertia)) for link in leg) for leg in GO1.legs)
    arm = replace(arm, links=links, base=symmetrize(arm.base))
    monkeypatch.setitem(ROBOTS, "go1", replace(GO1, trunk=trunk, arm=arm, legs=legs))
    options = {"engine": "mujoco", "privileged": True, "dynamics": "nominal", "controller": controller}
    envs = make(LEGGED_V1, 2, commands={"stand": 0}, **options)
    batch, symmetry = envs.unwrapped.batch, get_symmetry(envs)
    task, setup, sample_reset, flip = batch.task, batch.buffers.setup, batch.task.sample_reset, np.array([1, -1, 1, -1])

    def sample_mirrored_reset(buffers, env_ids):
        sample_reset(buffers, env_ids)
        setup["joint_pos"][1] = setup["joint_pos"][0, JOINT_INDICES] * JOINT_SIGNS
        setup["base_quat"][1] = setup["base_quat"][0] * flip

    task.sample_reset = sample_mirrored_reset
    envs.reset(seed=[5, 5])
    path, command = task.env_states["path"], task.env_states["command"]
    path[1], command["vx"][1], command["yaw_rate"][1] = path[0], command["vx"][0], -command["yaw_rate"][0]
    for end in ("start", "end"):
        path[end][1, 2] *= -1
        path[f"{end}_quat"][1] *= flip
    task.env_states["onboard"]["gait_clock"]["phase"][1] += 0.5
    for action in actions(envs.single_action_space, 12):
        packed = 0.2 * np.concatenate([action["arm"], action["legs"]])
        packed = np.stack([packed, apply_mirror(symmetry.action, packed)])
        observation, reward, *_ = envs.step({"arm": packed[:, :6], "legs": packed[:, 6:]})
    assert reward[0] == pytest.approx(reward[1], abs=0.01)
    for key, (original, mirrored) in observation.items():
        np.testing.assert_allclose(apply_mirror(symmetry.observation[key], original), mirrored, atol=0.03)


def test_symmetry_is_none_for_asymmetric_configurations(make, monkeypatch):
    monkeypatch.setitem(ROBOTS, "side-arm", replace(GO1_WIDOWX, arm=widowx("trunk", (0.03, 0.03, 0.057))))
    maniploco_envs.register_reward_term("wholebody", "left", "manipulation", lambda s: s.hand_pos[:, 1])
    assert get_symmetry(make(LEGGED_V1)) and not get_symmetry(make(HUSKY))
    for options in ({"robot": "side-arm"}, {"gains": {"leg_kp": [40] + [50] * 11}}, {"reward_weights": {"left": 1}}):
        assert get_symmetry(make(LEGGED_V1, **options)) is None


def compute_asymmetry(model, env):
    """Return the largest violation of symmetry by the action or a value."""
    symmetry, policy, outputs = get_symmetry(env), model.policy, []
    observation = env.reset()
    mirrored = {key: apply_mirror(symmetry.observation[key], values) for key, values in observation.items()}
    with torch.no_grad():
        for tensors in map(model._to_tensors, (observation, mirrored)):
            values = policy.scaled_values(policy.normalized(policy.raw_inputs(tensors)))
            outputs.append(((policy._predict(tensors, True) / policy.output_gain).numpy(), values.numpy()))
    (action, values), (mirrored_action, mirrored_values) = outputs
    errors = (apply_mirror(symmetry.action, action) - mirrored_action, values - mirrored_values)
    return max(np.abs(error).max() for error in errors)


@pytest.mark.parametrize("adaptation", ["roa", "expert", "off"])
def test_trained_policy_is_equivariant_after_resuming(adaptation, tmp_path):
    env = make_vec_env(LEGGED_V1, 4, engine="mujoco", privileged=True)
    settings = SETTINGS | {"adaptation": adaptation, "policy_kwargs": {"head_layers": [7]}}
    UnifiedPPO("MlpPolicy", VecMonitor(env), **settings).learn(64).save(tmp_path / "model")
    assert compute_asymmetry(UnifiedPPO.load(tmp_path / "model", env).learn(64), env) < 1e-4
    assert compute_asymmetry(UnifiedPPO("MlpPolicy", env, symmetry=False, **settings).learn(64), env) > 1e-2


def test_asymmetric_network_is_not_projected(tmp_path):
    env = make_vec_env(LEGGED_V1, 4, engine="mujoco", privileged=True)
    UnifiedPPO("MlpPolicy", VecFrameStack(env, 1), **SETTINGS).learn(32).save(tmp_path / "model")
    model = UnifiedPPO.load(tmp_path / "model", env).learn(32)
    assert compute_asymmetry(model, env) > 1e-2 and not model.policy.skip.any()
