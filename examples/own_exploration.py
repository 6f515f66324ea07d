"""An exploration rule of your own: epsilon-greedy, with more random actions where the model knows little."""

from dataclasses import dataclass

from sb3_stateagg import ODAQ
from sb3_stateagg.agent.exploration import Exploration


@dataclass
class Curious(Exploration):
    curiosity: float = 1.0

    def choose(self, function, x, masks, rate, draws):
        draws = draws.copy()
        draws[draws[:, 0] < self.curiosity * function.variance(x), 0] = -1  # a negative draw asks for a random action
        return super().choose(function, x, masks, rate, draws)


if __name__ == "__main__":
    model = ODAQ("MlpPolicy", "CartPole-v1", learning_starts=200, exploration=Curious(curiosity=0.5), seed=0).learn(1000)
    print(f"{model.num_timesteps} steps with {model.exploration}")
