"""Which code a task is compiled to: one kernel, its fallback, or an accelerator's batches."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.errors import ResultWarning
from jaxcur.learners.sarsa.worlds import why_not_one_kernel
from jaxcur.xla import kernel
from jaxcur.xla.device import known_options, single_thread_device
from tests.helpers import assert_identical, small


class Filling:
    actions = ("stay", "go")
    variables = (jaxcur.Variable("x", 0, 1),)

    def __init__(self, change):
        self._change = change

    def reset(self, key):
        return jnp.zeros(3, "float32")

    def step(self, key, state, action):
        state = self._change(state, action)
        return state, -1.0, state.sum() >= 1.5

    def observe(self, state):
        return state.sum(keepdims=True) / 1.5


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x, action: x.at[action].set(x[action] + action / 2), None),
        (lambda x, action: x.at[jnp.stack([action, action + 1])].add(action / 4), None),
        (lambda x, action: jnp.sort(x.at[0].add(action / 2)), "it uses sort"),
    ],
    ids=["one place", "several places", "sort"],
)
def test_a_scatter_keeps_the_kernel_and_a_sort_still_trains(change, reason, entries, capfd):
    task = jaxcur.Task("filling", Filling(change), 30)
    (result,) = jaxcur.Evaluator(jaxcur.Experiment([task], "filling")).evaluate([()])
    assert result.returns.max() == -3 and (" while(" in entries[0]) == bool(reason)
    assert why_not_one_kernel(task) == reason and not capfd.readouterr().err


def test_a_jax_that_ignores_the_attribute_falls_back_and_says_so_once(monkeypatch, request):
    assert kernel.attribute_works()
    monkeypatch.setattr(kernel, "set_xla_metadata", lambda value, **attributes: value)
    kernel.attribute_works.cache_clear()
    request.addfinalizer(kernel.attribute_works.cache_clear)
    with pytest.warns(ResultWarning, match="many times slower") as caught:
        assert [kernel.OneKernel(jnp.square)(np.float32(n)) for n in (3, 5)] == [9, 25]
    assert len(caught) == 1


def test_kernels_on_a_cpu_with_one_thread_give_the_same_results(monkeypatch):
    experiment, results, devices = small(), [], set()
    chosen = kernel.OneKernel.chosen

    def spy(*arguments):
        devices.add(jax.config.jax_default_device)
        return chosen(*arguments)

    monkeypatch.setattr(kernel.OneKernel, "chosen", spy)
    for joins in (False, True):
        devices.clear()
        monkeypatch.setattr(kernel, "JOINS_KERNELS", joins)
        results.append(jaxcur.Evaluator(experiment).evaluate([[experiment.tasks[0].name]]))
        assert any(device is single_thread_device() for device in devices) == joins
    assert_identical(*results)
    assert "PJRT_NPROC" not in os.environ


def test_an_option_that_jax_lacks_is_left_out():
    known = {"xla_backend_optimization_level": 0}
    assert known_options(known | {"xla_withdrawn": True}) == known
