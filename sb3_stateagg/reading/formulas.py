"""A gain schedule as a short Python program."""

import numpy as np

from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.reading.laws import Laws, settings
from sb3_stateagg.reading.text import Text, brief, counted, percent, plain
from sb3_stateagg.reading.view import SURVEYED, View

DIGITS = 6
_BLEND = """\
top = max(cell[0] for cell in cells)
weights = [exp(cell[0] - top) for cell in cells]
y = [sum(w * cell[1 + i] for w, cell in zip(weights, cells)) / sum(weights) for i in range({})]"""


def formulas(view: View, laws: Laws) -> Text:
    """Statements that compute ``action`` from the coordinates' names, with the busiest cells first."""
    x, masks = view.visited(SURVEYED)
    spreads = x.clip(*laws.schedule.fences).std(axis=0) if len(x) else np.zeros(x.shape[1])
    origin = np.array([_rounded(value, spread, 1) for value, spread in zip(laws.schedule.origin, spreads, strict=True)])
    schedule = laws.schedule.about(origin)
    used = np.flatnonzero(schedule.table[1:].any(axis=(1, 2)))
    units = np.r_[1, laws.scale]
    table = schedule.table[np.r_[0, 1 + used]].T * units[:, None]
    table[:, 1:, 0] += laws.middle

    lines = [f"# A gain schedule of {counted(len(table), 'cell')}. This is the greedy policy, to {DIGITS} digits."]
    lines += ["# It leaves out masks: a masked action gives way to the best allowed one."] * bool(masks.size)
    lines += ["from math import exp", "", "d = ["]
    for i, j in enumerate(used):
        reading = plain(view.coordinates.names[j])
        for clip, fence in zip(("max", "min"), schedule.fences[:, j], strict=True):
            reading = f"{clip}({reading}, {_rounded(fence, spreads[j], DIGITS)})" if np.isfinite(fence) else reading
        lines.append(f"    {reading} {'+' if origin[j] < 0 else '-'} {abs(origin[j])},  # d[{i}]")
    lines += ["]", "cells = ["]
    notes = ["gate", *(f"{laws.noun} {plain(name)}" for name in laws.names)]
    visits, centres = view.survey.visits, view.centres()
    for k in np.argsort(-visits, kind="stable"):
        where = f"leads on {percent(visits[k] / visits.sum())} of visits" if visits[k] else "leads on no visit"
        lines.append(f"    [  # cell {k} {where}; centre {brief(centres[k], 6)}")
        lines += [f"        {_sum(row, unit)},  # {note}" for row, unit, note in zip(table[k], units, notes, strict=True)]
        lines.append("    ],")
    return Text("\n".join([*lines, "]", _BLEND.format(len(laws.names)), *_decision(view.codec)]))


def _rounded(value: float, spread: float, digits: int) -> float:
    """To so many digits of ``spread``, which an offset cannot use up."""
    return round(float(value), digits - int(np.floor(np.log10(spread)))) if spread > 0 else float(value)


def _sum(row: np.ndarray, unit: float) -> str:
    terms = (f" {'-' if gain < 0 else '+'} {abs(gain):.{DIGITS}g} * d[{i}]" for i, gain in enumerate(row[1:]))
    return str(_rounded(row[0], unit, DIGITS - 1)) + "".join(terms)


def _decision(codec: ActionCodec) -> list[str]:
    """From the blended outputs ``y`` to the flattened action."""
    if codec.actions.listed:
        table = codec.table.reshape(len(codec.table), -1) if codec.table.ndim > 1 else codec.table
        return [f"action = {table.tolist()}[y.index(max(y))]"]
    if codec.continuous:
        clipped = (
            "round(min(max(y[{}], {}), {}))" if np.issubdtype(codec.space.dtype, np.integer) else "min(max(y[{}], {}), {})"
        )
        parts = [clipped.format(i, *bounds) for i, bounds in enumerate(zip(codec.low, codec.high, strict=True))]
    else:
        spans = [f"y[{first}:{first + n}]" for first, n in zip(codec.actions.firsts, codec.actions.levels, strict=True)]
        parts = [f"{each.tolist()}[{span}.index(max({span}))]" for each, span in zip(settings(codec), spans, strict=True)]
    return ["action = [", *(f"    {part},  # {plain(name)}" for part, name in zip(parts, codec.names, strict=True)), "]"]
