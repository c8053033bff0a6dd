"""Gymnasium-Robotics' FetchPush, with easier starts and a wider tolerance to learn from.

    python examples/published/fetch_push.py

A robot arm has 50 steps to push a block to a goal. Each step costs 1 unless the block is within
5 cm of the goal. This needs the extra `robotics`.
"""

import cmath
import math

import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np

import jaxcur
from jaxcur import Range

gymnasium.register_envs(gymnasium_robotics)

ENV, STEPS = "FetchPush-v4", 50
TOLERANCE = 0.05  # In metres.
OWN_VALUES = {"reach": 1.0, "push": 1.0, "turn": 1.0, "tolerance": TOLERANCE, "hold": 1.0}
TOUCHING = 0.05  # In metres, from the gripper's centre to that of a block that it nearly touches.
SHORT_PUSH = 0.02  # How far the block has to move for the easiest goal.


class EasierStarts(gymnasium.Wrapper):
    """Moves the block and the goal that FetchPush has drawn, as `reset`'s options say.

    Each of these goes from 0 to 1, and at 1 it moves nothing. At 0:
      reach: The block lies next to the gripper.
      push: The goal is just beyond the `tolerance`.
      turn: The goal is on the line from the gripper through the block.
    """

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed)
        options, robot = OWN_VALUES | (options or {}), self.unwrapped
        robot.distance_threshold = options["tolerance"]

        # Points on the table are complex numbers, so that each has a length and an angle.
        gripper = complex(*observation["observation"][:2])
        block = complex(*observation["achieved_goal"][:2])
        reach, ahead = cmath.polar(block - gripper)
        push, turn = cmath.polar((complex(*robot.goal[:2]) - block) / cmath.rect(1, ahead))

        reach = between(TOUCHING, reach, options["reach"])
        # A wider tolerance moves the goal away too, or many episodes would begin as successes.
        push = options["tolerance"] + between(SHORT_PUSH, push - TOLERANCE, options["push"])
        block = gripper + cmath.rect(reach, ahead)
        goal = block + cmath.rect(push, ahead + options["turn"] * turn)

        robot.data.joint("object0:joint").qpos[:2] = block.real, block.imag
        robot.goal[:2] = goal.real, goal.imag
        mujoco.mj_forward(robot.model, robot.data)
        return robot._get_obs(), info  # noqa: SLF001 (It has no public way to observe.)


def between(first, last, share):
    return (1 - share) * first + share * last


class Offsets(gymnasium.ObservationWrapper):
    """Shows only where the block is from the gripper, and the goal from the block."""

    observation_space = gymnasium.spaces.Box(-1.0, 1.0, (5,), np.float64)

    def observation(self, observation):
        gripper, block = observation["observation"][:3], observation["achieved_goal"]
        offsets = np.append(block - gripper, (observation["desired_goal"] - block)[:2])
        return offsets.clip(-1, 1)


class Hold(gymnasium.Wrapper):
    """An episode is a success if it ends with the block at the goal.

    With the option `hold` under 1 it ends early, once the block has been there for `50 ** hold`
    steps in a row. So a beginner need not yet keep the block at the goal.
    """

    def reset(self, *, seed=None, options=None):
        hold = (OWN_VALUES | (options or {}))["hold"]
        self.needed, self.held = STEPS**hold if hold < 1 else math.inf, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        self.held = self.held + 1 if info["is_success"] else 0
        terminated = self.held >= self.needed
        info["is_success"] = terminated or (truncated and self.held > 0)
        return observation, reward, terminated, truncated, info


def make():
    return Offsets(Hold(EasierStarts(gymnasium.make(ENV))))


def experiment(total_steps=614_400):
    robot = jaxcur.Gymnasium.create(make, options=OWN_VALUES)
    easier = {
        "options.reach": Range(0.0, 1.0),
        "options.push": Range(0.0, 1.0),
        "options.turn": Range(0.0, 1.0),
        "options.tolerance": Range(0.2, TOLERANCE),
        "options.hold": Range(0.0, 1.0),
    }
    task = jaxcur.Task("push", robot, easier=easier)
    return jaxcur.Experiment(
        [task], "push", total_steps=total_steps, agent={"kind": "ppo", "gamma": 0.95}
    )


def success_rate(policy, episodes=200):
    """The usual score: the share of FetchPush's episodes that end with the block at the goal."""
    env, successes = Offsets(gymnasium.make(ENV)), 0
    for seed in range(episodes):
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            observation, _, _, is_over, info = env.step(policy(observation))
        successes += info["is_success"]
    env.close()
    return float(successes / episodes)


if __name__ == "__main__":
    training = jaxcur.train(experiment())
    print(training)
    print(f"Success rate: {success_rate(training.policy()):.0%}")
