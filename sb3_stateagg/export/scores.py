"""The C function that gives each action a score, in the order of its value."""

import numpy as np

from sb3_stateagg.agent.normalization import Normalization
from sb3_stateagg.export.cells import find_cell
from sb3_stateagg.export.constants import Constants
from sb3_stateagg.values import Estimator, Smoothed


def score_actions(estimator: Estimator, normalization: Normalization, constants: Constants, obs_type: str) -> str:
    """Add the constants, and return the source of ``$_scores(obs, scores)`` and what it calls."""
    actions = estimator.actions
    size, extra = len(normalization.mean), actions.embedding.shape[1]
    smooth = isinstance(estimator, Smoothed)
    real, dtype = ("float", np.float32) if smooth and obs_type == "float" else ("double", np.float64)
    score_point = (
        _smooth(estimator, constants, real, dtype) if isinstance(estimator, Smoothed) else _table(estimator, constants)
    )

    read = "obs[j]"
    if normalization.active:  # VecNormalize clips; its shift and scale are already undone in the centres
        reach = np.minimum(normalization.clip * normalization.deviation, np.finfo(np.float32).max / 2)
        constants.add("lowest", normalization.mean - reach, dtype)
        constants.add("highest", normalization.mean + reach, dtype)
        read = "obs[j] < $_lowest[j] ? $_lowest[j] : obs[j] > $_highest[j] ? $_highest[j] : obs[j]"
    call = "$_score_point(x, scores);"
    if actions.joint:
        constants.add("embedding", actions.embedding, dtype)
        call = f"""for (int a = 0; a < {actions.n}; a++) {{
        for (int j = 0; j < {extra}; j++) x[{size} + j] = $_embedding[a][j];
        $_score_point(x, scores + a);
    }}"""
    return f"""{score_point}

static inline void $_scores(const {obs_type} *obs, float *scores) {{
    {real} x[{size + extra}];
    for (int j = 0; j < {size}; j++) x[j] = {read};
    {call}
}}"""


def _table(estimator: Estimator, constants: Constants) -> str:
    """Ranks take less room than values, and keep every order and tie exactly."""
    from scipy.stats import rankdata  # slow to import

    values = estimator.values
    ranks = rankdata(values, "dense", axis=None if estimator.actions.joint else 1).reshape(values.shape)
    body = find_cell(estimator.partition, constants)
    constants.add("ranks", ranks)
    return f"""static inline long $_cell(const double *x) {{
{body}
}}

static inline void $_score_point(const double *x, float *scores) {{
    const long cell = $_cell(x);
    for (int c = 0; c < {values.shape[1]}; c++) scores[c] = $_ranks[cell][c];
}}"""


def _smooth(estimator: Smoothed, constants: Constants, real: str, dtype: type) -> str:
    """Only differences between actions matter, and ``float`` holds those far better than the values."""
    basis, weights = estimator.basis, estimator.weights
    first = 0 if estimator.actions.joint else min(1, len(weights) - 1)
    weights = weights[first:] - weights[0] if first else weights
    shift: np.ndarray = basis.shift.astype(dtype)
    constants.add("shift", shift, dtype)
    constants.add("scale", basis.scale, dtype)
    constants.add("centres", (basis.points - shift) * basis.scale, dtype)
    constants.add("weights", weights.T / (np.abs(weights).max() or 1.0), np.float32)
    return f"""static inline void $_score_point(const {real} *x, float *scores) {{
    {real} z[{len(shift)}], sums[{first + len(weights)}] = {{0}};
    for (int j = 0; j < {len(shift)}; j++) z[j] = (x[j] - $_shift[j]) * $_scale[j];
    for (int k = 0; k < {len(basis)}; k++) {{
        {real} kernel = 1;
        for (int j = 0; j < {len(shift)}; j++) kernel += (z[j] - $_centres[k][j]) * (z[j] - $_centres[k][j]);
        kernel = 1 / kernel;
        for (int c = 0; c < {len(weights)}; c++) sums[{first} + c] += $_weights[k][c] * kernel;
    }}
    for (int c = 0; c < {first + len(weights)}; c++) scores[c] = (float)sums[c];
}}"""
