"""Mobile manipulation environments. Importing this package registers them with Gymnasium."""

from .adapters.wrappers import FlatAction, FlatObservation, FlatVectorAction, FlatVectorObservation
from .registry import (
    TASKS,
    register_command_term,
    register_event_term,
    register_observation_term,
    register_reward_term,
    register_robot,
    register_task,
    register_termination_term,
    register_terrain,
)

__all__ = [
    "TASKS",
    "FlatAction",
    "FlatObservation",
    "FlatVectorAction",
    "FlatVectorObservation",
    "register_command_term",
    "register_event_term",
    "register_observation_term",
    "register_reward_term",
    "register_robot",
    "register_task",
    "register_termination_term",
    "register_terrain",
]


def _register_legged_task(name: str, stem: str, task: str, max_episode_steps: int, summary: str) -> None:
    for version, controller in enumerate(("observe", "none")):
        register_task(name, f"maniploco/{stem}-v{version}", task, max_episode_steps, summary, controller=controller)


_register_legged_task(
    "wholebody",
    "WholeBodyTracking",
    "maniploco_envs.tasks.wholebody.task:WholeBodyTracking",
    max_episode_steps=500,
    summary="A Go1 with a WidowX arm follows speed commands and a moving hand goal",
)
register_task(
    "wholebody-terrain",
    "maniploco/WholeBodyTerrain-v0",
    "maniploco_envs.tasks.wholebody.terrain_task:WholeBodyTerrain",
    max_episode_steps=500,
    summary="The same on rough ground, slopes, stairs and boxes, walking in any direction",
    controller="none",
)
register_task(
    "husky",
    "maniploco/HuskyPick-v0",
    "maniploco_envs.tasks.husky.task:HuskyPick",
    max_episode_steps=150,
    summary="A Husky with a UR5 drives up to a desk and picks an object",
)
register_task(
    "husky-transport",
    "maniploco/HuskyTransport-v0",
    "maniploco_envs.tasks.husky_transport.task:HuskyTransport",
    max_episode_steps=300,
    summary="The Husky picks a named object from among others, and sets it down on a second desk",
)
for _job, _summary in {
    "pick": "The Go1 lifts a cup from the floor or a low table",
    "place": "The Go1 sets a cup down on a mark",
    "press": "The Go1 pushes a button on a wall",
    "throw": "The Go1 throws a ball into a bin",
    "wipe": "The Go1 erases a whiteboard",
}.items():
    _name = f"Legged{_job.title()}"
    _register_legged_task(f"legged-{_job}", _name, f"maniploco_envs.tasks.jobs.{_job}:{_name}", 1000, _summary)
