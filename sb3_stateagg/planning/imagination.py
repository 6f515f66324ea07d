"""Imagined runs: the gradient that improves a gain schedule, and the returns that judge any actor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg.actors import Actor
from sb3_stateagg.actors.schedule import differentiable
from sb3_stateagg.planning.model import Model
from sb3_stateagg.planning.networks import Back
from sb3_stateagg.planning.tables import LOGIT_GAIN, chances
from sb3_stateagg.planning.units import inputs_of
from sb3_stateagg.values import ActionSet

SATURATION_COST = 0.01  # of an output's squared excess over 1, which brings it back within reach of the gradient
USUAL, OUTLIER = 0.9, 1.5  # no run's gradient counts for more than OUTLIER times that quantile of all runs' gradients


class Draws(NamedTuple):
    """The randomness of a batch of runs. Each array has shape (steps, runs, ...)."""

    on_states: np.ndarray  #: standard normal
    on_outputs: np.ndarray  #: added to each command, or to each logit. It smooths the return.

    @classmethod
    def of(cls, shape: tuple[int, int], table: np.ndarray, choices: bool, noise: float, rng: np.random.Generator) -> "Draws":
        """For a schedule's ``table``. ``noise`` is the standard deviation on commands."""
        outputs = (*shape, table.shape[1] - 1)
        dither = rng.gumbel(size=outputs) if choices else rng.normal(0, noise, outputs)
        return cls(rng.standard_normal((*shape, len(table) - 1), np.float32), dither.astype(np.float32))


class Runs(NamedTuple):
    """What a batch of imagined runs teaches. All but the gradient have shape (steps, runs, ...)."""

    gradient: np.ndarray  #: of the mean return from the first step, by the schedule's table
    z: np.ndarray  #: the state before each step
    returns: np.ndarray  #: from each of those states
    alive: np.ndarray  #: the chance of reaching it


def differentiate(
    table: np.ndarray,
    actions: ActionSet,
    model: Model,
    critic: Callable[[np.ndarray], tuple[np.ndarray, Back]],
    z: np.ndarray,
    gamma: float,
    draws: Draws,
) -> Runs:
    """
    Run the schedule ``table`` from the states ``z``, let ``critic`` value what lies beyond, and apply the chain rule.

    The objective is that of "Accelerated Policy Learning with Parallel Differentiable Simulation".
    """
    shape, states, inputs, chains = draws.on_states.shape[:2], [z], [], []
    for on_states, on_outputs in zip(*draws, strict=True):
        outputs, through_table = differentiable(table, states[-1])
        u, through_action = _sampled(outputs, on_outputs, actions)
        z, through_model = model.step(states[-1], u, on_states)
        states.append(z)
        inputs.append(u)
        chains.append((outputs, through_table, through_action, through_model))

    before = np.concatenate(states[:-1])
    reward, going, through_payoff = model.payoff(before, np.concatenate(inputs), np.concatenate(states[1:]))
    value, through_critic = critic(z)
    returns, alive = np.empty((2, shape[0] + 1, shape[1]), np.float32)
    _discount(reward.reshape(shape), going.reshape(shape), value[:, 0], gamma, returns, alive)

    weights = alive * (gamma ** np.arange(len(alive)) / shape[1]).astype(np.float32)[:, None]  # of each return in the first
    by_payoff = through_payoff(weights[:-1].ravel(), (gamma * weights[:-1] * returns[1:]).ravel())
    by_before, by_inputs, by_after = (each.reshape(*shape, -1) for each in by_payoff)
    gradient, by_z = np.zeros_like(table), through_critic(weights[-1, :, None])
    for step in reversed(range(len(chains))):
        outputs, through_table, through_action, through_model = chains[step]
        by_z += by_after[step]
        _clip_outliers(by_z, OUTLIER)
        by_z, by_u = through_model(by_z)
        excess = outputs - np.minimum(np.maximum(outputs, -1), 1)
        by_outputs = through_action(by_u + by_inputs[step]) - 2 * SATURATION_COST / draws.on_outputs.size * excess
        by_z += through_table(by_outputs, gradient) + by_before[step]
    return Runs(gradient, before.reshape(*shape, -1), returns[:-1], alive[:-1])


def evaluate(actor: Actor, model: Model, z: np.ndarray, gamma: float, steps: int) -> np.ndarray:
    """The discounted mean reward per step of a run from each of the states ``z``. Every actor meets the same noise."""
    rng, total, weight = np.random.default_rng(0), np.zeros(len(z)), np.ones(len(z))
    for _ in range(steps):
        u = inputs_of(actor.best(model.observed(z)), actor.actions)
        next_z = model.step(z, u, rng.standard_normal(z.shape, np.float32))[0]
        reward, going, _ = model.payoff(z, u, next_z)
        z, total, weight = next_z, total + weight * reward, weight * gamma * going
        if weight.max() < 1e-4:
            break
    return total / np.sum(gamma ** np.arange(steps))


def _sampled(outputs: np.ndarray, dither: np.ndarray, actions: ActionSet) -> tuple[np.ndarray, Back]:
    """Noisy actions as the model takes them, and the chain rule. A choice is relaxed to a Gumbel-softmax sample."""
    if not actions.levels[0]:
        u = np.minimum(np.maximum(noisy := outputs + dither, -1), 1)
        return u, lambda by_u: by_u * (u == noisy)
    soft = chances(LOGIT_GAIN * outputs + dither, actions)

    def chain(by_u: np.ndarray) -> np.ndarray:
        return LOGIT_GAIN * soft * (by_u - actions.per_score(actions.per_factor(np.add, soft * by_u)))

    return soft, chain


@kernel()
def _discount(
    reward: np.ndarray, going: np.ndarray, value: np.ndarray, gamma: float, returns: np.ndarray, alive: np.ndarray
) -> None:
    """Fill in each state's return and the chance of reaching it. The last state's return is ``value``."""
    steps = len(reward)
    for i in range(len(value)):
        returns[steps, i], alive[0, i] = value[i], 1
        for t in range(steps):
            alive[t + 1, i] = alive[t, i] * going[t, i] * (alive[t, i] > 1e-6)  # denormal numbers would be slow
        for t in range(steps - 1, -1, -1):
            returns[t, i] = reward[t, i] + gamma * going[t, i] * returns[t + 1, i]


@kernel(allocates=True)
def _clip_outliers(gradient: np.ndarray, most: float) -> None:
    """Shorten rows to ``most`` times the ``USUAL`` length. A few runs through an impact would otherwise own the gradient."""
    squares, limit = np.zeros(len(gradient)), np.inf
    for i in range(len(gradient)):
        for j in range(gradient.shape[1]):
            squares[i] += float(gradient[i, j]) ** 2
    for square in squares:  # the quantile, without a sort, which takes long to compile
        shorter = 0
        for other in squares:
            shorter += 1 if other <= square else 0
        if shorter >= USUAL * len(squares) and square > 0:
            limit = min(limit, most * most * square)
    for i in range(len(gradient)):
        if squares[i] > limit:
            for j in range(gradient.shape[1]):
                gradient[i, j] *= np.sqrt(limit / squares[i])
