"""Hopper, with the ranges of DORAEMON (Tiboni and others, 2024).

    python examples/published/hopper.py

Each body's mass, each joint's damping and the friction are from 0.05 to 1.95 times their defaults.
As in that paper, the policy sees its last five steps, and only the critic sees the drawn values. A
return of 1,600 in 500 steps is a success. This needs the extra `mujoco`.
"""

import jaxcur

BODIES = ("torso", "thigh", "leg", "foot")
JOINTS = ("thigh_joint", "leg_joint", "foot_joint")
VARIED = (
    *(f"body({name}).mass" for name in BODIES),
    *(f"joint({name}).damping" for name in JOINTS),
    "geom_friction",
)


def experiment(total_steps=614_400, history=5):
    factor = {"low": 0.05, "high": 1.95, "scale": True}
    vary = {f"attributes.model.{number}": factor for number in VARIED}
    task = jaxcur.Task("hopper", jaxcur.Gymnasium.create("Hopper-v5"), max_steps=500, vary=vary)
    return jaxcur.Experiment(
        [task],
        "hopper",
        total_steps=total_steps,
        agent={"kind": "ppo", "history": history},
        metrics={"threshold": 1600},
    )


if __name__ == "__main__":
    print(jaxcur.train(experiment()))
