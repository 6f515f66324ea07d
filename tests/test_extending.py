"""Partitions, estimators and exploration rules of a user's own."""

import gc
import importlib
import json
import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_stateagg import ODAQ, GridPartition, ODAPartition, Partition, PASABoxPartition, SOMPartition, VecAggregateObservation
from sb3_stateagg.base import AggregationAlgorithm
from sb3_stateagg.envs.wrappers import partition_of
from sb3_stateagg.partitions import PARTITIONS
from sb3_stateagg.settings import setting
from tests.helpers import ROOT, python, snapshot

EXAMPLES = ROOT / "examples"
POINTS = np.random.default_rng(0).normal(size=(300, 4)) / 10


@pytest.fixture
def own(monkeypatch):
    """The examples' classes, from modules that can be imported."""
    monkeypatch.syspath_prepend(EXAMPLES)
    names = {"partition": "Exemplars", "estimator": "Hysteretic", "exploration": "Curious"}
    return {kind: getattr(importlib.import_module(f"own_{kind}"), name) for kind, name in names.items()}


def small(env="CartPole-v1", **arguments):
    return ODAQ("MlpPolicy", env, learning_starts=50, seed=0, **arguments)


def describe(model):
    """What a reloaded model must share with the saved one, in a form that another process can print."""
    policy = model.policy
    parts = [repr(part) for part in (policy.partition, policy.estimator, policy.explorer.rule)]
    return [parts, model.q_values(np.random.default_rng(1).normal(size=(5, 4)) / 10).tolist()]


RELOAD = """
import json, pathlib
from sb3_stateagg import ODAQ
from tests.test_extending import describe
found = {}
for path in pathlib.Path().glob("*.zip"):
    model = ODAQ.load(path, "CartPole-v1")
    found[path.stem] = describe(model)
    seen = model.partition.seen
    assert model.learn(300).partition.seen == seen + 300 and describe(model) != found[path.stem], path
print(json.dumps(found))
"""


def test_every_form_learns_and_loads_in_a_new_process(own, tmp_path, capsys):
    exemplars, hysteretic, curious = own.values()
    forms = {
        "partition_name": {"partition": "som", "max_cells": 8},
        "partition_dotted": {"partition": "own_partition.Exemplars"},
        "partition_class": {"partition": exemplars, "partition_kwargs": {"interval": 60}},
        "partition_new": {"partition": exemplars(max_cells=8, interval=60)},
        "partition_trained": {"partition": exemplars(max_cells=8).fit(POINTS)},
        "estimator_dotted": {"estimator": "own_estimator.Hysteretic"},
        "estimator_class": {"estimator": hysteretic, "estimator_kwargs": {"bad_news": 0.2}},
        "exploration_name": {"exploration": "epsilon_greedy"},
        "exploration_dotted": {"exploration": "own_exploration.Curious"},
        "exploration_class": {"exploration": curious},
        "exploration_instance": {"exploration": curious(curiosity=0.3)},
    }
    models = {name: small(**arguments).learn(250) for name, arguments in forms.items()}
    for kind, cls in own.items():  # run as scripts, the classes cannot be imported, so the file must carry them
        models[f"{kind}_script"] = runpy.run_path(str(EXAMPLES / f"own_{kind}.py"), run_name="__main__")["model"]
        for name in (name for name in models if name.startswith(kind) and not name.endswith("_name")):
            assert cls.__name__ in " ".join(describe(models[name])[0]), name
    assert "32 cells of Exemplars" in capsys.readouterr().out
    for name, model in models.items():
        model.save(tmp_path / name)
    found = python("-c", f"import sys; sys.path += {[str(ROOT), str(EXAMPLES)]}\n{RELOAD}", cwd=tmp_path)
    assert json.loads(found) == {name: describe(model) for name, model in models.items()}


@pytest.mark.parametrize("kind", [ODAPartition, SOMPartition, GridPartition, PASABoxPartition])
@pytest.mark.parametrize("estimator", ["fitted_gp", "td_table"])
def test_a_trained_partition_is_copied_and_stays_frozen(kind, estimator, tmp_path):
    given = kind(max_cells=16).fit(POINTS).freeze()
    model = small(partition=given, estimator=estimator).learn(200)
    model.save(tmp_path / "model")
    assert model.partition is not given
    assert snapshot(ODAQ.load(tmp_path / "model").partition) == snapshot(given)
    assert np.ptp(model.q_values(POINTS)) > 0


def test_learning_leaves_the_partition_of_another_model_alone():
    first = small(max_cells=16).learn(200)
    before = snapshot(first)
    assert small(partition=first.partition).learn(200).partition.seen == 400
    assert snapshot(first) == before


def test_a_rule_of_ones_own_chooses_the_actions(own):
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    models = [small(exploration=own["exploration"](curiosity), **greedy).learn(300) for curiosity in (0, 1e9)]
    calm, curious = (model.predict(np.zeros((50, 4)))[0] for model in models)
    assert (len(set(calm)), len(set(curious))) == (1, 2)


def test_a_partition_of_ones_own_is_kept_on_a_discrete_space(own):
    model = small("FrozenLake-v1", partition=own["partition"], max_cells=4).learn(200)
    assert (type(model.partition), model.n_cells) == (own["partition"], 4)


def test_a_partition_of_ones_own_has_files_and_goes_behind_the_wrapper(own, tmp_path):
    @dataclass(eq=False, kw_only=True)
    class Variant(ODAPartition):
        extra: int = setting(1)

    for partition in (own["partition"](max_cells=8).fit(POINTS), Variant(max_cells=8, extra=2).fit(POINTS)):
        partition.save(tmp_path / "cells")
        for copy in (Partition.load(tmp_path / "cells"), partition_of(partition)):
            assert (type(copy), repr(copy), snapshot(copy)) == (type(partition), repr(partition), snapshot(partition))
    assert type(VecAggregateObservation(make_vec_env("CartPole-v1"), own["partition"]).partition) is own["partition"]

    del Variant, partition, copy
    gc.collect()
    with pytest.raises(LookupError, match=r"Variant\. Import or define it"):
        Partition.load(tmp_path / "cells")


def test_mistakes_are_named(own):
    with pytest.raises(ValueError, match="Give Twin a class attribute `name`"):
        small(partition=own["partition"], estimator=type("Twin", (own["estimator"],), {"name": "exemplars"}))
    with pytest.raises(ValueError, match="Cannot import the estimator"):
        small(estimator="own_estimator.Missing")
    with pytest.raises(ValueError, match="does not fit"):
        small(partition=ODAPartition(max_cells=4).fit(POINTS[:, :3]))


def test_the_recipe_of_earlier_releases(capsys):
    """As their manual printed it."""

    @dataclass(eq=False, kw_only=True)
    class Exemplars(Partition):
        """Cells around observations picked at random."""

        name = "exemplars"

        def locate(self, x):
            return np.square((x[:, None] - self.centres) * self.scale).sum(axis=2).argmin(axis=1)

        def _adapt(self, sample, limit, relevance):
            added = self._rng().choice(sample, limit - self.n_cells)
            parents = np.r_[np.arange(self.n_cells), self.locate(added)]
            self.centres = np.vstack([self.centres, added])
            self._rescale(sample, relevance)
            self._measure(sample)
            return parents

    class ExemplarQ(AggregationAlgorithm):
        partition_name = "exemplars"

    PARTITIONS["exemplars"] = Exemplars
    print(ExemplarQ("MlpPolicy", "CartPole-v1", max_cells=32).learn(2000).n_cells)
    del PARTITIONS["exemplars"]
    assert capsys.readouterr().out == "32\n"
