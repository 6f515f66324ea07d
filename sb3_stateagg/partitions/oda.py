"""
Online deterministic annealing: Algorithm 1 of "Maximum-Entropy Progressive State Aggregation for
Reinforcement Learning" (Mavridis, Suriyarachchi and Baras).
"""

from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.partitions.base import cell_means
from sb3_stateagg.partitions.codebook import Codebook
from sb3_stateagg.partitions.divergences import KL, SQUARED_EUCLIDEAN, anneal_steps, merge_close
from sb3_stateagg.partitions.scaling import Guide
from sb3_stateagg.settings import setting

# Codevectors merge when closer than this share of the temperature. It has to exceed their noise, so it is small
# only for the first few, which get many draws each.
MERGE_PER_CODEVECTOR = 0.04
MAX_MERGE = 0.5
PERTURBATION = 0.72  # a new pair starts this share of the merge distance apart, and holds only if it moves further
IDLE_MASS = 0.05  # of the mean mass
DRAWS_PER_CODEVECTOR = 12
MIN_DRAWS = 2000
MAX_ROUNDS = 200
HISTORY_ROWS = 1000
POWER_ITERATIONS = 4
SETTLED_TEMPERATURE = 0.5  # of the distortion


@kernel()
def _scatter_times(residuals: np.ndarray, cells: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Add to ``out[k]`` the scatter matrix of cell k's residuals, times ``vectors[k]``."""
    for i in range(len(cells)):
        along = 0.0
        for j in range(residuals.shape[1]):
            along += residuals[i, j] * vectors[cells[i], j]
        for j in range(residuals.shape[1]):
            out[cells[i], j] += along * residuals[i, j]


class _Codevectors(NamedTuple):
    """A codebook while it is annealed."""

    vectors: np.ndarray  #: as columns
    mass: np.ndarray
    slots: np.ndarray  #: the cell that each was before this adaptation; -1 if it is new

    @property
    def size(self) -> int:
        return len(self.mass)


@dataclass(eq=False, kw_only=True)
class ODAPartition(Codebook):
    """
    A codebook that grows from one codevector by splitting as the temperature falls.

    :param cooling: the factor by which the temperature falls (the paper's gamma)
    :param min_temperature: the codebook stops growing here, even below ``max_cells``
    :param step_schedule: the paper's step sizes beta: ``harmonic`` is 1/n, ``log`` falls as 1/(1 + n log n)
    :param settle: stop annealing once the codebook is full, as Algorithm 1 does. Each later adaptation moves codevectors
        about this share of the way to the mean of their points, so that values learned online can keep up.
        By default annealing goes on.
    :param initial_centres: the first codevectors, a row each, in place of a single one. A joint codevector ends with
        its action, which for a Discrete space is 1 + its one-hot code.
    """

    cooling: float = setting(0.8, 0.01, 0.99)
    min_temperature: float = setting(1e-6, 1e-300)
    step_schedule: str = setting("harmonic", options=("harmonic", "log"))
    settle: float | None = setting(None, 0.0, 1.0)
    initial_centres: Any = None

    name: ClassVar[str] = "oda"
    learned: ClassVar[dict[str, str]] = {**Codebook.learned, "mass": "cells", "temperature": "", "history": "rounds three"}

    def _start(self) -> None:
        super()._start()
        self.mass = np.ones(1)
        self.temperature = 0.0  # set from the first points that differ
        self.history = np.zeros((0, 3))  # temperature, cells and distortion after each round
        if self.initial_centres is not None:
            self._given_centres()

    def statistics(self) -> dict[str, float]:
        return {**super().statistics(), "temperature": self.temperature}

    def _adapt(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray:
        if self.initial_centres is not None and not self.n_adaptations:
            self._place(sample, guide)
            if limit == self.max_cells:  # as in fit(), which adapts only once
                self._move(sample, limit, guide)
            return np.zeros(self.n_cells, np.int64)
        return self._move(sample, limit, guide)

    def _move(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray:
        if self.settle is not None and self.n_cells >= max(self.max_cells - self.max_cells // 100, 2):
            return self._follow(sample, guide, self.settle)
        return self._grow(sample, limit, guide)

    def _given_centres(self) -> np.ndarray:
        names = self.coordinates.names
        try:
            centres = np.array(self.initial_centres, dtype=float, order="C")
        except (TypeError, ValueError):
            centres = np.empty(0)
        if centres.shape[1:] != (len(names),) or not 1 <= len(centres) <= self.max_cells:
            raise ValueError(f"initial_centres needs 1 to {self.max_cells} (max_cells) rows, each with the numbers {names}.")
        self.check(centres, "initial_centres, row")
        return centres

    def _place(self, sample: np.ndarray, guide: Guide | None) -> None:
        """Start from the given codevectors. Distances need a sample, so this waits for the first adaptation."""
        self.centres = self._given_centres()
        self.mass = np.full(self.n_cells, 1 / self.n_cells)
        self._rescale(sample, guide)
        self._measure(sample)
        self.temperature = max(2 * self.distortion, self.min_temperature)

    def _follow(self, sample: np.ndarray, guide: Guide | None, share: float) -> np.ndarray:
        """One pass of eq. 6-7 with steps that add up to ``share``. Nothing splits or merges."""
        self._rescale(sample, guide)
        self._measure(sample)
        self.temperature = max(SETTLED_TEMPERATURE * self.distortion, self.min_temperature)
        codebook, mass = self.codebook.copy(), np.maximum(self.mass, IDLE_MASS / self.n_cells / 2)
        steps = np.full(len(sample), share / max(len(sample), 2))
        anneal_steps(self._encode(sample), steps, codebook, mass, self.temperature, self.code)
        # Add only the movement: encoding forgets where a centre lies beyond the data, or in a coordinate that is constant.
        self.centres, self.mass = self.centres + (self._decode(codebook.T) - self._decode(self.codebook.T)), mass
        self._index()
        self._measure(sample)
        return np.arange(self.n_cells)

    def _grow(self, sample: np.ndarray, limit: int, guide: Guide | None) -> np.ndarray:
        """Anneal, and give each codevector a cell."""
        before = copy(self)
        if self.n_cells == 1:
            self.centres = sample.mean(axis=0, keepdims=True)
        self._rescale(sample, guide)
        codebook, mass, slots = self._anneal(self._encode(sample), limit)

        # Newcomers take the slots of codevectors that were dropped. A slot that nobody takes keeps its old centre.
        size = max(len(slots), self.n_cells)
        new = slots < 0
        slots[new] = np.setdiff1d(np.arange(size), slots[~new])[: new.sum()]
        self.centres = np.resize(self.centres, (size, sample.shape[1]))
        self.centres[slots] = self._decode(codebook.T)
        self.mass = np.full(size, IDLE_MASS / size / 2)
        self.mass[slots] = mass
        self._index()
        self._measure(sample)
        parents = np.arange(size)
        parents[slots[new]] = before.locate(self.centres[slots[new]])
        return parents

    def _anneal(self, z: np.ndarray, limit: int) -> _Codevectors:
        """Algorithm 1, up to ``limit`` codevectors: perturb, converge, merge, cool."""
        rng = self._rng()
        book = _Codevectors(self.codebook.copy(), self.mass.copy(), np.arange(self.n_cells))
        cells, least = self._nearest(z, book.vectors)
        self._heat(float(least.mean()), limit)

        # The last few slots take the most rounds to fill. While the limit still rises, the next adaptation can do it.
        enough = limit - limit // (10 if limit < self.max_cells else 100)
        history = []
        for _ in range(MAX_ROUNDS):
            size = book.size
            split = self._worst_cells(np.bincount(cells, least, size), limit - size)
            close = min(MERGE_PER_CODEVECTOR * (size + len(split)), MAX_MERGE) * self.temperature

            book = self._perturb(z, cells, book, split, PERTURBATION * close, rng)
            self._converge(z, book.vectors, book.mass, len(split) < size / 8, rng)
            book = self._merge(book, close)

            cells, least = self._nearest(z, book.vectors)
            history.append((self.temperature, book.size, least.mean()))
            if book.size >= enough or (len(split) == 0 and book.size == size):
                break
            if len(split) and book.size - size < len(split) / 2:  # most pairs fell together again
                if self.temperature <= self.min_temperature:
                    break
                self._cool()
        self.history = np.vstack([self.history, history])[-HISTORY_ROWS:]
        if book.size >= enough:  # nothing more will split, so finish at T = 0: eq. 5 on hard cells
            book = book._replace(vectors=self._inside(cell_means(z, cells, book.vectors.T).T))
        return book

    def _heat(self, distortion: float, limit: int) -> None:
        """Set the temperature at which this adaptation starts."""
        if self.n_cells == 1:
            # The first split comes at twice the largest variance, so start above twice their sum.
            self.temperature = max(2 * distortion / self.cooling**2, self.min_temperature)
        elif self.n_cells == limit:
            # Warm up a little: crowded codevectors merge, and their slots go where the points are now.
            self.temperature = min(self.temperature / self.cooling, max(2 * distortion, self.temperature))

    def _worst_cells(self, error: np.ndarray, room: int) -> np.ndarray:
        """The cells to split: as many as there is ``room`` for, by their total divergence."""
        worst = np.argsort(-error, kind="stable")[:room]
        return worst[error[worst] > 1e-9 * self.temperature]

    def _perturb(
        self, z: np.ndarray, cells: np.ndarray, book: _Codevectors, split: np.ndarray, apart: float, rng: np.random.Generator
    ) -> _Codevectors:
        """Replace each codevector in ``split`` by a pair that shares its mass."""
        if len(split) == 0:
            return book
        vectors, mass, slots = book
        vectors[:, split], twins = self._twins(z, cells, vectors, apart, rng)[:, :, split]
        mass[split] /= 2
        vectors = self._inside(np.hstack([vectors, twins]))
        return _Codevectors(vectors, np.r_[mass, mass[split]], np.r_[slots, np.full(len(split), -1)])

    def _twins(
        self, z: np.ndarray, cells: np.ndarray, codebook: np.ndarray, apart: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Each codevector, perturbed both ways along its cell's principal axis: the first direction to turn unstable."""
        # The step in each coordinate that costs a divergence of 1, to second order.
        unit = np.ones_like(codebook) if self.code == SQUARED_EUCLIDEAN else np.sqrt(2 * codebook ** (1 + (self.code != KL)))
        residuals = (z - codebook.T[cells]) / unit.T[cells] / np.sqrt(self.temperature)
        axes = rng.normal(size=codebook.T.shape)
        for _ in range(POWER_ITERATIONS):
            product = np.zeros_like(axes)
            _scatter_times(residuals, cells, axes, product)
            axes = product / (np.linalg.norm(product, axis=1, keepdims=True) + 1e-300)
        delta = np.sqrt(apart) / 2 * axes.T * unit
        if self.code != SQUARED_EUCLIDEAN:
            delta = delta.clip(-codebook / 2, codebook / 2)
        return np.array([codebook + delta, codebook - delta])

    def _converge(
        self, z: np.ndarray, codebook: np.ndarray, mass: np.ndarray, settled: bool, rng: np.random.Generator
    ) -> None:
        """Eq. 6-7 on random draws. n starts well above 1, so that the first steps do not erase what is known."""
        draws = max(DRAWS_PER_CODEVECTOR * len(mass), MIN_DRAWS)
        n = np.arange(draws) + draws * (1.0 if settled else 0.1)
        steps = 1 / n if self.step_schedule == "harmonic" else np.log(n[0]) / (1 + n * np.log(n))
        anneal_steps(z[rng.integers(len(z), size=draws)], steps, codebook, mass, self.temperature, self.code)

    def _merge(self, book: _Codevectors, close: float) -> _Codevectors:
        """Join codevectors within a divergence of ``close``, and drop the idle ones."""
        vectors, mass, slots = book
        merge_close(vectors.T.copy(), vectors, mass, close, self.code)
        keep = mass > IDLE_MASS / len(mass)
        return _Codevectors(self._inside(vectors[:, keep]), mass[keep] / mass[keep].sum(), slots[keep])

    def _cool(self) -> None:
        """Lower the temperature, so that more pairs hold."""
        self.temperature = max(self.cooling * self.temperature, self.min_temperature)
