"""From a plant's CSV log to a C header, with no simulator. The log is made up first: a tank under a noisy controller."""

import numpy as np
import pandas as pd

from sb3_stateagg import ODAQ, Log
from sb3_stateagg.export import to_c

rng, rows = np.random.default_rng(0), []
for run in range(60):
    level, flow = rng.uniform(0.5, 1.5), 0.5
    for _ in range(80):
        valve = np.clip(0.5 + 0.6 * (1 - level) + rng.normal(0, 0.08), 0, 1)
        rows.append((run, level, flow, valve))
        level, flow = level + 0.2 * (flow - 0.5 * np.sqrt(level)), flow + 0.5 * (valve - flow)
pd.DataFrame(rows, columns=["run", "level", "flow", "valve"]).to_csv("plant.csv", index=False)

log = Log.from_csv("plant.csv", ["level", "flow"], ["valve"], reward=lambda rows: -abs(rows["level"] - 1), episode="run")
model = ODAQ("MlpPolicy", None, max_cells=32, seed=0).fit(log)
print(model.summary())
print("Valve at a low and a high level:", model.predict([[0.7, 0.5], [1.3, 0.5]], deterministic=True)[0].ravel().round(2))
print(f"Wrote tank.h: {to_c(model, 'tank.h', name='tank')} bytes")
