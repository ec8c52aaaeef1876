"""Shows a policy in a window, on a web page or as a video, under its own commands or a person's."""

import itertools
import os
import re
import sys
import webbrowser
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np

from maniploco_envs import validation
from maniploco_envs.adapters.env import TaskEnv
from maniploco_envs.commanding.demonstrations import Command, open_recorder
from maniploco_envs.commanding.replay import compute_tracking_errors
from maniploco_envs.commanding.wrappers import Commanded

from ..runs.files import replace_atomically
from .agent import Policy, bind_policy
from .evaluation import EpisodeStatistics, get_evaluation_keywords

if TYPE_CHECKING:
    from maniploco_envs.viewer.page import Page

VIEWER_PORT = 8080
MAX_VIDEO_RATE = 25
VIDEO_SUFFIXES = (".mp4", ".gif")

Source = Callable[[Commanded], Iterable[Command]]
"""Gives the commands of an environment that has just been reset."""
StepMetrics = tuple[float, dict[str, Any]]
"""A step's reward and `info`."""


def parse_frame_options(size: str | None, camera: str | None) -> dict[str, Any]:
    """Return the environment keywords for the values of `--size` and `--camera`."""
    keywords: dict[str, Any] = {}
    if size is not None:
        if not (match := re.fullmatch(r"([0-9]{1,9})[xX×]([0-9]{1,9})", size.strip())):
            raise validation.UsageError(f"--size must be WIDTHxHEIGHT in pixels, such as 1280x720, not {size!r}")
        keywords |= {"width": int(match[1]), "height": int(match[2])}
    return keywords if camera is None else keywords | {"camera": camera}


def run_policy_episode(agent: Policy, env: gym.Env, seed: int, statistics: EpisodeStatistics) -> Iterator[StepMetrics]:
    """Yield after the reset and after each step."""
    observation, info = env.reset(seed=seed)
    state, is_first_step, has_ended = None, True, False
    yield 0.0, info
    while not has_ended:
        action, state = agent.predict(observation, state, np.array([is_first_step]), deterministic=True)
        observation, reward, terminated, truncated, info = env.step(action)
        statistics.add(reward, terminated, truncated, info)
        is_first_step, has_ended = False, terminated or truncated
        yield float(reward), info


def _run_commanded_episode(
    source: Source, env: Commanded, seed: int, statistics: EpisodeStatistics
) -> Iterator[StepMetrics]:
    _, info = env.reset(seed=seed)
    commands = source(env)
    yield 0.0, info
    for command in commands:
        _, reward, terminated, truncated, info = env.step(command)
        if "position" in command:  # a robot with no arm has only the errors in `info`
            info |= compute_tracking_errors(env, command)
        statistics.add(reward, terminated, truncated, info)
        yield reward, info
        if terminated:
            return
    statistics.end(info)


@contextmanager
def _open_video_writer(env: Any, video: Path) -> Iterator[Callable[[int], None]]:
    rate = env.metadata.get("render_fps", MAX_VIDEO_RATE)
    stride = max(1, round(rate / MAX_VIDEO_RATE))
    is_gif = video.suffix.lower() == ".gif"
    timing: Any = (
        {"duration": 1000 * stride / rate, "loop": 0} if is_gif else {"fps": rate / stride, "macro_block_size": 2}
    )
    with replace_atomically(video) as temporary_path, imageio.get_writer(temporary_path, **timing) as writer:
        yield lambda step: None if step % stride else writer.append_data(env.render())


def play(
    agent: Policy,
    seed: int = 0,
    video: Path | None = None,
    window: bool = True,
    source: Source | None = None,
    record: Path | None = None,
    **env_kwargs: Any,
) -> dict[str, float]:
    """Run one episode and return its scores.

    With `video`, write that file and open no window. A command `source` removes the time limit, and its commands are
    saved to `record` if that is given.
    """
    mode = "rgb_array" if video else "human" if window else None
    if video:
        validation.check_choice("video format", video.suffix.lower(), VIDEO_SUFFIXES)
    statistics, kwargs = EpisodeStatistics(), get_evaluation_keywords(agent, env_kwargs)
    if source:
        kwargs["max_episode_steps"] = -1
    with ExitStack() as stack:
        env: Any = stack.enter_context(gym.make(agent.config.env_id, render_mode=mode, **kwargs))
        agent = bind_policy(agent, env)
        if source:
            env = Commanded(env, getattr(agent, "low_level_policy", agent))
        steps = (
            _run_commanded_episode(source, env, seed, statistics)
            if source
            else run_policy_episode(agent, env, seed, statistics)
        )
        next(steps)  # so that a missing display or an unreachable path is reported before any file is made
        record_step = stack.enter_context(open_recorder(record, env)) if record else None
        write_frame = stack.enter_context(_open_video_writer(env, video)) if video else None
        for step, _ in enumerate(itertools.chain([None], steps)):
            if record_step:
                record_step()
            if write_frame:
                write_frame(step)
    return statistics.result()


def play_in_viewer(agent: Policy, seed: int = 0, port: int = VIEWER_PORT, **env_kwargs: Any) -> dict[str, float]:
    """Serve an interactive page until Quit is clicked or Ctrl-C is pressed, and return the scores of all its episodes.

    A tracking policy, or the one under a script, follows the page's commands. Any other runs its own episodes.
    """
    from maniploco_envs.viewer.page import Page
    from maniploco_envs.viewer.server import HOST, open_server

    statistics = EpisodeStatistics()
    with ExitStack() as stack:
        env: Any = stack.enter_context(gym.make(agent.config.env_id, **get_evaluation_keywords(agent, env_kwargs)))
        if not isinstance(env.unwrapped, TaskEnv):
            raise validation.UsageError(
                f"the viewer shows only maniploco's tasks, not {agent.config.env_id}; use --video"
            )
        if name := env.unwrapped.display.settings.onboard_name:
            raise validation.UsageError(f"the viewer cannot show the on-board camera {name!r}; use --video")
        agent, note = bind_policy(agent, env), ""
        try:
            env = Commanded(env.unwrapped, getattr(agent, "low_level_policy", agent))  # without the time limit
        except ValueError:
            note = f"This policy takes no commands, so it runs its own episodes of {agent.config.env_id}."
        server = stack.enter_context(open_server(port))
        page = Page(server, env, note)
        if port not in (0, server.get_port()):
            print(f"port {port} is in use", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            _announce_page(f"http://{HOST}:{server.get_port()}")
            while not page.quit_requested.is_set():
                _run_viewer_episode(agent, env, seed + statistics.episodes, statistics, page)
    return statistics.result()


def _announce_page(url: str) -> None:
    print(f"the viewer is at {url}; press Ctrl-C to stop", file=sys.stderr, flush=True)
    has_desktop = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_desktop and sys.stderr.isatty():
        webbrowser.open(url)


def _run_viewer_episode(agent: Policy, env: Any, seed: int, statistics: EpisodeStatistics, page: "Page") -> None:
    episode_count = statistics.episodes
    steps = (
        _run_commanded_episode(lambda _: page.read_commands(), env, seed, statistics)
        if isinstance(env, Commanded)
        else run_policy_episode(agent, env, seed, statistics)
    )
    _, info = next(steps)
    page.start_episode()
    try:
        for reward, info in steps:
            page.finish_step(reward, info)
            if page.reset_requested.is_set() or page.quit_requested.is_set():
                return
    finally:
        if statistics.episodes == episode_count:
            statistics.end(info)
