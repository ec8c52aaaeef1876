"""Reads a URDF or an MJCF file into links, and checks every number in it."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from .model import Joint, Link, Shape

MAX_BYTES = 10_000_000
MAX_LINK_COUNT = 500
MAX_MAGNITUDE = 1e6
INERTIA_TOLERANCE = 1e-3  # relative; files round their moments


def read_links(path: Path) -> list[Link]:
    """Return every link of the file, parents first. Roots have no parent, and no fixed link is merged.

    A joint's `effort` and `speed` are infinite where the file gives none.
    """
    from . import mjcf_reader, urdf_reader  # they import MuJoCo

    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_BYTES // 10**6} MB")
    root = _parse_xml(path.read_bytes())
    if root.tag not in ("robot", "mujoco"):
        raise ValueError(f"the root element is <{root.tag}>; expected <robot> (URDF) or <mujoco> (MJCF)")
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise ValueError("the file has xacro macros; expand them first, with `xacro FILE > robot.urdf`")
    if sum(element.tag in ("link", "body") for element in root.iter()) > MAX_LINK_COUNT:
        raise ValueError(f"the file has more than the limit of {MAX_LINK_COUNT} links")
    links = urdf_reader.read_urdf(root, path) if root.tag == "robot" else mjcf_reader.read_mjcf(path)
    for link in links:
        for problem in _find_impossible_numbers(link):
            raise ValueError(problem)
    return _drop_missing_visuals(links)


def _parse_xml(data: bytes) -> Element:
    """Accept two deviations that robot tools accept: undeclared namespace prefixes, and any XML version."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(re.sub(rb'\A\s*(<\?xml\s+version=)"[^"]*"', rb'\1"1.0"', data), True)
    except expat.ExpatError as error:
        raise ValueError(f"invalid XML: {error}") from None
    return builder.close()


def _is_finite(*values: object) -> bool:
    return all((np.abs(np.asarray(value)) < MAX_MAGNITUDE).all() for value in values)


def _find_impossible_numbers(link: Link) -> Iterator[str]:
    label, inertia = f"the link {link.name!r}", link.inertia
    if not _is_finite(link.pos, link.rpy):
        yield f"the origin of {f'the joint {link.joint.name!r}' if link.joint else label} is not finite"
    if not (_is_finite(inertia.mass) and inertia.mass >= 0):
        yield f"{label} has the mass {inertia.mass}; it must be finite and at least 0"
    if not _is_finite(inertia.com, inertia.tensor):
        yield f"the inertia or the centre of mass of {label} is not finite"
    moments = np.linalg.eigvalsh(inertia.tensor)
    if moments[0] < -INERTIA_TOLERANCE * moments[2]:
        yield f"the inertia of {label} has the negative principal moment {moments[0]:.3g} kg·m²"
    for shape in link.colliders:
        if not _is_finite(shape.pos, shape.rpy, shape.size) or (shape.kind != "mesh" and min(shape.size) < 0):
            yield f"a collision {shape.kind} of {label} has the size {shape.size} and the position {shape.pos}"
    if link.joint:
        yield from _find_impossible_joint_numbers(link.joint)


def _find_impossible_joint_numbers(joint: Joint) -> Iterator[str]:
    label = f"the joint {joint.name!r}"
    if not _is_finite(joint.axis) or not any(joint.axis):
        yield f"{label} has an axis that is zero or not finite"
    if not joint.lower <= joint.upper:
        yield f"{label} has the limits lower={joint.lower:g} and upper={joint.upper:g}; lower must not exceed upper"
    for name in ("effort", "speed", "damping", "friction", "armature"):
        value = getattr(joint, name)
        if not value >= 0 or (value == math.inf and name not in ("effort", "speed")):
            yield f"{label} has {name.replace('speed', 'velocity')}={value:g}; it must be finite and at least 0"


def _is_missing(shape: Shape) -> bool:
    path = getattr(shape.mesh, "path", None)
    return path is not None and not path.is_file()


def _drop_missing_visuals(links: list[Link]) -> list[Link]:
    """A link whose visual mesh is missing is drawn as its colliders. A missing collision mesh is an error."""
    for link in links:
        for shape in filter(_is_missing, link.colliders):
            raise ValueError(f"the collision mesh of the link {link.name!r} was not found: {shape.mesh.path}")  # type: ignore[union-attr]
    missing = {link.name: shape for link in links for shape in link.visuals if _is_missing(shape)}
    if missing:
        name, shape = next(iter(missing.items()))
        warnings.warn(
            f"the visual meshes of {len(missing)} links were not found, so their colliders are drawn; "
            f"the link {name!r} needs {shape.mesh.path}",  # type: ignore[union-attr]
            stacklevel=2,
        )
    has_visuals = any(link.visuals for link in links)
    return [
        replace(link, visuals=link.colliders) if link.name in missing or not has_visuals else link for link in links
    ]
