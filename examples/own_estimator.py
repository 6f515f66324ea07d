"""An estimator of your own: hysteretic Q-learning, which learns less from bad news than from good news."""

from dataclasses import dataclass

from sb3_stateagg import ODAQ
from sb3_stateagg.settings import setting
from sb3_stateagg.values import Estimator


@dataclass(eq=False, kw_only=True)
class Hysteretic(Estimator):
    """For Q-learning without action masks or joint codevectors."""

    bad_news: float = setting(0.5, 0.0, 1.0)  # the share of the step size that a negative TD error gets

    name = "hysteretic"

    def update(self, block, learning_rate):
        q, visits = self.function.values, self.function.visits
        cells, next_cells = self.partition.locate(block.obs), self.partition.locate(block.next_obs)
        for i, (cell, action) in enumerate(zip(cells, block.action, strict=True)):
            future = 0.0 if block.terminated[i] else q[next_cells[i]].max()
            error = block.reward[i] + self.task.gamma * future - q[cell, action]
            q[cell, action] += learning_rate * error * (1.0 if error > 0 else self.bad_news)
            visits[cell, action] += 1
        self.n_updates += len(cells)


if __name__ == "__main__":
    model = ODAQ(
        "MlpPolicy", "CartPole-v1", learning_rate=0.2, estimator=Hysteretic, estimator_kwargs={"bad_news": 0.8}, seed=0
    )
    print(f"Action values at rest: {model.learn(1000).q_values([0, 0, 0, 0]).round(1)}")
