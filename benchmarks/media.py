"""Writes the animations in docs/media from the shipped policies, or measures the time that a frame takes.

python benchmarks/media.py [NAME ...]
MUJOCO_GL=egl python benchmarks/media.py --time
"""

import argparse
import itertools
import math
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import psutil

import maniploco_agents
from maniploco_agents.inference.agent import bind_policy
from maniploco_agents.inference.evaluation import EpisodeStatistics, get_evaluation_keywords
from maniploco_agents.inference.playback import run_policy_episode
from maniploco_envs import TASKS, validation
from maniploco_envs.core.task import View
from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses

MEDIA_DIRECTORY = Path(__file__).parents[1] / "docs" / "media"
MAX_BYTES = 1_200_000
TIMED_SIZES = ((480, 360), (1280, 720))
TIMED_FRAME_COUNT = 10


class Clip(NamedTuple):
    size: tuple[int, int]
    view: View
    is_fixed: bool = True
    """A still background takes almost no space in a GIF."""
    episodes: tuple[tuple[int, dict[str, Any]], ...] = ((0, {}),)
    """The seed and the keywords of each."""
    stride: int = 4
    """Control steps per frame."""
    max_frame_count: int = 1000


JOB_SIZE = (360, 270)
STRAIGHT_AHEAD = {"vx": 0.5, "vy": 0, "yaw_rate": 0, "stand": 0}
CLIPS = {
    "wholebody": Clip((400, 300), View(1.75, 185, 16, (0.05, 0.05, 0.42)), is_fixed=False, max_frame_count=60),
    "wholebody-terrain": Clip(
        (400, 300),
        View(1.9, 75, 8, (0.05, 0.0, 0.4)),
        is_fixed=False,
        episodes=((0, {"terrain": {"type": "stairs", "step_height": 0.1}, "commands": STRAIGHT_AHEAD}),),
        max_frame_count=60,
    ),
    "husky": Clip(
        (400, 300),
        View(2.9, 105, 20, (0.85, 0.0, 0.4)),
        episodes=tuple(enumerate({"object": name} for name in ("bottle", "ball", "milk_carton"))),
        stride=1,
    ),
    "husky-transport": Clip((400, 300), View(4.4, 200, 30, (0.8, 0.9, 0.1)), stride=2),
    "legged-pick": Clip(JOB_SIZE, View(1.9, 105, 18, (0.5, 0.0, 0.35))),
    "legged-place": Clip(JOB_SIZE, View(2.0, 105, 18, (0.55, 0.0, 0.35))),
    "legged-press": Clip(JOB_SIZE, View(2.1, 62, 16, (0.55, 0.0, 0.45))),
    "legged-throw": Clip(JOB_SIZE, View(2.2, 100, 20, (0.6, 0.0, 0.35))),
    "legged-wipe": Clip(JOB_SIZE, View(2.1, 62, 16, (0.55, 0.0, 0.45)), stride=6),
}


def create_camera(clip: Clip, env_id: str, seed: int, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword `camera`. A fixed view's x points from the robot's start toward the props."""
    if not clip.is_fixed:
        return clip.view._asdict() | {"follow": "position"}
    with gym.make(env_id, **keywords) as env:
        env.reset(seed=seed)
        state = env.unwrapped.batch.buffers.state[0]
        start = g.vec(state["base_pos"] * (1, 1, 0))
        bearing = g.to_spherical(g.vec(state["prop_pose"][1 if "Husky" in env_id else -1, :3] - start))[2]
    look_at = poses.apply((start, g.from_yaw(bearing)), clip.view.look_at)
    azimuth = (clip.view.azimuth + math.degrees(bearing)) % 360
    return clip.view._asdict() | {"follow": "none", "look_at": look_at, "azimuth": azimuth}


def render_episodes(name: str, clip: Clip) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each frame with the frame rate that plays it in real time."""
    agent, (width, height) = maniploco_agents.load(name), clip.size
    for seed, keywords in clip.episodes:
        keywords = get_evaluation_keywords(agent, keywords | {"width": width, "height": height})
        camera = create_camera(clip, agent.config.env_id, seed, keywords)
        with gym.make(agent.config.env_id, render_mode="rgb_array", camera=camera, **keywords) as env:
            scores = EpisodeStatistics()
            steps = run_policy_episode(bind_policy(agent, env), env, seed, scores)
            for _ in itertools.islice(steps, 0, None, clip.stride):
                yield env.render(), env.metadata["render_fps"] / clip.stride
            if scores.result().get("success") == 0:
                raise SystemExit(f"{name}: the episode with seed {seed} failed")


def write_gif(name: str, clip: Clip) -> None:
    frames, rates = zip(*itertools.islice(render_episodes(name, clip), clip.max_frame_count), strict=True)
    raw_input = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        "{}x{}".format(*clip.size),
        "-r",
        str(rates[0]),
        "-i",
        "-",
    ]
    for colour_count in (192, 128, 96, 64, 48):
        graph = f"split[a][b];[a]palettegen={colour_count}[palette];[b][palette]paletteuse=dither=none"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *raw_input, "-vf", graph, "-f", "gif", "-"]
        gif = subprocess.run(command, input=np.array(frames).tobytes(), stdout=subprocess.PIPE, check=True).stdout
        if len(gif) <= MAX_BYTES:
            (MEDIA_DIRECTORY / f"{name}.gif").write_bytes(gif)
            print(f"{name}: {len(frames)} frames, {colour_count} colours, {len(gif)} bytes")
            return
    raise SystemExit(f"{name}: {len(gif)} bytes is above MAX_BYTES={MAX_BYTES}")


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of the rendering process, over all threads."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def print_frame_times() -> None:
    for terrain, (width, height) in itertools.product(("flat", "rough"), TIMED_SIZES):
        with gym.make(
            TASKS["wholebody"].id, render_mode="rgb_array", terrain=terrain, width=width, height=height
        ) as env:
            env.reset(seed=0)
            env.render()
            start, durations = get_cpu_seconds(), []
            for _ in range(TIMED_FRAME_COUNT):
                frame_start = time.perf_counter()
                env.render()
                durations.append(time.perf_counter() - frame_start)
            cpu_seconds = (get_cpu_seconds() - start) / TIMED_FRAME_COUNT
            print(
                f"{env.unwrapped.display.backend} {terrain} {width}x{height}: {1000 * cpu_seconds:.0f} ms of CPU, "
                f"{1000 * statistics.median(durations):.0f} ms elapsed (median), load {psutil.getloadavg()[0]:.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(CLIPS)}")
    parser.add_argument("--time", action="store_true", help="print frame times, and write nothing")
    args = parser.parse_args()
    if args.time:
        return print_frame_times()
    for name in args.names or CLIPS:
        write_gif(name, CLIPS[validation.check_choice("clip", name, CLIPS)])


if __name__ == "__main__":
    main()
