"""Scores a legged policy on every setting in docs/results.md, and on what matters for hardware."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium.vector import VectorEnv

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.comparison.paper_measures import BEYOND_REACH, compute_workspace_volume
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.results import load_rows, save_results
from maniploco_envs.math import geometry as g
from maniploco_envs.robots.kinematics import allocate_jacobian, compute_tip_pose
from maniploco_envs.robots.legged_params import GO1_LAYOUT
from maniploco_envs.tasks.legged.reachability import can_reach

MAIN_SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "disturbed": {"sensor_noise": 1, "action_delay": 0.02, "pushes": 0.5, "contact_faults": 1},
    "test dynamics": {"dynamics": "test"},
    "test commands": {"commands": "test"},
}
SETTINGS: dict[str, dict[str, Any]] = {
    **MAIN_SETTINGS,
    "rough": {"terrain": "rough"},
    "standing": {"commands": {"stand": 1, "hold": 100}},
    "mujoco": {"engine": "mujoco"},
    "all collisions": {"collisions": "all"},
    "workspace": BEYOND_REACH,
    "workspace, still stance": BEYOND_REACH,
}
PERCENTILE_SIGNALS = (
    "ee_position_error",
    "ee_orientation_error",
    "vx_error",
    "yaw_rate_error",
    "lateral_speed",
    "foot_slip",
    "power",
)
REACH_CHECK_PERIOD = 25
EPISODES = dict.fromkeys(SETTINGS, 96) | dict.fromkeys(MAIN_SETTINGS, 400) | {"default": 1000}
UNTRAINED_EPISODES = 32


class Recorder:
    """Records the signals of every step, for statistics other than the mean."""

    def __init__(self) -> None:
        self.columns: defaultdict[str, list[Any]] = defaultdict(list)
        self._anchors: dict[int, g.Vec] = {}

    def __call__(self, env: VectorEnv, observation: Any, counted: np.ndarray) -> None:
        batch, steps = env.batch, env.episode_steps  # type: ignore[attr-defined]
        task, self.robot_params = batch.task, batch.task.robot_params[0]
        for name in (
            *PERCENTILE_SIGNALS,
            "joint_vel",
            "joint_torque",
            "arm_action_change",
            "leg_action_change",
            "hand_pos",
        ):
            self.columns[name].append(task.signal_buffer[name][counted].astype(np.float32))
        path, command = task.env_states["path"], task.env_states["command"]
        for env_index in np.flatnonzero(counted & (steps % REACH_CHECK_PERIOD == 0)):
            if not can_reach(
                self.robot_params, g.vec(command["goal_pos"][env_index]), g.quat(command["goal_quat"][env_index])
            ):
                self.columns["needs_legs"].append([task.signal_buffer["ee_position_error"][env_index]])
        # A held goal is fixed in the world frame on arrival. The policy does not observe the base's later drift.
        for env_index in np.flatnonzero(counted & (path["hold"] > 10)):
            state = batch.buffers.state[env_index]
            if path["elapsed"][env_index] < path["duration"][env_index]:
                self._anchors[env_index] = task.get_marker_poses(batch.buffers, env_index)[0][0]
            else:
                hand = compute_tip_pose(self.robot_params["arm"], state["joint_pos"], allocate_jacobian())[0]
                hand = g.add(g.vec(state["base_pos"]), g.rotate(g.quat(state["base_quat"]), hand))
                self.columns["world_error"].append([g.norm(g.sub(hand, self._anchors[env_index]))])
                self.columns["feet_down"].append([(state["contact_force"][:4] > 0).all()])

    def summarize(self, setting: str) -> dict[str, Any]:
        data = {name: np.concatenate(parts).astype(float) for name, parts in self.columns.items()}
        torque = np.abs(data["joint_torque"])
        result = {
            f"{name}_p95": np.percentile(data[name], 95)
            for name in (*PERCENTILE_SIGNALS, "world_error")
            if name in data
        }
        result |= {name: data[name].mean() for name in ("world_error", "feet_down") if name in data}
        result |= {
            "error_on_goals_that_need_legs": np.mean(data.get("needs_legs", 0.0)),
            "worst_joint_within_speed_limit": (np.abs(data["joint_vel"]) <= self.robot_params["speed"]).mean(0).min(),
            "torque_limit": self.robot_params["effort"],
            "torque_rms": np.sqrt(np.square(torque).mean(0)),
            "torque_p99": np.percentile(torque, 99, axis=0),
            "torque_at_limit": (torque >= 0.99 * self.robot_params["effort"]).mean(0),
            "arm_action_change_rms": np.sqrt(data["arm_action_change"].mean() / GO1_LAYOUT.arm_joint_count),
            "leg_action_change_rms": np.sqrt(
                data["leg_action_change"].mean() / (len(self.robot_params["speed"]) - GO1_LAYOUT.arm_joint_count)
            ),
        }
        if setting.startswith("workspace"):
            result["workspace_m3"] = compute_workspace_volume(data["hand_pos"])
        return {name: np.round(value, 5).tolist() for name, value in result.items()}


class StillStance:
    """A baseline whose arm follows its hint, and whose legs hold the default stance."""

    def __init__(self, agent: maniploco_agents.Agent) -> None:
        self.config, self.env_kwargs = agent.config, agent.env_kwargs | {"controller": "observe"}

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[dict[str, np.ndarray], None]:
        return {"arm": observation["arm_hint"], "legs": 0 * observation["legs_hint"]}, None


def score_setting(agent: Any, setting: str, episode_count: int, seed: int) -> dict[str, Any]:
    recorder = Recorder()
    scores = maniploco_agents.evaluate(agent, episode_count, seed, recorder, **SETTINGS[setting])
    return scores | recorder.summarize(setting)


def main(
    policy: str = "wholebody",
    /,
    episodes: int | None = None,
    seed: int = 1_000_000,
    only: tuple[Literal[tuple(SETTINGS)], ...] = tuple(SETTINGS),
    out: Path | None = None,
) -> None:
    """Print the scores in each setting.

    Args:
        episodes: In each setting (default: 1,000 in the first, 400 in the next three, and 96 in the others).
        out: A JSON file for the results. Its entries outside `only` are kept.
    """
    agent = maniploco_agents.load(policy)
    rows = load_rows(out)
    for setting in only:
        is_baseline = setting.endswith("still stance")
        actor = StillStance(agent) if is_baseline else agent
        scores = score_setting(actor, setting, episodes or EPISODES[setting], seed)
        rows[setting] = row = {"keywords": SETTINGS[setting]} | scores
        if not (is_baseline or agent.model.policy.hints):  # with hints, the untrained policy is the controller
            untrained = build_untrained_agent(agent.config)
            row["untrained"] = score_setting(untrained, setting, episodes or UNTRAINED_EPISODES, seed)
        printed_keys = (
            "survival",
            *PERCENTILE_SIGNALS[:4],
            "bad_contact",
            "worst_joint_within_speed_limit",
            "world_error",
            "feet_down",
            "workspace_m3",
        )
        print(
            f"{setting:32}",
            *(f"{name.removesuffix('_error')} {row[name]:.4f}" for name in printed_keys if name in row),
            flush=True,
        )
        save_results(out, rows={name: rows[name] for name in SETTINGS if name in rows})


if __name__ == "__main__":
    sys.exit(run_script(main))
