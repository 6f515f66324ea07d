"""Remembered transitions in a file of their own: a signature, a SHA-256 checksum, and an ``.npz`` archive."""

import hashlib
import io
import pickle
from typing import IO

import numpy as np

from sb3_stateagg._utils.state import FORMAT_VERSION, State, check_version
from sb3_stateagg.agent.migration import migrate_memory

SIGNATURE = b"sb3_stateagg replay buffer\n"


def write_buffer(file: IO[bytes], state: State) -> None:
    """Write a memory's state."""
    np.savez(archive := io.BytesIO(), allow_pickle=False, format_version=FORMAT_VERSION, **state)
    file.write(SIGNATURE + hashlib.sha256(archive.getbuffer()).digest())
    file.write(archive.getbuffer())


def read_buffer(content: bytes) -> State:
    """The memory's state, which is empty for an online estimator's; or ``ValueError``."""
    if content.startswith(SIGNATURE):
        checksum, archive = content[len(SIGNATURE) :][:32], content[len(SIGNATURE) + 32 :]
        if hashlib.sha256(archive).digest() != checksum:
            raise ValueError("it is damaged")
        state = dict(np.load(io.BytesIO(archive)))
        check_version(state.pop("format_version"))
        return state
    try:
        memory = pickle.loads(content)["memory"]  # format 1
    except Exception as error:  # unpickling other bytes can raise anything
        raise ValueError("it is damaged, or was not written by sb3_stateagg") from error
    return migrate_memory(memory) if memory else {}
