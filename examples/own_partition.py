"""A partition of your own: cells around observations picked at random."""

from dataclasses import dataclass

import numpy as np

from sb3_stateagg import ODAQ, Partition


@dataclass(eq=False, kw_only=True)
class Exemplars(Partition):
    name = "exemplars"

    def locate(self, x):
        return np.square((x[:, None] - self.centres) * self.scale).sum(axis=2).argmin(axis=1)

    def _adapt(self, sample, limit, guide):
        added = self._rng().choice(sample, limit - self.n_cells)
        parents = np.r_[np.arange(self.n_cells), self.locate(added)]
        self.centres = np.vstack([self.centres, added])
        self._rescale(sample, guide)
        self._measure(sample)
        return parents


if __name__ == "__main__":
    model = ODAQ("MlpPolicy", "CartPole-v1", partition=Exemplars, max_cells=32, seed=0).learn(1000)
    print(f"{model.n_cells} cells of {type(model.partition).__name__}")
