"""Triangle meshes, which are read on first use: training needs no visual mesh."""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ..math.geometry import Vec

Colour = tuple[float, float, float]

PALETTE_SIZE = 6


class MeshPart(NamedTuple):
    """The triangles of one material."""

    vertices: np.ndarray
    """(vertex count, 3), in metres."""
    faces: np.ndarray
    """(face count, 3), counter-clockwise from outside."""
    colour: Colour | None
    """None if the file gives none."""


@dataclass(frozen=True)
class MeshFile:
    """An STL, OBJ or DAE file, or any other that trimesh reads."""

    path: Path
    scale: Vec = (1.0, 1.0, 1.0)

    def load_parts(self) -> list[MeshPart]:
        is_reflected = np.prod(self.scale) < 0
        return [
            MeshPart(vertices * self.scale, faces[:, ::-1] if is_reflected else faces, colour)
            for vertices, faces, colour in _read_parts(self.path)
        ]


@dataclass(frozen=True, eq=False)
class MeshData:
    """A mesh in memory, such as a collider's convex hull."""

    vertices: np.ndarray
    faces: np.ndarray

    def load_parts(self) -> list[MeshPart]:
        return [MeshPart(self.vertices, self.faces, None)]


Mesh = MeshFile | MeshData


@cache
def _read_parts(path: Path) -> list[MeshPart]:
    import trimesh  # slow to import

    if path.suffix.lower() == ".dae":
        resolver = trimesh.resolvers.FilePathResolver(str(path))
        scene = trimesh.load_scene(io.BytesIO(_unbind_invalid_materials(path.read_bytes())), "dae", resolver)
    else:
        scene = trimesh.load_scene(path)
    # COLLADA states its unit, which trimesh does not apply.
    scale = trimesh.units.unit_conversion(scene.units, "meters") if scene.units else 1.0
    return [
        part
        for mesh in scene.dump()
        if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)
        for part in _split_by_colour(scale * np.array(mesh.vertices), np.array(mesh.faces), mesh.visual)
    ]


def _unbind_invalid_materials(document: bytes) -> bytes:
    """Return the COLLADA `document` without bindings to invalid materials, whose geometry pycollada would drop."""
    import collada

    root = ElementTree.fromstring(document)
    libraries = ElementTree.Element(root.tag)
    libraries.extend(each for each in root if each.tag.endswith(("_images", "_effects", "_materials")))
    materials = collada.Collada(io.BytesIO(ElementTree.tostring(libraries)), ignore=[collada.DaeError]).materials
    valid_targets = {f"#{material.id}" for material in materials}
    invalid_bindings = [
        (parent, binding)
        for parent in root.iterfind(".//{*}bind_material/{*}technique_common")
        for binding in parent
        if binding.get("target") not in valid_targets
    ]
    for parent, binding in invalid_bindings:
        parent.remove(binding)
    return ElementTree.tostring(root) if invalid_bindings else document


def _split_by_colour(vertices: np.ndarray, faces: np.ndarray, visual: Any) -> list[MeshPart]:
    """Return one part for a plain material. Reduce a texture, or vertex or face colours, to PALETTE_SIZE parts."""
    from PIL import Image
    from trimesh.visual import uv_to_color

    material = getattr(visual, "material", None)
    texture = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if texture and visual.uv is not None:
        if not texture.format and max(texture.size) <= 2:  # trimesh's placeholder for an absent material
            return [MeshPart(vertices, faces, None)]
        face_colours = uv_to_color(np.asarray(visual.uv)[faces].mean(axis=1), texture)
    elif material is not None:
        return [MeshPart(vertices, faces, tuple((material.main_color[:3] / 255).tolist()))]
    elif visual.kind in ("vertex", "face"):
        face_colours = visual.face_colors
    else:
        return [MeshPart(vertices, faces, None)]
    quantized = Image.fromarray(np.array(face_colours)[None, :, :3]).quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)
    palette, labels = np.reshape(quantized.getpalette() or [], (-1, 3)) / 255, np.asarray(quantized)[0]
    parts = []
    for label in np.unique(labels):
        used, indices = np.unique(faces[labels == label], return_inverse=True)
        parts.append(MeshPart(vertices[used], indices.reshape(-1, 3), tuple(palette[label].tolist())))
    return parts
