"""A domain of the user's own that draws itself, or does not."""

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxcur
from jaxcur.search.report.task_drawings import map_figure


class Hall:
    actions = ("back", "ahead")
    variables = (jaxcur.Variable("x", 0, 1),)

    def __init__(self, length=3, helper=None):
        self.length, self.helper = length, helper or object()

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        position = jnp.clip(state + 2 * action - 1, 0, self.length)
        return position, jnp.float32(-1), position == self.length

    def observe(self, state):
        return jnp.array([state / self.length])


class DrawnHall(Hall):
    def picture_of(self, state):
        image = np.zeros((1, self.length + 1, 3))
        image[0, int(state), 0] = 1
        return image


def panel_of(domain):
    return map_figure([("title", jaxcur.Task("hall", domain, 1))], columns=1).axes[0]


def test_a_figure_shows_the_first_state_enlarged():
    jaxcur.check_domain(DrawnHall(), steps=5)
    image = panel_of(DrawnHall()).images[0].get_array()
    assert image.shape == (80, 320, 3)
    assert image[0, ::80].tolist() == [[255, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_a_domain_that_cannot_draw_is_described_and_common_names_mean_nothing():
    class Cards(Hall):
        grid, picture = 8, "cards.png"

        def draw(self, *_):
            raise AssertionError("this draws a card")

        render = draw

    jaxcur.check_domain(Cards(), steps=2)
    assert panel_of(Cards(7)).texts[0].get_text().splitlines() == [
        "Cards",
        "length=7",
        "Actions: back, ahead",
        "Observes: x",
        "Up to 50 steps an episode",
    ]


@pytest.mark.parametrize(
    ("domain", "text"),
    [(object(), "object"), (panel_of, "panel_of"), ({"n": 2, "f": panel_of}, "dict\nn=2")],
)
def test_any_object_is_described_without_its_address(domain, text):
    assert panel_of(domain).texts[0].get_text() == text


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("hall.png", "should be a method"),
        (lambda self: None, "raised TypeError"),
        (lambda self, state: None, r"not object of shape \(\)"),
        (lambda self, state: np.zeros((4, 4)), r"not float64 of shape \(4, 4\)"),
        (lambda self, state: np.full((4, 4, 3), 255.0), "not float64 from 255 to 255"),
        (lambda self, state: np.zeros((1, 1 + int(state), 3)), "of one size"),
    ],
)
def test_a_bad_picture_is_explained(member, message):
    with pytest.raises(jaxcur.InputError, match=f"domain: picture_of.*{message}"):
        jaxcur.check_domain(type("Broken", (Hall,), {"picture_of": member})(), steps=20)


def test_a_bad_picture_does_not_stop_a_report():
    broken = type("Broken", (Hall,), {"picture_of": lambda self, state: 1 / 0})()
    with pytest.warns(jaxcur.ResultWarning, match="'hall' is not drawn.*ZeroDivisionError"):
        assert panel_of(broken).texts[0].get_text().startswith("Broken")


def test_a_video_follows_the_agent(tmp_path):
    drawn, plain = (
        jaxcur.Experiment([jaxcur.Task("hall", kind(), 50)], "hall", trials=1)
        for kind in (DrawnHall, Hall)
    )
    policy, video = tmp_path / "policy.npz", tmp_path / "hall.gif"
    jaxcur.Evaluator(drawn, workers=1).save_policy([], policy)
    jaxcur.play(policy, drawn, episodes=1, video=video)
    with Image.open(video) as frames:
        frames.seek(frames.n_frames - 1)
        assert frames.n_frames == 4
        assert frames.convert("RGB").getpixel((319, 0)) == (255, 0, 0)
    with pytest.raises(jaxcur.InputError, match=r"a method picture_of\(state\)"):
        jaxcur.play(policy, plain, episodes=1, video=video)
