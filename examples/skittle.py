"""A job of your own: knock a skittle over. `maniploco train skittle --imports skittle` learns it from scratch."""

from typing import Any

import numpy as np

import maniploco_envs
from maniploco_envs.commanding.moves import Move, Pilot
from maniploco_envs.physics.scene import Contact, Prop
from maniploco_envs.robots.model import cylinder
from maniploco_envs.tasks.jobs.job import Job, seeing
from maniploco_envs.tasks.jobs.site import Site
from maniploco_envs.tasks.jobs.things import TABLE, rigid, table_centre

HEIGHT = 0.2


class Skittle(Job):
    groups = seeing(target="the skittle's top, where it stood")
    props = (TABLE, Prop("skittle", (rigid("skittle", 0.1, cylinder(0.02, HEIGHT, colour=(0.9, 0.5, 0.1))),)))
    contacts = (Contact("kicked", ("body",), ("skittle",)),)

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        table = generator.uniform(0.2, 0.4)
        site.put("table", table_centre(table))
        site.put("skittle", (0.0, 0.0, table + HEIGHT / 2))
        site.mark("target", (0.0, 0.0, table + HEIGHT))

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        is_down = self.pose("skittle")[:, 2] < self.points["target"][:, 2] - 0.8 * HEIGHT
        return is_down, is_down, self.force("kicked") > 0


def knock(pilot: Pilot) -> Move:
    """A script for it."""
    top = pilot.seen["target"]
    yield from pilot.walk_up(0.5, lambda: pilot.hand((0.38, 0.0, top[2]), pitch=0.0))
    for depth in (-0.08, 0.1):
        yield from pilot.reach(lambda: top + depth * pilot.inward - (0, 0.02, 0.02), 0.0, 0.0, speed=0.4)  # noqa: B023


maniploco_envs.register_task("skittle", "examples/Skittle-v0", Skittle, max_episode_steps=1000)

if __name__ == "__main__":
    import maniploco_agents
    from maniploco_agents.scripted import ScriptedAgent

    agent = ScriptedAgent("skittle", knock, maniploco_agents.load("wholebody"))
    print(f"success {maniploco_agents.evaluate(agent, episodes=4)['success']:.0%}")
