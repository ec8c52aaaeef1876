"""The engine-independent description of what a task simulates."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from ..robots.model import Link, Robot
from ..terrains.terrain import Terrain

GROUND = "ground"


@dataclass(frozen=True)
class Spring:
    """Lets a fixed prop slide by `travel` along its own x, against a constant `force`."""

    travel: float
    force: float


@dataclass(frozen=True)
class Prop:
    """One rigid body beside the robot. Each episode picks one of its `variants`, which have equally many colliders."""

    name: str
    variants: tuple[Link, ...]
    fixed: bool = False
    spring: Spring | None = None


@dataclass(frozen=True)
class Contact:
    """Lets each of `parts` collide with each of `against`: link names, prop names or GROUND. Nothing else collides.

    State reports each named contact's summed force; MuJoCo's includes friction. Several entries may share a name.
    """

    name: str | None
    parts: tuple[str, ...]
    against: tuple[str, ...]


@dataclass(frozen=True)
class Scene:
    robot: Robot
    contacts: tuple[Contact, ...]
    control_rate: int
    physics_rate: int
    props: tuple[Prop, ...] = ()
    terrain: Terrain = field(default_factory=Terrain)
    varied_links: tuple[str, ...] = ()
    """The names of the links whose inertia is set at each reset."""
    excluded_pairs: tuple[tuple[str, str], ...] = ()
    """Links that never collide, whatever `contacts` lists."""
    grasping: bool = False
    """Whether contacts must be stiff enough to hold objects."""
    peak_forces: bool = False
    """Whether to report each contact's peak force in a control step. It costs one reading per physics step."""

    def __post_init__(self) -> None:
        if self.physics_rate < self.control_rate or self.physics_rate % self.control_rate:
            raise ValueError(f"physics_rate={self.physics_rate} must be a multiple of control_rate={self.control_rate}")
        for joint in self.robot.joints:
            if not (0 <= joint.kp < math.inf and 0 <= joint.kd < math.inf and joint.kp + joint.kd > 0):
                raise ValueError(
                    f"the joint {joint.name!r} has kp={joint.kp} and kd={joint.kd}; both must be finite and at "
                    "least 0, and one must be above 0"
                )

    @property
    def substeps(self) -> int:
        return self.physics_rate // self.control_rate

    @cached_property
    def prop_index(self) -> dict[str, int]:
        return {prop.name: index for index, prop in enumerate(self.props)}

    @cached_property
    def contact_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(contact.name for contact in self.contacts if contact.name))

    @cached_property
    def pairs(self) -> dict[tuple[str, str], int | None]:
        """Map each colliding pair to the index of the contact force that it adds to, or to None."""
        return {
            (part, other): self.contact_names.index(contact.name) if contact.name else None
            for contact in self.contacts
            for part in contact.parts
            for other in contact.against
            if (part, other) not in self.excluded_pairs and (other, part) not in self.excluded_pairs
        }
