"""Observation and action spaces, their edges, and their limits."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, SOMQ, GridQ, GridSarsa, PASASarsa
from tests.helpers import GREEDY, Contextual, accuracy, each_algorithm, each_estimator, each_pairing, snapshot

OBSERVATIONS = {
    "box": (spaces.Box(-1, 1, (2, 2)), lambda obs: obs[1, 0] > 0),
    "scalar": (spaces.Box(-1, 1, ()), lambda obs: obs > 0),
    "multi_discrete": (spaces.MultiDiscrete([[3, 4]], start=[[5, -2]]), lambda obs: obs[0, 1] >= 0),
    "multi_binary": (spaces.MultiBinary(3), lambda obs: obs[2]),
    "dict": (spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(2, start=4)), lambda obs: obs["b"] == 5),
    "tuple": (spaces.Tuple([spaces.Discrete(6), spaces.Discrete(2)]), lambda obs: obs[0] > 2),
    "discrete": (spaces.Discrete(4, start=7), lambda obs: obs % 2),
}


@each_algorithm
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_learns_on_each_observation_space(algorithm, kind):
    space, answer = OBSERVATIONS[kind]
    env = Contextual(space, pay=lambda obs, action: float(action == answer(obs)))
    model = algorithm("MlpPolicy", env, max_cells=16 if algorithm.partition_name == "grid" else 48, seed=0)
    assert accuracy(model.learn(2000 if kind == "box" else 1000), env, 200) > 0.7  # guessing gets 0.5
    assert model.predict(space.sample())[0].shape == ()
    assert model.predict(model.get_env().reset())[0].shape == (1,)


def test_blackjack():
    model = ODAQ("MlpPolicy", "Blackjack-v1", seed=0).learn(10_000)

    def hits(totals):
        return np.mean(
            [model.predict((total, dealer, 0), deterministic=True)[0] for total in totals for dealer in range(1, 11)]
        )

    assert hits([8, 9, 10, 11]) > 0.5 and hits([19, 20]) < 0.2


@each_algorithm
def test_a_matrix_has_the_cells_of_its_flat_vector(algorithm):
    matrix, flat = (algorithm("MlpPolicy", Contextual(spaces.Box(-1, 1, s)), seed=0).learn(600) for s in [(2, 3), (6,)])
    x = np.random.default_rng(0).uniform(-1, 1, (50, 6))
    assert (matrix.cell(x.reshape(50, 2, 3)) == flat.cell(x)).all()
    assert matrix.cell(x[0].reshape(2, 3)) == flat.cell(x[0])
    assert matrix.predict(x[0].reshape(2, 3))[0].shape == ()


@each_algorithm
def test_batch_shapes_and_a_coin_per_row(algorithm):
    model = algorithm("MlpPolicy", "CartPole-v1", seed=0).learn(300)
    model.exploration_rate = 1
    for shape in [(), (1,), (3,), (0,)]:
        obs = np.zeros((*shape, 4))
        action = model.predict(obs)[0]
        assert isinstance(action, np.ndarray) and action.shape == shape and action.dtype == np.int64
        assert model.q_values(obs).shape == (*shape, 2)
        assert model.cell(obs).shape == model.uncertainty(obs).shape == shape
    assert 0.45 < (model.predict(np.zeros((2000, 4)))[0] != model.predict(np.zeros(4), deterministic=True)[0]).mean() < 0.55
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        model.predict(np.zeros(5))
    with pytest.raises(ValueError, match="mixing Gym API"):
        model.predict(gym.make("CartPole-v1").reset())


@each_algorithm
def test_points_on_and_beyond_the_edge(algorithm):
    model = algorithm("MlpPolicy", Contextual(spaces.Box(10, 20, (1,))), max_cells=8, seed=0).learn(1000)
    assert list(model.cell([[9], [25]])) == list(model.cell([[10], [20]]))
    car = algorithm("MlpPolicy", "MountainCar-v0", max_cells=16, seed=0).learn(400)
    assert car.cell(np.float32([0.6, 0.07])) == car.cell([0.5999, 0.06999]) < car.n_cells


@each_algorithm
def test_offsets(algorithm):
    env = Contextual(
        spaces.Discrete(4, start=7), spaces.Discrete(3, start=-1, dtype=np.int32), lambda obs, action: action == -1
    )
    model = algorithm("MlpPolicy", env, seed=0).learn(500)
    assert list(model.cell([7, 10])) == [0, 3]
    with pytest.raises(ValueError, match="is 6; it must be whole, from 7 to 10"):
        model.predict(6)
    with pytest.raises(ValueError, match=r"is 7\.5"):
        model.predict(7.5)
    action = model.predict(7, deterministic=True)[0]
    assert set(env.actions) == {-1, 0, 1}
    assert action == -1 and env.action_space.contains(action)


@each_algorithm
@each_estimator
def test_ties(algorithm, estimator):
    env = Contextual(action_space=spaces.Discrete(3), pay=lambda obs, action: action == 2)
    model = algorithm("MlpPolicy", env, estimator=estimator, max_cells=4, seed=0, **GREEDY)
    assert {int(model.predict([0, 0], deterministic=True)[0]) for _ in range(20)} == {0}
    assert accuracy(model.learn(600), env, 30) == 1


@each_algorithm
@each_estimator
@pytest.mark.parametrize("fault", ["observation", "reward", "last observation"])
def test_non_finite_input_is_named_and_changes_nothing(algorithm, estimator, fault, tmp_path):
    def make(broken):
        env = Contextual(length=50 if fault == "last observation" else 1000)
        if broken and fault == "reward":
            env.pay = lambda obs, action: np.nan if env.steps == 50 else 0.0
        elif broken:
            env.draw = lambda env: np.float32([np.nan if len(env.actions) == 50 and not hasattr(env, "done") else 0, 0])
            reset = env.reset
            env.reset = lambda **kwargs: (env.steps and setattr(env, "done", True)) or reset(**kwargs)
        return env

    broken = iter([False, True])
    model = algorithm("MlpPolicy", make_vec_env(lambda: make(next(broken)), 2), estimator=estimator, max_cells=4, seed=0)
    with pytest.raises(ValueError, match="env 1.*" + ("reward" if fault == "reward" else "coordinate 0")):
        model.learn(200)
    model.save(tmp_path / "model")
    after = snapshot(algorithm.load(tmp_path / "model"))
    assert after["explorer.steps"] == np.array(98).tobytes()
    assert len(model.replay_buffer or range(98)) == model.partition.seen == 98


@each_pairing
@pytest.mark.parametrize(("unit", "reward_unit", "bound"), [(1e-9, 1e9, 1), (1e9, 1e-9, np.inf), (1, 1, 3e38), (1e3, 1, 1)])
def test_units_do_not_matter(algorithm, estimator, unit, reward_unit, bound):
    env = Contextual(
        spaces.Box(-bound, bound, (2,)),
        pay=lambda obs, action: reward_unit * (action == (obs[0] > 5 * unit)),
        draw=lambda env: np.float32(env.np_random.uniform(4, 6, 2) * [unit, 0.1]),
    )
    model = algorithm("MlpPolicy", env, estimator=estimator, max_cells=36, seed=0).learn(1000)
    assert accuracy(model, env, 200) / reward_unit > 0.7  # guessing gets 0.5


@each_pairing
def test_late_movers(algorithm, estimator):
    env = Contextual(
        spaces.Box(-np.inf, np.inf, (3,)),
        pay=lambda obs, action: (1 + obs[1]) * (action == ((obs[0] > 0) != obs[1])),
        draw=lambda env: np.float32([env.np_random.choice([-1, 1]), env.steps > 1000, 7]),
    )
    model = algorithm("MlpPolicy", env, estimator=estimator, max_cells=27, exploration_final_eps=0.3, seed=0).learn(3000)
    assert accuracy(model, env, 20) == 2
    assert np.isfinite(model.q_values([[1, 0, 7], [1, 1, 8]])).all()


def test_pasa_learns_on_a_trillion_states():
    states = np.r_[np.random.default_rng(0).integers(2**40, size=30), 2**39 + np.arange(30)]
    env = Contextual(spaces.Discrete(2**40), pay=lambda obs, a: a == obs % 2, draw=lambda env: env.np_random.choice(states))
    assert accuracy(PASASarsa("MlpPolicy", env, seed=0).learn(4000), env) > 0.95


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "kwargs", "message"),
    [
        (ODAQ, spaces.Discrete(2**40), None, {}, "Use PASASarsa"),
        (PASASarsa, spaces.Discrete(2**60), None, {}, "MultiDiscrete"),
        (GridQ, spaces.Box(0, 1, (20,)), None, {"partition_kwargs": {"bins": 10}}, "use ODAQ or PASASarsa"),
        (GridSarsa, spaces.Box(0, 1, (20,)), None, {}, "use ODAQ or PASASarsa"),
        (ODAQ, spaces.Box(0, 255, (84, 84, 3), np.uint8), None, {}, "CnnPolicy"),
        (ODAQ, spaces.Box(0, 1, (100_000,)), None, {}, "limit is 1 to 512"),
        (ODAQ, spaces.Text(5), None, {}, "not supported"),
        (ODAQ, spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), None, {}, "FlattenObservation"),
        (ODAQ, None, spaces.Box(-1, 1, (33,)), {}, "limits are 32"),
        (SOMQ, None, spaces.Box(-1, 1, (17,)), {}, "limit is 1,024"),
        (ODAQ, None, spaces.Discrete(10**12), {}, "limit is 1,024"),
        (ODAQ, None, spaces.Box(-np.inf, np.inf, (1,)), {}, "finite bounds"),
        (ODAQ, None, spaces.Dict(a=spaces.Discrete(2)), {}, "ActionWrapper"),
        (ODAQ, None, None, {"max_cells": 10**6}, "max_cells must be between 1 and 4,096"),
        (ODAQ, None, spaces.Discrete(1000), {"max_cells": 4096}, "smaller max_cells"),
        (ODAQ, None, None, {"buffer_size": 10**9}, "buffer_size"),
        (ODAQ, spaces.Discrete(5), None, {"estimator": "fitted_gp"}, "Use fitted_table"),
        (PASASarsa, None, None, {"joint_actions": True}, "needs codevectors"),
    ],
)
def test_refusals_say_what_to_do(algorithm, observations, actions, kwargs, message):
    env = Contextual()
    env.observation_space = env.observation_space if observations is None else observations
    env.action_space = env.action_space if actions is None else actions
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", env, **kwargs)
