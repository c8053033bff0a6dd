"""A domain of your own, searched end to end: a courier fetches a parcel and brings it home."""

import chex
import jax.numpy as jnp
from absl import app, flags, logging

import jaxcur


@chex.dataclass(frozen=True)
class State:
    position: chex.Array
    loaded: chex.Array


class Courier:
    """Home is at 0 on a street, and the parcel is `distance` doors to the right."""

    actions = ("left", "right", "pick_up")

    def __init__(self, distance: int) -> None:
        self.distance = distance
        # Tasks share what they learn through variables of the same name.
        self.variables = (
            jaxcur.Variable("progress", 0, 1, width=0.2),
            jaxcur.Variable("loaded", 0, 1, width=0.5),
        )

    def reset(self, key):
        return State(position=jnp.int32(0), loaded=jnp.bool_(False))

    def step(self, key, state, action):
        move = jnp.array([-1, 1, 0], jnp.int32)[action]
        position = jnp.clip(state.position + move, 0, self.distance)
        loaded = state.loaded | ((action == 2) & (position == self.distance))
        delivered = loaded & (position == 0)
        return State(position=position, loaded=loaded), jnp.float32(-1), delivered

    def observe(self, state):
        return jnp.array([state.position / self.distance, state.loaded], jnp.float32)


def main(argv):
    logging.set_verbosity(logging.WARNING)
    jaxcur.check_domain(Courier(3))
    tasks = [jaxcur.Task(f"street-{n}", Courier(n), episodes=40) for n in (2, 4, 6, 9, 14)]
    experiment = jaxcur.Experiment(tasks, final="street-14", trials=flags.FLAGS.trials)
    found = jaxcur.find_curriculum(experiment, metric="regret", algorithm="parallel")
    print("Best curriculum:", found.curriculum)
    print(f"Held-out trials: {found.held_out.value:.3f}, and {found.held_out.baseline:.3f} without")


if __name__ == "__main__":
    flags.DEFINE_integer("trials", 10, "Trials of each curriculum.")
    app.run(main)
