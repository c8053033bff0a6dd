"""A teacher in a Stable-Baselines3 script with subprocess environments. Its lines are marked."""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

import jaxcur  # 1

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class Beacon(gymnasium.Env):
    """Walk to a beacon, of which only the direction is seen. Only arriving pays."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, distance=40):
        self.distance = distance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        across = self.np_random.integers(self.distance + 1)
        self.offset = self.np_random.choice([-1, 1], 2) * [across, self.distance - across]
        self.time = 0
        return np.float32(np.sign(self.offset)), {}

    def step(self, action):
        self.offset, self.time = self.offset - MOVES[action], self.time + 1
        arrived = not self.offset.any()
        return np.float32(np.sign(self.offset)), float(arrived), arrived, self.time >= 60, {}


def train(method="auto", seed=0, most_steps=60_000):
    """Returns the teacher, and the steps until the final task is solved or None."""
    teacher = jaxcur.Teacher({"distance": range(1, 41)}, method, seed=seed)  # 2
    makers = [lambda: jaxcur.CurriculumEnv(Beacon, teacher, success="terminated")] * 2  # 3
    envs = SubprocVecEnv(makers)
    model = PPO("MlpPolicy", envs, n_steps=256, batch_size=256, learning_rate=1e-3, seed=seed)
    final, solved = Monitor(Beacon()), False
    final.reset(seed=seed)
    while not solved and model.num_timesteps < most_steps:
        model.learn(1024, reset_num_timesteps=False)
        solved = evaluate_policy(model, final, 10, deterministic=False)[0] >= 0.9
    envs.close()
    return teacher, model.num_timesteps if solved else None


if __name__ == "__main__":
    teacher, steps = train()
    print(f"Solved after {steps} steps. {teacher.status()}")
