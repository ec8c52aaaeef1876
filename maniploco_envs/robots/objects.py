"""The objects to pick, at their real size and mass, and the desk they stand on. Sources: docs/robots.md."""

from .model import Inertia, Link, Shape, box, cylinder, sphere

WHITE = (0.95, 0.95, 0.95)
DESK_DEPTH = 0.3
DESK_WIDTH = 0.6
WIDE_DESK_WIDTH = 1.0
MAX_DESK_HEIGHT = 0.6
WOOD = (0.62, 0.44, 0.28)


def _build_solid(name: str, mass: float, shape: Shape, *details: Shape) -> Link:
    return Link(name, Inertia.solid(mass, shape), colliders=(shape,), visuals=(shape, *details))


OBJECTS = (
    _build_solid("cube", 0.094, box((0.057, 0.057, 0.057), colour=(0.1, 0.65, 0.3))),
    _build_solid("ball", 0.058, sphere(0.03235, colour=(0.8, 0.92, 0.2))),
    _build_solid(
        "coke_can", 0.356, cylinder(0.033, 0.115, colour=(0.85, 0.08, 0.1)), cylinder(0.028, 0.116, colour=WHITE)
    ),
    _build_solid(
        "bottle",
        0.603,
        box((0.096, 0.0582, 0.1913), colour=(0.95, 0.8, 0.1)),
        box((0.06, 0.059, 0.07), colour=(0.7, 0.15, 0.1)),
    ),
    _build_solid(
        "milk_carton",
        1.06,
        box((0.0733, 0.0722, 0.1904), colour=WHITE),
        box((0.074, 0.073, 0.07), colour=(0.2, 0.45, 0.85)),
    ),
    _build_solid(
        "soup_can",
        0.349,
        cylinder(0.03385, 0.1019, colour=WHITE),
        cylinder(0.035, 0.05, (0.0, 0.0, 0.024), colour=(0.75, 0.1, 0.1)),
    ),
    _build_solid(
        "cereal_box",
        0.411,
        box((0.164, 0.0718, 0.2134), colour=(0.85, 0.3, 0.1)),
        box((0.12, 0.0725, 0.08), colour=WHITE),
    ),
)
"""Each is centred on its frame. A box's y is its thinner side."""

DESK = _build_solid("desk", 1.0, box((DESK_DEPTH, DESK_WIDTH, MAX_DESK_HEIGHT), colour=WOOD))
"""The desk is a box, lowered into the ground until its top is at the requested height."""
WIDE_DESK = _build_solid("desk", 1.0, box((DESK_DEPTH, WIDE_DESK_WIDTH, MAX_DESK_HEIGHT), colour=WOOD))
