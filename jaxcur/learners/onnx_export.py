"""A saved network as an ONNX model that takes the most likely action."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.envs.minigrid import encoding
from jaxcur.envs.observations import original_action
from jaxcur.errors import InputError, import_extra
from jaxcur.files import write_bytes
from jaxcur.learners.actors import action_scale_in, features_in, history_in, numbered
from jaxcur.learners.inputs import KINDS, OneHot, PastSteps, Scaled
from jaxcur.storage.policy import read_policy

# These versions are old enough for the runtimes on most robots.
_OPSET = 17
_IR_VERSION = 8


class _Graph:
    """An ONNX graph under construction. Calling it adds a node, and returns the node's name.

    An argument of a node is another node's name, or a constant.
    """

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._nodes = list[Any]()
        self._constants = list[Any]()
        self._ports: tuple[list[Any], list[Any]] = [], []

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        names = [
            argument if isinstance(argument, str) else self.constant(argument)
            for argument in arguments
        ]
        name = attributes.pop("name", f"node{len(self._nodes)}")
        self._nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        array = np.asarray(value)
        name = f"constant{len(self._constants)}"
        array = array.astype(dtype or {"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64))
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def cast(self, node: str, dtype: Any) -> str:
        return self("Cast", node, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, node: str, first: int, stop: int) -> str:
        return self("Slice", node, [first], [stop], [1])

    def dense(self, node: str, weights: np.ndarray, biases: np.ndarray) -> str:
        return self("Gemm", node, weights, biases)

    def port(self, name: str, shape: Any, dtype: Any = np.float32, node: str = "") -> str:
        """Declares an input or, with its `node`, an output. Each has a batch as its first axis."""
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        port = self._onnx.helper.make_tensor_value_info(name, kind, ["batch", *map(int, shape)])
        self._ports[bool(node)].insert(0 if name == "action" else len(self._nodes), port)
        return self("Identity", self.cast(node, dtype), name=name) if node else name

    def to_bytes(self) -> bytes:
        helper = self._onnx.helper
        graph = helper.make_graph(self._nodes, "policy", *self._ports, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        self._onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()


def export_onnx(policy: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    """Writes the network of the policy file `policy` to the ONNX file `out`.

    Raises:
      InputError: If the policy does not consist of dense layers, or the package onnx is missing.
    """
    header, arrays, _ = read_policy(policy)
    if header["kind"] != "network" or not header["activation"]:
        raise InputError(
            f"{policy}: only dense layers can be exported as ONNX, and this file holds Sarsa(λ)'s "
            "tiles, a network of your own, or an agent in Stable-Baselines3's own format"
        )
    graph = _Graph()
    features = features_in(arrays)
    layers = numbered(arrays, "weights")
    variables = _variables(graph, header)
    seen = (
        _one_hot(graph, variables, features)
        if isinstance(features, OneHot)
        else _scaled(graph, variables, features)
    )
    x = _standardized(graph, seen, header, arrays)
    history = history_in(header, arrays)
    if history.steps:
        past = graph.port("memory", [history.size])
        x = graph("Concat", x, _history_inputs(graph, past, history, header, arrays), axis=1)
    for weights, biases in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        x = graph(header["activation"].capitalize(), graph.dense(x, weights, biases))
    if cell := numbered(arrays, "gru_weights"):
        x = graph("Concat", x, _remembered(graph, x, *cell), axis=1)
    outputs = graph.dense(x, *layers[-2:])
    size = len(layers[-1])
    if header.get("masked"):
        columns = header.get("mask_columns")
        mask = (
            graph.columns(variables, *columns)
            if columns
            else graph.port("action_masks", [size], bool)
        )
        outputs = graph("Where", graph.cast(mask, bool), outputs, -1e9)
    if "low" in arrays:
        outputs = _mean_action(graph, outputs, header, arrays)
    action = _best_action(graph, outputs, header, arrays)
    _add_action(graph, action, header, arrays)
    if history.steps:
        following = _next_history(graph, past, seen, action, history)
        graph.port("next_memory", [history.size], node=following)
    graph.port("outputs", [size], node=outputs)
    write_bytes(out, graph.to_bytes())


def _variables(graph: _Graph, header: Mapping[str, Any]) -> str:
    """Adds the input `observation`, and turns it into variables as `flat_observation` does."""
    if header.get("image"):
        view = round(header["size"] ** 0.5)
        image = graph.cast(graph.port("observation", [view, view, 3], np.uint8), np.float32)
        codes = graph("MatMul", image, encoding.cell(*np.eye(3))[:, None])
        return graph("Flatten", codes)
    if columns := header.get("grid_columns"):
        cells = graph("Unsqueeze", graph.port("observation", [], np.int64), [1])
        parts = graph("Div", cells, columns), graph("Mod", cells, columns)
        return graph.cast(graph("Concat", *parts, axis=1), np.float32)
    offsets = np.asarray(header.get("offsets", 0), float)
    return graph("Sub", graph.port("observation", [header["size"]]), offsets)


def _scaled(graph: _Graph, variables: str, features: Scaled) -> str:
    """Adds the nodes for `Scaled.dense`."""
    values = graph("Gather", variables, features.column, axis=1)
    scaled = graph("Mul", graph("Sub", values, features.centre), features.scale)
    is_flag = ~np.isnan(features.least)
    above = graph("GreaterOrEqual", values, np.where(is_flag, features.least, 0))
    within = graph(
        "And", above, graph("LessOrEqual", values, np.where(is_flag, features.greatest, 0))
    )
    dense = graph("Where", is_flag, graph.cast(within, np.float32), scaled)
    return graph("Where", graph("IsNaN", values), 0.0, dense)


def _one_hot(graph: _Graph, variables: str, features: OneHot) -> str:
    """Looks each cell up in a table of what every appearance would be encoded as."""
    codes = graph.cast(variables, np.int64)
    appearances = np.arange(encoding.APPEARANCES)
    offsets = OneHot(np.zeros((len(features.firsts), 1), np.int32)).active(appearances, np)
    rows = zip(offsets.reshape(-1, len(appearances)), (KINDS, encoding.COLOURS), strict=False)
    tables = [(row[:, None] == np.arange(count)).astype(float) for row, count in rows]
    return graph("Concat", *(graph("Flatten", graph("Gather", t, codes)) for t in tables), axis=1)


def _standardized(
    graph: _Graph, features: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> str:
    if not (clip := header.get("clip_obs")):
        return features
    x = graph("Div", graph("Sub", features, arrays["obs_mean"]), arrays["obs_std"])
    return graph("Clip", x, -float(clip), float(clip))


def _history_inputs(
    graph: _Graph,
    past: str,
    history: PastSteps,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> str:
    """Adds the nodes for `PastSteps.inputs`."""
    steps = graph("Reshape", past, [-1, history.step_size])
    edges = itertools.pairwise([0, history.actions, history.step_size - 1, history.step_size])
    actions, features, is_filled = (graph.columns(steps, *span) for span in edges)
    if "low" in arrays:
        centre, unit = action_scale_in(header, arrays)
        actions = graph("Div", graph("Sub", actions, centre), unit)
    features = _standardized(graph, features, header, arrays)
    scaled = graph("Concat", actions, features, is_filled, axis=1)
    return graph("Reshape", graph("Mul", scaled, is_filled), [-1, history.size])


def _next_history(graph: _Graph, past: str, features: str, action: str, history: PastSteps) -> str:
    """Adds the nodes for `PastSteps.with_step` and `PastSteps.with_actions`."""
    if history.choices:
        parts = graph("Reshape", action, [-1, len(history.choices)])
        flags = (
            graph("Equal", graph.columns(parts, index, index + 1), np.arange(size))
            for index, size in enumerate(history.choices)
        )
        action = graph.cast(graph("Concat", *flags, axis=1), np.float32)
    with_flag = graph("Pad", features, [0, 0, 0, 1], 1.0)
    return graph.columns(graph("Concat", action, with_flag, past, axis=1), 0, history.size)


def _remembered(graph: _Graph, x: str, weights: Any, biases: Any, recurrent: np.ndarray) -> str:
    """Adds the nodes for `gru_step`, with the input `memory` and the output `next_memory`."""
    units = len(recurrent)
    memory = graph.port("memory", [units])
    both = graph.dense(x, weights, biases), graph("MatMul", memory, recurrent)
    reset, update, new = (
        [graph.columns(sums, i * units, (i + 1) * units) for sums in both] for i in range(3)
    )
    kept = graph("Mul", graph("Sigmoid", graph("Add", *reset)), new[1])
    candidate = graph("Tanh", graph("Add", new[0], kept))
    change = graph("Mul", graph("Sigmoid", graph("Add", *update)), graph("Sub", memory, candidate))
    return graph.port("next_memory", [units], node=graph("Add", candidate, change))


def _mean_action(
    graph: _Graph, outputs: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> str:
    """Turns outputs into continuous actions, as `NetworkActor.act` does without noise."""
    if header["choice"] == "squash":
        outputs = graph("Tanh", outputs)
    centre, unit = action_scale_in(header, arrays)
    return graph("Add", graph("Mul", outputs, unit), centre)


def _best_action(
    graph: _Graph, outputs: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> str:
    """Returns the domain's action, within any bounds."""
    if "low" in arrays:
        return graph("Min", graph("Max", outputs, arrays["low"]), arrays["high"])
    if choices := header.get("choices"):
        edges = itertools.pairwise(np.cumsum([0, *choices]))
        parts = (graph("ArgMax", graph.columns(outputs, *span), axis=1) for span in edges)
        return graph("Concat", *parts, axis=1)
    return graph("ArgMax", outputs, axis=1, keepdims=0)


def _add_action(
    graph: _Graph, action: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Adds the output `action`, in the type and the shape that `original_action` gives."""
    example = np.asarray(original_action(_some_action(header, arrays), header))
    if "low" in arrays:
        if example.dtype.kind != "f":
            action = graph("Round", action)
    elif (grid := header.get("action_grid")) and not header.get("choices"):
        action = graph("Gather", np.indices(grid).reshape(len(grid), -1).T, action)
    if np.any(first := np.ravel(header.get("first_action", 0))):
        action = graph("Add", graph.cast(action, first.dtype), graph.constant(first, first.dtype))
    action = graph("Reshape", action, [-1, *example.shape])
    graph.port("action", example.shape, example.dtype, action)


def _some_action(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> np.ndarray | int:
    """Returns an action of the policy's domain."""
    parts = len(arrays["low"] if "low" in arrays else header.get("choices", ()))
    return np.zeros(parts, np.float32) if parts else 0
