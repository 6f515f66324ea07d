"""Why a model acts as it does on one observation."""

from dataclasses import dataclass, field

import numpy as np

from sb3_stateagg.agent.actions import ActionCodec
from sb3_stateagg.reading.laws import settings
from sb3_stateagg.reading.text import WIDTH, action_text, brief, columns, counted, listing, plain
from sb3_stateagg.reading.view import View, action_values

MAX_ROWS = 12  # of actions in print
MAX_NUMBERS = 6  # of a vector in print
MAX_GAIN_COLUMNS = 3  # more actuators get a line each
STEP = 1e-5  # of the differences behind gains, in deviations of the coordinate


@dataclass
class Prototype:
    """A cell, and the weight of its values, or of its law, at the explained observation."""

    cell: int
    centre: np.ndarray
    weight: float
    #: In a gain schedule, what this cell alone would give: commands before clipping, or logits.
    outputs: np.ndarray | None = field(default=None, repr=False)


@dataclass
class Explanation:
    """Why the model acts as it does on one observation. Print it."""

    names: list[str]  #: of the coordinates
    observation: np.ndarray  #: flattened, and with VecNormalize undone
    cell: int
    centre: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None  #: lower (included) and upper (excluded), if the cell is a box
    visits: float  #: transitions from this cell; for a gain schedule, estimated from a sample
    actions: np.ndarray  #: ``model.actions``; where those are too many to list, only the greedy one
    q_values: np.ndarray  #: one for each of ``actions``
    action: np.ndarray  #: the greedy one
    value: float  #: its value
    uncertainty: float
    prototypes: list[Prototype]  #: the most influential first
    #: For continuous actions, the derivative of each command by each coordinate, of shape (actuators, coordinates).
    gains: np.ndarray | None
    #: What the choices were made by, unless by the values: a gain schedule's logits, or a kept function's preferences.
    #: There is one for each action of a list, or each value of each factor.
    logits: np.ndarray | None = field(repr=False)
    _outputs: str | None = field(repr=False)  # what the cells' laws give, if they have any
    _codec: ActionCodec = field(repr=False)
    _spreads: np.ndarray = field(repr=False)  # of the coordinates, which makes their gains comparable
    _choices: list[str] = field(repr=False)  # the printed table of what else could be chosen
    _remembers: bool = field(repr=False)  # whether a regulator acts

    def __str__(self) -> str:
        whose = " of the regulator" if self._remembers else " of the gain schedule" if self._outputs else ""
        heading = (
            f"Action {action_text(self._codec, self.action, MAX_NUMBERS)} in cell {self.cell}{whose} "
            f"({counted(self.visits, 'visit')}, uncertainty {self.uncertainty:.3g})"
        )
        caveat = "The action and the gains are those of an episode's first step. Later ones also depend on the memory."
        parts = [[heading] + [caveat] * self._remembers, self._coordinates(), self._choices or self._commands()]
        if self.prototypes:
            parts.append(self._prototypes())
        return "\n\n".join("\n".join(lines) for lines in parts)

    def _prototypes(self) -> list[str]:
        rows = [["weight", "cell", *[f"its own {self._outputs}s"] * bool(self._outputs), "centre"]]
        for each in self.prototypes:
            vectors = [brief(vector, MAX_NUMBERS) for vector in (each.outputs, each.centre) if vector is not None]
            rows.append([f"{each.weight:.3f}", str(each.cell), *vectors])
        return columns(rows, ">>".ljust(len(rows[0]), "<"))

    def _coordinates(self) -> list[str]:
        table = [["coordinate", *map(plain, self.names)]]
        table += [["observed", *map(brief, self.observation)], ["centre", *map(brief, self.centre)]]
        if self.gains is not None and len(self.gains) <= MAX_GAIN_COLUMNS:
            table += [
                [f"gain of {plain(name)}", *map(brief, row)] for name, row in zip(self._codec.names, self.gains, strict=True)
            ]
        align = "<" + ">" * (len(table) - 1)
        if self.bounds:
            table.append(["bounds", *(f"[{brief(low)}, {brief(high)})" for low, high in zip(*self.bounds, strict=True))])
        return columns(list(zip(*table, strict=True)), align.ljust(len(table), "<"))

    def _commands(self) -> list[str]:
        assert self.gains is not None
        codec, many = self._codec, len(self.gains) > MAX_GAIN_COLUMNS
        rows = [["actuator", "command", "strongest gains" * many]]
        for name, command, low, high, gains in zip(
            codec.names, self.action.flat, codec.low, codec.high, self.gains, strict=True
        ):
            order = np.argsort(-np.abs(gains * self._spreads), kind="stable")[: 3 * many]
            note = ", ".join(f"{brief(gains[j])} per {plain(self.names[j])}" for j in order if gains[j])
            rows.append([plain(name), brief(command), note if low < command < high else "at its limit"])
        return columns(rows, "<><") + [f"  value {self.value:.6g}"] * (not self._outputs)


def explain(view: View, x: np.ndarray, masks: np.ndarray, n_prototypes: int) -> Explanation:
    """The explanation of the one state in ``x``."""
    function, partition, codec, laws = view.function, view.partition, view.codec, view.laws
    best = view.actor.best(x, masks)
    point, action = function.actions.taken(x, best), codec.decode(best)
    (cell, weights), bounds = view.cells.deciding(x, best), view.cells.bounds()
    centres, actions = view.centres(), codec.table.copy() if view.has_table else action
    spreads = (partition.deviation / partition.taming.slope(point)[0])[: x.shape[1]]
    heaviest = np.argsort(-np.abs(weights), kind="stable")[:n_prototypes]
    choices = _listed if function.actions.listed else _factored
    outputs = laws.at(x)[0] if laws else [None] * len(weights)
    logits = view.actor.preferences(x)[0] if view.noun and not codec.continuous else None
    return Explanation(
        names=list(view.coordinates.names),
        observation=x[0],
        cell=cell,
        centre=centres[cell].copy(),
        bounds=bounds and (bounds[0][cell], bounds[1][cell]),
        visits=float(view.survey.visits[cell]),
        actions=actions,
        q_values=view.q_values(x, actions)[0],
        action=action[0],
        value=float(function.value(x, best)[0]),
        uncertainty=float(function.variance(x)[0]),
        prototypes=[Prototype(int(k), centres[k].copy(), float(weights[k]), outputs[k]) for k in heaviest if weights[k]],
        gains=_gains(view, x, spreads) if codec.continuous else None,
        logits=logits,
        _outputs=laws.noun if laws else None,
        _codec=codec,
        _remembers=view.regulator is not None,
        _spreads=spreads,
        _choices=[] if codec.continuous else choices(view, x, best[0], masks[0] if masks.size else None, logits),
    )


def _gains(view: View, x: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Central differences of the policy itself, so that limits, fences and whatever else shapes a command all count."""
    steps = np.diag(np.maximum(STEP * np.where(spreads > 0, spreads, 1.0), 16 * np.spacing(np.abs(x[0]))))
    above, below = x + steps, x - steps
    slopes = (view.actor.best(above) - view.actor.best(below)).T / (above - below).diagonal()
    return slopes * (view.codec.high - view.codec.low)[:, None] / 2


def _listed(view: View, x: np.ndarray, chosen: np.ndarray, allowed: np.ndarray | None, logits: np.ndarray | None) -> list[str]:
    """The score that decided, for each action; of a long list, the chosen one and its best rivals."""
    noun, q = ("value", action_values(view.function, x)[0]) if logits is None else (str(view.noun), logits)
    masked = np.zeros(len(q), bool) if allowed is None else ~allowed
    shown = np.sort(np.lexsort((-q, masked, np.arange(len(q)) != chosen))[:MAX_ROWS])
    rows = [[noun, "action"]]
    for a in shown:
        note = "  <- chosen" if a == chosen else "  (masked)" if masked[a] else ""
        rows.append([f"{q[a]:.6g}", action_text(view.codec, view.codec.table[a]) + note])
    return columns(rows, "><") + [f"  and {len(q) - len(shown):,} more"] * (len(shown) < len(q))


def _factored(
    view: View, x: np.ndarray, chosen: np.ndarray, allowed: np.ndarray | None, logits: np.ndarray | None
) -> list[str]:
    """Each actuator's setting, and what its others would be worth if the rest stayed as they are."""
    codec, actions, values = view.codec, view.actor.actions, settings(view.codec)
    noun, scores = ("value", view.function.scores(x)[0]) if logits is None else (view.noun, logits)
    rows = [["actuator", "chosen", f"others (change in {noun})"]]
    for f, (first, n, own) in enumerate(zip(actions.firsts, actions.levels, chosen.astype(int), strict=True)):
        changes = scores[first : first + n] - scores[first + own]
        others = [
            f"{brief(values[f][a])} (" + (f"{changes[a]:+.3g})" if allowed is None or allowed[first + a] else "masked)")
            for a in np.argsort(-changes, kind="stable")
            if a != own
        ]
        rows.append([plain(codec.names[f]), brief(values[f][own]), listing(others, WIDTH * 2 // 3)])
    return columns(rows, "<><") + [f"  value {view.function.value(x, chosen[None])[0]:.6g}"] * (logits is None)
