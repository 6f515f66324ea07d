"""Students of a teacher or of a larger model."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_stateagg import ODAQ
from tests.helpers import Contextual, accuracy
from tests.logs import act, reloaded
from tests.tasks import assert_swings_up, swing_up


def student(env, max_cells=16):
    return ODAQ("MlpPolicy", env, max_cells=max_cells, seed=0)


def test_a_student_of_32_cells_copies_a_controller_that_switches_between_two_laws():
    assert_swings_up(student("Pendulum-v1", 32).imitate(swing_up, 3000))


def test_a_student_copies_an_sb3_model():
    env = Contextual(action_space=spaces.Discrete(3), length=20)
    teacher = DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": []})
    teacher.q_net.q_net[0].load_state_dict({"weight": torch.tensor([[1.0, 0], [0, 1], [-1, -1]]), "bias": torch.zeros(3)})
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    assert set(act(teacher, x)) == {0, 1, 2}
    assert (act(student(env).imitate(teacher, 600), x) == act(teacher, x)).mean() > 0.9


def test_a_short_lesson_adds_to_a_long_one():
    model = student(Contextual())
    for steps in (400, 5):
        model.imitate(lambda obs: int(obs[0] > 0), steps)
    assert accuracy(model, Contextual()) > 0.93


def test_a_new_teacher_replaces_one_that_it_contradicts():
    model = student(Contextual()).imitate(lambda obs: int(obs[1] > 0), 500)
    assert accuracy(model.imitate(lambda obs: int(obs[0] > 0), 300), Contextual()) > 0.9


def test_shrink_makes_a_new_small_model_without_an_env():
    model = reloaded(student(Contextual(), 64).learn(1500))
    cells, small = model.n_cells, model.shrink(8)
    assert small.n_cells <= 8 < cells == model.n_cells
    assert accuracy(small, Contextual()) > 0.9
