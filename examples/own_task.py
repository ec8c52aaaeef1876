"""A task from nothing: a cart on a rail balances a pole. Train it with:

maniploco train cartpole --imports own_task --algo ppo --engine mujoco --steps 200000
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import maniploco_envs
from maniploco_envs.core.fields import ActionGroup, Field, Signal
from maniploco_envs.core.rewards import MANIPULATION, RewardTerm
from maniploco_envs.core.task import Task
from maniploco_envs.math import random
from maniploco_envs.physics.scene import GROUND, Contact, Scene
from maniploco_envs.physics.state import Buffers
from maniploco_envs.robots.model import Inertia, Joint, Link, Robot, Shape, X, Y, box

RAIL_HALF_LENGTH = 1.0  # m
MAX_TARGET_ERROR = 0.2  # m, for an action of 1


def build_link(name: str, mass: float, shape: Shape, **keywords: object) -> Link:
    return Link(name, Inertia.solid(mass, shape), colliders=(shape,), visuals=(shape,), **keywords)


SLIDE = Joint("slide", X, 40.0, 5.0, -RAIL_HALF_LENGTH, RAIL_HALF_LENGTH, kp=100.0, kd=1.0, is_prismatic=True)
HINGE = Joint("hinge", Y, 1e-6, 20.0, kp=1e-6)  # passive: its motor has no strength
ROBOT = Robot(
    (
        build_link("rail", 100.0, box((2.4, 0.4, 0.1))),
        build_link("cart", 1.0, box((0.2, 0.1, 0.1)), parent="rail", pos=(0.0, 0.0, 0.12), joint=SLIDE),
        build_link("pole", 0.1, box((0.03, 0.03, 1.0), (0.0, 0.0, 0.5)), parent="cart", joint=HINGE),
    )
)


@dataclass(frozen=True)
class CartPoleOptions:
    max_start_angle: float = 0.1


class CartPole(Task):
    Options = CartPoleOptions
    updatable_options = ("max_start_angle",)
    groups: ClassVar = {
        "state": (
            Field("joint_pos", 2, "m, rad", "", 4, "of the cart and the pole"),
            Field("joint_vel", 2, "m/s, rad/s", "", 20, ""),
        )
    }
    action_groups = (ActionGroup("cart", 1, "the offset of the cart's position target"),)
    metrics = ("pole_angle",)
    reward_terms: ClassVar = {"upright": RewardTerm(MANIPULATION, 1.0, lambda s: np.cos(s.pole_angle))}
    termination_terms: ClassVar = {"fall": lambda s: np.abs(s.pole_angle) > 0.5}

    def __init__(self, options: CartPoleOptions, num_envs: int) -> None:
        super().__init__(options, num_envs)
        self.scene = Scene(ROBOT, (Contact(None, ("rail",), (GROUND,)),), control_rate=50, physics_rate=200)
        self.observations = self.allocate_observations("state")
        self.allocate_signals([Signal("pole_angle", "rad", "from the vertical")])

    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        for env_index in env_ids:
            setup = buffers.setup[env_index]
            setup["base_pos"], setup["base_quat"] = (0, 0, 0.05), (1, 0, 0, 0)
            setup["joint_pos"] = 0, random.sample_symmetric(self.rng_states[env_index], self.options.max_start_angle)

    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        self.update_state(buffers)

    def apply_action(self, buffers: Buffers, actions: np.ndarray) -> None:
        buffers.drive["target"][:, 0] = buffers.state["joint_pos"][:, 0] + MAX_TARGET_ERROR * actions[:, 0]

    def update_state(self, buffers: Buffers) -> None:
        self.observations["joint_pos"] = buffers.state["joint_pos"]
        self.observations["joint_vel"] = buffers.state["joint_vel"]
        self.signals.pole_angle[:] = buffers.state["joint_pos"][:, 1]


maniploco_envs.register_task("cartpole", "examples/CartPole-v0", CartPole, max_episode_steps=250)
