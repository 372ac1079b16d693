"""Polygon parameters. ROS has no nested lists, so polygons are JSON strings, as in Nav2."""

import json
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from .validation import Number

Coordinate = Annotated[Number, Field(ge=-1e8, le=1e8)]
Vertices = tuple[tuple[Coordinate, Coordinate], ...]


def _parse_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('write the polygon as "[[x, y], [x, y], ...]"') from None


def _parse_polygon_list(value: Any) -> Any:
    value = _parse_json(value)
    try:
        is_single_polygon = isinstance(value[0][0], int | float)
    except (TypeError, LookupError):
        return value
    return [value] if is_single_polygon else value


def _check_simple_polygon(vertices: Vertices) -> Vertices:
    edge_starts = np.array(vertices) - vertices[0]
    edges = np.roll(edge_starts, -1, axis=0) - edge_starts
    # side[i, j] is the side of edge i on which vertex j lies. Two edges cross if each straddles the
    # line through the other.
    offsets = edge_starts[None] - edge_starts[:, None]
    side = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = side * np.roll(side, -1, axis=1) < -1e-18
    if (straddles & straddles.T).any():
        raise ValueError("edges cross; list the vertices in order along the outline")
    if not side.any():
        raise ValueError("has no area; give at least three vertices that are not collinear")
    return vertices


_JSON_SERIALIZER = PlainSerializer(json.dumps, when_used="json")
_SimplePolygon = Annotated[
    Vertices,
    Field(min_length=3, max_length=1000),
    BeforeValidator(_parse_json),
    AfterValidator(_check_simple_polygon),
]
Polygon = Annotated[_SimplePolygon, _JSON_SERIALIZER]
Polygons = Annotated[
    tuple[_SimplePolygon, ...],
    Field(max_length=100),
    BeforeValidator(_parse_polygon_list),
    _JSON_SERIALIZER,
]
