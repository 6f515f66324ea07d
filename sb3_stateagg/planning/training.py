"""Gradient descent on the model, on the gain schedule and on its critic."""

from dataclasses import dataclass, fields, replace

import numpy as np

from sb3_stateagg._utils.state import State
from sb3_stateagg.actors.schedule import n_outputs
from sb3_stateagg.planning import tables
from sb3_stateagg.planning.imagination import Draws, Runs, differentiate
from sb3_stateagg.planning.model import Model, layer_sizes
from sb3_stateagg.planning.networks import AVERAGE, WEIGHTS, Adam, Network
from sb3_stateagg.planning.units import Experience
from sb3_stateagg.values import ActionSet, Transitions
from sb3_stateagg.values.functions import shaped

FITS = 4  # steps on the model in a round, which has one on the schedule
BATCH, NEWEST = 256, 1000  # transitions in a step on the model; an eighth of them are among so many newest
HORIZON, RUNS = 32, 32  # steps of an imagined run, and runs in a round
TRIAL_RUNS = 128
LEAD = 10  # some runs start up to so many steps before a high reward
CRITIC_WIDTH, CRITIC_STEPS = 96, 2
VALUE_UNIT = 20.0  # the critic's output is in so many rewards
ACTOR, CRITIC = Adam(0.02, (0.7, 0.95), 0.1), Adam(5e-3, (0.8, 0.99), 0.1)
NOISE = 0.4  # on imagined commands
HALF_LIFE = 1500  # rounds after which that noise and all rates are halved


@dataclass(frozen=True, eq=False)
class Parameters:
    """All that is trained, each as :class:`~sb3_stateagg.planning.networks.Adam` keeps it."""

    motion: np.ndarray
    payoff: np.ndarray
    critic: np.ndarray
    actor: np.ndarray  #: the schedule's table, as :mod:`~sb3_stateagg.planning.tables` describes it
    rounds: np.ndarray  #: of training so far

    @classmethod
    def first(cls, table: np.ndarray, rng: np.random.Generator) -> "Parameters":
        """Untrained networks, and the schedule ``table``."""
        size, outputs = len(table) - 1, table.shape[1] - 1
        networks = [Network.random(sizes, rng) for sizes in _sizes(size, outputs)]
        motion, payoff, critic, actor = map(Adam.start, [*networks, table])
        return cls(motion, payoff, critic, actor, np.array(0))

    def table(self, row: int = AVERAGE) -> np.ndarray:
        """The schedule's: by default, its moving average."""
        return tables.plain(self.actor[row])

    @property
    def pace(self) -> float:
        """The share of the first rates, and of the first noise, that is left."""
        return 1 / (1 + int(self.rounds) / HALF_LIFE)

    def state(self) -> State:
        """Under the keys of the file format."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restored(cls, state: State, size: int, actions: ActionSet) -> "Parameters":
        """The inverse of :meth:`state`, for ``size`` coordinates; or ``ValueError``."""
        outputs, cells = n_outputs(actions), max(*state["actor"].shape[-1:], 2) - 1
        shapes = [*((Network.n_weights(sizes),) for sizes in _sizes(size, outputs)), (1 + size, 1 + outputs, cells + 1)]
        motion, payoff, critic, actor = (
            shaped(state, field.name, 4, *shape).astype(np.float32) for field, shape in zip(fields(cls), shapes, strict=False)
        )
        return cls(motion, payoff, critic, actor, shaped(state, "rounds").astype(np.int64))


def refit(before: Parameters, data: Experience, rounds: int, rng: np.random.Generator) -> tuple[Parameters, Model]:
    """New parameters, with the model fitted further to ``data`` for the next ``rounds``; and that model."""
    after, n = replace(before, motion=before.motion.copy(), payoff=before.payoff.copy()), len(data.steps.z)
    model, newest = Model(after.motion, after.payoff, data), rng.integers(max(n - NEWEST, 0), n, (FITS * rounds, BATCH // 8))
    batches = np.c_[draw(data, (FITS * rounds, BATCH - BATCH // 8), rng), newest]
    for count, rows in enumerate(batches, FITS * int(before.rounds) + 1):
        model.learn(data.steps.rows(rows), count, before.pace)
    return after, model


@np.errstate(over="ignore", invalid="ignore")
def improve(
    before: Parameters, model: Model, data: Experience, gamma: float, rounds: int, rng: np.random.Generator
) -> Parameters:
    """New parameters, with the schedule improved in ``model``."""
    after = replace(before, actor=before.actor.copy(), critic=before.critic.copy(), rounds=np.array(before.rounds + rounds))
    # Where the commands so far have varied little, a small change of them is a large one.
    pace, actions, spread = before.pace, data.actions, float(data.units.action[1].mean())
    critic, target = (Network(_sizes(model.size, 0)[2], after.critic[row], VALUE_UNIT) for row in (WEIGHTS, AVERAGE))
    for count, rows in enumerate(draw(data, (rounds, RUNS), rng), int(before.rounds) + 1):
        table = after.table(WEIGHTS)
        draws = Draws.of((HORIZON, RUNS), table, bool(actions.levels.any()), NOISE * pace * spread, rng)
        runs = differentiate(table, actions, model, target, data.steps.z[rows], gamma, draws)
        gradient = tables.gradient_by_shared(runs.gradient)
        if np.isfinite(length := float(np.linalg.norm(gradient))):  # through a chaotic model it can overflow
            ACTOR.step(after.actor.reshape(4, -1), gradient / -max(length, 1.0), count, pace * spread)
        for steps in rng.permutation(HORIZON)[: HORIZON // 2].reshape(CRITIC_STEPS, -1):
            _criticise(critic, runs, steps)
            CRITIC.step(after.critic, critic.gradient, count, pace)
    return after


def draw(data: Experience, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Numbers of rows: half of them shortly before a high reward, a quarter recent, and a quarter of any age."""
    reward = data.steps.reward.astype(float)
    n, worth, kind = len(reward), reward - reward.min() + 1e-6, np.arange(shape[-1]) % 4
    rows = rng.integers(np.where(kind == 3, n - n // 5 - 1, 0), n, shape)
    high = rng.choice(n, rows[..., kind < 2].shape, p=worth / worth.sum())
    rows[..., kind < 2] = np.maximum(high - data.stride * rng.integers(LEAD, size=high.shape), 0)
    return rows


def trial_starts(data: Transitions, experience: Experience, rng: np.random.Generator) -> np.ndarray:
    """States from which to compare policies: half where real episodes began, and half like those of training."""
    begins = np.ones(len(data.obs), bool)
    begins[(rows := data.successors()[0])[(rows >= 0) & (rows < len(rows))]] = False
    rows = np.r_[rng.choice(np.flatnonzero(begins), TRIAL_RUNS // 2), draw(experience, (TRIAL_RUNS // 2,), rng)]
    return experience.steps.z[rows]


def _criticise(critic: Network, runs: Runs, steps: np.ndarray) -> None:
    """Set the critic's gradient, from its squared error at these ``steps`` of the runs."""
    values, back = critic(runs.z[steps].reshape(-1, runs.z.shape[2]), learns=True)
    back(2 / (len(values) * VALUE_UNIT**2) * runs.alive[steps].reshape(-1, 1) * (values - runs.returns[steps].reshape(-1, 1)))


def _sizes(size: int, outputs: int) -> list[tuple[int, ...]]:
    """The layers of the model's two networks, and of the critic."""
    return [*layer_sizes(size, outputs), (size, CRITIC_WIDTH, CRITIC_WIDTH, 1)]
