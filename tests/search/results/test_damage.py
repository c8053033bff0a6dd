"""A damaged store or table gives the right numbers or an `InputError`, and nothing else."""

import contextlib
import random

import pytest

import jaxcur
from jaxcur.search.store_tools import export_csv, repair
from tests.helpers import assert_identical, small

pytestmark = pytest.mark.filterwarnings("ignore::jaxcur.errors.ResultWarning")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder, experiment = tmp_path_factory.mktemp("sound"), small()
    with jaxcur.Evaluator(experiment, store=folder / "store") as evaluator:
        table = jaxcur.exhaust(evaluator)
        results = evaluator.evaluate(table.curricula())
    table.save(folder / "table")
    export_csv(folder / "store", folder / "csv")
    return folder, experiment, results


def damaged(data, seed):
    rng = random.Random(seed)
    if seed % 4 == 0:
        return data[: -rng.choice([1, 500, rng.randrange(1, len(data) - 1)])]
    flipped, used = bytearray(data), [place for place, byte in enumerate(data) if byte]
    for place in rng.sample(used, rng.choice([1, 1, 5])):
        flipped[place] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    return bytes(flipped)


@pytest.mark.parametrize("kind", ["store", "table"])
def test_a_table_from_a_damaged_file_is_right_or_refused(sound, tmp_path, kind):
    (folder, _, results), refused = sound, 0
    for seed in range(200):
        (tmp_path / kind).write_bytes(damaged((folder / kind).read_bytes(), seed))
        try:
            table = jaxcur.load_table(tmp_path / kind)
        except jaxcur.InputError:
            refused += 1
        else:
            assert_identical(table.evaluate(table.curricula()), results)
    assert 100 < refused < 200


@pytest.mark.slow
def test_a_damaged_store_exports_and_resumes_rightly_or_is_refused(sound, tmp_path):
    (folder, experiment, results), retrained = sound, 0
    for seed in range(120):
        path = tmp_path / f"store{seed}"
        path.write_bytes(damaged((folder / "store").read_bytes(), seed))
        with contextlib.suppress(jaxcur.InputError):
            export_csv(path, tmp_path / "csv")
            assert (tmp_path / "csv").read_text() == (folder / "csv").read_text()
        with contextlib.suppress(jaxcur.InputError):
            repair(path, tmp_path / f"repaired{seed}")
        for store in (path, *tmp_path.glob(f"repaired{seed}")):
            with (
                contextlib.suppress(*[jaxcur.InputError] * (store == path)),
                jaxcur.Evaluator(experiment, store=store) as evaluator,
            ):
                assert_identical(evaluator.evaluate([r.curriculum for r in results]), results)
                retrained += evaluator.steps > 0
    assert retrained > 20


def test_repair_keeps_what_is_sound(sound, tmp_path, command):
    folder, experiment, results = sound
    (tmp_path / "cut").write_bytes((folder / "store").read_bytes()[:-500])
    status, _, errors = command("export", tmp_path / "cut", "--out", tmp_path / "csv")
    assert status == 2 and "jaxcur repair" in errors and not (tmp_path / "csv").exists()
    assert command("repair", tmp_path / "cut", "--out", tmp_path / "new")[0] == 0
    evaluators = jaxcur.Evaluator(experiment, store=tmp_path / "new"), jaxcur.Evaluator(experiment)
    for evaluator in evaluators:
        assert_identical(evaluator.evaluate([r.curriculum for r in results]), results)
    assert evaluators[0].steps < evaluators[1].steps
