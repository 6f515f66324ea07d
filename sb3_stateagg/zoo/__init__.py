"""Run this package's algorithms in RL Zoo, without a fork. Needs the ``zoo`` extra."""

from sb3_stateagg.zoo.registration import register

__all__ = ["register"]
