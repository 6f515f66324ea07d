"""What an exported policy costs: flash, RAM and cycles on two boards, and time in onnxruntime beside the Zoo's DQN."""

import argparse
import re
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import tasks  # noqa: F401
import torch
from boards import M4, UNO
from stable_baselines3 import DQN

from sb3_stateagg import ODAQ, PASASarsa
from sb3_stateagg.agent.turns import SCHEDULE
from sb3_stateagg.export import to_c, to_onnx

CARTPOLES = {
    "`ODAQ`": (ODAQ, {}),
    "`ODAQ`, 32 cells": (ODAQ, {"max_cells": 32}),
    "`ODAQ`, 7 cells": (ODAQ, {"max_cells": 7}),
    "`PASASarsa`, `fitted_table`": (PASASarsa, {"estimator": "fitted_table"}),
}
OTHERS = ["Pendulum-v1", "Acrobot-v1", "Docking-v0", "Reservoir-v0"]
CALLS = 20  # timed on each board


def play(model, name, steps=5000):
    """The states that the greedy policy visits, and its mean return."""
    env, states, returns, total = gym.make(name), [], [], 0.0
    obs = env.reset(seed=1000)[0]
    for _ in range(steps):
        states.append(obs)
        obs, reward, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0][()])
        total += reward
        if terminated or truncated:
            returns.append(total)
            obs, total = env.reset()[0], 0.0
    return np.array(states), np.mean(returns)


def m4_cycles(instruction, operands, jumped):
    """An estimate for memory without wait states, in which loads never overlap and a taken branch costs 3."""
    if match := re.match(r"v?(push|pop|ldm|stm)", instruction):
        spans = re.findall(r"([a-z])\w*?(\d*)(?:-[a-z](\d+))?(?:,|})", operands[operands.index("{") :])
        words = sum((1 + (kind == "d")) * (int(last) - int(first) + 1 if last else 1) for kind, first, last in spans)
        return 1 + words + 2 * (jumped and match[1] in ("pop", "ldm"))
    for pattern, cycles in [("vdiv|vsqrt", 14), ("vfn?m[as]|vn?ml[as]|ldrd|strd", 3), ("v?(ldr|str)", 2)]:
        if re.match(pattern, instruction):
            return cycles + 2 * jumped
    return 1 + 2 * jumped


def m4_trace(folder, rows):
    """Instructions and estimated cycles of the slowest call of ``act`` and of ``status``, from QEMU's log of every step."""
    run = M4.run(folder, rows, "-singlestep", "-d", "exec,nochain", "-D", "trace.log")
    listing = re.findall(r"^ *(\w+):\t([\w ]+)\t(\S+)(.*)", M4.tool(folder, "objdump", "-d", "main.elf"), re.MULTILINE)
    code = {int(address, 16): (len(raw.replace(" ", "")) // 2, *text) for address, raw, *text in listing}
    trace = re.findall(r"\[\w+/(\w+)/\w+/\w+\] (\S*)", (folder / "trace.log").read_text(encoding="utf-8"))
    calls, cost = {"act": [], "status": []}, None
    for (address, function), (following, entered) in pairwise((int(a, 16), f) for a, f in trace):
        if function == "main":
            cost = [0, 0]
            calls.get(entered, []).append(cost)
        elif cost is not None:
            length, instruction, operands = code[address]
            cost[0] += 1
            cost[1] += m4_cycles(instruction, operands, following != address + length)
    return run, max(calls["act"]), max(calls["status"])


def boards(models, folder):
    uno, m4 = [], []
    for label, (model, x, mean) in models.items():
        total, rows = to_c(model, folder / "policy.h"), x[:: len(x) // CALLS]
        acting = re.search(r"POLICY_ACT_BYTES (\d+)", (folder / "policy.h").read_text(encoding="utf-8"))[1]
        expected = model.predict(rows, deterministic=True)[0]
        for board, lines in ((UNO, uno), (M4, m4)):
            board.compile(folder)
            alone, (flash, ram) = board.size(folder, "act")[0], board.size(folder, "act", "status", "self_test")
            if board is UNO:
                run = board.run(folder, rows)
                act, status = run.cycles.max(axis=0)
                times = f"{act:,} | {act / 16e3:.2f} | {status:,}"
            else:
                run, act, status = m4_trace(folder, rows)
                times = f"{act[0]:,} | {act[1]:,} | {act[1] / 168:.1f} | {status[1]:,}"
            assert run.failures == 0 and np.allclose(run.actions[:, 0], expected.ravel(), atol=1e-3)
            sizes = f"{mean:.0f} | {int(acting):,} / {total:,} | " * (board is UNO) + f"{alone:,} / {flash:,}"
            lines.append(f"| {label} | {sizes} | {ram + run.stack} | {times} |")
    print("| ATmega328P | Return | Constants | Flash | RAM | `act`, cycles | ms at 16 MHz | `status`, cycles |")
    print("|---" * 8 + "|", *uno, sep="\n")
    print("\n| Cortex-M4F | Flash | RAM | `act`, instructions | Cycles | µs at 168 MHz | `status`, cycles |")
    print("|---" * 7 + "|", *m4, sep="\n")


def familiarity(models, folder):
    print("\n| Task | Visited states that are familiar | Random combinations that are not | Actions that differ in C |")
    print("|---" * 4 + "|")
    for name, (model, x, _) in models.items():
        sample, space = model.partition.sample[: model.partition.seen], model.action_space
        mixed = np.random.default_rng(0).uniform(sample.min(axis=0), sample.max(axis=0), x.shape)
        to_c(model, folder / "policy.h")
        M4.compile(folder)
        errors = np.abs(M4.run(folder, x).actions - model.predict(x, deterministic=True)[0].reshape(len(x), -1))
        differ = (
            f"by at most {errors.max() / (space.high - space.low).max():.2%} of the range"
            if space.shape
            else (errors > 0).sum()
        )
        print(f"| {name} | {(model.status(x) == 0).mean():.2%} | {(model.status(mixed) == 2).mean():.0%} | {differ} |")


class Greedy(torch.nn.Module):
    """A DQN's ``predict``."""

    def __init__(self, dqn):
        super().__init__()
        self.q_net = dqn.q_net

    def forward(self, obs):
        return self.q_net(obs).argmax(dim=1)


def runtime(model, x, folder):
    dqn = Greedy(DQN("MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs={"net_arch": [256, 256]}, device="cpu"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"obs": {0: "batch"}}
        torch.onnx.export(dqn, (torch.zeros(1, 4),), folder / "dqn.onnx", input_names=["obs"], dynamic_axes=axes, dynamo=False)
    to_onnx(model, folder / "actions.onnx", status=False)
    to_onnx(model, folder / "both.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(folder / f"{name}.onnx", options) for name in ("dqn", "actions", "both")]
    print("\n| Batch | DQN, µs | Ours / DQN, `status=False` | With the status |\n" + "|---" * 4 + "|")
    for batch in (1, 8, 64, 1024):
        feed, repeats, least = {"obs": x[:batch]}, 2 + 200 // batch, np.full(3, np.inf)
        for _ in range(20):  # in turns, so that a busy moment hits all alike
            for i, session in enumerate(sessions):
                start = time.perf_counter()
                for _ in range(repeats):
                    session.run(None, feed)
                least[i] = min(least[i], (time.perf_counter() - start) / repeats)
        print(f"| {batch:,} | {least[0] * 1e6:,.0f} | {least[1] / least[0]:.2f} | {least[2] / least[0]:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="of training, for each model")
    steps = parser.parse_args().steps

    def trained(name, algorithm=ODAQ, options=None):
        model = algorithm("MlpPolicy", name, seed=0, **options or {}).learn(steps)
        return model, *play(model, name)

    cartpoles = {label: trained("CartPole-v1", *recipe) for label, recipe in CARTPOLES.items()}
    others = {name: trained(name) for name in OTHERS}
    pendulum = others["Pendulum-v1"][0]
    pendulum.policy.contest.turns.leader = SCHEDULE  # whichever of the two won
    others["Pendulum-v1"] = pendulum, *play(pendulum, "Pendulum-v1")
    with tempfile.TemporaryDirectory() as folder:
        boards(cartpoles | {"`ODAQ`, gain schedule, `Pendulum-v1`": others["Pendulum-v1"]}, Path(folder))
        familiarity({"CartPole-v1": cartpoles["`ODAQ`"]} | others, Path(folder))
        runtime(*cartpoles["`ODAQ`"][:2], Path(folder))


if __name__ == "__main__":
    main()
