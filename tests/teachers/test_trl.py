import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxcur

pytest.importorskip("trl")
from tests.helpers import ROOT
from tests.teachers import grpo_run
from tests.teachers.grpo_run import GROUP, PROMPTS, tiny_trainer

pytestmark = pytest.mark.slow


def taught(folder, example=None, axes=None, resume=None, **settings):
    asked = []

    def reward(n, completion_ids, **_):
        asked.append(n)
        return [float(own < 10 and ids[0] % 2) for own, ids in zip(n, completion_ids, strict=True)]

    trainer = tiny_trainer(folder, reward, **settings)
    teacher = jaxcur.Teacher(axes or {"row": jaxcur.Items(PROMPTS)})
    jaxcur.teach_grpo(trainer, teacher, example)
    trainer.train(resume_from_checkpoint=resume)
    return np.array(asked), teacher, trainer


def test_it_finds_the_prompts_that_teach_and_evaluation_keeps_its_own(tmp_path):
    settings = {"max_steps": 30, "save_steps": 30, "per_device_eval_batch_size": 8}
    asked, teacher, trainer = taught(tmp_path, learning_rate=0.0, **settings)
    groups = asked.reshape(30, -1, GROUP)
    assert (groups == groups[..., :1]).all()
    assert all(len(set(batch)) == 3 for batch in groups[..., 0])
    assert (asked[15:] < 10).mean() > 0.4  # They are a quarter of all.
    trainer.evaluate()
    assert teacher.episodes == asked.size


def test_the_manuals_example_teaches_a_trainer(tmp_path):
    page = (ROOT / "docs" / "training" / "language-models.md").read_text()
    (code,) = re.findall(r"(?ms)^```py\n(.*?)^```", page)
    trainer = tiny_trainer(tmp_path, lambda n, **_: [0.0] * len(n))
    names = {"trainer": trainer, "dataset": trainer.train_dataset}
    exec(code, names)
    trainer.train()
    assert names["teacher"].episodes == 72


def test_a_resumed_run_has_the_same_generated_prompts(tmp_path):
    def example(task, seed):
        return {"prompt": f"b {task['size']}", "n": task["size"] + seed / 2**31}

    given = tmp_path, example, {"size": range(0, 40, 4)}
    whole, teacher, _ = taught(*given)
    resumed, again, _ = taught(*given, resume=str(tmp_path / "checkpoint-3"))
    np.testing.assert_array_equal(resumed, whole[3:])
    assert again.episodes == teacher.episodes == 72
    with pytest.raises(jaxcur.InputError, match="another family"):
        taught(tmp_path, resume=True, max_steps=9)


def test_a_wrong_range_of_rewards_or_count_of_items_is_named(tmp_path):
    trainer = tiny_trainer(tmp_path, lambda n, **_: [3.0] * len(n))
    with pytest.raises(jaxcur.InputError, match="has 7 items, and the data set 40"):
        jaxcur.teach_grpo(trainer, jaxcur.Teacher({"row": jaxcur.Items(7)}))
    jaxcur.teach_grpo(trainer, jaxcur.Teacher({"row": jaxcur.Items(PROMPTS)}), reward_range=(0, 1))
    with pytest.raises(jaxcur.InputError, match="3 is outside the reward_range, 0 to 1"):
        trainer.train()


def test_two_processes_share_the_groups_and_resume(tmp_path):
    def run(name, *checkpoint):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        launcher += ["--standalone", "--local-addr=127.0.0.1"]
        subprocess.run([*launcher, grpo_run.__file__, tmp_path, *checkpoint], check=True)
        own = [json.loads(Path(tmp_path, f"{name}-{rank}.json").read_text()) for rank in (0, 1)]
        assert [episodes for _, episodes in own] == [72, 72]
        return np.hstack([asked for asked, _ in own]).reshape(-1, 9, GROUP)

    whole = run("whole")
    assert (whole == whole[..., :1]).all() and len(set(whole[0, :, 0])) == 9
    np.testing.assert_array_equal(run("resumed", tmp_path / "checkpoint-3"), whole[1:])
