"""The ``sb3-stateagg`` command."""

import argparse
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec

from sb3_stateagg import __version__

#: Command -> the Zoo's module for it, which has a function of the command's name (record_video has only a script).
ZOO_COMMANDS = {
    "train": "rl_zoo3.train",
    "enjoy": "rl_zoo3.enjoy",
    "record_video": "rl_zoo3.record_video",
    "plot_train": "rl_zoo3.plots",
    "all_plots": "rl_zoo3.plots",
    "plot_from_file": "rl_zoo3.plots",
}


def export() -> None:
    """Run ``sb3-stateagg export``."""
    parser = argparse.ArgumentParser(sys.argv[0], description="Write a saved model's greedy policy as a C header, or as ONNX.")
    parser.add_argument("model", help="a saved model (.zip)")
    parser.add_argument("output", nargs="?", help="the file to write: ONNX if it ends in .onnx, or else C (default: NAME.h)")
    parser.add_argument("--name", help="C: the prefix of the identifiers (default: policy)")
    parser.add_argument("--precision", choices=["float", "double"], help="C: the arithmetic (default: as the spaces need)")
    parser.add_argument("--no-status", action="store_true", help="ONNX: leave out the second output")
    parser.add_argument("--masked", action="store_true", help="ONNX: add an input for action masks")
    args = parser.parse_args()
    name = "policy" if args.name is None else args.name
    path = args.output or f"{name}.h"
    onnx = path.lower().endswith(".onnx")
    if onnx and (args.name or args.precision):
        parser.error("--name and --precision are for C headers")
    if not onnx and (args.no_status or args.masked):
        parser.error("--no-status and --masked are for .onnx files")

    from sb3_stateagg.algorithms import load
    from sb3_stateagg.export import to_c, to_onnx

    try:
        model = load(args.model)
        size = to_onnx(model, path, not args.no_status, args.masked) if onnx else to_c(model, path, name, args.precision)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        parser.error(str(error))
    print(f"Wrote {path}: {size:,} bytes{'' if onnx else ' of constants'}")


def main() -> None:
    """Hand the arguments after the first to the command that it names."""
    parser = argparse.ArgumentParser(
        "sb3-stateagg",
        description="RL Zoo's commands, with its own flags and with odaq, pasa_sarsa, grid_q, grid_sarsa, som_q, "
        "ppo_oda and dqn_oda added to --algo; and export, to C or ONNX. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=[*ZOO_COMMANDS, "export"])
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv = [f"sb3-stateagg {command}", *sys.argv[2:]]
    if command == "export":
        return export()
    if find_spec("rl_zoo3") is None:
        parser.error(f'{command} needs RL Zoo. Install sb3_stateagg with its extra: pip install ".[zoo]"')
    from sb3_stateagg.zoo import register

    register()
    if command == "record_video":
        runpy.run_module(ZOO_COMMANDS[command], run_name="__main__")
    else:
        getattr(import_module(ZOO_COMMANDS[command]), command)()
