"""The base class of the legged jobs: the legged task with a gripper, and props to manipulate."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...core.fields import Field, as_matrix
from ...core.task import View
from ...math import random
from ...physics.scene import Contact, Prop, Scene
from ...physics.state import Buffers
from ...robots.legged_params import DT
from ..legged import command_filter
from ..legged.rewards import scale_reward_terms
from ..legged.task import LeggedTask
from . import signals
from .actions import GRIPPER_ACTION, apply_gripper_actions
from .commands import compute_approach_commands, follow_requests
from .observations import FIXED_FIELDS, WORK, write_work_observations
from .rewards import FLOOR, SHAPED
from .scene import add_props_to_scene
from .site import Site
from .terminations import TERMINATIONS, latch_outcome

POINT_BOUND = 50  # m
MAX_UPRIGHT_HALF_SINE_SQUARED = 0.0076  # a tilt of 10°
MAX_RESTING_SPEED = 0.02  # m/s


def seeing(**points: str) -> dict[str, Sequence[Field]]:
    """Return a job's `groups`. Each keyword names an observed point and describes it; the first must be `target`."""
    fields = (Field(name, 3, "m", "goal", POINT_BOUND, meaning) for name, meaning in points.items())
    return {**LeggedTask.groups, WORK: (*FIXED_FIELDS, *fields)}


class Job(LeggedTask):
    """A subclass declares its props and points, lays out one episode in `lay_out`, and scores steps in `judge`.

    Attributes:
        points: (num_envs, 3) by name: each observed point in the world. `lay_out` and `judge` keep them current.
        site_heights: (num_envs,), the height of each episode's `Site` in the world; 0 on flat ground.
        hand: (num_envs, 3), the hand's position in the world.
    """

    metrics = (
        *("is_success", "progress"),
        *("lateral_speed", "base_angular_acceleration", "power", "foot_slip", "bad_contact"),
    )
    view = View(distance=2.1, azimuth=70, elevation=20, look_at=(0.35, 0.0, 0.4))
    reward_terms = SHAPED
    reward_floor = FLOOR
    termination_terms = TERMINATIONS

    localizes_by_camera = False
    """Whether `update_cameras` calls `observe_points`, in place of the true points."""
    props: tuple[Prop, ...]
    contacts: tuple[Contact, ...] = ()
    """The contacts whose force `force` reads; see `add_props_to_scene`."""
    focus: ClassVar[str] = "target"
    """The point that the hand has to reach."""
    standoff: ClassVar[float] = 0.48
    """The target's ideal distance ahead of the arm's base, in metres."""
    clearance: ClassVar[float] = 0.0
    """How far short of `focus` the observed hand goal stops, so that command tracking alone cannot succeed."""

    def __init__(self, options: Any, num_envs: int) -> None:
        quadruped = options.quadruped
        if quadruped.arm.gripper is None:
            raise ValueError(
                f"the jobs need a gripper of one or two single-joint fingers, and the robot {options.robot!r} has none"
            )
        self._gripper = quadruped.arm.gripper
        super().__init__(options, num_envs, quadruped.without_fingers())
        arm, legs = self.action_groups
        self.action_groups, self._gripper_column = (arm, GRIPPER_ACTION, legs), arm.width
        self.reward_terms = scale_reward_terms(self.reward_terms, quadruped)
        fingers = self.scene.robot.self_locking_joints
        self.finger_ids = self.scene.robot.find_joints([finger.name for finger in fingers])
        self._finger_limits = fingers[0].lower, fingers[0].upper
        self._job_signals = self.allocate_signals(signals.SIGNALS)
        self._work_observations = as_matrix(self.allocate_observations(WORK))

        names = [field.name for field in self.groups[WORK][len(FIXED_FIELDS) :]]
        self._world_points, self._goal_points = np.zeros((2, num_envs, len(names), 4))  # positions and headings
        self.points = {name: self._world_points[:, index, :3] for index, name in enumerate(names)}
        self.hand = self.signals.ee_pos
        self._focus_index = names.index(self.focus)
        self._requests = np.zeros(num_envs, command_filter.REQUEST)
        self._is_clamped = np.zeros(num_envs, bool)
        self._hold_seconds = np.zeros(num_envs)
        self.site_heights = np.zeros(num_envs)
        self._prop_poses, self._previous_prop_poses = np.zeros((2, num_envs, len(self.props), 7))
        self._contact_forces = np.zeros((num_envs, len(self.scene.contact_names)))

    def extend_scene(self, scene: Scene) -> Scene:
        return add_props_to_scene(scene, self.quadruped.arm, self.props, self.contacts)

    @abstractmethod
    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        """Place the props of one new episode."""

    @abstractmethod
    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        """Update `points`, and return each environment's progress (0 to 1), success and failure.

        It is also called after a reset of some environments, when `stepped` is false and no time has passed.
        If it is written as a term is, so that it works on tensors too, set `runs_on_device` in its class.
        """

    def pose(self, prop: str) -> np.ndarray:
        """Return a prop's position and quaternion in the world, (num_envs, 7)."""
        return self._prop_poses[:, self.scene.prop_index[prop]]

    def force(self, contact: str) -> np.ndarray:
        """Return the force of one of `contacts` in newtons, (num_envs,)."""
        return self._contact_forces[:, self.scene.contact_names.index(contact)]

    def compute_clearance(self, points: np.ndarray) -> np.ndarray:
        """Return the height of `points` (num_envs, 3) over the ground under them."""
        if self.scene.terrain.is_flat:
            return points[:, 2]
        clearances, heights = np.empty_like(points[:, 2]), self.constants.heights
        self.launcher.launch(signals.compute_clearances, clearances, points, self.env_states, heights, self.all_env_ids)
        return clearances

    def is_upright(self, prop: str) -> np.ndarray:
        x, y = self.pose(prop)[:, 4:6].T
        return x * x + y * y < MAX_UPRIGHT_HALF_SINE_SQUARED

    def get_velocity(self, prop: str) -> np.ndarray:
        """Return a prop's mean velocity in the world over the last step, (num_envs, 3)."""
        return (self.pose(prop)[:, :3] - self._previous_prop_poses[:, self.scene.prop_index[prop], :3]) / DT

    def is_at_rest(self, prop: str) -> np.ndarray:
        return np.max(np.abs(self.get_velocity(prop)), axis=1) < MAX_RESTING_SPEED

    def update_hold_timer(self, condition: np.ndarray, seconds: float, stepped: bool) -> np.ndarray:
        """Return where `condition` has held for `seconds`. There is one timer, so call it once in `judge`."""
        if stepped:
            self._hold_seconds[:] = (self._hold_seconds + DT) * condition
        return self._hold_seconds > seconds - DT / 2

    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        super().sample_reset(buffers, env_ids)
        setup = buffers.setup
        setup["joint_pos"][env_ids[:, None], self.finger_ids] = self._finger_limits[1]
        for env_index in env_ids.tolist():
            generator = np.random.default_rng(random.next_bits(self.rng_states[env_index]))
            site = Site(env_index, setup[env_index], self.scene, self.quadruped.arm, self.points, generator)
            self.lay_out(site, generator)
            self._world_points[env_index, :, 3] = site.heading
            self.site_heights[env_index] = site.origin[2]
        buffers.drive["target"][env_ids] = setup["joint_pos"][env_ids]
        buffers.drive["upper_limit"][env_ids] = self._finger_limits[1]

    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        super().initialize_episode(buffers, env_ids)
        arrays = self.env_states, as_matrix(self._job_signals, np.float64), self._hold_seconds
        self.launcher.launch(signals.begin_jobs, *arrays, self._previous_prop_poses, buffers.state, env_ids)
        self._update_job(buffers, env_ids, stepped=False)

    def apply_action(self, buffers: Buffers, actions: np.ndarray) -> None:
        launch, env_ids, column = self.launcher.launch, self.all_env_ids, self._gripper_column
        self._previous_prop_poses[:] = self._prop_poses
        launch(
            follow_requests, self.env_states["command"], self._requests, self.robot_params, self._is_clamped, env_ids
        )
        super().apply_action(buffers, np.concatenate([actions[:, :column], actions[:, column + 1 :]], axis=1))
        fingers = self.finger_ids, *self._finger_limits, self._gripper.lever
        launch(apply_gripper_actions, buffers.drive, buffers.state, actions[:, column], *fingers, env_ids)

    def update_state(self, buffers: Buffers) -> None:
        super().update_state(buffers)
        self._update_job(buffers, self.all_env_ids, stepped=True)

    def observe_points(self, points: np.ndarray, env_ids: np.ndarray) -> None:
        """Observe `points` (num_envs, points, 4), which are positions and headings in the goal frame."""
        launch, sources = self.launcher.launch, (self.observation_buffer, self.env_states, self.signals.finger_gap)
        launch(write_work_observations, self._work_observations, *sources, points, env_ids)
        launch(
            compute_approach_commands, self._requests, points, self._focus_index, self.standoff, self.clearance, env_ids
        )

    def _update_job(self, buffers: Buffers, env_ids: np.ndarray, stepped: bool) -> None:
        launch, points, legged_signals = self.launcher.launch, self._goal_points, self.signal_buffer
        outputs = self._prop_poses, self._contact_forces, self._job_signals
        launch(signals.read_props, *outputs, buffers.state, self.finger_ids, self._gripper.lever, env_ids)
        self.signals.progress[:], success, failure = self.judge(stepped)
        if stepped:
            latch_outcome(self.signals, success, failure)
        launch(signals.transform_to_goal_frame, points, self._world_points, legged_signals, self.robot_params, env_ids)
        focus = self._focus_index, self.standoff
        launch(signals.compute_distances, self._job_signals, points, *focus, legged_signals, env_ids)
        if not self.localizes_by_camera:
            self.observe_points(points, env_ids)
