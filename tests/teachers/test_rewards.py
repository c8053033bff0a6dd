"""Missing rewards, uneven groups, and rewards on any scale under a stand-in for TRL's trainer."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jaxcur

NAN, PROMPTS, GROUP = np.nan, 400, 8
CHANCES = 1 / (1 + np.exp(np.random.default_rng(0).normal(0, 4, PROMPTS)))


class Listener(jaxcur.TeachingMethod):
    """Keeps what it is told, as rows of a task, a score and steps."""

    seeks_spread = True

    def __init__(self, family):
        super().__init__(family)
        self.heard = np.empty((0, 3))

    def update(self, places, scores, steps):
        self.heard = np.vstack([self.heard, np.column_stack([places, scores, steps])])

    def weights(self):
        return np.ones(self.family.size)


def heard(scores, **others):
    teacher = jaxcur.Teacher({"n": range(4)}, Listener)
    teacher.update({"n": np.arange(4)}, scores, **others)
    teacher.probabilities()  # It learns what was waiting.
    rows = teacher.state()["method/heard"]
    assert teacher.episodes == len(rows)
    return rows


PADDED = np.array([[1, 0, 0, 0], [NAN] * 4, [0.5, NAN, 0.5, NAN], [NAN, 0.3, NAN, NAN]])


@pytest.mark.parametrize(
    "scores",
    [
        [[1, 0, 0, 0], [], [0.5, 0.5], [0.3]],
        [(True, False, False, False), None, np.array([0.5, 0.5]), 0.3],
        [[1, 0, 0, 0], [None] * 4, [0.5, None, 0.5, None], [None, 0.3, None, None]],
        np.array([[1, 0, 0, 0], [NAN], [0.5, 0.5], [0.3]], object),
        PADDED,
        np.ma.array(np.nan_to_num(PADDED, nan=-7), mask=np.isnan(PADDED)),
        list(np.ma.array(np.nan_to_num(PADDED), mask=np.isnan(PADDED))),
    ],
)
def test_groups_may_be_uneven_and_lack_rewards(scores):
    expected = [[0, 0.25, 5]] * 4 + [[2, 1, 7]] * 2 + [[3, 0.3, 8]]
    np.testing.assert_allclose(heard(scores, steps=[5, None, 7, 8]), expected)


def test_each_rollout_keeps_its_own_steps():
    rows = heard([[1, None, 0], [], [1], [0]], steps=[[2, 3, 4], [], [5], [6]])
    np.testing.assert_allclose(rows, [[0, 0.5, 2], [0, 0.5, 4], [2, 1, 5], [3, 0, 6]])


def test_single_scores_may_be_missing():
    np.testing.assert_allclose(heard([0.5, None, NAN, 1]), [[0, 0.5, 1], [3, 1, 1]])
    assert not len(heard([None] * 4)) and not len(heard([[]] * 4))


@pytest.mark.parametrize(
    ("scores", "steps", "message"),
    [
        ([[1], [0, 2], [], []], None, "from 0 to 1, not 2"),
        ([[1], [0, "a"], [], []], None, "should be numbers"),
        ([[1], [0, [1, 0]], [], []], None, "a group should be a list of numbers"),
        ([[1], [0, 1], []], None, "there are 3 for 4 tasks"),
        ([[1], [0, 1], [], []], [[1, 2], [3], [], []], "shape is not that of the scores"),
        ([1, 1, 1, 1], [1, None, 1, 1], "missing or NaN, for an episode that has a score"),
    ],
)
def test_wrong_groups_are_refused(scores, steps, message):
    with pytest.raises(jaxcur.InputError, match=message):
        heard(scores, steps=steps)


class Tensor:
    def __init__(self, values):
        self.numpy = lambda: np.array(values, np.float32)
        self.detach = self.float = self.cpu = lambda: self


class Trainer:
    """Has what `teach_grpo` uses of a `GRPOTrainer`."""

    num_generations, model = GROUP, SimpleNamespace(training=True)

    def __init__(self, weights, rank=0, ranks=1, tp_size=1, folder=""):
        self.reward_weights, self.state = Tensor(weights), SimpleNamespace(global_step=1)
        self.train_dataset = [{"prompt": n} for n in range(PROMPTS)]
        self.args = SimpleNamespace(seed=0, output_dir=folder, should_save=True)
        self.accelerator = SimpleNamespace(
            process_index=rank,
            num_processes=ranks,
            parallelism_config=SimpleNamespace(tp_size=tp_size) if tp_size > 1 else None,
        )

    def add_callback(self, callback):
        self.callback = callback

    def train(self, resume_from_checkpoint=None):
        self.callback.on_train_begin()

    def _generate_and_score_completions(self, inputs):
        return np.array([row["prompt"] for row in inputs])

    def _calculate_rewards(self, rewards):
        return Tensor(rewards)


@pytest.fixture
def _without_trl(monkeypatch):
    """Teachers with one seed agree, so a broadcast has nothing to do."""
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(TrainerCallback=object))
    monkeypatch.setitem(sys.modules, "accelerate", SimpleNamespace())
    monkeypatch.setitem(
        sys.modules, "accelerate.utils", SimpleNamespace(broadcast_object_list=lambda x: x)
    )


def with_teacher(trainer):
    jaxcur.teach_grpo(trainer, teacher := jaxcur.Teacher({"prompt": jaxcur.Items(PROMPTS)}))
    return trainer, teacher


def train(trainer, rewards_of, steps):
    """Returns [steps, completions] prompts and wins."""
    asked, wins = [], []
    for step in steps:
        asked.append(prompts := trainer._generate_and_score_completions([{}] * (32 * GROUP)))
        rng = np.random.default_rng(step)
        wins.append(won := (rng.random(len(prompts)) < CHANCES[prompts]).astype(float))
        trainer._calculate_rewards(np.column_stack(rewards_of(won, prompts, rng)))
    return np.array(asked), np.array(wins)


def taught(rewards_of):
    functions = len(rewards_of(np.ones(1), np.ones(1, int), np.random.default_rng(0)))
    trainer, teacher = with_teacher(Trainer(np.ones(functions)))
    return *train(trainer, rewards_of, range(40)), teacher.status().final_score


def by_source(prompts, *rewards):
    return [np.where(prompts % len(rewards) == n, own, NAN) for n, own in enumerate(rewards)]


@pytest.mark.usefixtures("_without_trl")
@pytest.mark.parametrize(
    "rewards_of",
    [
        lambda won, prompts, _: by_source(prompts, won, won),
        lambda won, prompts, _: by_source(prompts, 8 * won, 2 * won - 1, won - 1),
        lambda won, prompts, _: [2 * won - 1],
    ],
    ids=["two sources", "three scales", "minus one"],
)
def test_wins_on_any_scale_teach_as_those_of_0_or_1_do(rewards_of):
    asked, _, score = taught(rewards_of)
    plain, _, plain_score = taught(lambda won, *_: [won])
    np.testing.assert_array_equal(asked, plain)
    assert score == pytest.approx(plain_score)


def with_penalty(won, _, rng):
    return [won, -0.2 * rng.random(len(won))]


@pytest.mark.usefixtures("_without_trl")
@pytest.mark.parametrize(
    "rewards_of",
    [
        with_penalty,
        lambda won, _, rng: [won, -rng.random(len(won)) * (rng.random(len(won)) < 0.02)],
        lambda won, _, rng: [np.where(rng.random(len(won)) < 0.001, -100, won)],
        lambda won, _, rng: [won, np.ones(len(won)), np.zeros(len(won))],
        lambda won, _, rng: [0.1 * won],
        lambda won, _, rng: [np.where(rng.random(len(won)) < 0.1, NAN, won)],
    ],
    ids=["penalty", "rare penalty", "outlier", "constants", "small", "missing"],
)
def test_other_rewards_do_not_blunt_the_teacher(rewards_of):
    def mixed_share(wins):
        return (wins[20:].reshape(-1, GROUP).std(axis=1) > 0).mean()

    plain = mixed_share(taught(lambda won, *_: [won])[1])
    uniform = np.mean(1 - CHANCES**GROUP - (1 - CHANCES) ** GROUP)
    assert plain > 1.5 * uniform
    # A penalty is itself a small spread, so it may draw a few groups away from the wins.
    assert mixed_share(taught(rewards_of)[1]) - uniform > 0.75 * (plain - uniform)


@pytest.mark.usefixtures("_without_trl")
@pytest.mark.parametrize("accuracy", [0, 1])
def test_a_penalty_does_not_hide_whether_prompts_are_won(accuracy):
    score = taught(lambda won, *rest: with_penalty(np.full(len(won), accuracy), *rest))[2]
    assert score == pytest.approx(accuracy, abs=0.12)  # The penalty's mean is 0.1.


@pytest.mark.usefixtures("_without_trl")
def test_a_checkpoint_keeps_the_scales(tmp_path):
    (tmp_path / "checkpoint-1").mkdir()
    first, teacher = with_teacher(Trainer([1, 1], folder=tmp_path))
    train(first, with_penalty, range(5))
    first.callback.on_save()
    second, resumed = with_teacher(Trainer([1, 1], folder=tmp_path))
    second.train(True)
    for trainer in (first, second):
        train(trainer, with_penalty, range(5, 8))
    np.testing.assert_equal(resumed.state(), teacher.state())


@pytest.mark.usefixtures("_without_trl")
def test_the_ranks_of_one_model_get_the_same_prompts_and_count_once():
    ranks = [with_teacher(Trainer([1], rank, ranks=4, tp_size=2)) for rank in range(4)]
    asked = [trainer._generate_and_score_completions([{}] * (2 * GROUP)) for trainer, _ in ranks]
    np.testing.assert_array_equal(asked[::2], asked[1::2])
    assert len(np.unique(asked)) == 4
    gathered = np.concatenate(asked) == asked[2][0]  # Only this prompt is won.
    for trainer, teacher in ranks:
        trainer._calculate_rewards(gathered[:, None])
        assert teacher.episodes == 4 * GROUP
        assert teacher.state()["method/model.offsets"][0].argmax() == asked[2][0]
    with pytest.raises(jaxcur.InputError, match="each process needs whole groups"):
        ranks[0][0]._generate_and_score_completions([{}] * (GROUP // 2))
