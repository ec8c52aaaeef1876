"""The one loop that steps a task on an engine. Every environment class is a thin adapter over it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded

from .. import validation
from ..math import geometry, random
from ..math.compiled import compiled
from ..math.launcher import Launcher
from ..physics import engines
from ..physics.memory import check_memory
from ..rendering.display import Display
from ..rendering.viewpoint import FrameSettings
from . import structure
from .fields import as_matrix
from .observations import ObservationManager, estimate_observation_bytes
from .rewards import RewardManager
from .sampled_terms import CommandManager, apply_events
from .spaces import ActionPacking, check_array, flatten, flatten_space
from .task import STEP_METHODS, Task, is_declared, load_task
from .terms import TerminationManager, select_terms

MAX_HISTORY = 1000
MAX_WORKERS = 1024
MAX_CONTACTS = 4096
RENDER_MODES = ["human", "rgb_array"]
MAX_STATE_MAGNITUDE = 1e7  # an environment with any larger value has diverged


@validation.validated_dataclass
class SharedOptions:
    """The keywords that every task takes."""

    engine: validation.Engine = "pybullet"
    device: str | None = None
    """For the engine "warp", whose default is "cuda"."""
    max_contacts: Annotated[int, validation.Bounds(1, MAX_CONTACTS)] | None = None
    """For the engine "warp": the size of its contact buffer for each environment."""
    render_mode: Annotated[str | None, validation.Check(validation.check_choice, [None, *RENDER_MODES])] = None
    width: int | None = None
    height: int | None = None
    camera: Any = "default"
    privileged: bool = False
    history: Annotated[int, validation.Bounds(0, MAX_HISTORY)] | None = None
    reward_weights: Mapping[str, float] = dataclasses.field(default_factory=dict)
    observation_terms: Sequence[str] = ()
    termination_terms: Sequence[str] = ()
    command_terms: Sequence[str] = ()
    event_terms: Sequence[str] = ()


class StepResult(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray
    metrics: np.ndarray
    """(info_keys, num_envs)"""


class BatchedEnv:
    """`num_envs` environments of one task. It never resets by itself, so a last step returns its true observation.

    With `flat`, observations and actions are single arrays. Returned arrays are copies.

    Attributes:
        info_keys: The rows of `StepResult.metrics`: the task's metrics, `diverged`, terminations and rewards.
        actions: The last step's packed actions.
        failure: The flat index in `actions` of a NaN, or -1, in an array of one value.
    """

    def __init__(
        self, task: str | type[Task], num_envs: int, flat: bool, num_workers: int | None = None, **kwargs: Any
    ) -> None:
        task_class = load_task(task)
        shared_names = validation.get_field_names(SharedOptions)
        for name in kwargs:
            validation.check_choice("keyword", name, shared_names + validation.get_field_names(task_class.Options))
        self.options = options = SharedOptions(**{name: kwargs.pop(name) for name in shared_names if name in kwargs})
        self.num_envs = validation.check_integer("num_envs", num_envs, 1)
        self.flat = flat
        self.device = options.device or ("cuda" if options.engine == "warp" else "cpu")
        if options.engine != "warp" and self.device != "cpu":
            raise validation.UsageError(f"device={self.device!r} needs engine='warp'; {options.engine} runs on the CPU")
        if num_workers is not None:
            validation.check_integer("num_workers", num_workers, 1, MAX_WORKERS)
        worker_count = engines.choose_worker_count(num_envs, num_workers)
        check_memory(options.engine, num_envs, worker_count)
        task_options: Any = validation.build_dataclass(
            task_class.Options,
            {**task_class.engine_defaults.get(validation.get_cpu_engine(options.engine), {}), **kwargs},
        )
        self.task = task_class(task_options, num_envs)
        default_history = 0 if flat else self.task.default_history
        history = default_history if options.history is None else options.history
        check_memory(options.engine, num_envs, worker_count, estimate_observation_bytes(self.task, history))
        self._build_managers(history)
        self._build_spaces()
        frame_settings = FrameSettings(self.task, options.width, options.height, options.camera, options.render_mode)

        self.task.launcher = Launcher(worker_count)
        self.physics = engines.create_engine(
            options.engine, self.task.scene, num_envs, worker_count, self.device, options.max_contacts
        )
        self.buffers = self.physics.buffers
        self.display = Display(self.task, self.buffers, options.render_mode, frame_settings)
        self.pending_pushes: np.ndarray | None = None
        self.all_env_ids = self.task.all_env_ids
        self.has_diverged = np.zeros(num_envs, bool)
        self.failure = np.full(1, -1)
        self._state_matrix = as_matrix(self.buffers.state, np.float64)
        self.metric_views = list(_find_metric_views(self.task))
        self.actions = np.zeros((num_envs, self.packing.width))
        self.parent_rng_states = np.random.SeedSequence().generate_state(num_envs, np.uint64)[:, None]
        self._is_started = self._is_closed = False

    def _build_managers(self, history: int) -> None:
        task, options = self.task, self.options
        observation_terms = select_terms("observation_terms", options.observation_terms, task.registered_observations)
        termination_terms = select_terms("termination_terms", options.termination_terms, task.registered_terminations)
        self.events = select_terms("event_terms", options.event_terms, task.registered_events)
        self.commands = CommandManager(
            task, select_terms("command_terms", options.command_terms, task.registered_commands)
        )
        observation_terms |= self.commands.observation_terms
        self.observations = ObservationManager(task, history, options.privileged, observation_terms)
        self.terminations = TerminationManager(task.termination_terms, termination_terms, self.num_envs)
        self._set_rewards(self._build_rewards(options.reward_weights))

    def _build_rewards(self, weights: Mapping[str, float]) -> RewardManager:
        task = self.task
        for name in task.registered_rewards.keys() & task.reward_terms.keys():
            raise ValueError(f"the registered reward term {name!r} has the name of one of the task's own")
        return RewardManager(
            {**task.reward_terms, **task.registered_rewards}, task.reward_floor, weights, self.num_envs
        )

    def _set_rewards(self, rewards: RewardManager) -> None:
        self.rewards = rewards
        self.info_keys = [*self.task.metrics, "diverged", *self.terminations.info_keys, *rewards.info_keys]
        self.info_mask_keys = [f"_{key}" for key in self.info_keys]
        self.diverged_row = len(self.task.metrics)
        self.reward_row = len(self.info_keys) - len(rewards.info_keys)
        flags = ("is_success", "diverged", *self.terminations.info_keys)
        self._boolean_keys = [key for key in flags if key in self.info_keys]

    def _build_spaces(self) -> None:
        action_spaces: dict[str, spaces.Space] = {
            group.name: spaces.Discrete(2) if group.is_binary else spaces.Box(-1, 1, (group.width,))
            for group in self.task.action_groups
        }
        self.packing = ActionPacking(spaces.Dict(action_spaces))
        dict_space = self.observations.space
        self.observation_space = flatten_space(dict_space) if self.flat else dict_space
        self.action_space = self.packing.box if self.flat else self.packing.space

    @property
    def metadata(self) -> dict[str, Any]:
        """The entries that this task adds to an environment's `metadata`."""
        task, options = self.task, self.options
        has_user_rewards = any(name in task.registered_rewards for name in self.rewards.active_terms)
        has_user_terms = has_user_rewards or any(
            (options.observation_terms, options.termination_terms, options.command_terms, options.event_terms)
        )
        symmetry = None if has_user_terms else structure.build_symmetry(task)  # a user's term may favour one side
        return {
            "render_fps": task.scene.control_rate,
            structure.METADATA_KEY: structure.TaskStructure(
                self.observations.space, symmetry, task.rate_actions, dict(task.observation_groups)
            ),
        }

    def seed(self, seeds: Sequence[int | None]) -> None:
        for env_index, seed in enumerate(seeds):
            if seed is not None:
                sequence = np.random.SeedSequence(validation.check_integer("seed", seed, 0))
                self.parent_rng_states[env_index] = sequence.generate_state(1, np.uint64)

    def reset(self, env_ids: np.ndarray) -> None:
        if self._is_closed or len(env_ids) < self.num_envs:
            self._check_started("resetting only some environments")
        if len(env_ids) == self.num_envs:
            self.pending_pushes = None
        task, buffers = self.task, self.buffers
        self.spawn_rng_states(env_ids)
        task.sample_reset(buffers, env_ids)
        apply_events(self.events, task, buffers.setup, env_ids)
        self.commands.reset(env_ids)
        self.physics.reset(env_ids)
        task.initialize_episode(buffers, env_ids)
        if task.uses_cameras:
            task.update_cameras(buffers, env_ids, self.display.capture)
        self.rewards.reset(task.signals, env_ids)
        self.observations.update(env_ids, True)
        self._is_started = True

    def pack_action(self, action: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        if self.flat:
            return check_array(action, (*batch_shape, self.packing.width), "the action")
        return self.packing.pack(action, batch_shape)

    def step(self, packed_actions: np.ndarray) -> StepResult:
        if not self._is_started:
            self._check_started("step()")
        self.actions[:] = packed_actions
        self.clip_actions()
        self.raise_failure()
        task, buffers = self.task, self.buffers
        task.apply_action(buffers, self.actions)
        self._step_physics()
        self.flag_diverged()
        diverged_ids = self.has_diverged.nonzero()[0]
        if len(diverged_ids):
            self.physics.reset(diverged_ids)  # any finite state serves as the last observation
        task.update_state(buffers)
        if task.uses_cameras:
            task.update_cameras(buffers, self.all_env_ids, self.display.capture)

        metrics, diverged_row, reward_row = self.get_metrics(), self.diverged_row, self.reward_row
        terminated = self.terminations.compute(task.signals, metrics[diverged_row + 1 : reward_row])
        self.rewards.evaluate(task.signals)
        self.rewards.combine(task.launcher, metrics, self.all_env_ids)
        self.rewards.raise_failure()
        self.commands.advance()  # after the rewards, which score the command that the agent observed
        self.observations.update(self.all_env_ids, False)
        if len(diverged_ids):
            metrics[diverged_row:, diverged_ids] = 0.0
            metrics[diverged_row, diverged_ids] = terminated[diverged_ids] = True
        return StepResult(metrics[reward_row] + metrics[reward_row + 1], terminated, metrics)

    def spawn_rng_states(self, env_ids: Any) -> None:
        self.task.launcher.launch(random.spawn_rng_states, self.parent_rng_states, self.task.rng_states, env_ids)

    def clip_actions(self) -> None:
        self.task.launcher.launch(_clip_actions, self.actions, self.failure, self.all_env_ids)

    def flag_diverged(self) -> None:
        self.task.launcher.launch(_flag_diverged, self.has_diverged, self._state_matrix, self.all_env_ids)

    def raise_failure(self) -> None:
        if self.failure[0] >= 0:
            env_index, column = divmod(int(self.failure[0]), self.packing.width)
            self.failure[0] = -1
            location = f" of environment {env_index}" if self.num_envs > 1 else ""
            raise ValueError(f"the action {self.packing.get_group_name(column)!r}{location} holds NaN")

    def check_terms(self) -> None:
        """Raise ValueError if a reward or a termination term returns a wrong shape."""
        self._check_started("step()")
        self.rewards.evaluate(self.task.signals)
        self.terminations.compute(self.task.signals, self.get_metrics())

    @property
    def can_run_on_device(self) -> bool:
        """Whether the engine is "warp", and a step needs no Python on the host."""
        options, task = self.options, self.task
        cannot_be_staged = task.curriculum_levels is not None and not self.can_sample_on_device
        has_host_work = task.uses_cameras or options.command_terms or cannot_be_staged
        return (
            options.engine == "warp" and is_declared(type(task), "runs_on_device", STEP_METHODS) and not has_host_work
        )

    @property
    def can_sample_on_device(self) -> bool:
        return is_declared(type(self.task), "samples_on_device", ["sample_reset"]) and not self.events

    def _step_physics(self) -> None:
        """Step the engine, and add `pending_pushes` to the task's own pushes for this step only."""
        pushes, self.pending_pushes = self.pending_pushes, None
        if pushes is None:
            return self.physics.step()
        task_pushes = self.buffers.drive["push"].copy()
        self.buffers.drive["push"] += pushes
        self.physics.step()
        self.buffers.drive["push"] = task_pushes

    def get_metrics(self) -> np.ndarray:
        """Return the task's metrics in the current state, with zeros in the other rows."""
        metrics = np.zeros((len(self.info_keys), self.num_envs))
        for rows, view in self.metric_views:
            metrics[rows] = view
        return metrics

    def build_info(self, values: Any) -> dict[str, Any]:
        """Name the rows of a metrics array, or the values of one of its columns."""
        info = dict(zip(self.info_keys, values))  # noqa: B905
        for key in self._boolean_keys:
            info[key] = info[key] > 0
        return info

    def get_observation(self, env_index: int | None = None) -> Any:
        """Return the observation of all environments, or of `env_index`."""
        if env_index is not None:
            observation = self.get_dict_observation(env_index)
            return flatten(observation) if self.flat else observation
        arrays = self.observations.arrays
        return flatten(arrays, (self.num_envs,)) if self.flat else {key: each.copy() for key, each in arrays.items()}

    def get_dict_observation(self, env_index: int) -> dict[str, np.ndarray]:
        return {key: array[env_index].copy() for key, array in self.observations.arrays.items()}

    def set_dict_observation(self, env_index: int, observation: Mapping[str, np.ndarray]) -> None:
        """Replace the observation of an environment whose episode has ended."""
        for key, array in self.observations.arrays.items():
            array[env_index] = observation[key]

    def get_robot_state(self) -> dict[str, np.ndarray]:
        self._check_started("reading robot_state")
        return {name: array.copy() for name, array in self.task.get_robot_state(self.buffers).items()}

    def update_options(self, **changes: Any) -> None:
        """Merge `changes` into the keywords. If any is invalid, nothing changes."""
        task = self.task
        for name in changes:
            validation.check_choice("keyword for update_options", name, ["reward_weights", *task.updatable_options])
        current = {name: getattr(task.options, name) for name in task.updatable_options}
        values = validation.merge_tables(current | {"reward_weights": self.options.reward_weights}, changes)
        options = dataclasses.replace(self.options, reward_weights=values.pop("reward_weights"))
        rewards = self._build_rewards(options.reward_weights)
        task.set_options(validation.replace_fields(task.options, values))
        self.options = options
        self._set_rewards(rewards)
        if self._is_started:
            rewards.reset(task.signals, self.all_env_ids)

    def get_state(self) -> dict[str, Any]:
        self._check_started("get_state()")
        return {
            "layout": self._describe_layout(),
            "buffers": [array.copy() for array in self.buffers],
            "physics": self.physics.get_state(),
            "task": self.task.get_state(),
            "commands": [array.copy() for array in self.commands.list_arrays()],
            "observation": {key: array.copy() for key, array in self.observations.arrays.items()},
            "rng_states": self.parent_rng_states.copy(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        if self._is_closed:
            self._check_started("set_state()")
        if not (isinstance(state, Mapping) and "layout" in state):
            raise ValueError(f"set_state takes the result of get_state, not {type(state).__name__}")
        for key, value in self._describe_layout().items():
            if state["layout"][key] != value:
                raise ValueError(f"the state is for the {key} {state['layout'][key]}, and this environment has {value}")
        self.buffers.setup[:] = state["buffers"][0]
        self.physics.reset(self.all_env_ids)  # rebuilds each environment's model from its setup
        for array, values in zip(
            [*self.buffers, *self.commands.list_arrays()], state["buffers"] + state["commands"], strict=True
        ):
            array[:] = values
        self.physics.set_state(state["physics"])
        self.task.set_state(state["task"])
        for key, array in self.observations.arrays.items():
            array[:] = state["observation"][key]
        self.parent_rng_states[:] = state["rng_states"]
        self.rewards.reset(self.task.signals, self.all_env_ids)
        self._is_started = True

    def close(self) -> None:
        self._is_started = False
        self._is_closed = True
        self.display.close()
        self.physics.close()

    def _describe_layout(self) -> dict[str, Any]:
        return {
            "task": type(self.task).__qualname__,
            "engine": self.options.engine,
            "num_envs": self.num_envs,
            "props": [prop.name for prop in self.task.scene.props],
            "joints": self.task.scene.robot.joint_names,
            "observation shapes": {key: array.shape[1:] for key, array in self.observations.arrays.items()},
        }

    def _check_started(self, operation: str) -> None:
        if self._is_closed:
            raise ClosedEnvironmentError("the environment is closed")
        if not self._is_started:
            raise ResetNeeded(f"call reset() before {operation}")


def _find_metric_views(task: Task) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield rows of the metrics array, each with the view of a signal buffer that fills them in one copy."""
    row = 0
    while row < len(task.metrics):
        name = validation.check_choice("signal in metrics", task.metrics[row], vars(task.signals))
        records = next(each for each in reversed(task.signal_buffers) if name in each.dtype.fields)
        names: Any = records.dtype.names
        following = zip(names[names.index(name) :], task.metrics[row:], strict=False)
        count = next((index for index, (a, b) in enumerate([*following, (0, 1)]) if a != b))
        start = records.dtype.fields[name][1] // np.float64().itemsize
        yield slice(row, row + count), as_matrix(records, np.float64)[:, start : start + count].T
        row += count


@compiled
def _clip_actions(actions: np.ndarray, failure: np.ndarray, env_ids: np.ndarray) -> None:
    """Clip in place. A NaN becomes 0, and its flat index goes to `failure`."""
    for env_index in env_ids:
        for column, value in enumerate(actions[env_index]):
            if value != value and failure[0] < 0:
                failure[0] = env_index * actions.shape[1] + column
            actions[env_index, column] = geometry.clamp(value, -1.0, 1.0) if value == value else 0.0


@compiled
def _flag_diverged(has_diverged: np.ndarray, state: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        is_finite = True
        for value in state[env_index]:
            is_finite &= abs(value) < MAX_STATE_MAGNITUDE
        has_diverged[env_index] = not is_finite
