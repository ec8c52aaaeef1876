"""Props that several jobs use."""

from ...math.geometry import Vec
from ...physics.scene import Prop
from ...robots.model import Colour, Inertia, Link, Shape, box, cylinder
from ...robots.objects import WOOD

RED = (0.85, 0.15, 0.15)
BLUE = (0.2, 0.45, 0.85)
CUP_WIDTH = 0.045
CUP_HEIGHT = 0.09
TABLE_SIZE = (0.3, 0.5, 0.5)
WALL_SIZE = (0.1, 1.6, 1.3)


def rigid(name: str, mass: float, *shapes: Shape, friction: float = 1.0, details: tuple[Shape, ...] = ()) -> Link:
    """Return a prop's link. The first shape, which must be centred, gives the inertia. `details` are visual only."""
    return Link(name, Inertia.solid(mass, shapes[0]), colliders=shapes, visuals=shapes + details, friction=friction)


def cup(name: str, colour: Colour, details: tuple[Shape, ...] = ()) -> Prop:
    return Prop(name, (rigid(name, 0.08, cylinder(CUP_WIDTH / 2, CUP_HEIGHT, colour=colour), details=details),))


def table_centre(height: float) -> Vec:
    """Return the centre of the table, a box that is lowered into the ground until its top is at `height`."""
    return (0.0, 0.0, height - TABLE_SIZE[2] / 2)


TABLE = Prop("table", (rigid("table", 1.0, box(TABLE_SIZE, colour=WOOD)),), fixed=True)
WALL = Prop("wall", (rigid("wall", 1.0, box(WALL_SIZE, colour=(0.97, 0.97, 0.95)), friction=0.3),), fixed=True)
WALL_CENTRE = (WALL_SIZE[0] / 2, 0.0, WALL_SIZE[2] / 2)
"""In a site's frame, this puts the wall's face at x = 0."""
