"""The self-organising map, the ODA paper's baseline of fixed size."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.divergences import kohonen_steps
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import setting

DRAWS_PER_CODEVECTOR = 40


@dataclass(eq=False, kw_only=True)
class SOMPartition(Codebook):
    """
    ``max_cells`` codevectors on a square lattice, all placed at the first adaptation.

    The neighbourhood is one lattice step wide at first, and narrows as 1/adaptations.

    :param step_size: how far the winner moves towards a point at first; it falls as 1/sqrt(adaptations)
    """

    step_size: float = setting(0.2, 0.0, 1.0)

    name: ClassVar[str] = "som"
    retired: ClassVar[dict[str, Any]] = {"radius": 1.0}

    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray:
        rng = self._rng()
        parents = np.arange(self.n_cells)
        if self.n_cells < self.max_cells:
            added = sample[rng.choice(len(sample), self.max_cells - self.n_cells, replace=len(sample) < self.max_cells)]
            parents = np.r_[parents, self.locate(added)]
            self.centres = np.vstack([self.centres if self.n_adaptations else sample[:1], added])
        self._rescale(sample, guide)

        draws = DRAWS_PER_CODEVECTOR * self.n_cells
        age, fade = self.n_adaptations + 1, np.linspace(1.0, 0.1, draws)
        codebook = self.codebook.copy()
        z = self._encode(sample)[rng.integers(len(sample), size=draws)]
        columns = math.isqrt(self.n_cells - 1) + 1
        kohonen_steps(z, fade * self.step_size / age**0.5, fade / age, codebook, columns, self.code)
        self.centres = self._decode(codebook.T)
        self._index()
        self._measure(sample)
        return parents
