"""One refit of ``fitted_gp``: ridge regression on the modes, with the effects of actions as the scores' prior mean."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_stateagg.values.algebra import cholesky, solve
from sb3_stateagg.values.design import Design, Ridge
from sb3_stateagg.values.effects import Effects, Trend
from sb3_stateagg.values.fitted import Batch
from sb3_stateagg.values.functions import Expansion
from sb3_stateagg.values.targets import Backup

ROUNDING = 1e-7  # of the float32 sums in the normal equations: a penalty below their error could not be factorised


class Prior(NamedTuple):
    """What the effects of actions claim."""

    scores: np.ndarray  #: as weights of modes
    claims: np.ndarray  #: the part of Q that this gives each transition
    totals: np.ndarray  #: the right-hand side of the normal equations for those claims


class KernelSolver:
    """
    Fits an expansion to a batch, starting from the last fit.

    :param noise: the ridge penalty on the base value
    :param action_variance: the prior variance of the scores about their prior mean
    :param trend: for the effects of actions; None to do without them
    """

    def __init__(
        self,
        start: Expansion,
        design: Design,
        batch: Batch,
        gamma: float,
        noise: float,
        action_variance: float,
        trend: Trend | None,
    ) -> None:
        data, actions = batch.data, design.actions
        self.start, self.design, self.action, self.gamma = start, design, data.action, gamma
        self.weights, self.offset = start.weights @ design.modes.to_modes, start.offset
        self.loose = design.modes(actions.points(batch.loose))
        self.rows = np.arange(len(data.action)) * actions.n_points + (data.action if actions.joint else 0)
        self.terms = actions.terms(actions.column(data.action))
        penalty = noise + ROUNDING * design.gram.trace() / 5
        self.ridge = Ridge(design, penalty, noise / action_variance + penalty)
        self.effects = None
        if trend is not None:
            self.effects = Effects(design, trend, data, penalty + ROUNDING * design.gram.trace())
            self.by_state = cholesky(design.gram, penalty)  # regresses on the state alone
        self.prior: Prior | None = None
        #: How far the prior's claims come true, from 0 to 1.
        self.trust = 0.0

    def predict(self) -> tuple[np.ndarray, np.ndarray]:
        actions = self.design.actions
        if actions.joint:
            scores = self.design.project(self.weights.sum(axis=0, keepdims=True), self.loose).reshape(-1, actions.width)
            return np.full(len(scores), self.offset), scores
        out = self.design.project(self.weights, self.loose)
        return self.offset + out[:, 0], np.ascontiguousarray(out[:, 1:])

    def fit(self, backup: Backup) -> None:
        design, size = self.design, len(self.design.gram)
        self.offset = float(np.average(backup.returns, weights=design.weights))
        targets = backup.returns - self.offset
        totals = design.totals(self.rows, *self.terms, targets)
        self.weights = np.zeros_like(self.weights)
        if self.effects is not None:
            if self.prior is None:
                scores = self.effects.scores(solve(self.by_state, totals[:size]), self.gamma)
                claims = design.actions.part(design.project(scores), self.action)
                self.prior = Prior(scores, claims, design.totals(self.rows, *self.terms, claims))
            # Regress the targets on the claims, once all that the state alone explains is taken out of both.
            prior = self.prior
            explained, weighted = solve(self.by_state, prior.totals[:size]), design.weights * prior.claims
            covariance = weighted @ targets - explained @ totals[:size]
            variance = weighted @ prior.claims - explained @ prior.totals[:size]
            self.trust = float(np.clip(covariance / variance, 0, 1)) if variance > 0 else 0.0
            totals, self.weights[1:] = totals - self.trust * prior.totals, self.trust * prior.scores
        base, own = self.ridge.solve(totals[:, None])
        self.weights[0] = base[:, 0]
        self.weights[1:, : design.n_coarse] += own.reshape(-1, design.n_coarse)

    def function(self) -> Expansion:
        weights, visits = self.weights @ self.design.modes.from_modes, self.design.visits
        if self.design.actions.joint:  # the one column of scores is the whole value
            weights = np.array([np.zeros(weights.shape[1]), weights.sum(axis=0)])
        centre_noise = self.start.noise / np.maximum(visits, 1e-6) + 1e-6  # a centre's value is the mean of its cell's targets
        return replace(
            self.start, weights=weights, offset=self.offset, visits=visits[:, None].copy(), centre_noise=centre_noise
        )
