"""The ``sb3-stateagg`` command."""

import argparse
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec

from sb3_stateagg import __version__
from sb3_stateagg.commands import export, fit

#: Command -> the Zoo's module for it, which has a function of the command's name (record_video has only a script).
ZOO_COMMANDS = {
    "train": "rl_zoo3.train",
    "enjoy": "rl_zoo3.enjoy",
    "record_video": "rl_zoo3.record_video",
    "plot_train": "rl_zoo3.plots",
    "all_plots": "rl_zoo3.plots",
    "plot_from_file": "rl_zoo3.plots",
}
OWN_COMMANDS = {"fit": fit, "export": export}


def main() -> None:
    """Hand the arguments after the first to the command that it names."""
    parser = argparse.ArgumentParser(
        "sb3-stateagg",
        description="RL Zoo's commands, with its own flags and with odaq, pasa_sarsa, grid_q, grid_sarsa, som_q, "
        "ppo_oda and dqn_oda added to --algo; fit, on a log; and export, to C or ONNX. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=[*ZOO_COMMANDS, *OWN_COMMANDS])
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv = [f"sb3-stateagg {command}", *sys.argv[2:]]
    if command in OWN_COMMANDS:
        return OWN_COMMANDS[command]()
    if find_spec("rl_zoo3") is None:
        parser.error(f'{command} needs RL Zoo. Install sb3_stateagg with its extra: pip install ".[zoo]"')
    from sb3_stateagg.zoo import register

    register()
    if command == "record_video":
        runpy.run_module(ZOO_COMMANDS[command], run_name="__main__")
    else:
        getattr(import_module(ZOO_COMMANDS[command]), command)()
