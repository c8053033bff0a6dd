"""Typed values get their plain meaning or a refusal, and files are refused by size and by line."""

import dataclasses
import os

import numpy as np
import pytest

import jaxcur
from jaxcur import limits
from jaxcur.arguments import converted
from jaxcur.envs.domain_keys import variant
from jaxcur.experiments.loading import parsed_overrides
from jaxcur.files import read_bytes
from jaxcur.storage.archive import Archive, read_archive
from jaxcur.training.demos import located_episodes


def constructor(
    wind: bool = True,
    rate: float = 0.1,
    cap: int | None = 3,
    label: str = "a",
    mode: str | None = "a",
    place: tuple[int, int] = (0, 0),
    doors: list[bool] | None = None,
    lights=(True, True),
    size=3,
    unknown=None,
    **others,
):
    return size == "random"


def meaning(typed):
    (value,) = converted(constructor, parsed_overrides([typed])).values()
    return value


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("wind=no", False),
        ("wind=Off", False),
        ("wind=FALSE", False),
        ("wind=yes", True),
        ("cap=None", None),
        ("cap=null", None),
        ("label=no", "no"),
        ("label=1,5", "1,5"),
        ("label=None", "None"),
        ("mode=None", None),
        ("mode=none", "none"),
        ("doors=[no,on]", [False, True]),
        ("lights=[off,yes,no]", (False, True, False)),
        ("size=random", "random"),
        ("unknown=None", None),
        ("unknown=maze", "maze"),
    ],
)
def test_text_is_read_by_the_type_of_its_key(typed, expected):
    assert repr(meaning(typed)) == repr(expected)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("wind=None", "wind: should be true or false"),
        ("wind=nope", "wind: should be true or false"),
        ("rate=1,5", "rate: should be a number such as 1.5, not '1,5'"),
        ("rate=off", "rate: should be a number"),
        ("size=1,000", "size: should be a whole number"),
        ("place=1,5", r"place: should be a list such as \[1,5\]"),
        ("place=[1,None]", "place: should be a whole number"),
        ("unknown=off", "unknown: its type is unknown"),
        ("passed_on=no", "passed_on: its type is unknown"),
    ],
)
def test_text_with_no_plain_meaning_is_refused(typed, message):
    with pytest.raises(jaxcur.InputError, match=message):
        meaning(typed)


def test_every_place_that_takes_a_value_reads_it_so():
    def loaded(env, *typed):
        return jaxcur.load_experiment(env, overrides=parsed_overrides(typed))

    lake = loaded("FrozenLake-v1", "is_slippery=no", "agent.reward_scale=None", "agent.anneal=on")
    domain = lake.tasks[0].domain
    assert len(domain.make_env().unwrapped.P[0][1]) == 1  # A move has one outcome.
    assert domain.arguments == {"is_slippery": False}
    assert (lake.agent.reward_scale, lake.agent.anneal) == (None, True)
    pole = loaded("CartPole-v1", "attributes.isopen=off").tasks[0].domain
    assert pole.make_env().unwrapped.isopen is False
    for typed in ("attributes.gravity=1,5", "options.low=1,5", "agent.gamma=0,9"):
        with pytest.raises(jaxcur.InputError, match=r"'[01],[59]'"):
            loaded("CartPole-v1", typed)

    @dataclasses.dataclass
    class Own:
        wind: bool = True

    assert variant(Own(), None, {"wind": "no"}) == variant(Own(), Own, {"wind": "no"}) == Own(False)


def sparse_file(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


def test_a_file_is_refused_by_its_size_before_it_is_read(tmp_path):
    """No machine could read these."""
    with pytest.raises(jaxcur.InputError, match=f"over the limit of {limits.DEMO_BYTES:,}"):
        located_episodes(sparse_file(tmp_path / "demos.json", 2**42))
    for load in (jaxcur.load_policy, jaxcur.Teacher.load):
        with pytest.raises(jaxcur.InputError, match=r"reading it needs about 4,398\.0 GB"):
            load(tmp_path / "demos.json")


def test_a_pipe_is_read_only_up_to_the_limit():
    reading, writing = os.pipe()
    try:
        os.write(writing, bytes(100))  # It stays open, so it has no end.
        with pytest.raises(jaxcur.InputError, match="11 bytes or more is over the limit of 10"):
            read_bytes(f"/dev/fd/{reading}", 10)
    finally:
        os.close(reading)
        os.close(writing)


def test_an_archive_is_refused_by_its_unpacked_size(monkeypatch):
    data = Archive({"format": 1}, {"zeros": np.zeros(2**26, np.uint8)}).to_bytes()
    monkeypatch.setattr("jaxcur.limits.available_bytes", lambda: 2**25)
    with pytest.raises(jaxcur.InputError, match="reading it needs about"):
        read_archive(data, "table", [None], 1)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'{}\n\n{}\r\n{"seed": \n{}', r"at line 4: Expecting value \(column 10\)$"),
        ("a.jsonl", b'{}\n{"a": "\xff"}', "at line 2: it is not UTF-8$"),
        ("a.json", b"[\n{},\n{]", r"at line 3: .*\(column 2\)$"),
        ("a.json", b"{}\n{}", r"at line 2: .*JSON Lines need the suffix \.jsonl$"),
    ],
)
def test_an_error_in_demonstrations_names_its_line(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(jaxcur.InputError, match=message):
        located_episodes(tmp_path / name)


def test_blank_lines_count_in_an_episodes_place(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n\n2\n")
    places = [place for place, _ in located_episodes(tmp_path / "a.jsonl")]
    assert places == ["episode 1, on line 1", "episode 2, on line 3"]


def test_a_byte_that_is_not_utf_8_is_named_by_its_line(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf# a\n\n# \xe9\n")
    with pytest.raises(jaxcur.InputError, match="line 3"):
        jaxcur.load_experiment(tmp_path / "a.toml")


def test_total_steps_is_the_length_of_a_final_task_and_of_no_other():
    final, source = (jaxcur.Task(name, jaxcur.MountainCar.create()) for name in ("final", "source"))
    assert jaxcur.Experiment([final], "final", total_steps=2048).tasks[0].steps == 2048
    with pytest.raises(jaxcur.InputError, match=r"task 'final': .* or set total_steps"):
        jaxcur.Experiment([final], "final")
    with pytest.raises(jaxcur.InputError, match="task 'source': the key 'episodes' is missing"):
        jaxcur.Experiment([source, final], "final", total_steps=2048)
