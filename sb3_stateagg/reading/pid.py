"""The cells of a regulator, as the PID controllers that are nearest to them."""

from collections.abc import Sequence
from dataclasses import replace
from textwrap import wrap

import numpy as np

from sb3_stateagg.actors import Loops, Regulator
from sb3_stateagg.reading.text import WIDTH, Text, brief, columns, counted, listing, percent, plain
from sb3_stateagg.reading.view import View

STEPS = 40  # of the response that is fitted: about the span of the memory
ROUNDING = 1e-9  # of a response's size


def loop_names(loops: Loops, names: Sequence[str]) -> list[tuple[str, str]]:
    """Each loop's controlled coordinate, and its set point."""
    return [
        (plain(names[signs.argmin()]), plain(names[signs.argmax()]) if signs.max() > 0 else f"{level:.10g}")
        for signs, level in zip(loops.signs.T, loops.levels, strict=True)
    ]


def step_responses(regulator: Regulator, cell: int) -> np.ndarray:
    """One cell's unclipped commands after each loop's reading falls by 1 from rest. Shape (``STEPS``, loops, commands)."""
    loops = replace(regulator.loops, levels=0 * regulator.loops.levels)
    x = np.minimum(loops.signs.T, 0)
    past, commands = loops.blank(len(x), len(regulator.start)), []
    for _ in range(STEPS):
        commands.append(loops.base(past) + loops.deviations(past, x) @ regulator.gains[:, :, cell])
        past = loops.advance(past, x, commands[-1])
    return np.array(commands)


def nearest_pid(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For responses in columns: rows of P, I and D by least squares, and the share of each response that they miss."""
    steps, sizes = np.arange(len(responses)), np.linalg.norm(responses, axis=0)
    terms = np.c_[np.ones(len(steps)), steps + 1, steps == 0]  # the error, its sum and its change
    gains = np.linalg.pinv(terms) @ responses
    misfit = np.linalg.norm(terms @ gains - responses, axis=0) / np.where(sizes > 0, sizes, 1.0)
    return gains * (np.abs(gains) > ROUNDING * sizes), misfit * (misfit > ROUNDING)


def pid_table(view: View, regulator: Regulator) -> Text:
    """A row for each cell, loop and command, with the busiest cells first."""
    codec, names, visits = view.codec, view.coordinates.names, view.survey.visits
    loops, centres = loop_names(regulator.loops, names), view.centres()
    pairs = [(name, plain(command)) for name, _ in loops for command in codec.names]
    rows = [["cell", "visits", "loop", "command", "P", "I", "D", "misfit", "centre"]]
    for k in np.argsort(-visits, kind="stable"):
        gains, misfits = nearest_pid((step_responses(regulator, k) * (codec.high / 2 - codec.low / 2)).reshape(STEPS, -1))
        centre = listing([f"{plain(name)} {brief(value)}" for name, value in zip(names, centres[k], strict=True)], WIDTH // 2)
        cell = [str(k), percent(visits[k] / (visits.sum() or 1.0))]
        for pair, own, misfit in zip(pairs, gains.T, misfits, strict=True):
            rows.append([*cell, *pair, *map(brief, own), percent(misfit), centre])
            cell, centre = ["", ""], ""
    held = ", ".join(f"{name} at {target}" for name, target in loops)
    heading = f"A regulator with memory, of {counted(regulator.n_cells, 'cell')}. It holds {held}."
    legend = (
        "These gains describe the cells; they are not the policy. A command is about P * e + I * sum(e) + D * (e - last e), "
        "where e is the set point less the reading, and time is in steps. They are fitted to the cell's response over "
        f"{STEPS} steps to a step in the reading, and misfit is the share of that response which they miss. "
        "A change of the set point gets no kick from P or D. Other readings, limits and the blend of cells are left out."
    )
    return Text("\n".join([*wrap(heading, WIDTH), "", *columns(rows, ">><<>>>><"), "", *wrap(legend, WIDTH)]))
