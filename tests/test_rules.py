"""The printed rules, run as code against the model."""

import re

import numpy as np
import pytest
from gymnasium import spaces

from sb3_stateagg import GridQ, PASASarsa
from tests.helpers import Contextual, each_table
from tests.reading import greedy, masked, metres, observations, regulator, states, trained, wide


def follow(model, obs):
    """What the rules do on each of a batch of observations."""
    code, actions = compile(model.rules(), "rules", "exec"), []
    for each in obs:
        scope = {"obs": each, **dict(zip(model.partition.coordinates.names, np.ravel(each).tolist(), strict=True))}
        exec(code, scope)
        actions.append(scope["action"])
    return np.array(actions)


@each_table
@pytest.mark.parametrize("algorithm", [PASASarsa, GridQ])
@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Box(0, 0.7, (1,))], ids=str)
def test_the_rules_of_a_table_are_its_policy(algorithm, estimator, actions):
    env = Contextual(spaces.Box(-1, 1, (3,)), actions, lambda obs, a: float(np.sum(a) * np.sin(5 * obs[0] * obs[1] + obs[2])))
    model = trained(env, algorithm, 1200, max_cells=64, estimator=estimator)
    obs = 1.2 * observations(model, 1000)
    assert "They are the greedy policy" in model.rules() and len(np.unique(greedy(model, obs))) > 1
    assert (follow(model, obs).astype(actions.dtype) == greedy(model, obs)).all()


def test_boxes_with_one_action_merge():
    lines = metres(GridQ, estimator="td_table").rules().splitlines()
    assert lines[0].startswith("# 2 rules from 16 cells")
    assert [line.split("  #")[0] for line in lines[1:]] == ["if obs[0] < 1000:", "    action = 0", "else:", "    action = 1"]


@pytest.mark.parametrize("model", [states, lambda: states(PASASarsa, max_cells=7)], ids=["table", "intervals"])
def test_states(model):
    obs = np.arange(10, 30)
    assert (follow(model(), obs) == greedy(model(), obs)).all()
    assert "if state < 20:\n    action = 0  # stay; " in states().rules()


def test_whole_numbers_and_flags():
    def draw(env):
        return {"count": env.np_random.integers(7), "flag": np.float32([env.np_random.integers(2)])}

    space = spaces.Dict(count=spaces.Discrete(7), flag=spaces.Box(0, 1, (1,)))
    env = Contextual(space, pay=lambda obs, action: float(action == (obs["count"] > 2) ^ int(obs["flag"][0])), draw=draw)
    model = trained(env, PASASarsa, estimator="fitted_table", observation_names=["count", "flag"])
    obs = np.array([[count, flag] for count in range(7) for flag in range(2)])
    assert (follow(model, obs) == (obs[:, 0] > 2) ^ obs[:, 1]).all()


def test_a_smooth_policy_says_how_far_the_rules_hold():
    model = trained(Contextual(pay=lambda obs, action: (2 * action - 1) * obs.sum()), PASASarsa, max_cells=8)
    obs, text = observations(model, 2000), model.rules()
    claimed = int(re.search(r"agree with the policy on (\d+)%", text)[1]) / 100
    assert claimed < 0.97 and (follow(model, obs) == greedy(model, obs)).mean() == pytest.approx(claimed, abs=0.03)
    assert "holds for" in text and "They are the greedy policy" not in text


def test_commands_say_how_far_they_stray():
    model = regulator(PASASarsa)
    obs, text = observations(model, 2000), model.rules()
    claimed = np.array(re.search(r"by \[(.*), (.*)\] on average", text).groups(), float)
    np.testing.assert_allclose(np.abs(follow(model, obs) - greedy(model, obs)).mean(axis=0), claimed, rtol=0.1)
    assert "An action is [push, turn]" in text and "really [" in text
    assert follow(wide(False, PASASarsa), np.zeros((1, 3))).shape == (1, 32)


def test_what_rules_cannot_say():
    assert "leave out masks" in masked().rules()
    assert "not been trained" in PASASarsa("MlpPolicy", "CartPole-v1").rules()
    assert "# no data" in GridQ("MlpPolicy", "CartPole-v1", seed=0).learn(300).rules()
    with pytest.raises(ValueError, match="pasa_boxes"):
        metres().rules()
