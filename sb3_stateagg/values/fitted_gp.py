"""A sparse Gaussian process with the cells' centres as inducing points, refitted on remembered transitions."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Guide
from sb3_stateagg.settings import setting
from sb3_stateagg.values import effects, guidance
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.design import COARSE, Design, Modes
from sb3_stateagg.values.fitted import Batch, Fitted, Solver
from sb3_stateagg.values.functions import Expansion, Function, shaped
from sb3_stateagg.values.solver import KernelSolver
from sb3_stateagg.values.targets import Backup

MAX_CACHED_FEATURES = 2**30  # 4 GiB
MIN_GUIDED_CELLS = 16
POINTS_PER_CELL = 16
#: With a share u of the returns' variance due to chance, the penalty grows by 4 u^2 and the widths by a factor 1 + 5 u.
NOISY_PENALTY, NOISY_WIDTH = 4.0, 5.0
MAX_CHANCE = 0.25
TABULAR_VARIANCE = 1.0


@dataclass(eq=False, kw_only=True)
class FittedGP(Fitted):
    """
    :param length_scale: multiplies the width of every kernel
    :param noise: the ridge penalty: the least variance of a return about its value, relative to the prior variance
    :param action_variance: the prior variance of what the effects of an action leave unexplained in its value
    :param averaging: act on a moving average of the fits, over this share of the transitions so far
    """

    sweeps: int = setting(6, 1, 1000)
    stale_trace: float = setting(0.72, 0.0, 1.0)
    length_scale: float = setting(1.0, 1e-3, 1e3)
    noise: float = setting(0.03, 1e-4, 1e4)
    action_variance: float = setting(0.01, 1e-6, 1e3)
    averaging: float = setting(0.07, 0.0, 1.0)

    name: ClassVar[str] = "fitted_gp"
    factored: ClassVar[bool] = True
    retired: ClassVar[dict[str, Any]] = {"learn_relevance": True}
    learned: ClassVar[dict[str, str]] = {**Fitted.learned, **dict.fromkeys(("fitted_at", "chance", "trust", "tabular"), "")}

    def _start(self) -> None:
        self._require_distances()
        cells, actions = self.partition.max_cells, self.actions
        self._require_room(actions.n_columns * cells * min(cells, COARSE), "Gram matrices")
        features = self.task.buffer_size * actions.n_points * cells
        self._require_room(features, f"features at buffer_size={self.task.buffer_size:,}", MAX_CACHED_FEATURES)
        #: The last fit, of which ``function`` is the moving average.
        self.latest = Expansion.zero(self.partition, actions, Basis.of(self.partition, self.length_scale), self.noise)
        self.function = self.latest
        self.fitted_at = 0
        # What the last fits measured in the data:
        self.chance = 0.0  # the share of the returns' variance that no fit could explain
        self.trust = 0.0  # how far the effects of actions predict the returns
        self.tabular = False  # there is a cell for every observation that occurs
        self._forget_derived()
        super()._start()

    def _forget_derived(self) -> None:
        self._design: Design | None = None
        self._trend: effects.Trend | None = None
        self._judged: tuple[np.ndarray, Backup] | None = None  # the points of the last refit, and its targets
        self._needed: np.ndarray | None = None  # the sample that the cells were last placed on

    def _need(self) -> Guide | None:
        if self._judged is None and self.n_updates:
            self.refit()  # as after loading
        if self._judged is None or not self.memory:
            return None
        data, rng = self.memory.transitions, np.random.default_rng([self.seen, self.n_updates])
        points, cells = self.actions.taken(data.obs, data.action), self._affordable_cells
        distinct = guidance.few_distinct(points, cells)
        self.tabular = distinct is not None
        if distinct is not None:
            self._needed = distinct
            return Guide(distinct)

        size = min(max(POINTS_PER_CELL * cells, 1024), self.seen)
        sample = guidance.draw_by_need(points, *self._judged, self.chance, size, rng)
        if self.inheritance is not None and (share := self.inheritance.share(self.seen)):
            inherited = self.actions.taken(self.inheritance.rows.obs, self.inheritance.rows.action)
            weights = self.inheritance.weights
            sample = guidance.mix_in(sample, inherited, weights + weights.mean() / 2, share, rng)
        self._needed = sample
        if len(self.latest.basis) < min(MIN_GUIDED_CELLS, self.partition.max_cells):
            return Guide(sample)
        with one_thread():
            slopes = guidance.slopes_of(self.latest, sample)
        return Guide(sample, slopes, guidance.haste(self.seen), sets_tails=self.task.demonstrated)

    def repartition(self, parents: np.ndarray) -> None:
        if self.tabular:
            self._rebase(parents, Basis.apart(self.partition, self.length_scale))
        else:
            self._rebase(parents, Basis.of(self.partition, self.length_scale * (1 + NOISY_WIDTH * self.chance)))

    def _rebase(self, parents: np.ndarray, basis: Basis) -> None:
        """Fit each function's old values with the new kernels, and refit."""
        acting, latest, partition = self.function, self.latest, self.partition
        assert isinstance(acting, Expansion)
        modes = Modes.sampled(basis, partition.sample[: partition.seen] if self._needed is None else self._needed)
        weights = np.split(modes.express(acting.basis.combine(modes.x, np.vstack([acting.weights, latest.weights]))), 2)
        self.latest, self._needed = latest.rebased(partition, parents, basis, weights[1]), None
        self._design = Design(modes, self.actions, self.tabular)
        self.function = self._refitted(acting.rebased(partition, parents, basis, weights[0]))

    def state_dict(self) -> State:
        return super().state_dict() | {
            "latest_weights": self.latest.weights.copy(),
            "latest_offset": np.array(self.latest.offset),
        }

    def _restore_from(self, state: State) -> None:
        super()._restore_from(state)
        assert isinstance(self.function, Expansion)
        weights = shaped(state, "latest_weights", *self.function.weights.shape)
        self.latest = replace(self.function, weights=weights, offset=float(shaped(state, "latest_offset")))
        self._forget_derived()

    def _interval(self) -> int:
        """A factorisation costs cells cubed. Spacing them out keeps the cost per step linear in the cells."""
        return max(self.task.train_freq, self.partition.n_cells**2 // 500)

    @property
    def max_remembered(self) -> int:
        return min(super().max_remembered, MAX_CACHED_FEATURES // self.partition.max_cells)

    @property
    def smooths(self) -> bool:
        return not self.tabular

    def _stale_trace(self) -> float:
        return self.stale_trace * self.smooths  # a table has no errors of approximation to keep from piling up

    def _solver(self, function: Function, batch: Batch) -> Solver:
        start, data = self.latest, batch.data
        if not self.n_updates and not data.terminated.any():  # so that an offset of the rewards changes no action
            start = replace(start, offset=data.reward.mean() * self.task.horizon)
        design = self._indexed(batch)
        if self.tabular:
            return KernelSolver(start, design, batch, self.task.gamma, self.noise, TABULAR_VARIANCE, None)
        noise, variance = self.noise + NOISY_PENALTY * self.chance**2, self.action_variance * (1 - 0.6 * self.trust)
        return KernelSolver(start, design, batch, self.task.gamma, noise, variance, self._trend)

    def _indexed(self, batch: Batch) -> Design:
        """The design, with every row of ``batch``."""
        data, actions, basis = batch.data, self.actions, self.latest.basis
        design = self._design
        if design is None:
            points = actions.taken(data.obs, data.action)
            design = Design(Modes(basis, np.vstack([points[:: len(points) // 4096 + 1], basis.points])), actions, self.tabular)
        if design.edition != batch.edition:
            design.clear(self.memory.capacity + len(data.action) - len(self.memory), len(self.memory))
            useful = not (self.tabular or actions.joint or data.terminated.all()) and 1 < actions.width <= effects.MAX_WIDTH
            self._trend = effects.Trend(basis, actions, data) if useful else None
        design.edition = None  # it is written in place, so an interruption must leave it stale
        rows = slice(len(design.weights), None)
        new, weights = data.rows(rows), batch.weights[rows]
        design.visits += np.bincount(self.partition.locate(actions.taken(new.obs, new.action)), weights, len(basis))
        if not (self.tabular or self.task.logged):
            weights = weights * design.recency(np.arange(len(data.action))[rows] - (len(data.action) - len(self.memory)))
        design.extend(new.obs, new.action, weights, None if self._trend is None else self._trend.residuals(new))
        self._design, design.edition = design, batch.edition
        return design

    def _conclude(self, before: Function, solver: Solver, batch: Batch, backup: Backup) -> Function:
        assert isinstance(before, Expansion) and isinstance(solver, KernelSolver)
        fitted, fresh = solver.function(), self.seen - self.fitted_at
        # With no new transitions, as on a log, each refit counts for half.
        share = 1.0 if not self.averaging else min(fresh / (self.averaging * self._bulk), 1.0) if fresh else 0.5
        self.latest, self.fitted_at = fitted, self.seen
        self._judged = self.actions.taken(batch.data.obs, batch.data.action), backup
        self.trust += 0.3 * (solver.trust - self.trust)
        # Errors count as chance only where next states are hard to predict although the effects of actions are known.
        # Otherwise they show a fit that is too coarse, and smoothing it more would make them grow.
        unexplained = min(backup.error.var() / (backup.returns.var() or 1.0), MAX_CHANCE)
        self.chance = float(unexplained * self.trust * (self._trend.unexplained if self._trend else 0.0))
        weights = before.weights + share * (fitted.weights - before.weights)
        return replace(fitted, weights=weights, offset=before.offset + share * (fitted.offset - before.offset))
