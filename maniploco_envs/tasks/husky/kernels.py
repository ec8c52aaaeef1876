"""The compiled reset and step loops, which process one environment at a time."""

import math

import numpy as np

from ...math import geometry as g
from ...math.compiled import Records, compiled
from .actions import apply_action, reset_onboard_state
from .events import OBJECT, sample_layout
from .observations import read_sensors, write_observation
from .options import EPISODE_STEPS
from .params import ONBOARD_STATE, SENSORS
from .signals import compute_signals
from .terminations import get_desk_height, update_outcome

ENV_STATE = np.dtype(
    [
        ("sensors", SENSORS),
        ("onboard", ONBOARD_STATE),
        ("action", "f8", 5),
        ("steps", "i8"),
        ("held_samples", "i8"),
    ]
)


@compiled
def sample_resets(
    setups: Records, rng_states: np.ndarray, robot_params: Records, choices: Records, env_ids: np.ndarray
) -> None:
    for env_index in env_ids:
        sample_layout(setups[env_index], robot_params[0], choices[0], rng_states[env_index])


@compiled
def initialize_episodes(
    env_states: Records,
    observations: Records,
    signal_buffer: Records,
    states: Records,
    setups: Records,
    robot_params: Records,
    choices: Records,
    time_limit: float,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        env, out, signals, setup = (
            env_states[env_index],
            observations[env_index],
            signal_buffer[env_index],
            setups[env_index],
        )
        env.steps = env.held_samples = 0
        signals.steps_left = _count_steps_left(0, time_limit)
        g.fill(env.action, 0.0)
        object_index = setup.prop_variant[OBJECT]
        g.copy_into(out.object_size, g.scale(g.vec(choices[0].half_size[object_index]), 2.0))
        signals.object_half_height = choices[0].half_size[object_index, 2]
        out.object_mass[0], out.desk_height[0] = choices[0].mass[object_index], get_desk_height(setup)
        read_sensors(env.sensors, out, states[env_index])
        reset_onboard_state(env.onboard, env.sensors, robot_params[0])
        write_observation(out, env.onboard, env.sensors, robot_params[0])
        compute_signals(signals, env, states[env_index], setup, robot_params[0])
        update_outcome(signals, env, states[env_index], setup)


@compiled
def apply_actions(
    env_states: Records,
    signal_buffer: Records,
    drives: Records,
    actions: np.ndarray,
    robot_params: Records,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        env, signals, action = env_states[env_index], signal_buffer[env_index], actions[env_index]
        signals.arm_effort, signals.base_effort = g.norm(g.vec(action)) ** 2, action[3] ** 2 + action[4] ** 2
        signals.arm_action_change = g.norm(g.sub(g.vec(action), g.vec(env.action))) ** 2
        signals.base_action_change = (action[3] - env.action[3]) ** 2 + (action[4] - env.action[4]) ** 2
        g.copy_into(env.action, action[:5])
        apply_action(drives[env_index].target, env.onboard, env.sensors, action, robot_params[0])


@compiled
def update_states(
    env_states: Records,
    observations: Records,
    signal_buffer: Records,
    states: Records,
    setups: Records,
    robot_params: Records,
    time_limit: float,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        env, signals = env_states[env_index], signal_buffer[env_index]
        env.steps += 1
        signals.steps_left = _count_steps_left(env.steps, time_limit)
        read_sensors(env.sensors, observations[env_index], states[env_index])
        write_observation(observations[env_index], env.onboard, env.sensors, robot_params[0])
        compute_signals(signals, env, states[env_index], setups[env_index], robot_params[0])
        update_outcome(signals, env, states[env_index], setups[env_index])


@compiled
def _count_steps_left(steps: int, time_limit: float) -> float:
    return EPISODE_STEPS if math.isinf(time_limit) else max(time_limit - steps, 0.0)
