"""Pass from the actions of others to a model's own."""

from sb3_stateagg._utils.threads import one_thread
from sb3_stateagg.agent.fitting import DEMONSTRATIONS, demonstrations, place_cells
from sb3_stateagg.policies import AggregationPolicy
from sb3_stateagg.values import Fitted, Memory
from sb3_stateagg.values.habit import Habit

KEPT_ROWS = 1000  # of a log of random actions, at the least


def thin_random_log(policy: AggregationPolicy) -> None:
    """
    Before a model's first own steps, forget most of a log of random actions. The anchor keeps the policy that it taught.

    Random play spends its time where no good policy goes, and that many transitions would keep the cells there.
    """
    estimator = policy.estimator
    if not isinstance(estimator, Fitted) or (anchor := estimator.anchor) is None or anchor.logged or not estimator.smooths:
        return
    data = estimator.memory.transitions
    if len(data.reward) > 2 * KEPT_ROWS and not policy.explorer.steps:
        with one_thread():
            sample = data.thinned(DEMONSTRATIONS)
            if Habit(policy.function, sample.obs, sample.action, None).random:
                estimator.memory = Memory.of(policy.task.buffer_size, data.thinned(max(KEPT_ROWS, len(data.reward) // 10)))


def anchor_to_memory(policy: AggregationPolicy) -> None:
    """After following a fixed policy: act, and later explore, near what it did."""
    if isinstance(estimator := policy.estimator, Fitted) and estimator.memory and not policy.task.actions.joint:
        data = estimator.memory.transitions
        estimator.hold_to(*demonstrations(estimator, data.obs, data.action), logged=True)
        if estimator.smooths and not (habit := estimator.habit).random:
            place_cells(estimator, habit.x, habit.action)  # those that served the values alone copy the actions poorly
            estimator.hold_to(habit.x, estimator.habit.usual_action)
        policy.explorer.stay_near()
        estimator.refit()
