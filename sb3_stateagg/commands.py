"""The commands ``sb3-stateagg fit`` and ``export``. They import the rest only once their arguments are read."""

import argparse
import sys
from pathlib import Path


def _columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def fit() -> None:
    """Run ``sb3-stateagg fit``."""
    parser = argparse.ArgumentParser(sys.argv[0], description="Learn a policy from a CSV log, and save it for export.")
    parser.add_argument("log", type=Path, help="a CSV file with one row per step, oldest first")
    columns = parser.add_argument_group("columns, by their names in the header")
    lists = {"nargs": "+", "type": _columns, "required": True, "metavar": "NAME"}
    columns.add_argument("--observations", help="what the action was chosen on", **lists)  # type: ignore[arg-type]
    columns.add_argument("--actions", help="the action", **lists)  # type: ignore[arg-type]
    columns.add_argument("--reward", required=True, metavar="NAME", help="the reward for each row's action")
    columns.add_argument("--episode", metavar="NAME", help="changes where a new episode starts")
    columns.add_argument("--terminated", metavar="NAME", help="true where the row's action ended the episode for good")
    columns.add_argument("--truncated", metavar="NAME", help="true on the last row of an episode that was merely stopped")
    columns.add_argument("--time", metavar="NAME", help="a jump in it breaks the episode")
    reading = parser.add_argument_group("for files that are ambiguous")
    reading.add_argument("--decimal", help="the decimal mark")
    reading.add_argument("--sep", help="the separator of columns")
    reading.add_argument("--encoding", default="utf-8")
    reading.add_argument("--time-format", help="as for strftime")
    reading.add_argument("--max-interval", type=float, help="the longest step in time that is no gap")
    model = parser.add_argument_group("the model")
    model.add_argument("-o", "--output", type=Path, help="the file to write (default: the log's name with .zip)")
    model.add_argument("--gamma", type=float, default=0.99, help="the discount (default: 0.99)")
    model.add_argument("--max-cells", type=int, help="the most cells (default: 256)")
    model.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    source, output = options.pop("log"), options.pop("output")
    output = output or source.with_suffix(".zip")
    if output.resolve() == source.resolve():
        parser.error("the model would overwrite the log: give another --output")
    settings = {name: options.pop(name) for name in ("gamma", "max_cells", "seed")}
    for name in ("observations", "actions"):
        options[name] = [column for group in options[name] for column in group]

    from sb3_stateagg.algorithms import ODAQ
    from sb3_stateagg.data import Log

    try:
        ODAQ("MlpPolicy", None, **settings).fit(Log.from_csv(source, **options)).save(output)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {output if output.suffix else output.with_suffix('.zip')}")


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
