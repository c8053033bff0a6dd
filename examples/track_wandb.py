"""Sends a run's log to Weights & Biases. It needs `pip install wandb`, and no account.

The run is written to ./wandb, from where `wandb sync` uploads it.
"""

import wandb

import jaxcur

if __name__ == "__main__":
    with wandb.init(project="jaxcur", mode="offline") as run:

        def track(line: dict) -> None:
            kind, skipped = line["kind"], ("kind", "teacher", "trial", "steps", "tasks")
            numbers = {f"{kind}/{key}": x for key, x in line.items() if key not in skipped}
            run.log(numbers, step=line["steps"])

        print(jaxcur.train("CartPole-v1", on_log=track))
