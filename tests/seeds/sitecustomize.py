"""
Give every seed another random stream, chosen by the environment variable ``SEED_SHIFT``.

The shift is made where a seed becomes a stream, so equal seeds still give equal streams, and ``model.seed`` reads as
it was given. ``conftest.py`` runs this file, and puts its folder on ``PYTHONPATH`` so that Python runs it at the start
of every subprocess. It imports no library itself, because some tests check which libraries a process loads.
"""

import os
import random
import sys
from functools import wraps
from importlib.machinery import PathFinder

SHIFT = int(os.environ["SEED_SHIFT"])


def shift_global_seed(module, name):
    """For a function that seeds a library's global generator with an integer."""
    plain = getattr(module, name)

    @wraps(plain)
    def shifted(seed=None):
        return plain((int(seed) + 1_000_003 * SHIFT) % 2**32 if hasattr(seed, "__index__") else seed)

    setattr(module, name, shifted)


def shift_numpy(module):
    plain = module.default_rng

    def default_rng(seed=None):
        if not isinstance(seed, module.Generator | module.BitGenerator | module.RandomState):
            sequence = seed if isinstance(seed, module.SeedSequence) else module.SeedSequence(seed)
            seed = module.SeedSequence(sequence.entropy, spawn_key=(SHIFT, *sequence.spawn_key))
        return plain(seed)

    module.default_rng = default_rng
    shift_global_seed(module, "seed")


def shift_gymnasium(module):
    plain = module.np_random

    def np_random(seed=None):
        _, seed = plain(seed)
        return module.np.random.default_rng(seed), seed

    module.np_random = np_random


PATCHES = {
    "numpy.random": shift_numpy,
    "gymnasium.utils.seeding": shift_gymnasium,  # envs and spaces
    "torch": lambda module: shift_global_seed(module, "manual_seed"),
}


class PatchOnImport:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec:
            load = spec.loader.exec_module

            def load_and_patch(module):
                load(module)
                PATCHES[name](module)

            spec.loader.exec_module = load_and_patch
        return spec


# An xdist worker is a subprocess that also runs conftest.py.
if not hasattr(random.seed, "__wrapped__"):
    shift_global_seed(random, "seed")
    sys.meta_path.insert(0, PatchOnImport)
    for name in PATCHES.keys() & sys.modules.keys():
        PATCHES[name](sys.modules[name])
