"""SB3's own algorithms as the Zoo runs them behind the wrapper. They differ only in their names in TensorBoard."""

from functools import partialmethod

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm


class WrappedPPO(PPO):
    """``--algo ppo_oda``."""

    learn = partialmethod(PPO.learn, tb_log_name="PPO_ODA")  # type: ignore[assignment]


class WrappedDQN(DQN):
    """``--algo dqn_oda``."""

    learn = partialmethod(DQN.learn, tb_log_name="DQN_ODA")  # type: ignore[assignment]


#: Name in the Zoo -> the class, and the Zoo's algorithm whose search space it takes.
WRAPPED: dict[str, tuple[type[BaseAlgorithm], str]] = {"ppo_oda": (WrappedPPO, "ppo"), "dqn_oda": (WrappedDQN, "dqn")}
