"""A model on one screen."""

from textwrap import wrap

import numpy as np

from sb3_stateagg.reading.dependence import coordinates_of, directions, effects
from sb3_stateagg.reading.pid import loop_names
from sb3_stateagg.reading.text import WIDTH, Text, action_text, brief, counted, listing, percent, plain
from sb3_stateagg.reading.view import View, Visited
from sb3_stateagg.values.functions import Expansion, Table

STATES = 2048
NUMBERS = 64 * STATES  # in the sample, since the policy is asked about all of it again for each coordinate
LABEL = 14  # columns for the label of a line
ROOM = WIDTH - LABEL
IGNORED = 0.01  # an effect below this
MINOR = 0.2  # of the largest effect
MIN_SHARE = 0.05  # of a combination that is worth a line
FEW_VISITS = 5
TAIL = 0.05  # of the visited states, at each end of a coordinate
THIN = 1.5  # times the mean uncertainty

Lines = list[tuple[str, str]]  # a label, which may be empty, and its text


def summary(view: View, algorithm: str) -> Text:
    """The size of a model, what its policy depends on, and where it lacks data."""
    visited, visits = view.visited(min(STATES, NUMBERS // len(view.coordinates))), view.function.visits.sum()
    values = f"{view.policy.estimator.name} on {counted(view.partition.n_cells, view.partition.name + ' cell')}"
    kind = "a regulator with memory," if view.regulator else "a gain schedule" if view.laws else "a kept policy"
    heading = f"{algorithm}: " + (f"{kind} of {counted(view.cells.count, 'cell')}" if view.noun else values)
    parts = [_size(view, visited) + (_own_cells(view, values) if view.noun else [])]
    if visits and len(visited.x):
        heading += f", from {counted(visits, 'transition')}"
        if not view.regulator:  # single observations would not show what it reads through its memory
            parts.append(_dependence(view, visited))
        parts.append(_gaps(view, visited.x))
    else:
        heading += ", not trained yet"
    parts += filter(None, [_notices(view)])
    blocks = ["\n".join(f"{label:<{LABEL}}{text}" for label, text in part) for part in parts]
    return Text("\n\n".join([heading, *blocks]))


def _size(view: View, visited: Visited) -> Lines:
    function, codec, space = view.function, view.codec, view.coordinates
    actor, numbers = view.actor, view.cells.count * view.partition.centres.shape[1]
    if view.regulator:
        numbers = view.regulator.table[:, 0].size + view.regulator.gains.size + view.regulator.start.size
    elif view.laws:
        numbers = view.laws.schedule.table.size
    elif isinstance(actor, Expansion):
        numbers += actor.weights.size + actor.basis.metric.size + actor.basis.sharpness.size
    elif isinstance(actor, Table):
        numbers = actor.values.size + numbers * (not space.states)
    observation = counted(space.n_states, "state") if space.states else counted(len(space), "coordinate")
    if function.actions.listed:
        action = counted(function.actions.width, "action")
    else:
        action = counted(len(codec.names), "continuous actuator" if codec.continuous else "discrete actuator")
    lines = [("Size", f"{observation}, {action}, {counted(numbers, 'learned number')}")]
    if view.regulator:
        held = [f"{name} at {target}" for name, target in loop_names(view.regulator.loops, space.names)]
        return lines + _under("Holds", held)
    return [*lines, ("Chooses", _choices(view, visited))] if len(visited.x) and function.visits.any() else lines


def _own_cells(view: View, values: str) -> Lines:
    shares = view.survey.visits / (view.survey.visits.sum() or 1.0)
    leading = [f"{k} ({percent(shares[k])})" for k in np.argsort(-shares, kind="stable") if shares[k]]
    return [("Busiest cells", listing(leading, ROOM))] * bool(leading) + [("Values", f"{values}, which choose no action")]


def _choices(view: View, visited: Visited) -> str:
    codec, actions = view.codec, view.act(*visited)
    if view.function.actions.listed:
        chosen, counts = np.unique(actions, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return listing([f"{action_text(codec, chosen[k], 8)} ({percent(counts[k] / len(actions))})" for k in order], ROOM)
    ranges = zip(codec.names, actions.reshape(len(actions), -1).T, strict=True)
    return listing([f"{plain(name)} from {brief(each.min())} to {brief(each.max())}" for name, each in ranges], ROOM)


def _dependence(view: View, visited: Visited) -> Lines:
    names, effect = view.coordinates.names, effects(view, visited)
    order, constant = np.argsort(-effect, kind="stable"), np.ptp(visited.x, axis=0) == 0
    ignored, minor = effect < IGNORED, effect < MINOR * effect.max()

    def named(label: str, which: np.ndarray) -> Lines:
        items = [f"{plain(names[j])} ({'constant' if constant[j] else percent(effect[j])})" for j in order if which[j]]
        return _two_lines(label, items or ["nothing"])

    meaning = "how far a command moves, of its range," if view.codec.continuous else "how often the action changes"
    lines = named("Depends on", ~ignored & ~minor)
    if (minor & ~ignored).any():
        lines += named("Barely uses", minor & ~ignored)
    lines += [*named("Ignores", ignored), ("", f"% = {meaning} when that coordinate is shuffled")]
    if (~ignored).sum() > 1:
        found = [each for each in directions(view, visited, 3) if each.share >= MIN_SHARE]
        if len(coordinates_of(found)) > len(found):  # otherwise they say no more than the coordinates do
            texts = [f"{each.text(names, ROOM - 7)} ({percent(each.share)})" for each in found]
            lines += _under("Combinations", [*texts, "% = the share of the policy's variation that lies along each"])
    return lines


def _gaps(view: View, x: np.ndarray) -> Lines:
    function, space = view.function, view.coordinates
    visits, variance = function.visits.sum(axis=1), function.variance(x)
    whose = "the values' " * bool(view.noun)
    few = f"{(visits < FEW_VISITS).sum():,} of {whose}{counted(len(visits), 'cell')} under {FEW_VISITS} visits"
    texts = [f"{few}, {(visits == 0).sum():,} with none"]
    if function.visits.shape[1] > 1 and (untried := (function.visits[visits > 0] == 0).any(axis=1).sum()):
        texts.append(f"{counted(untried, 'visited cell')} with an action that was never tried")
    if space.states:
        if not visits.all() and (bounds := view.partition.bounds()):
            texts.append(f"never in {plain(space.names[0])} {listing(_runs(*(b[visits == 0, 0] for b in bounds)), ROOM - 20)}")
        return _under("Lacks data", texts)
    tails = _thin_tails(space.names, x, variance)
    texts.append(f"uncertainty {variance.mean():.2g} on visited states" + ", and higher where" * bool(tails))
    texts += [listing(tails, ROOM)] * bool(tails)
    moving = np.flatnonzero(np.ptp(x, axis=0))
    ranges = [f"{plain(space.names[j])} {brief(x[:, j].min())} to {brief(x[:, j].max())}" for j in moving]
    return _under("Lacks data", texts) + _two_lines("Has seen", ranges)


def _notices(view: View) -> Lines:
    """What was dropped, compressed or ignored in the data."""
    partition = view.policy.partition
    bent = [plain(name) for name, knee in zip(view.coordinates.names, partition.taming.table[3], strict=False) if knee]
    texts = [line for text in partition.notices.lines for line in wrap(plain(text), ROOM, subsequent_indent="  ")]
    return _two_lines("Compresses", bent) + _under("In the data", texts)


def _thin_tails(names: list[str], x: np.ndarray, variance: np.ndarray) -> list[str]:
    """The ends of coordinates at which the model is much less certain than elsewhere, the worst first."""
    tails = []
    for name, values, (low, high) in zip(
        names, x.T, np.quantile(x, [TAIL, 1 - TAIL], axis=0, method="nearest").T, strict=True
    ):
        for sign, edge, beyond in (("<", low, values < low), (">", high, values > high)):
            if beyond.any() and (mean := variance[beyond].mean()) > THIN * variance.mean():
                tails.append((mean, f"{plain(name)} {sign} {brief(edge)} ({mean:.2g})"))
    return [text for _, text in sorted(tails, reverse=True)]


def _runs(lower: np.ndarray, upper: np.ndarray) -> list[str]:
    """Intervals of states, with those that touch joined."""
    starts, ends = np.setdiff1d(lower, upper), np.setdiff1d(upper, lower) - 1
    return [brief(a) if a == b else f"{brief(a)} to {brief(b)}" for a, b in zip(starts, ends, strict=True)]


def _two_lines(label: str, items: list[str]) -> Lines:
    n = max(int((np.cumsum([len(item) + 2 for item in items]) <= ROOM + 1).sum()), 1)
    first, rest = ", ".join(items[:n]), items[n:]
    return _under(label, [first + ",", listing(rest, ROOM)] if rest else [first] * bool(items))


def _under(label: str, texts: list[str]) -> Lines:
    return [("" if i else label, text) for i, text in enumerate(texts)]
