"""Describes a robot as the tasks understand it, and tests whether it stands. `maniploco check-robot` prints both."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from .math import geometry as g
from .physics.engines import create_engine
from .physics.state import Buffers
from .rendering.display import Display
from .rendering.viewpoint import FrameSettings
from .robots.legged import FOOT_COUNT
from .robots.model import Robot
from .tasks.legged import terrain_events
from .tasks.legged.ranges import resolve_commands, resolve_dynamics
from .tasks.wholebody.task import WholeBodyOptions, WholeBodyTracking

STAND_SECONDS = 3
SETTLED_SECONDS = 1  # the last part of the test, in which the robot must be still
MIN_RELATIVE_HEIGHT = 0.75
MAX_TILT = 0.25  # rad
MAX_JOINT_SPEED = 1.0  # rad/s
JOINT_COLUMNS = ("default", "lower", "upper", "effort", "speed", "kp", "kd", "damping", "friction", "armature")


class StandResult(NamedTuple):
    """The robot's state after it has held its default pose on flat ground, with no payload."""

    height: float
    tilt: float
    joint_speed: float
    """The highest once it has settled, in rad/s."""
    torque_fraction: float
    """The highest of any joint's torque limit."""
    problem: str | None
    """None if it stands."""
    buffers: Buffers


def build_task(robot: Any) -> WholeBodyTracking:
    """Return the tracking task for one `robot`, a registered name or a RobotConfig, with no engine."""
    task = WholeBodyTracking(WholeBodyOptions(robot=robot, controller="none"), 1)
    task.markers = ()  # no episode runs, so there is no goal to draw
    return task


def describe_robot(task: WholeBodyTracking) -> dict[str, str]:
    """Return lines of text by label."""
    quadruped, arm = task.quadruped, task.quadruped.arm
    commands, dynamics = resolve_commands("train", quadruped), resolve_dynamics("train", quadruped)
    fingers = [link.joint.name for link in (arm.gripper.fingers if arm.gripper else ()) if link.joint]
    lines = {
        "mass": f"{task.scene.robot.total_mass:.3f} kg",
        "trunk": quadruped.trunk.name,
        "feet": f"{', '.join(leg[-1].name for leg in quadruped.legs)}; radius {quadruped.foot_radius:.3f} m",
        "height": f"{quadruped.standing_height:.3f} m standing; fallen below {quadruped.fallen_height:.3f} m",
        "gait": f"{quadruped.gait_frequency:.2f} Hz, with a swing height of {quadruped.swing_height:.3f} m",
        "payload": f"{_format_range(dynamics['payload'])} kg",
        "symmetry": "left-right, used in training" if task.mirrors else "none",
        "held joints": ", ".join(name for name in quadruped.held_joints if name not in fingers) or "none",
        "arm": "none",
    }
    if arm.links:
        lines |= {
            "arm": f"{len(arm.links)} joints, to {arm.links[-1].name}",
            "reach": f"{arm.length:.3f} m from the shoulder",
            "goals": f"{_format_range(commands['l'])} m from a point {quadruped.goal_height:.3f} m above the ground",
            "hand payload": f"{_format_range(dynamics['hand_payload'])} kg",
            "gripper": ", ".join(fingers) or "none",
        }
    return lines


def format_joint_table(robot: Robot) -> str:
    """Return one line for each controlled joint, in the order of actions and observations. Units are SI."""
    width = max(map(len, robot.joint_names))
    rows = [f"{'joint':{width}}" + "".join(f"{name:>10}" for name in JOINT_COLUMNS)]
    rows += [
        f"{joint.name:{width}}" + "".join(f"{getattr(joint, name):10.4g}" for name in JOINT_COLUMNS)
        for joint in robot.joints
    ]
    return "\n".join(rows)


def render_picture(task: WholeBodyTracking, buffers: Buffers, width: int, height: int) -> np.ndarray:
    """Return an RGB frame of the robot in the state of `buffers`, or in its start pose if that has diverged."""
    if not np.isfinite(buffers.state["base_pos"]).all():
        for name in ("base_pos", "base_quat", "joint_pos"):
            buffers.state[name] = buffers.setup[name]
    with closing(Display(task, buffers, None, FrameSettings(task, width, height, "default", None))) as display:
        return display.render_frame(0)


def _format_range(value: Any) -> str:
    return " to ".join(f"{each:.3g}" for each in np.atleast_1d(value))


def simulate_standing(task: WholeBodyTracking, engine: str) -> StandResult:
    """Set the robot on the ground in its default pose, and hold that pose with its PD motors."""
    quadruped, robot, rate = task.quadruped, task.scene.robot, task.scene.control_rate
    with closing(create_engine(engine, task.scene, 1, 1)) as physics:
        buffers = physics.buffers
        lowest_foot = task.robot_params["stance"][0, :, 2].min()
        buffers.setup["base_pos"] = (0.0, 0.0, quadruped.foot_radius - lowest_foot + terrain_events.START_CLEARANCE)
        buffers.setup["base_quat"] = g.IDENTITY
        buffers.setup["joint_pos"] = buffers.drive["target"] = robot.default_joint_pos
        task.write_link_inertias(buffers, task.all_env_ids)  # its payloads are 0
        physics.reset(task.all_env_ids)
        speeds = []
        for _ in range(STAND_SECONDS * rate):
            physics.step()
            speeds.append(np.abs(buffers.state["joint_vel"][0]))
    state, settled_speeds = buffers.state[0], np.max(speeds[-SETTLED_SECONDS * rate :], axis=0)
    height = float(state["base_pos"][2])
    tilt = math.acos(g.clamp(g.rotate(g.quat(state["base_quat"]), (0.0, 0.0, 1.0))[2], -1.0, 1.0))
    fractions = np.abs(state["joint_torque"]) / robot.joint_effort_limits
    saturated = [name for name, fraction in zip(robot.joint_names, fractions, strict=True) if fraction > 0.99]
    hint = f"; {saturated} are at their torque limits" if saturated else ""
    problems = {
        "the simulation diverged": not np.isfinite(state["base_pos"]).all(),
        f"it tips over{hint}": tilt > MAX_TILT,
        f"it collapses{hint}": height < MIN_RELATIVE_HEIGHT * quadruped.standing_height,
        "a link other than a foot touches the ground, or the arm touches the trunk": state["contact_force"][FOOT_COUNT],
        f"the joint {robot.joint_names[settled_speeds.argmax()]!r} oscillates": settled_speeds.max() > MAX_JOINT_SPEED,
    }
    problem = next((text for text, applies in problems.items() if applies), None)
    return StandResult(height, tilt, float(settled_speeds.max()), float(fractions.max()), problem, buffers)
