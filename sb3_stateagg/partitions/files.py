"""A whole partition, settings included, as arrays and as a file."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path

import numpy as np

from sb3_stateagg._utils.state import FORMAT_VERSION, State, check_version, replacing
from sb3_stateagg.partitions.base import Partition
from sb3_stateagg.partitions.coordinates import Coordinates
from sb3_stateagg.partitions.notices import Notices
from sb3_stateagg.partitions.readings import EVERYTHING, no_extremes
from sb3_stateagg.partitions.registry import PARTITIONS
from sb3_stateagg.partitions.scaling import Taming
from sb3_stateagg.settings import build


def pack(partition: Partition) -> State:
    """The whole partition as arrays: its kind, settings, coordinates and learned state."""
    header = {
        "format": FORMAT_VERSION,
        "name": _label(type(partition)),
        "settings": dataclasses.asdict(partition),
        "coordinates": dataclasses.asdict(partition.coordinates),
    }
    return {"header": np.array(json.dumps(header, default=lambda array: array.tolist())), **partition.state_dict()}


def _label(cls: type[Partition]) -> str:
    """A subclass may inherit its parent's name, so only a registered class is known by it."""
    return cls.name if cls in PARTITIONS.values() else f"{cls.__module__}:{cls.__qualname__}"


def _find(label: str) -> type[Partition]:
    """The class that ``label`` stands for. Nothing is imported, so reading a file runs no code."""
    if label in PARTITIONS:
        return PARTITIONS[label]
    module, _, name = label.rpartition(":")
    family: list[type[Partition]] = [Partition]  # type: ignore[type-abstract]
    for cls in family:
        family += cls.__subclasses__()
    # A class from a script is in __main__ when the script runs, and in a module when it is imported.
    found = [cls for cls in family if cls.__qualname__ == name and (cls.__module__ == module or module == "__main__")]
    if not found:
        raise LookupError(f"The partition's class is {label}. Import or define it before loading.")
    return found[-1]


def migrate_partition(state: State, version: int) -> State:
    """A partition's state in the present format."""
    if version < 2:
        state = _from_format_1(state)
    if version < 3:  # it kept no extremes and no notices
        size = len(state["shift"])
        extremes, times = no_extremes(size)
        state = state | {
            "extremes": extremes,
            "extreme_times": times,
            "rare_points": np.zeros((0, size)),
            "vouched": np.repeat(-EVERYTHING, size, axis=1),
            "informative": np.zeros(size, bool),
            "notices_text": Notices().encoded().copy(),
        }
    return state


def _from_format_1(state: State) -> State:
    """It had no taming and stretched only single coordinates."""
    state = dict(state)
    relevance, sample = state.pop("relevance"), state["sample"][: int(state["seen"])]
    if "metric" in state:
        state["metric_kind"] = state.pop("metric")
    untamed = Taming.none(len(relevance)).table
    return state | {
        "stretch": np.diag(relevance) if (relevance != 1).any() else np.zeros((0, 0)),
        "taming_table": untamed,
        "known": Taming.of(sample, np.zeros(len(relevance), bool)).support if len(sample) else untamed[:2],
        "sample_times": np.zeros(len(state["sample"]), np.int64),
    }


def unpack(arrays: State) -> Partition:
    """The inverse of :func:`pack`."""
    header = json.loads(str(arrays["header"]))
    check_version(header["format"])
    space = header["coordinates"]
    coordinates = Coordinates(**space | {key: np.array(space[key]) for key in ("low", "high", "whole")})
    partition = build(_find(header["name"]), "its settings", header["settings"]).setup(coordinates)
    partition.load_state_dict(migrate_partition(arrays, header["format"]))
    return partition


def save_partition(partition: Partition, path: str | os.PathLike[str]) -> None:
    """See :meth:`Partition.save`."""
    with replacing(path, ".npz") as file:
        np.savez_compressed(file, **pack(partition))  # type: ignore[arg-type]


def load_partition(path: str | os.PathLike[str]) -> Partition:
    """See :meth:`Partition.load`."""
    with open(path if Path(path).suffix else f"{path}.npz", "rb") as file:
        try:
            return unpack(dict(np.load(file)))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a whole saved partition: {error}") from error
