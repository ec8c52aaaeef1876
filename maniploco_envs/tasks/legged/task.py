"""The base class of every task of the quadruped with an arm."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ... import validation
from ...core.fields import PRIVILEGED, Field, RateAction, as_matrix, build_record_dtype
from ...core.task import Capture, Task
from ...math import geometry as g
from ...math.compiled import Records
from ...physics.scene import GROUND, Contact, Scene
from ...physics.state import Buffers
from ...robots.camera import Camera
from ...robots.legged import Quadruped
from ...robots.legged_params import CONTROL_RATE, GO1_LAYOUT, build_robot_params, get_layout, set_action_mode
from ...robots.model import Link
from . import command_filter, commands, events, kernels, observations, signals, terrain_observations
from .actions import build_action_groups
from .cameras import build_cameras
from .options import LeggedOptions
from .ranges import OPTIONAL_COMMANDS, resolve_commands
from .terminations import TERMINATIONS
from .terrain_observations import HEIGHT_SCAN, SCAN_FIELD

ROBOT_STATE_SIGNALS = ("ee_pos", "ee_quat", "foot_pos", "foot_vel", "foot_contact_force")


class Constants(NamedTuple):
    """The kernel arguments that all environments share."""

    robot_params: Records
    ranges: Records
    variants: Records
    heights: np.ndarray


class LeggedTask(Task):
    """Simulates the arm and the legs. A subclass adds rewards, and may add joints and props in `extend_scene`."""

    Options: ClassVar[type] = LeggedOptions
    updatable_options: ClassVar[tuple[str, ...]] = (
        *("dynamics", "extremes", "pushes"),
        *("sensor_noise", "action_delay", "contact_faults"),
    )
    groups: Mapping[str, Sequence[Field]] = observations.build_groups(GO1_LAYOUT) | {HEIGHT_SCAN: (SCAN_FIELD,)}
    default_history = 10
    samples_on_device = True
    termination_terms = TERMINATIONS
    observes_ground: ClassVar[bool] = False
    """Whether the privileged observation describes the ground."""

    def __init__(self, options: Any, num_envs: int, quadruped: Quadruped) -> None:
        super().__init__(options, num_envs)
        self.quadruped = quadruped
        robot = options.build_robot(quadruped)
        params = build_robot_params(quadruped, robot)
        set_action_mode(params, options.controller, options.arm_action)
        params["gait_frequency"] *= options.gait_frequency_scale
        params["gait_frequency_scale"] = options.gait_frequency_scale
        params["has_world_goal"], params["observes_ground"] = options.has_world_goal, self.observes_ground
        self.layout = layout = get_layout(params[0])
        legged_groups = observations.build_groups(layout)
        terrain_groups = legged_groups | {
            PRIVILEGED: legged_groups[PRIVILEGED] + terrain_observations.PRIVILEGED_FIELDS
        }
        self.groups = {**self.groups, **terrain_groups}
        self.observation_buffer = self.allocate_observations(*terrain_groups)
        self._scan_buffer = self.allocate_observations(HEIGHT_SCAN) if options.height_scan else None
        if not self.observes_ground:
            self.groups = {**self.groups, **legged_groups}
        self.action_groups = build_action_groups(layout)
        self.history_width = sum(field.width for field in observations.build_proprioception_fields(layout))
        size = max(quadruped.scale.height, quadruped.scale.arm_length if quadruped.arm.links else 0.0)
        self.view = self.view._replace(distance=size * self.view.distance, look_at=g.scale(self.view.look_at, size))
        terrain, ranges = options.build_terrain(), _build_ranges(options, params)
        self.constants = Constants(params, ranges, terrain.build_records(), terrain.heights)
        self._optional_keys = list_optional_keys(options, ranges)
        params["base_limits"] = command_filter.build_base_limits(ranges[0], quadruped.standing_height, is_widened=True)
        workspace = resolve_commands("train", quadruped)
        params["workspace"] = [validation.check_interval(name, workspace[name], -np.inf, np.inf) for name in "lpy"]
        scene = Scene(
            robot=robot,
            contacts=_list_contacts(quadruped, includes_all=options.collisions == "all"),
            control_rate=CONTROL_RATE,
            physics_rate=int(options.physics_rate),
            terrain=terrain,
            varied_links=tuple(link.name for link in (quadruped.trunk, *quadruped.arm.links[-1:])),
            excluded_pairs=quadruped.overlapping_links,
        )
        self.scene = self.extend_scene(scene)
        self.joint_ids = self.scene.robot.find_joints(robot.joint_names)
        """The indices of the arm's and the legs' joints in the engine's buffers."""
        self._inertia_parts = events.build_inertia_records(quadruped)
        self.env_states = np.zeros(num_envs, kernels.build_env_state_dtype(layout))
        if options.curriculum:
            self.curriculum_levels = self.env_states["curriculum"]["levels"][:, : len(terrain.variants)]
            self.metrics = (*self.metrics, "terrain_level")
        self.signal_buffer = self.allocate_signals(signals.build_signals(layout))
        self._per_env = (self.env_states, self.observation_buffer, self.signal_buffer, self.rng_states)
        self._features = (options.controller != "none" or None, options.has_world_goal or None)
        self._declare_action_scales()
        self._cameras = build_cameras(quadruped, float(params["stance"][0, 0, 0]))
        self._image_cameras = {
            f"{name}_image": self._cameras[validation.check_choice("camera for images", name, self._cameras)].scaled(
                options.image_width
            )
            for name in options.images
        }
        self.images = {
            key: np.zeros((num_envs, camera.height, camera.width, 3), np.uint8)
            for key, camera in self._image_cameras.items()
        }
        self.uses_cameras = self.uses_cameras or bool(self.images)

    def extend_scene(self, scene: Scene) -> Scene:
        return scene

    @property
    def robot_params(self) -> Records:
        return self.constants.robot_params

    @property
    def observation_groups(self) -> Mapping[str, Sequence[Field]]:
        return observations.select_groups(self.groups, self.options.controller, self._optional_keys)

    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        launch, env_states = self.launcher.launch, self.env_states
        launch(kernels.sample_resets, env_states, self.observation_buffer, self.rng_states, *self.constants, env_ids)
        launch(kernels.write_setups, buffers.setup, env_states, self.joint_ids, env_ids)
        self.write_link_inertias(buffers, env_ids)

    def write_link_inertias(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        """Add the payloads in the privileged observation to `buffers.setup`."""
        self.launcher.launch(
            events.write_link_inertias, buffers.setup, self.observation_buffer, self._inertia_parts, env_ids
        )

    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        self._observe(buffers, True, env_ids)

    def apply_action(self, buffers: Buffers, actions: np.ndarray) -> None:
        params, env_ids = self.constants.robot_params, self.all_env_ids
        self.launcher.launch(
            kernels.apply_actions, self.env_states, buffers.drive, actions, params, self.joint_ids, env_ids
        )

    def update_state(self, buffers: Buffers) -> None:
        self._observe(buffers, False, self.all_env_ids)

    def _observe(self, buffers: Buffers, is_first: bool, env_ids: np.ndarray) -> None:
        launcher = self.launcher
        launcher.launch(signals.read_engine_state, self.signal_buffer, buffers.state, self.joint_ids, is_first, env_ids)
        launcher.launch_in_threads(
            kernels.update_states, *self._per_env, *self.constants, *self._features, is_first, env_ids
        )
        if self._scan_buffer is not None:
            self.launcher.launch(
                terrain_observations.write_height_scans,
                self._scan_buffer,
                self.env_states,
                self.signal_buffer,
                self.robot_params,
                self.constants.heights,
                env_ids,
            )

    def get_cameras(self, env_index: int) -> Mapping[str, Camera]:
        return self._cameras

    def update_cameras(self, buffers: Buffers, env_ids: np.ndarray, capture: Capture) -> None:
        for (key, camera), env_index in itertools.product(self._image_cameras.items(), env_ids.tolist()):
            self.images[key][env_index] = capture(env_index, camera, None)

    def set_commands(self, new_commands: Records) -> None:
        """Score the next step against `new_commands`, one per environment. The episodes sample no more of their own."""
        self.env_states["command"] = new_commands
        self.env_states["has_external_command"] = True

    def get_goal_frame(self, env_index: int) -> tuple[g.Vec, float]:
        """Return the goal frame's origin and its heading, in the world."""
        return signals.get_goal_frame(self.signal_buffer[env_index], self.robot_params[0])

    def get_robot_state(self, buffers: Buffers) -> dict[str, np.ndarray]:
        return super().get_robot_state(buffers) | {name: self.signal_buffer[name] for name in ROBOT_STATE_SIGNALS}

    def set_options(self, options: Any) -> None:
        ranges = _build_ranges(options, self.robot_params)
        for key in sorted(list_optional_keys(options, ranges) ^ self._optional_keys):
            raise ValueError(f"update_options cannot add or remove the observation key {key!r}; change only its range")
        self.constants = self.constants._replace(ranges=ranges)
        super().set_options(options)

    def _declare_action_scales(self) -> None:
        params, is_delta = self.robot_params[0], self.options.arm_action == "delta"
        arm_joint_count = self.layout.arm_joint_count
        max_step = params["ik_arm"]["speed"][:arm_joint_count] / CONTROL_RATE
        scales = {"arm": max_step if is_delta else params["arm_position_scale"], "legs": params["leg_action_scale"]}
        self.action_scales = {group.name: scales[group.name].tolist() for group in self.action_groups}
        if arm_joint_count and is_delta and self.options.controller != "residual":
            weights = np.zeros(arm_joint_count, build_record_dtype(self.groups["state"]))
            weights["joint_pos"][:, :arm_joint_count] = weights["arm_strain"] = np.eye(arm_joint_count)  # the target
            self.rate_actions = {"arm": RateAction("state", as_matrix(weights).T, max_step)}


def _build_ranges(options: LeggedOptions, robot_params: Records) -> Records:
    ranges = options.build_ranges()
    commands.check_ranges(robot_params[0], ranges[0])
    return ranges


def list_optional_keys(options: LeggedOptions, ranges: Records) -> set[str]:
    """Return the optional observation keys that `options`, whose `build_ranges` gave `ranges`, switch on."""
    is_observed = {f"{name}_command": ranges[f"has_{name}"][0] for name in OPTIONAL_COMMANDS}
    is_observed |= {observations.WORLD_GOAL: options.has_world_goal, HEIGHT_SCAN: options.height_scan}
    return {key for key, value in is_observed.items() if value}


def _list_contacts(quadruped: Quadruped, includes_all: bool) -> tuple[Contact, ...]:
    """The hips, and the arm's first two links, lie against the trunk, and never collide with it."""

    def select_colliding(links: Iterable[Link]) -> tuple[str, ...]:
        return tuple(link.name for link in links if link.colliders)

    trunk, arm = (quadruped.trunk.name,), select_colliding(quadruped.arm.links)
    feet = tuple(leg[-1].name for leg in quadruped.legs)
    calves = select_colliding(leg[-2] for leg in quadruped.legs if leg[-1].joint is None)
    legs = [select_colliding(leg[1:]) for leg in quadruped.legs]
    thighs = tuple(name for leg in legs for name in leg if name not in calves + feet)
    bad: list[tuple[tuple[str, ...], ...]] = [(trunk + calves + arm, (GROUND,))]
    bad.append((select_colliding(quadruped.arm.links[2:]), trunk))
    if includes_all:
        bad += [(thighs, (GROUND,)), (thighs + calves + feet, trunk + arm), *itertools.combinations(legs, 2)]
    return (*(Contact(foot, (foot,), (GROUND,)) for foot in feet), *(Contact("bad", *pair) for pair in bad))
