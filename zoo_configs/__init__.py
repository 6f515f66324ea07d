"""RL Zoo configs, shipped as ``sb3_stateagg.zoo_configs``."""
