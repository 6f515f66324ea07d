"""The parts of an algorithm: spaces, exploration, the rollout, the learner and saved files."""
