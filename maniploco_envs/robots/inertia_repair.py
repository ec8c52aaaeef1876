"""Replaces the placeholder inertias that robot files often have, which no engine can simulate."""

import warnings
from dataclasses import replace

import numpy as np

from ..math import geometry as g
from .colliders import compute_link_points
from .model import Inertia, Link, box

MIN_MASS = 1e-6  # kg
MIN_MOMENT = 1e-9  # kg·m²
ROUNDING_TOLERANCE = 0.01  # relative


def repair_inertia(link: Link) -> Link:
    """Return `link` with positive mass and moments that a rigid body can have. Warn of a change that matters."""
    mass, com, tensor = float(link.inertia.mass), link.inertia.com, link.inertia.tensor
    moments, axes = np.linalg.eigh(tensor)
    deficit = moments[2] - moments[0] - moments[1]
    if mass >= MIN_MASS and moments[0] >= MIN_MOMENT and deficit < 0:
        return link
    if moments[2] < MIN_MOMENT and mass > MIN_MASS and link.colliders:
        warnings.warn("a link's inertia is zero, so that of its colliders' bounding box is used", stacklevel=1)
        tensor = Inertia.solid(
            mass, box(g.vec(np.ptp(compute_link_points(link), axis=0)))
        ).tensor + MIN_MOMENT * np.eye(3)
    else:
        if deficit > max(ROUNDING_TOLERANCE * moments[2], MIN_MOMENT):
            warnings.warn(
                f"the principal moments {moments.tolist()} of the link {link.name!r} violate the triangle inequality, "
                "so the two smaller ones are increased",
                stacklevel=1,
            )
        moments[:2] += max(deficit, 0.0) / 2
        tensor = axes * (moments.clip(0) + 1e-6 * moments[2] + MIN_MOMENT) @ axes.T
    return replace(link, inertia=Inertia(np.array(max(mass, MIN_MASS)), com, tensor))
