"""Trains a tiny model under a teacher, and writes down what each process was asked.

Usage: grpo_run.py FOLDER [CHECKPOINT]
"""

import json
import os
import sys
from pathlib import Path

import datasets
import tokenizers
import transformers
import trl

import jaxcur

PROMPTS, GROUP = 40, 4


def tiny_trainer(folder, rewards, **settings):
    words = ["<eos>", "a", "b", *map(str, range(PROMPTS))]
    model = tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<eos>")
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<eos>", pad_token="<eos>"
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    settings = {
        **{"max_steps": 6, "save_steps": 3, "per_device_train_batch_size": 12},
        **{"num_generations": GROUP, "max_completion_length": 2, "learning_rate": 0.01},
        **{"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True},
    } | settings
    rows = datasets.Dataset.from_list([{"prompt": f"a {n}", "n": n} for n in range(PROMPTS)])
    return trl.GRPOTrainer(
        transformers.LlamaForCausalLM(config),
        rewards,
        trl.GRPOConfig(str(folder), **settings),
        train_dataset=rows,
        eval_dataset=rows.select(range(2)),
        processing_class=tokenizer,
    )


def main(folder, checkpoint=None):
    asked = []

    def reward(n, completion_ids, **_):
        """Only a prompt below 10 can be won."""
        asked.append(n)
        return [float(own < 10 and ids[0] % 2) for own, ids in zip(n, completion_ids, strict=True)]

    # With two processes, a group is then split between them.
    trainer = tiny_trainer(folder, reward, per_device_train_batch_size=6, steps_per_generation=3)
    teacher = jaxcur.Teacher({"row": jaxcur.Items(PROMPTS)}, seed=None)
    jaxcur.teach_grpo(trainer, teacher)
    trainer.train(resume_from_checkpoint=checkpoint)
    name = f"{'resumed' if checkpoint else 'whole'}-{os.environ['RANK']}.json"
    Path(folder, name).write_text(json.dumps([asked, teacher.episodes]))


if __name__ == "__main__":
    main(*sys.argv[1:])
