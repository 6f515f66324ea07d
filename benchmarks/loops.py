"""Plants with lag, dead time and loads that nobody measures, and the PID controllers to compare with on them."""

import contextlib
import io
import random
from collections import deque
from functools import partial

import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    """
    An observation is the readings, of which the first are controlled, and then a set point for each command.

    An episode holds two sets of set points in turn. The reward is minus the mean absolute error.

    :param gain: multiplies the actuators' strength
    """

    readings = ("y",)
    commands, targets, hold = (-1, 1), (-1, 1), 75
    loops, unit = 1, 1.0

    def __init__(self, gain=1.0):
        self.gain, controlled = gain, self.readings[: self.loops]
        self.setpoints = {name: f"{name} target" for name in controlled}
        self.names = [*self.readings, *self.setpoints.values()]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.names),), float)
        self.action_space = gym.spaces.Box(*self.commands, (self.loops,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.goals = 0, self.np_random.uniform(*self.targets, (2, self.loops))
        return np.r_[self.begin(self.np_random), self.goals[0]], {}

    def step(self, action):
        y = np.ravel(self.move(np.clip(action, *self.commands), self.np_random))
        error = np.abs(self.goals[self.time // self.hold] - y[: self.loops]).mean()
        self.time += 1
        return np.r_[y, self.goals[min(self.time // self.hold, 1)]], -self.unit * error, False, self.time == 2 * self.hold, {}


class Board(Plant):
    """The heater of the ``tclab`` package's model, at 10 s a step, in a room of 13 to 29 °C. Errors are in °C."""

    commands, targets, delay, rooms = (0, 100), (32, 58), 0, (13, 29)

    def begin(self, rng):
        import tclab

        random.seed(int(rng.integers(2**30)))  # for its sensor's noise
        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = lab = tclab.TCLabModel(synced=False)
        lab.tlast, lab.maxstep, lab._P1, lab.Ta = 0, 1.0, 200 * self.gain, rng.uniform(*self.rooms)
        self.pipe = deque([0.0] * self.delay)
        return lab.T1

    def move(self, u, rng):
        self.pipe.append(u[0])
        self.lab.Q1(self.pipe.popleft())
        self.lab.update(10.0 * (self.time + 1))
        return self.lab.T1


class LateBoard(Board):
    """With 40 s of dead time."""

    delay, rooms = 4, (21, 21)


class SteadyBoard(Board):
    """Held at one set point while the room's temperature wanders. Its log cannot show what the heater does."""

    targets, hold, rooms = (45, 45), 500, (21, 21)

    def begin(self, rng):
        super().begin(rng)
        vars(self.lab).update(_H1=45.0, _T1=45.0, _H2=25.0, _T2=25.0)
        return self.lab.T1

    def move(self, u, rng):
        self.lab.Ta += rng.normal(0.005 * (21 - self.lab.Ta), 0.4)
        return super().move(u, rng)


class Reactor(Plant):
    """
    The stirred tank of "Process Dynamics and Control", cooled by its jacket, at 12 s a step.

    The feed's temperature is not measured. Errors are in 0.01 mol/L.
    """

    readings, commands, targets, hold, unit = ("concentration", "temperature"), (290, 303), (0.85, 0.92), 50, 100

    def begin(self, rng):
        self.x, self.feed = rng.uniform([0.88, 321], [0.9, 323]), rng.uniform(347, 353)
        return self.x

    def move(self, u, rng):
        def rates(concentration, temperature):
            reacted, cooling = 7.2e10 * np.exp(-8750 / temperature) * concentration, self.gain * (u[0] - temperature)
            return np.array([1 - concentration - reacted, self.feed - temperature + (5e4 * reacted + 500 * cooling) / 239])

        pieces = 4 if self.x[1] < 332 else 400  # a runaway is stiff
        for _ in range(pieces):
            self.x = self.x + 0.2 / pieces * rates(*(self.x + 0.1 / pieces * rates(*self.x)))
        return self.x + rng.normal(0, [0.0005, 0.1])


class Level(Plant):
    """An integrator: a tank with a slow valve, two steps of dead time, and an outflow that nobody measures."""

    def begin(self, rng):
        self.level, self.flow, self.load, self.pipe = rng.uniform(-0.5, 0.5), 0.0, rng.uniform(-0.3, 0.3), deque([0.0] * 2)
        return self.level

    def move(self, u, rng):
        self.pipe.append(u[0])
        self.flow += 0.4 * (self.gain * self.pipe.popleft() - self.flow)
        self.level += 0.1 * (self.flow - self.load)
        return self.level + rng.normal(0, 0.005)


class Boiler(Plant):
    """An inverse response: a fast small lag against a slow large one, so the reading first moves the wrong way."""

    def begin(self, rng):
        self.lags, self.load = np.zeros(2), rng.uniform(-0.4, 0.4)
        return self.load

    def move(self, u, rng):
        self.lags += [0.08, 0.4] * (self.gain * u[0] - self.lags)
        return self.lags @ [3, -1] + self.load + rng.normal(0, 0.005)


class Column(Plant):
    """Two strongly coupled loops: the distillation column of Wood and Berry, at a minute a step."""

    readings, loops, hold = ("top", "bottom"), 2, 100
    gains, lags, delays = np.array([[[12.8, -18.9], [6.6, -19.4]], [[16.7, 21], [10.9, 14.4]], [[1, 3], [7, 3]]])

    def begin(self, rng):
        self.parts, self.past, self.load = np.zeros((2, 2)), np.zeros((8, 2)), rng.uniform(-0.3, 0.3, 2)
        return self.load

    def move(self, u, rng):
        self.past = np.vstack([self.gain * u / 2, self.past[:-1]])
        self.parts += (1 - np.exp(-1 / self.lags)) * (self.gains * self.past[self.delays.astype(int), [0, 1]] - self.parts)
        return self.parts.sum(axis=1) + self.load + rng.normal(0, 0.005, 2)


class PID:
    """
    One for each loop, with its derivative on the reading. The integral stops while it would push further into a limit.

    :param gains: P, I and D per step, each with a value for each loop
    :param damping: a gain on the second reading's distance from ``rest``, as in a cascade
    """

    def __init__(self, plant, gains, bias=0.0, damping=0.0, rest=0.0):
        (self.p, self.i, self.d), self.plant, self.last = np.reshape(gains, (3, -1)), plant, None
        self.integral, self.damping, self.rest = np.full(plant.loops, float(bias)), damping, rest

    def __call__(self, obs):
        y, error = obs[: self.plant.loops], obs[-self.plant.loops :] - obs[: self.plant.loops]
        rise, self.last = 0 if self.last is None else y - self.last, y
        wanted = self.integral + (self.p + self.i) * error - self.d * rise - self.damping * (obs[1] - self.rest)
        u = wanted.clip(*self.plant.commands)
        self.integral = self.integral + self.i * error * ((wanted - u) * self.i * error <= 0)
        return u


def running(model):
    """A model as a controller for one episode."""
    state = None

    def act(obs):
        nonlocal state
        action, state = model.predict(obs, state, np.array([state is None]), deterministic=True)
        return action

    return act


#: Each plant, the controller that is logged, and that one's P and I.
CASES = {
    "board": (Board, PID, (3, 0.3)),
    "late-board": (LateBoard, PID, (2, 0.17)),
    "reactor": (Reactor, partial(PID, bias=299, damping=1, rest=322), (-150, -50)),
    "steady-board": (SteadyBoard, partial(PID, bias=40), (8, 1.2)),
    "level": (Level, PID, (0.8, 0.02)),
    "boiler": (Boiler, PID, (0.2, 0.015)),
    "column": (Column, PID, ((0.4, -0.1), (0.03, -0.005))),
}
