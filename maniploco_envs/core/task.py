"""The base class of tasks. docs/extending.md writes one from nothing."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..math.geometry import Vec
from ..math.launcher import Launcher
from ..math.poses import Pose
from ..physics.scene import Scene
from ..physics.state import Buffers
from ..robots.camera import Camera, Window
from ..robots.model import Shape
from ..robots.symmetry import Mirror
from .fields import ActionGroup, Field, RateAction, Signal, build_record_dtype, build_signal_dtype
from .rewards import RewardFloor, RewardTerm
from .terms import CommandTerm, EventFunction, ObservationTerm, Signals, TermFunction

ENGINE_STATE_FIELDS = (
    *("base_pos", "base_quat", "base_lin_vel", "base_ang_vel"),
    *("joint_pos", "joint_vel", "joint_torque"),
)
STEP_METHODS = ("initialize_episode", "apply_action", "update_state", "judge")  # the last is a job's

Capture = Callable[[int, Camera, Window | None], np.ndarray]
"""Returns the RGB image of an environment's camera, or a window of it."""


class View(NamedTuple):
    """The camera that follows the robot: its distance in metres, and its angles in degrees from behind the robot."""

    distance: float
    azimuth: float
    elevation: float
    look_at: Vec


class ObservationBuffer(NamedTuple):
    records: np.ndarray
    fields: Sequence[Field]


class Task(ABC):
    """The logic of one task for `num_envs` environments. It exchanges Buffers with an engine that it never imports.

    A step calls `apply_action`, the engine, and `update_state`. A reset calls `sample_reset`, the engine, and
    `initialize_episode`. Rewards and terminations are terms over the signals that those methods fill.
    """

    Options: ClassVar[type]
    """A dataclass of the task's own keywords."""
    updatable_options: ClassVar[Collection[str]] = ()
    """The keywords that `set_options` can change."""
    engine_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Keywords whose default differs on an engine."""
    groups: Mapping[str, Sequence[Field]]
    """Every field that the task can observe, by key. The class has the default robot's; an instance has its own."""
    action_groups: Sequence[ActionGroup]
    """In alphabetical order, which is that of the packed action."""
    metrics: tuple[str, ...] = ()
    """The scalar signals that `info` reports."""
    default_history: ClassVar[int] = 0
    history_width: int = 0
    """How many of the first observed values the key `history` holds."""
    view: View = View(distance=2.0, azimuth=120, elevation=20, look_at=(0.0, 0.0, 0.3))
    markers: tuple[tuple[Shape, ...], ...] = ()
    """Shapes that are drawn but do not collide, such as a goal."""

    scene: Scene
    reward_terms: Mapping[str, RewardTerm]
    reward_floor: RewardFloor | None = None
    built_in_reward_names: ClassVar[Collection[str]] = ()
    """Those that `reward_terms` can have under any options, if it is not a class attribute."""
    termination_terms: Mapping[str, TermFunction] = {}
    action_scales: Mapping[str, list[float]] = {}
    """For each Box action group, the metres or radians that an action of 1 stands for."""
    mirrors: Mapping[str, Mirror] = {}
    """The signed permutations that fields and action groups name. Empty if the robot is not symmetric."""
    rate_actions: Mapping[str, RateAction] = {}
    curriculum_levels: np.ndarray | None = None
    """A live view of each environment's difficulty levels, if there is a curriculum. Runs store it."""
    runs_on_device: ClassVar[bool] = False
    """Whether STEP_METHODS use only `launcher`, and array expressions over attributes, so that a GPU can run them.
    There, `env_ids` is a mask. A subclass that overrides one of those methods must declare this again."""
    samples_on_device: ClassVar[bool] = False
    """The same for `sample_reset`. Otherwise the host samples a GPU's episodes ahead of time."""
    uses_cameras = False
    """Whether `update_cameras` is called."""
    images: Mapping[str, np.ndarray] = {}
    """Further observation keys, each (num_envs, height, width, 3) of uint8, which `update_cameras` fills."""

    registered_rewards: ClassVar[Mapping[str, RewardTerm]] = {}
    registered_observations: ClassVar[Mapping[str, ObservationTerm]] = {}
    registered_terminations: ClassVar[Mapping[str, TermFunction]] = {}
    registered_commands: ClassVar[Mapping[str, CommandTerm]] = {}
    registered_events: ClassVar[Mapping[str, EventFunction]] = {}

    def __init__(self, options: Any, num_envs: int) -> None:
        self.options = options
        self.num_envs = num_envs
        self.max_episode_steps = math.inf
        """The environment's time limit. It is current from the first reset on."""
        self.rng_states = np.zeros((num_envs, 1), np.uint64)
        """One for each environment, for the functions of `maniploco_envs.math.random`. A reset seeds it."""
        self.all_env_ids = np.arange(num_envs)
        self.launcher = Launcher()
        self.signals = Signals()
        self.signal_declarations: list[Signal] = []
        self.signal_buffers: list[np.ndarray] = []
        self.observation_buffers: list[ObservationBuffer] = []

    def allocate_observations(self, *keys: str) -> np.ndarray:
        """Return one float32 record per environment, with the fields of these `groups`, for the task to fill."""
        fields = [field for key in keys for field in self.groups[key]]
        self.observation_buffers.append(ObservationBuffer(np.zeros(self.num_envs, build_record_dtype(fields)), fields))
        return self.observation_buffers[-1].records

    def allocate_signals(self, signals: Sequence[Signal]) -> np.ndarray:
        """Return one float64 record per environment for the task to fill. `self.signals` gains a view of each field."""
        self.signal_buffers.append(records := np.zeros(self.num_envs, build_signal_dtype(signals)))
        self.signal_declarations += signals
        vars(self.signals).update({signal.name: records[signal.name] for signal in signals})
        return records

    @property
    def observation_groups(self) -> Mapping[str, Sequence[Field]]:
        """The observation's keys under this task's options. Each holds consecutive fields of one buffer."""
        return self.groups

    @abstractmethod
    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        """Fill `buffers.setup` for new episodes."""

    @abstractmethod
    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        """Fill the observations and the signals of environments that the engine has just reset."""

    @abstractmethod
    def apply_action(self, buffers: Buffers, actions: np.ndarray) -> None:
        """Fill `buffers.drive` from packed `actions` (num_envs, width), which are within [-1, 1]."""

    @abstractmethod
    def update_state(self, buffers: Buffers) -> None:
        """Fill the observations and the signals from `buffers.state`, after a step."""

    def update_cameras(self, buffers: Buffers, env_ids: np.ndarray, capture: Capture) -> None:
        """Fill what comes from cameras, after `initialize_episode` and after `update_state`."""
        raise NotImplementedError

    def get_cameras(self, env_index: int) -> Mapping[str, Camera]:
        """Return the on-board cameras that the keyword `camera` can name. It is first called before any reset."""
        return {}

    def get_marker_poses(self, buffers: Buffers, env_index: int) -> list[Pose]:
        return []

    def get_robot_state(self, buffers: Buffers) -> dict[str, np.ndarray]:
        """Return the robot's true state in the world frame, as arrays with one row per environment."""
        forces = zip(self.scene.contact_names, buffers.state["contact_force"].T, strict=True)
        return {name: buffers.state[name] for name in ENGINE_STATE_FIELDS} | {
            f"contact_force/{name}": force for name, force in forces
        }

    def set_options(self, options: Any) -> None:
        """Use `options`, which differ only in `updatable_options`. Change nothing if they are invalid."""
        self.options = options

    def get_state(self) -> dict[str, Any]:
        """Return a copy of what later steps depend on: by default, every array that is an attribute or a buffer."""
        return {name: array.copy() for name, array in self.list_arrays().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, array in self.list_arrays().items():
            array[...] = state[name]

    def list_arrays(self) -> dict[str, np.ndarray]:
        """Return the live arrays of `get_state`."""
        buffers = [*self.signal_buffers, *(each.records for each in self.observation_buffers), *self.images.values()]
        attributes = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        arrays = attributes | {f"buffer/{index}": array for index, array in enumerate(buffers)}
        return {name: array for name, array in arrays.items() if array.flags.writeable}


def is_declared(task_class: type[Task], flag: str, methods: Collection[str]) -> bool:
    """Return the class attribute `flag`, or False if a subclass of the class that sets it overrides `methods`."""
    nearest = next(each for each in task_class.__mro__ if vars(each).keys() & {flag, *methods})
    return vars(nearest).get(flag, False)


def load_task(task: str | type[Task]) -> type[Task]:
    return pkgutil.resolve_name(task) if isinstance(task, str) else task
