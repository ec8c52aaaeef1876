"""The ground of one PyBullet environment."""

import math
from collections.abc import Sequence

import numpy as np

from ...math import geometry as g
from ...math.compiled import Record
from ...terrains import ground as grounds
from ...terrains.height_field import HeightField
from ...terrains.terrain import Terrain
from .client import pb, xyzw

PATCH_RADIUS = 1.8  # m, or twice the terrain's radius if that is more
IDENTITY = xyzw(g.IDENTITY)


class Ground:
    """A plane, and the base class of the grounds that follow the robot.

    Attributes:
        bodies: Its body ids, which are consecutive.
    """

    def __init__(self, client: int, terrain: Terrain, record: Record, pos: Sequence[float]) -> None:
        self._client = client
        self._terrain = terrain
        self._record = record
        self.bodies = self._create_bodies(pos)

    def follow(self, pos: Sequence[float]) -> None:
        """Keep the simulated part of the ground around the robot's position `pos`."""

    def _create_bodies(self, pos: Sequence[float]) -> list[int]:
        quat = xyzw(g.from_rpy(0.0, -math.atan(self._record["height"]), 0.0)) if self._record["height"] else IDENTITY
        return [self._create_body(pb.createCollisionShape(pb.GEOM_PLANE, physicsClientId=self._client), g.ZERO, quat)]

    def _create_body(self, shape: int, pos: Sequence[float], quat: Sequence[float] = IDENTITY) -> int:
        return pb.createMultiBody(0, shape, -1, pos, quat, useMaximalCoordinates=True, physicsClientId=self._client)


class FieldPatch(Ground):
    """The part of a height field around the robot. PyBullet takes 0.15 s to load a whole field."""

    def _create_bodies(self, pos: Sequence[float]) -> list[int]:
        self._field: HeightField = self._terrain.fields[self._record["field"]]
        radius = max(PATCH_RADIUS, 2 * self._terrain.radius - 0.1)
        self._radius_cells = max(3, math.ceil(radius / self._field.cell_size - 1e-6))
        self._shape = -1
        origin = self._load_patch(pos)
        return [self._create_body(self._shape, origin)]

    def follow(self, pos: Sequence[float]) -> None:
        offset = max(abs(pos[0] - self._centre[0]), abs(pos[1] - self._centre[1])) / self._field.cell_size
        if self._radius_cells // 3 < offset < 1e6:
            pb.resetBasePositionAndOrientation(self.bodies[0], self._load_patch(pos), IDENTITY, self._client)

    def _load_patch(self, pos: Sequence[float]) -> g.Vec:
        """Load the patch around `pos`, and return its origin in the world frame."""
        field, offsets = self._field, np.arange(-self._radius_cells, self._radius_cells + 1)
        middle = (np.array(field.heights.shape[::-1]) - 1) / 2
        column, row = centre = np.round(np.divide(pos[:2], field.cell_size) + middle).astype(int)
        self._centre = ((centre - middle) * field.cell_size).tolist()
        heights = field.heights.take(offsets + row, axis=0, mode="clip").take(offsets + column, axis=1, mode="clip")
        heights[0, :2] = field.height_range  # Bullet centres a field on its range, so all patches share one range
        shape = pb.createCollisionShape(
            pb.GEOM_HEIGHTFIELD,
            meshScale=(field.cell_size, field.cell_size, 1),
            heightfieldData=heights.ravel().tolist(),
            numHeightfieldRows=len(heights),
            numHeightfieldColumns=len(heights),
            replaceHeightfieldIndex=self._shape,
            physicsClientId=self._client,
        )
        self._shape = max(shape, self._shape)
        return self._centre[0], self._centre[1], sum(field.height_range) / 2


class BoxWindow(Ground):
    """The steps or the boxes around the robot."""

    def _create_bodies(self, pos: Sequence[float]) -> list[int]:
        record, radius = self._record, self._terrain.radius
        self._cell_size = float(record["cell_size"])
        self._box_count = math.prod(grounds.count_boxes(record["kind"], self._cell_size, radius))
        self._cells, self._positions = self._find_cells(pos), self._compute_positions(pos)
        half_sizes = grounds.get_box_half_sizes(record, radius)
        shape = pb.createCollisionShape(pb.GEOM_BOX, halfExtents=half_sizes, physicsClientId=self._client)
        # PyBullet serializes a body's description after each call, which takes longer than creating the body.
        bodies = pb.createMultiBody(
            0, shape, batchPositions=self._positions, useMaximalCoordinates=True, physicsClientId=self._client
        )
        return np.atleast_1d(bodies).tolist()

    def follow(self, pos: Sequence[float]) -> None:
        if (cells := self._find_cells(pos)) != self._cells and abs(pos[0]) + abs(pos[1]) < 1e6:
            positions = self._compute_positions(pos)
            for body, old, new in zip(self.bodies, self._positions, positions, strict=True):
                if old != new:
                    pb.resetBasePositionAndOrientation(body, new, IDENTITY, self._client)
            self._cells, self._positions = cells, positions

    def _find_cells(self, pos: Sequence[float]) -> tuple[float, ...]:
        """Return the indices on which the boxes' positions depend."""
        radius, size = self._terrain.radius, self._cell_size
        return tuple(
            (each + 0.5) // 1 for each in ((pos[0] - radius) / size, (pos[1] - radius) / size, pos[1] / radius)
        )

    def _compute_positions(self, pos: Sequence[float]) -> list[g.Vec]:
        x, y, radius = float(pos[0]), float(pos[1]), self._terrain.radius
        return [grounds.get_box_position(self._record, index, x, y, radius) for index in range(self._box_count)]


GROUND_CLASSES = {grounds.PLANE: Ground, grounds.FIELD: FieldPatch, grounds.STAIRS: BoxWindow, grounds.BOXES: BoxWindow}


def create_ground(client: int, terrain: Terrain, setup: Record) -> Ground:
    record = setup["ground"].copy()
    ground = GROUND_CLASSES[int(record["kind"])](client, terrain, record, setup["base_pos"])
    for body in ground.bodies:
        pb.changeDynamics(body, -1, lateralFriction=float(setup["ground_friction"]), physicsClientId=client)
    return ground
