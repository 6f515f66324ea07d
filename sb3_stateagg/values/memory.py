"""Blocks of transitions, and the memory that fitted estimators keep of them."""

from typing import NamedTuple

import numpy as np

RUN = 256  # rows are kept or forgotten in runs this long, so that multi-step returns survive


class Transitions(NamedTuple):
    """Transitions in the order they happened, one per row. The caller vouches for ranges and finiteness."""

    obs: np.ndarray  #: float64 (n, coordinates)
    action: np.ndarray  #: int64
    reward: np.ndarray  #: float64
    next_obs: np.ndarray  #: the true successor, also when the episode ended
    terminated: np.ndarray  #: bool: nothing follows. A time limit does not count.
    follow: np.ndarray  #: int64: rows until the same episode's next transition, or 0 if it ended
    next_action: np.ndarray  #: int64: the action taken next (SARSA), or -1 for the best one
    next_mask: np.ndarray  #: bool (n, actions): what is allowed next, all False if unknown; (n, 0) if everything is
    probability: np.ndarray  #: float64: the chance with which ``action`` was chosen

    @classmethod
    def of(
        cls, obs: np.ndarray, action: np.ndarray, reward: np.ndarray, next_obs: np.ndarray, **columns: np.ndarray
    ) -> "Transitions":
        """Consecutive steps of one endless episode, unless ``columns`` say otherwise."""
        n = len(action)
        columns = {
            "terminated": np.zeros(n, bool),
            "follow": np.ones(n, np.int64),
            "next_action": np.full(n, -1),
            "next_mask": np.zeros((n, 0), bool),
            "probability": np.ones(n),
            **columns,
        }
        return cls(obs, action, reward, next_obs, **columns)

    def rows(self, index: slice | np.ndarray) -> "Transitions":
        """The chosen rows of every column."""
        return Transitions(*[column[index] for column in self])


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

    def __len__(self) -> int:
        return self.size

    @property
    def transitions(self) -> Transitions:
        """Views of the remembered rows."""
        assert self._store is not None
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

    def successors(self) -> tuple[np.ndarray, np.ndarray]:
        """
        Where to find each row's next state.

        :return: ``successor`` and ``loose``. ``successor[i]`` is -1 after a termination, the row that starts
            there if there is one, and otherwise ``len(self) + j``, where ``loose[j] == i``.
        """
        data = self.transitions
        successor = np.arange(self.size) + data.follow
        linked = (data.follow > 0) & (successor < self.size)
        differs = data.obs.take(successor, axis=0, mode="clip") != data.next_obs
        linked[np.flatnonzero(differs) // differs.shape[1]] = False  # a reset, or a forgotten run
        loose = np.flatnonzero(~linked & ~data.terminated)
        successor[loose] = self.size + np.arange(len(loose))
        successor[data.terminated] = -1
        return successor, loose

    def state_dict(self) -> dict[str, np.ndarray]:
        """The remembered columns, and the number that each row had when it was added."""
        return {**self.transitions._asdict(), "serial": self._serials()}

    @classmethod
    def restored(cls, state: dict[str, np.ndarray], capacity: int, n_coordinates: int, n_actions: int) -> "Memory":
        """The inverse of :meth:`state_dict`, thinned if it exceeds ``capacity``."""
        data = Transitions(*[state[name] for name in Transitions._fields])
        if data.obs.shape[1] != n_coordinates:
            raise ValueError(f"its observations have {data.obs.shape[1]} coordinates, and the model's have {n_coordinates}")
        if max(data.action.max(), data.next_action.max()) >= n_actions or data.next_mask.shape[1] not in (0, n_actions):
            raise ValueError(f"its actions are not the model's {n_actions}")
        memory = cls(capacity)
        memory.add(data)
        if len(memory) == len(data.action):
            memory._serial, memory.n_added = state["serial"], int(state["serial"][-1]) + 1
        return memory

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
        # The golden ratio gives each run a fixed, evenly spread ticket; older runs need less luck.
        ticket = (run * 0.6180339887498949) % 1 * np.sqrt(run)
        ticket[self.size - self.size // 4 :] = -1
        keep = np.sort(np.argsort(ticket, kind="stable")[: self.size * 3 // 4])
        kept, size, serial = self.transitions.rows(keep), len(keep), serial[keep]
        self._store, self.size, self._serial, self.n_thinnings = kept, size, serial, self.n_thinnings + 1
