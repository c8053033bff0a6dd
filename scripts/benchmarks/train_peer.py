"""Trains another library's PPO: train_peer.py LIBRARY VECTOR_ENV ID STEPS SEED.

It has jaxcur's defaults and `VecNormalize`. It prints each training episode's return as a
line of JSON, with the keys of jaxcur's log.
"""

import importlib
import json
import sys

from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env


def print_episodes(variables: dict, _: dict) -> bool:
    for info in variables["infos"]:
        if episode := info.get("episode"):
            print(json.dumps({"episodes": 1, "return": float(episode["r"])}), flush=True)
    return True


if __name__ == "__main__":
    library, vector, name, steps, seed = sys.argv[1:]
    envs = make_vec_env(name, 16, int(seed), vec_env_cls=getattr(vec_env, vector))
    envs = vec_env.VecNormalize(envs)
    sizes = {"n_steps": 64, "batch_size": 256, "n_epochs": 4}
    model = importlib.import_module(library).PPO(
        "MlpPolicy", envs, learning_rate=1e-3, ent_coef=0.01, seed=int(seed), **sizes
    )
    model.learn(int(steps), print_episodes).save("policy")
