"""A sparse Gaussian process with the cells' centres as inducing points, refitted on remembered transitions."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sb3_stateagg._utils.knobs import X
from sb3_stateagg._utils.state import State
from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.partitions import Guide
from sb3_stateagg.settings import setting
from sb3_stateagg.values import effects
from sb3_stateagg.values.algebra import cholesky, solve
from sb3_stateagg.values.basis import Basis
from sb3_stateagg.values.design import COARSE, Design, Modes, Ridge
from sb3_stateagg.values.fitted import Batch, Fitted, Solver
from sb3_stateagg.values.functions import Expansion, Function, shaped
from sb3_stateagg.values.guidance import draw_by_need, need_of, slopes_of
from sb3_stateagg.values.targets import Backup

MAX_CACHED_FEATURES = 2**30  # 4 GiB
MIN_GUIDED_CELLS = 16
POINTS_PER_CELL = 16


class KernelSolver:
    """Ridge regression on the modes, with the effects of actions as the prior mean of the scores."""

    def __init__(self, settings: "FittedGP", start: Expansion, design: Design, batch: Batch) -> None:
        data, actions = batch.data, design.actions
        self.start, self.design, self.batch, self.gamma = start, design, batch, settings.task.gamma
        self.weights, self.offset = start.weights @ design.modes.to_modes, start.offset
        self.loose = design.modes(actions.points(batch.loose))
        self.rows = np.arange(len(data.action)) * actions.n_points + (data.action if actions.joint else 0)
        self.terms = actions.terms(actions.column(data.action))
        # The second term keeps rounding in the sums of many features from breaking the factorisation.
        noise = settings.noise * settings.noisiness
        penalty = noise + 2e-6 * design.gram[0, 0] * X.get("round", 0.5) / design.modes.size * 4
        self.ridge = Ridge(design, penalty, noise / settings.own_variance + penalty)
        self.effects = None
        if settings.uses_effects and not data.terminated.all():
            self.effects = effects.Effects(design, data, penalty + 1e-7 * design.gram[0, 0], np.random.default_rng(settings.seen))
            self.smoother = cholesky(design.gram, penalty)
        self.prior: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self.trust, self.first, self.beta = 0.0, None, settings.beta

    def predict(self) -> tuple[np.ndarray, np.ndarray]:
        actions = self.design.actions
        if actions.joint:
            scores = self.design.project(self.weights.sum(axis=0, keepdims=True), self.loose).reshape(-1, actions.width)
            return np.full(len(scores), self.offset), scores
        out = self.design.project(self.weights, self.loose)
        return self.offset + out[:, 0], np.ascontiguousarray(out[:, 1:])

    def fit(self, backup: Backup) -> None:
        design, weights, size = self.design, self.batch.weights, self.design.modes.size
        self.offset = float(weights @ backup.returns / weights.sum())
        targets = backup.returns - self.offset
        totals, prior = design.totals(self.rows, *self.terms, weights * targets), 0.0
        if self.effects is not None:
            if self.prior is None or X.get("every"):
                scores = self.effects.scores(solve(self.smoother, totals[:size]), self.gamma)
                claimed = design.actions.part(design.project(scores), self.batch.data.action)
                self.prior = scores, claimed, design.totals(self.rows, *self.terms, weights * claimed)
            scores, claimed, claimed_totals = self.prior
            # Trust the prior as far as its claims predict what the state alone leaves unexplained.
            by_state = solve(self.smoother, claimed_totals[:size])
            agreement = (weights * claimed) @ targets - by_state @ totals[:size]
            surprise = (weights * claimed) @ claimed - by_state @ claimed_totals[:size]
            self.trust = float(np.clip(agreement / surprise, 0, X.get("maxtrust", 1))) if surprise > 0 else 0.0
            totals, prior = totals - self.trust * claimed_totals, self.trust * scores
        base, own = self.ridge.solve(totals[:, None])
        self.weights = np.zeros_like(self.weights)
        self.weights[0], self.weights[1:, : design.n_coarse] = base[:, 0], own.reshape(-1, design.n_coarse)
        if X.get("stack") and self.effects is not None:
            if self.first is None:
                self.first = backup
            self.extra = self.weights.copy()
            self.extra[0] -= solve(self.smoother, totals[:size])
            self.weights -= (1 - self.beta) * self.extra
            X["_s"] = self
        self.weights[1:] += prior
        X["_trust"] = self.trust

    def pull(self, function: Function) -> np.ndarray:
        assert function.pull is not None
        return self.design.project(function.pull @ self.design.modes.to_modes, self.loose)

    def function(self) -> Expansion:
        weights, visits = self.weights @ self.design.modes.from_modes, self.design.visits
        if self.design.actions.joint:  # the one column of scores is the whole value
            weights = np.array([np.zeros(weights.shape[1]), weights.sum(axis=0)])
        centre_noise = self.start.noise / np.maximum(visits, 1e-6) + 1e-6  # a centre's value is the mean of its cell's targets
        return replace(self.start, weights=weights, offset=self.offset, visits=visits[:, None].copy(), centre_noise=centre_noise)


@dataclass(eq=False, kw_only=True)
class FittedGP(Fitted):
    """
    :param length_scale: multiplies the width of every kernel
    :param noise: the variance of a return about its value, relative to the prior variance: the ridge penalty
    :param action_variance: the prior variance of what an action's value does not share with the others'
    :param learn_relevance: stretch space along the directions in which the values change
    :param averaging: act on a moving average of the fits, over this share of the transitions so far
    """

    sweeps: int = setting(4, 1, 1000)
    trace: float = setting(0.75, 0.0, 1.0)
    stale_trace: float = setting(0.75, 0.0, 1.0)
    length_scale: float = setting(1.0, 1e-3, 1e3)
    noise: float = setting(0.03, 1e-4, 1e4)
    action_variance: float = setting(0.003, 1e-6, 1e3)
    learn_relevance: bool = setting(True)
    averaging: float = setting(0.1, 0.0, 1.0)

    name: ClassVar[str] = "fitted_gp"
    factored: ClassVar[bool] = True
    learned: ClassVar[dict[str, str]] = {**Fitted.learned, "fitted_at": "", "unexplained": ""}

    def _start(self) -> None:
        self._require_distances()
        cells, actions = self.partition.max_cells, self.actions
        self._require_room(actions.n_columns * cells * min(cells, COARSE), "Gram matrices")
        features = self.task.buffer_size * actions.n_points * cells
        self._require_room(features, f"features at buffer_size={self.task.buffer_size:,}", MAX_CACHED_FEATURES)
        self.function = Expansion.zero(self.partition, actions, Basis.of(self.partition, self.length_scale, True), self.noise)
        self.latest = self.function  # the last fit, of which ``function`` is the moving average
        self.fitted_at = 0
        self.unexplained = self.trust = 0.0
        self.tabular, self.beta, self._claim = False, 0.7, None
        self._modes: Modes | None = None
        self._design: Design | None = None
        self._need: tuple[np.ndarray, Backup] | None = None
        super()._start()

    @property
    def noisiness(self) -> float:
        u = min(self.unexplained, 0.9)
        return 1 + X.get("nk", 0) / 0.03 * u * u / (1 - u) * (not self.tabular)

    @property
    def own_variance(self) -> float:
        """The prior variance of what the effects of actions leave unexplained."""
        return X.get("tabv", 0.1) if self.tabular else self.action_variance * X.get("avk", 4) * max(1 - self.trust, 0) ** X.get("avp", 1) + X.get("avmin", 1e-4)

    @property
    def uses_effects(self) -> bool:
        """Whether the effects of actions can serve as a prior."""
        return not self.actions.joint and 1 < self.actions.width <= effects.MAX_WIDTH and not self.tabular

    def guide(self) -> Guide | None:
        if self._need is None and self.n_updates:
            self.refit()  # as after loading
        if self._need is None:
            return None
        rng, (states, backup) = np.random.default_rng(self.seen), self._need
        data, size = self.memory.transitions, POINTS_PER_CELL * min(self.partition.max_cells, self.seen // 20 + 1)
        points = self.actions.taken(data.obs, data.action)
        sample = draw_by_need(points, states, need_of(backup), min(max(size, 1024), len(points)), rng, (1 - min(self.unexplained, 1)) ** X.get("un", 0))
        functions = [self.latest]
        distinct = np.unique(points[:: len(points) // 8192 + 1], axis=0)
        self.tabular = X.get("tab", 1) and len(distinct) <= min(self.partition.max_cells, self.seen // 20)
        if self.tabular:
            self._sample = np.repeat(distinct, 4, axis=0)
            return Guide(self._sample)
        if self.anchor is not None and (habit := self._habit) is not None:
            # Cells must also serve the demonstrations; and only those, where the policy is to copy them.
            copying = not habit.evidence and self.anchor.slack(self.seen) < X.get("copying", 0.05)
            need = habit.misfit + X.get("hneed", 0.5) * habit.misfit.mean() + 1e-30
            shown = habit.x[rng.choice(len(need), len(sample), p=need / need.sum())]
            sample = np.where(rng.random((len(sample), 1)) < (1.0 if copying else 0.3), shown, sample)
            functions = [habit.mean] if copying else [self.latest]
        self._sample = sample
        if not self.learn_relevance or len(self.latest.basis) < min(MIN_GUIDED_CELLS, self.partition.max_cells):
            return Guide(sample)
        with one_thread():
            return Guide(sample, slopes_of(functions[0], sample), float(np.clip(0.4 * np.sqrt(self.seen / 12_000), 0.4, 1)))

    def repartition(self, parents: np.ndarray) -> None:
        """Fit each function's old values with the new kernels, and refit."""
        acting, latest, partition = self.function, self.latest, self.partition
        assert isinstance(acting, Expansion)
        basis = Basis.of(partition, self.length_scale * (1 + X.get("nw", 0) * self.unexplained), X.get("local", True), self.tabular)
        self._modes = modes = Modes(basis, np.vstack([getattr(self, "_sample", partition.sample[: partition.seen]), basis.points]))
        weights = np.split(modes.express(acting.basis.combine(modes.x, np.vstack([acting.weights, latest.weights]))), 2)
        self.latest, self._design = latest.rebased(partition, parents, basis, weights[1]), None
        self.function = self._refitted(acting.rebased(partition, parents, basis, weights[0]))

    def state_dict(self) -> State:
        return super().state_dict() | {"latest_weights": self.latest.weights.copy(), "latest_offset": np.array(self.latest.offset)}

    def _restore_from(self, state: State) -> None:
        super()._restore_from(state)
        assert isinstance(self.function, Expansion)
        weights = shaped(state, "latest_weights", *self.function.weights.shape)
        self.latest = replace(self.function, weights=weights, offset=float(shaped(state, "latest_offset")))
        self._modes = self._design = self._need = None

    def _interval(self) -> int:
        """A factorisation costs cells cubed. Spacing them out keeps the cost per step linear in the cells."""
        return max(self.task.train_freq, self.partition.n_cells**2 // 500)

    def _solver(self, function: Function, batch: Batch) -> Solver:
        data, actions, start = batch.data, self.actions, self.latest
        if not self.n_updates and not data.terminated.any():  # so that an offset of the rewards changes no action
            start = replace(start, offset=getattr(data.reward, "mean")() / max(1 - self.task.gamma, 1e-3))
        if self._modes is None:
            points = actions.taken(data.obs, data.action)
            self._modes = Modes(start.basis, np.vstack([points[:: len(points) // 4096 + 1], start.basis.points]))
        # A design is written in place, so it is ours again only once it is complete.
        design, self._design = self._design, None
        if design is None or design.edition != batch.edition or design.n != self._indexed:
            capacity = self.task.buffer_size + len(data.action) - len(self.memory)
            design = Design(self._modes, actions, capacity, batch.edition, self.tabular)
            design.trend = effects.Trend(start.basis, actions, data) if self.uses_effects else None
            design.weights, design.cellw, design.at = np.zeros(0), np.ones(len(start.basis)), len(data.action)
            if X.get("het") and self._need is not None:
                pts, bk = self._need
                k = len(pts) // 8192 + 1
                cells, e2 = self.partition.locate(np.ascontiguousarray(pts[::k])), bk.error[::k] ** 2
                e2 = e2 / (e2.mean() or 1.0)
                cnt = np.bincount(cells, minlength=len(start.basis))
                var = (np.bincount(cells, e2, len(start.basis)) + 3) / (cnt + 3)
                design.cellw = (var + 0.3) ** -X["het"]
                design.cellw /= design.cellw @ cnt / cnt.sum()
        new, weights, outcomes = data.rows(slice(design.n, None)), batch.weights[design.n :], None
        if self.uses_effects:
            outcomes = design.trend.residuals(new)
        cells = self.partition.locate(actions.taken(new.obs, new.action))
        design.visits += np.bincount(cells, weights, len(design.visits))
        weights = weights * design.cellw[cells] * (0.2 + 1.6 * np.arange(design.n, len(data.action)) / design.at) ** X.get("rec", 0)
        design.weights = np.r_[design.weights, weights]
        batch = batch._replace(weights=design.weights)
        design.extend(new.obs, new.action, weights, outcomes)
        self._design, self._indexed = design, design.n
        return KernelSolver(self, start, design, batch)

    def _conclude(self, before: Function, fitted: Function, batch: Batch, backup: Backup) -> Function:
        assert isinstance(before, Expansion) and isinstance(fitted, Expansion)
        share = min((self.seen - self.fitted_at) / (self.averaging * self._bulk), 1.0) if self.averaging else 1.0
        share = share or 0.5  # with no new transitions, as on a log
        self.latest, self.fitted_at = fitted, self.seen
        if X.get("dbg") and self.seen > X["dbg"]:
            e = backup.error; i = np.abs(e).argmax(); sc = fitted.scores(batch.data.obs); j = np.abs(sc).max(1).argmax()
            print(self.seen, "tr %.2f" % X["_trust"], "err", e.std(), e[i], i, batch.data.obs[i], "ret", backup.returns.min(), backup.returns.mean(), backup.returns.max(), "sc", sc[j], j, np.quantile(np.abs(sc), .99))
        if (sv := X.pop("_s", None)) is not None:
            if self._claim is not None and (k := self.seen - self._claim[2]) >= 20:
                new, e = batch.data.rows(slice(-k, None)), sv.first.error[-k:]
                out = self._claim[0].combine(new.obs, self._claim[1])
                d = out[:, 0] + self.actions.part(out[:, 1:], new.action)
                b = self._claim[3] + (d - d.mean()) @ e / (d.var() * k + 1e-300)
                self.beta = float(np.clip(self.beta + X["stack"] * (np.clip(b, -1, 2) * X.get("bk", 1) - X.get("b0", 0) - self.beta), 0.02, 1))
            self._claim = fitted.basis, sv.extra @ sv.design.modes.from_modes, self.seen, sv.beta
            X["_beta"] = self.beta
        self.trust += 0.3 * (X["_trust"] - self.trust)
        if not batch.data.terminated.any():
            # With no termination to pin them, values share an error that each sweep shrinks only by about gamma.
            gamma = min(self.task.gamma, 0.999)
            self.latest = replace(fitted, offset=fitted.offset + X.get("shift", 0.5) * backup.error.mean() * gamma * (1 - self.trace) / (1 - gamma))
        self._need = self.actions.taken(batch.data.obs, batch.data.action), backup
        self.unexplained = float(backup.error.var() / (backup.returns.var() or 1.0))
        weights, offset = (old + share * (new - old) for old, new in ((before.weights, fitted.weights), (before.offset, fitted.offset)))
        return replace(fitted, weights=weights, offset=offset)
