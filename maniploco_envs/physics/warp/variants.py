"""MuJoCo Warp shares each geom's type among all environments, so a prop's variants need the same list of types."""

from collections import Counter
from dataclasses import replace

from ...robots.model import Link, Shape
from ..scene import Prop, Scene

PLACEHOLDER_SIZE = 1e-3  # m


def align_variant_shapes(scene: Scene) -> Scene:
    """Return `scene` with placeholder colliders, which lie inside a real one, for the types that a variant lacks."""
    return replace(scene, props=tuple(map(_align_prop, scene.props)))


def _align_prop(prop: Prop) -> Prop:
    if len(prop.variants) == 1:
        return prop
    required: Counter = Counter()
    for variant in prop.variants:
        required |= Counter(shape.kind for shape in variant.colliders)
    if "mesh" in required:
        raise ValueError(f"engine='warp' cannot vary meshes, and the variants of the prop {prop.name!r} have some")
    return replace(prop, variants=tuple(_add_placeholders(variant, required) for variant in prop.variants))


def _add_placeholders(link: Link, required: Counter) -> Link:
    missing = required - Counter(shape.kind for shape in link.colliders)
    size = (PLACEHOLDER_SIZE,) * 3
    placeholders = (Shape(kind, size, link.colliders[0].pos) for kind in missing.elements())
    return replace(link, colliders=tuple(sorted((*link.colliders, *placeholders), key=lambda shape: shape.kind)))
