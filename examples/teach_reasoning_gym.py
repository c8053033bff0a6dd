"""GRPO on reasoning-gym's generators, of which a teacher picks the kind and the difficulty.

It needs the extra `trl`, and the package reasoning-gym.
Usage: teach_reasoning_gym.py [MODEL] [STEPS]
"""

import sys

import datasets
import reasoning_gym
import torch
import trl

import jaxcur

PUZZLES = jaxcur.Choice(
    {
        "chain_sum": {"terms": [2, 3, 4, 6], "digits": [1, 2, 3]},
        "number_sorting": {"numbers": [2, 3, 5, 8]},
        "spell_backward": {"word_len": [3, 4, 6, 9]},
    }
)


def generator(task, seed=0):
    """A generator's settings come in pairs, such as min_terms and max_terms."""
    sizes = {key: value for key, value in task.items() if key != "puzzle"}
    pairs = {f"{end}_{key}": value for key, value in sizes.items() for end in ("min", "max")}
    return reasoning_gym.create_dataset(task["puzzle"], size=1, seed=seed, **pairs)


def example(task, seed):
    entry = generator(task, seed)[0]
    prompt = [{"role": "user", "content": f"{entry['question']}\nReply with the answer alone."}]
    return {"prompt": prompt, "puzzle": task["puzzle"], "entry": entry}


def reward(completions, puzzle, entry, **_):
    answers = (completion[0]["content"].strip() for completion in completions)
    scorers = map(reasoning_gym.get_score_answer_fn, puzzle)
    return [score(*pair) for score, *pair in zip(scorers, answers, entry, strict=True)]


def main(model="HuggingFaceTB/SmolLM2-135M-Instruct", steps=200):
    config = trl.GRPOConfig(
        "runs/reasoning",
        max_steps=int(steps),
        per_device_train_batch_size=16,
        num_generations=8,
        max_completion_length=32,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
    )
    # The trainer needs rows to count its steps by. The teacher replaces them all.
    rows = datasets.Dataset.from_dict({"prompt": [""] * 1024})
    trainer = trl.GRPOTrainer(model, reward, config, train_dataset=rows)
    teacher = jaxcur.Teacher({"puzzle": PUZZLES})
    jaxcur.teach_grpo(trainer, teacher, example)
    trainer.train()
    print(teacher.status())


if __name__ == "__main__":
    main(*sys.argv[1:])
