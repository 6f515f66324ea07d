"""Time and memory of reading a log, beside plain pandas.read_csv on the same file in the same run."""

import argparse
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_stateagg import Log

STATE = [f"x{i}" for i in range(8)]


def plant(rows):
    """Eight coordinates, an action and a reward to six decimals, in runs of 1,000 rows."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 10)).round(6), columns=[*STATE, "valve", "reward"])
    return frame.assign(run=np.arange(rows) // 1000, time=np.arange(rows))


def with_gaps(frame):
    """A historian's text for a missing value, in one row of 1,000."""
    return frame.assign(x0=frame["x0"].astype(object).mask(frame.index % 1000 == 500, "Bad"))


def cost(read):
    """CPU seconds, then peak megabytes in a second call, since tracing is slow."""
    start = time.process_time()
    read()
    seconds = time.process_time() - start
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    warnings.simplefilter("ignore")
    print("| File | Rows | CPU s | Times `read_csv`'s | Peak MB | Times `read_csv`'s |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "plant.csv"
        for name, change, dialect in [
            ("Clean", lambda frame: frame, {}),
            ("Semicolons, decimal commas", lambda frame: frame, {"sep": ";", "decimal": ","}),
            ("`Bad` in one row of 1,000", with_gaps, {}),
        ]:
            for rows in sizes:
                change(plant(rows)).to_csv(path, index=False, **dialect)
                plain_seconds, plain_peak = cost(partial(pd.read_csv, path, **dialect))
                seconds, peak = cost(partial(Log.from_csv, path, STATE, "valve", "reward", episode="run", time="time"))
                print(
                    f"| {name} | {rows:,} | {seconds:.2f} | {seconds / plain_seconds:.1f} "
                    f"| {peak:.0f} | {peak / plain_peak:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
