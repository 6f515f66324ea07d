"""The plane through the space of states that a picture shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_stateagg.plots.sources import Scene
from sb3_stateagg.reading.dependence import coordinates_of, directions, effects
from sb3_stateagg.reading.text import plain
from sb3_stateagg.settings import integer

VALUE_SHARE = 0.2  # where the action changes along one direction only, the value chooses the other
MAX_TERMS = 8  # of an axis, whose label spells them all out


class Plane(NamedTuple):
    """A state x appears at ``x @ weights``. A space of one coordinate has one axis."""

    weights: np.ndarray  #: shape (coordinates, axes)
    origin: np.ndarray  #: a state in the plane
    steps: np.ndarray  #: shape (axes, coordinates): what a unit along each axis adds to a state
    labels: list[str]
    shown: list[int] | None  #: the coordinates, if that is what the axes are

    def states(self, places: np.ndarray) -> np.ndarray:
        """The states in the plane that appear at ``places``."""
        x = self.origin + (places - self.origin @ self.weights) @ self.steps
        if self.shown:
            x[:, self.shown] = places
        return x


def index_of(what: str, given: int | str, names: Sequence[str]) -> int:
    """The position of something that the user gave by number or by name."""
    if not isinstance(given, str):
        return integer(what, given, 0, len(names) - 1)
    if given not in names:
        raise ValueError(f"{given!r} is not {what}; the names are {list(names)}")
    return names.index(given)


def along_coordinates(scene: Scene, coordinates: Sequence[int | str] | None, at: Sequence[float] | None) -> Plane:
    """Two coordinates, by default those that matter most, with the others as in ``at`` or at their means."""
    names = scene.coordinates.names
    shown = [0]
    if len(names) > 1:
        shown = [index_of("a coordinate", j, names) for j in (_foremost(scene) if coordinates is None else coordinates)]
        if len(shown) != 2 or shown[0] == shown[1]:
            raise ValueError(f"coordinates must be two different numbers or names, got {coordinates}")
    origin = scene.points.mean(axis=0) if at is None else np.ravel(at).astype(float)
    if len(origin) != len(names) or not np.isfinite(origin).all():
        raise ValueError(f"at must be a flattened observation, of {len(names)} finite numbers; got {at}")
    steps = np.eye(len(names))[shown]
    return Plane(steps.T, origin, steps, [plain(names[j]) for j in shown], shown)


def along_directions(scene: Scene) -> Plane:
    """The two directions along which the policy changes most, on the plane that passes closest to the visited states."""
    points, found = scene.points, []
    if scene.view and np.count_nonzero(np.ptp(points, axis=0)) > 2:
        found = directions(scene.view, scene.visited, 2, VALUE_SHARE, MAX_TERMS)
    if len(found) < 2 or len(coordinates_of(found)) < 2:
        return along_coordinates(scene, None, None)
    if len(coordinates_of(found)) == 2:
        return along_coordinates(scene, coordinates_of(found), None)
    weights, origin = np.transpose([each.weights for each in found]), points.mean(axis=0)
    places = (points - origin) @ weights
    if np.abs(np.corrcoef(places.T)[0, 1]) > 0.99:  # the states lie on a line
        return along_coordinates(scene, None, None)
    steps = np.linalg.lstsq(places / places.std(axis=0), points - origin, rcond=None)[0] / places.std(axis=0)[:, None]
    return Plane(weights, origin, steps, [each.text(scene.coordinates.names) for each in found], None)


def _foremost(scene: Scene) -> list[int]:
    """The two coordinates that the policy depends on most; failing that, those that the partition heeds, or that move."""
    size, x = len(scene.coordinates), scene.visited.x
    effect = effects(scene.view, scene.visited) if scene.view and len(x) and size > 2 else np.zeros(size)
    heed = (scene.partition.relevance * (scene.partition.deviation > 0))[:size]
    return sorted(np.lexsort((np.ptp(scene.points, axis=0) == 0, -heed, -effect))[:2].tolist())
