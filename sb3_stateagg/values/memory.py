"""Blocks of transitions, and the memory that fitted estimators keep of them."""

from typing import NamedTuple

import numpy as np

from sb3_stateagg._utils.compiled import kernel
from sb3_stateagg._utils.state import State
from sb3_stateagg.values.actions import ActionSet

NO_ACTION = -2
RUN = 256  # rows are kept or forgotten in runs this long, so that multi-step returns survive


@kernel()
def _link(obs: np.ndarray, next_obs: np.ndarray, follow: np.ndarray, terminated: np.ndarray, successor: np.ndarray) -> None:
    loose = len(obs)
    for i in range(len(obs)):
        row = i + follow[i]
        linked = i < row < len(obs)
        for j in range(obs.shape[1]):
            linked = linked and obs[row, j] == next_obs[i, j]  # they differ after a reset, or a forgotten run
        successor[i] = -1 if terminated[i] else row if linked else loose
        loose += successor[i] == loose


class Transitions(NamedTuple):
    """Transitions in the order they happened, one per row. The caller vouches for ranges and finiteness."""

    obs: np.ndarray  #: float64 (n, coordinates)
    action: np.ndarray  #: int64 (n,) from a list of actions; otherwise float64 (n, factors)
    reward: np.ndarray  #: float64
    next_obs: np.ndarray  #: the true successor, also when the episode ended
    terminated: np.ndarray  #: bool: nothing follows. A time limit does not count.
    follow: np.ndarray  #: int64: rows until the same episode's next transition, or 0 if it ended
    next_action: np.ndarray  #: like ``action``: the one taken next (SARSA), or ``NO_ACTION``
    next_mask: np.ndarray  #: bool (n, scores): what is allowed next; (n, 0) if everything is
    probability: np.ndarray  #: float64: the chance with which ``action`` was chosen
    greedy: np.ndarray  #: float64: 1 if it was the best action then, and less the more value it gave up

    @classmethod
    def of(
        cls, obs: np.ndarray, action: np.ndarray, reward: np.ndarray, next_obs: np.ndarray, **columns: np.ndarray
    ) -> "Transitions":
        """Consecutive steps of one endless episode, unless ``columns`` say otherwise."""
        n = len(action)
        columns = {
            "terminated": np.zeros(n, bool),
            "follow": np.ones(n, np.int64),
            "next_action": np.full(action.shape, NO_ACTION, action.dtype),
            "next_mask": np.zeros((n, 0), bool),
            "probability": np.ones(n),
            "greedy": np.ones(n),
            **columns,
        }
        return cls(obs, action, reward, next_obs, **columns)

    def rows(self, index: slice | np.ndarray) -> "Transitions":
        """The chosen rows of every column."""
        return Transitions(*[column[index] for column in self])

    def thinned(self, most: int) -> "Transitions":
        """About ``most`` rows at the most, in evenly spaced runs."""
        return self.rows(np.arange(len(self.obs)) // RUN % -(-len(self.obs) // most) == 0)

    @classmethod
    def last(cls, obs: np.ndarray, action: np.ndarray, reward: np.ndarray) -> "Transitions":
        """Episodes of one step."""
        return cls.of(obs, action, reward, obs, terminated=np.ones(len(obs), bool), follow=np.zeros(len(obs), np.int64))

    def before(self, others: "Transitions") -> "Transitions":
        """These rows, with nothing masked, and then ``others``."""
        first = self._replace(next_mask=np.ones((len(self.obs), others.next_mask.shape[1]), bool))
        return Transitions(*map(np.concatenate, zip(first, others, strict=True)))

    def successors(self) -> tuple[np.ndarray, np.ndarray]:
        """
        Where to find each row's next state.

        :return: ``successor`` and ``loose``. ``successor[i]`` is -1 after a termination, the row that starts
            there if there is one, and otherwise ``n + j``, where ``loose[j] == i``.
        """
        successor = np.empty(len(self.obs), np.int64)
        _link(self.obs, self.next_obs, self.follow, self.terminated, successor)
        return successor, np.flatnonzero(successor >= len(successor))


class Memory:
    """
    At most ``capacity`` transitions, in order.

    When full it forgets a quarter, from anywhere but the newest quarter and sparing the earliest most.
    A ring buffer would forget the failures that a good policy no longer makes, and then make them again.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.n_added = 0
        self.n_thinnings = 0  # rows move when this changes
        self._store: Transitions | None = None
        self._serial = np.zeros(0, np.int64)  # of the rows that were there at the last thinning

    @classmethod
    def of(cls, capacity: int, *blocks: Transitions) -> "Memory":
        """One that remembers ``blocks``."""
        memory = cls(capacity)
        for block in blocks:
            if len(block.action):
                memory.add(block)
        return memory

    def __len__(self) -> int:
        return self.size

    @property
    def transitions(self) -> Transitions:
        """Views of the remembered rows."""
        if self._store is None:
            return Transitions.last(np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0))
        return self._store.rows(slice(self.size))

    def add(self, block: Transitions) -> None:
        """Remember ``block``."""
        start, n = self.size, len(block.action)
        if start + n > self.capacity:
            while len(block.action):
                if self.size == self.capacity:
                    self._thin()
                room = self.capacity - self.size
                self.add(block.rows(slice(room)))
                block = block.rows(slice(room, None))
            return
        store = self._store
        if store is None or start + n > len(store.action) or block.next_mask.shape[1] > store.next_mask.shape[1]:
            store = self._grow(block)
        if block.next_mask.shape[1] < store.next_mask.shape[1]:
            block = block._replace(next_mask=np.ones((1, 1), bool))
        rows = slice(start, start + n)
        for column, values in zip(store, block, strict=False):
            column[rows] = values
        self.size, self.n_added = start + n, self.n_added + n

    def state_dict(self) -> State:
        """The remembered columns, and each row's number when it was added. Next states that start a row are left out."""
        data = self.transitions
        state = {key: np.array(column) for key, column in data._asdict().items()}
        own = (data.obs.take(np.arange(self.size) + data.follow, axis=0, mode="clip") != data.next_obs).any(axis=1)
        return state | {"next_obs": data.next_obs[own], "own_next_obs": own, "serial": self._serials()}

    @classmethod
    def restored(cls, state: State, capacity: int, n_coordinates: int, actions: ActionSet) -> "Memory":
        """The inverse of :meth:`state_dict`, thinned if it exceeds ``capacity``."""
        memory, data, own = cls(capacity), Transitions(*[state[name] for name in Transitions._fields]), state["own_next_obs"]
        n = len(own)
        if {len(array) for key, array in state.items() if key != "next_obs"} != {n} or len(data.next_obs) != own.sum():
            raise ValueError("its columns differ in length")
        if not n:
            return memory
        if data.obs.shape[1] != n_coordinates:
            raise ValueError(f"its observations have {data.obs.shape[1]} coordinates, and the model's have {n_coordinates}")
        if not (actions.contains(data.action) and data.next_mask.shape[1] in (0, actions.width)):
            raise ValueError("its actions are not the model's")
        next_obs = data.obs.take(np.arange(n) + data.follow, axis=0, mode="clip")
        next_obs[own] = data.next_obs
        memory.add(data._replace(next_obs=next_obs))
        if len(memory) == n:
            memory._serial, memory.n_added = state["serial"], int(state["serial"][-1]) + 1
        return memory

    def ages(self) -> np.ndarray:
        """For each row, how many were added from it on: 1 for the latest."""
        return self.n_added - self._serials()

    def _serials(self) -> np.ndarray:
        return np.r_[self._serial, np.arange(self.n_added - self.size + len(self._serial), self.n_added)]

    def _grow(self, block: Transitions) -> Transitions:
        length = min(self.capacity, max(2 * (self.size + len(block.action)), 4096))
        store = Transitions(*[np.empty((length, *column.shape[1:]), column.dtype) for column in block])
        if self._store is not None:
            store = store._replace(
                next_mask=np.ones((length, max(block.next_mask.shape[1], self._store.next_mask.shape[1])), bool)
            )
            for column, old in zip(store, self.transitions, strict=True):
                if old.size:
                    column[: self.size] = old
        self._store = store
        return store

    def _thin(self) -> None:
        serial = self._serials()
        run = serial // min(RUN, self.capacity // 16 + 1) + 1
        # Each run has a fixed, evenly spread number from the golden ratio. The lowest stay, which favours early runs.
        ticket = (run * 0.6180339887498949) % 1 * np.sqrt(run)
        # Runs with a termination are spared while the newest runs seldom have one, and the other way round.
        ends, newest = np.isin(run, run[self.transitions.terminated]), self.size - self.size // 4
        share = np.clip(ends[newest:].sum() / max(self.size // 4, 1), 0.1, 0.9)
        ticket *= np.where(ends, share, 1 - share)
        ticket[newest:] = -1
        keep = np.sort(np.argsort(ticket, kind="stable")[: self.size * 3 // 4])
        kept, size, serial = self.transitions.rows(keep), len(keep), serial[keep]
        self._store, self.size, self._serial, self.n_thinnings = kept, size, serial, self.n_thinnings + 1
