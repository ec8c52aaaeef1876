"""Reads commands from the keyboard, in the window of a `Commanded` environment."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from ..math import geometry as g
from ..physics.pybullet.client import pb
from ..robots.legged_params import DT
from .wrappers import Commanded

HELP = (
    "arrows: walk and turn",
    "W S: hand out, in",
    "R F: hand up, down",
    "A D: hand left, right",
    "I K, J L, U O: pitch, yaw, roll",
    "space: gripper",
    "Q: quit",
)
OPTIONAL_HELP = {"vy": "Z X: step left, right", "height": "T G: trunk up, down", "pitch": "Y H: nose up, down"}
WORLD_GOAL_HELP = ("arrows: move the goal", "R F: goal up, down")
# The pair of keys for each of l, p, y, roll, pitch and yaw, and its rate in m/s or rad/s.
HAND_KEYS = (("ws", 0.25), ("rf", 0.6), ("ad", 0.8), ("ou", 1.0), ("ki", 1.0), ("jl", 1.0))
HAND_ANGLE_LIMITS = (-1.2, 1.2)  # rad
FORWARD_SPEED = 0.5  # m/s
BACKWARD_SPEED = 0.25  # m/s
YAW_RATE = 0.8  # rad/s
SIDEWAYS_SPEED = 0.3  # m/s
POSTURE_KEYS = {"height": ("tg", 0.1), "pitch": ("hy", 0.4)}
TARGET_SPEED = 0.5  # m/s


def _show_help(client: int, lines: Iterable[str]) -> None:
    """Show `lines` as button labels in the side panel, because PyBullet's other text moves with the scene."""
    disabled_features = (
        "KEYBOARD_SHORTCUTS",
        "RGB_BUFFER_PREVIEW",
        "DEPTH_BUFFER_PREVIEW",
        "SEGMENTATION_MARK_PREVIEW",
    )
    for feature in (*disabled_features, "GUI"):
        pb.configureDebugVisualizer(getattr(pb, f"COV_ENABLE_{feature}"), feature == "GUI", physicsClientId=client)
    for line in lines:
        pb.addUserDebugParameter(f" {line}", 1, 0, 0, physicsClientId=client)  # Mesa clips the first letter


def _read_axis(keys: str | tuple[int, int], pressed: Container[int]) -> int:
    """Return 1 while the first of two `keys` is pressed, and -1 while the second is."""
    first, second = map(ord, keys) if isinstance(keys, str) else keys
    return (first in pressed) - (second in pressed)


class KeyMapper:
    """Integrates pressed keys into the commands of `env`, which has just been reset."""

    def __init__(self, env: Commanded) -> None:
        self._env = env
        policy_runner, request = env.policy_runner, env.policy_runner.requests[0]
        _, elevation, azimuth = lpy = g.to_spherical(g.vec(request["position"]))
        self._hand = np.array([*lpy, *(request["rpy"] - (0.0, -elevation, azimuth))])
        self._hand_limits = np.transpose([*policy_runner.workspace, *[HAND_ANGLE_LIMITS] * 3])
        self._posture = {name: float(request[name]) for name in POSTURE_KEYS if name in policy_runner.base_limits}
        optional_lines = (line for name, line in OPTIONAL_HELP.items() if name in policy_runner.base_limits)
        self.help_lines = (
            *(WORLD_GOAL_HELP if policy_runner.has_world_goal else HELP[:-2]),
            *optional_lines,
            *HELP[-2:],
        )

    def compute_command(self, pressed: Container[int], is_gripper_closed: bool) -> dict[str, Any]:
        """Return one step's command, with the keys that the environment takes."""
        forward = _read_axis((pb.B3G_UP_ARROW, pb.B3G_DOWN_ARROW), pressed)
        leftward = _read_axis((pb.B3G_LEFT_ARROW, pb.B3G_RIGHT_ARROW), pressed)
        for name, value in self._posture.items():
            keys, rate = POSTURE_KEYS[name]
            self._posture[name] = g.clamp(
                value + DT * rate * _read_axis(keys, pressed), *self._env.policy_runner.base_limits[name]
            )
        command: dict[str, Any] = self._posture | {"gripper": is_gripper_closed}
        if self._env.policy_runner.has_world_goal:
            direction = np.array([forward, leftward, _read_axis("rf", pressed)])
            return command | {
                "position": self._env.fixed_targets["position"] + DT * TARGET_SPEED * direction,
                "rpy": None,
            }
        rates = np.array([rate * _read_axis(keys, pressed) for keys, rate in HAND_KEYS])
        self._hand = hand = (self._hand + DT * rates).clip(*self._hand_limits)
        command |= {
            "position": g.from_spherical(g.vec(hand)),
            "rpy": hand[3:] + np.array([0.0, -hand[1], hand[2]]),
            "vx": forward * (FORWARD_SPEED if forward > 0 else BACKWARD_SPEED),
            "vy": SIDEWAYS_SPEED * _read_axis("zx", pressed),
            "yaw_rate": YAW_RATE * leftward,
        }
        return {name: command[name] for name in command.keys() & self._env.action_space.keys()}  # type: ignore[attr-defined]


def read_keyboard_commands(env: Commanded) -> Iterator[dict[str, Any]]:
    """Yield one command per step after the reset, until Q is pressed or the window is closed."""
    display, mapper = env.unwrapped.display, KeyMapper(env)  # type: ignore[attr-defined]
    _show_help(client := display.renderer.client, mapper.help_lines)
    events: dict[int, int] = {}
    last_poll_time, is_closed = None, True
    while pb.isConnected(client):
        if last_poll_time != display.last_frame_time:  # a poll blocks on the window, so poll once per frame
            last_poll_time, events = display.last_frame_time, pb.getKeyboardEvents(client)
            is_closed ^= bool(events.get(ord(" "), 0) & pb.KEY_WAS_RELEASED)  # a short press reports only this
        if ord("q") in events:
            return
        yield mapper.compute_command(events, is_closed)
