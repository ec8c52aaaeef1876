"""Combines and diagonalizes inertias in compiled code, for the payloads of a new episode."""

import math

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..math.stack import define_stack_allocator

INERTIA = np.dtype([("mass", "f8"), ("com", "f8", 3), ("tensor", "f8", (3, 3))])
JACOBI_SWEEPS = 6  # the error is squared in each, and reaches rounding after four

allocate_tensor = define_stack_allocator(3, 3)


@compiled
def combine_inertias(
    first: Record, first_offset: g.Vec, second: Record, added_mass: float, second_offset: g.Vec, tensor: np.ndarray
) -> tuple[float, g.Vec]:
    """Return the mass and the centre of two INERTIA records, and fill `tensor` with their tensor about that centre.

    Each centre of mass is shifted by its offset, and `second` gains `added_mass` at its centre.
    """
    first_com, second_mass = g.add(g.vec(first.com), first_offset), second.mass + added_mass
    offset, mass = g.sub(g.add(g.vec(second.com), second_offset), first_com), first.mass + second_mass
    fraction = second_mass / mass if mass else 0.0
    for row in range(3):
        for column in range(3):
            parallel_axis_term = (row == column) * g.dot(offset, offset) - offset[row] * offset[column]
            own_terms = first.tensor[row, column] + second.tensor[row, column]
            tensor[row, column] = own_terms + first.mass * fraction * parallel_axis_term
    return mass, g.add(first_com, g.scale(offset, fraction))


@compiled
def diagonalize_tensor(tensor: np.ndarray) -> tuple[g.Vec, g.Quat]:
    """Return the principal moments and axes by Jacobi's method, which overwrites `tensor`."""
    axes = g.IDENTITY
    for rotation_index in range(3 * JACOBI_SWEEPS):
        i, j, k = rotation_index % 3, (rotation_index + 1) % 3, (rotation_index + 2) % 3
        if tensor[i, j]:
            angle = 0.5 * math.atan(2 * tensor[i, j] / (tensor[i, i] - tensor[j, j]))
            cosine, sine, shift = math.cos(angle), math.sin(angle), math.tan(angle) * tensor[i, j]
            ik, jk = cosine * tensor[i, k] + sine * tensor[j, k], cosine * tensor[j, k] - sine * tensor[i, k]
            tensor[i, i] += shift
            tensor[j, j] -= shift
            tensor[i, j] = tensor[j, i] = 0.0
            tensor[i, k] = tensor[k, i] = ik
            tensor[j, k] = tensor[k, j] = jk
            axes = g.multiply(axes, g.quat_from_axis_angle((1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)), angle))
    return (tensor[0, 0], tensor[1, 1], tensor[2, 2]), axes
