"""Helpers that several test files share."""

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from maniploco_envs.core.fields import build_record_dtype
from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.robots.catalog import get_quadruped
from maniploco_envs.tasks.husky.scripted import scripted_action

GO1 = get_quadruped("go1")
LEGGED = "maniploco/WholeBodyTracking-v0"
TERRAIN = "maniploco/WholeBodyTerrain-v0"
LEGGED_V1 = "maniploco/WholeBodyTracking-v1"
HUSKY = "maniploco/HuskyPick-v0"


def is_equal(a, b):
    return data_equivalence(a, b, exact=True)


def row(batch, env_index):
    return {key: values[env_index] for key, values in batch.items()}


def actions(space, action_count, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(action_count)]


def sample_saturated_action(space, generator):
    return {
        name: generator.integers(2, size=group_space.shape)
        if name == "gripper"
        else generator.choice([-1.0, 1.0], group_space.shape)
        for name, group_space in space.items()
    }


def compute_baseline_action(observation):
    """Return the scripted or model-based controller's action, which needs no training."""
    if "legs_hint" not in observation:
        return scripted_action(observation)
    gripper_action = {"gripper": np.ones(observation["state"].shape[:-1], int)} if "work" in observation else {}
    return {"arm": observation["arm_hint"], "legs": observation["legs_hint"]} | gripper_action


def enable_hints(task):
    """Return the keywords that `compute_baseline_action` needs."""
    return {} if task.startswith("husky") else {"controller": "observe"}


def fields(env, observation, key="state"):
    """Return `observation[key]` as a record with named fields."""
    return observation[key].view(build_record_dtype(env.unwrapped.batch.task.groups[key]))[..., 0]


def get_mujoco_env(batch, env_index=0):
    import mujoco

    model, data = batch.physics.batch.get_model(env_index), batch.physics.batch.get_data(env_index)
    mujoco.mj_forward(model, data)
    return model, data


def get_engine_pose(batch, name):
    """Return a jointed link's position and quaternion (w, x, y, z) in environment 0, as the engine computes them."""
    if batch.options.engine == "mujoco":
        body = get_mujoco_env(batch)[1].body(name)
        return body.xpos.copy(), body.xquat.copy()
    index, client = batch.task.scene.robot.link_index[name] - 1, batch.physics.clients[0]
    pos, quat = pb.getLinkState(0, index, computeForwardKinematics=True, physicsClientId=client)[4:6]
    return np.array(pos), np.roll(quat, 1)


class DuckTyped:
    """Has SB3's constructor and methods, and none of its code. It stores its last action."""

    def __init__(self, policy, env, seed=None):
        self.env, self.action = env, None

    def learn(self, total_timesteps):
        self.env.reset()
        while True:
            self.action = self.env.action_space.sample()
            self.env.step(np.tile(self.action, (self.env.num_envs, 1)))

    def predict(self, observation, deterministic=False):
        return np.tile(self.action, (len(observation), 1)), None

    def save(self, path):
        np.save(path, self.action)

    @classmethod
    def load(cls, path, env=None):
        model = cls("MlpPolicy", env)
        model.action = np.load(f"{path}.npy")
        return model


def assert_usage_error(result, message):
    status, out, error = result
    assert status != 0 and out == "" and error.count("\n") == 1 and message in error, error
    return True
