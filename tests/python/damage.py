"""Damages a model in seeded ways, as a faulty conversion or kernel would."""

import numpy as np
import onnx
from onnx import numpy_helper

LAYERS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "MatMulInteger"}
KINDS = ["negated", "zeroed", "channels exchanged"]


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from graphs(attribute.g)


def layers(model):
    """Each layer's operator and weights, in branches too."""
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    held = {tensor.name: tensor for graph in graphs(model.graph) for tensor in graph.initializer}
    held |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    found = [(node.op_type, held.get(node.input[1])) for node in nodes if node.op_type in LAYERS]
    return [(op, weights) for op, weights in found if weights and len(weights.dims) > 1]


def damaged(path, kind, random):
    """The model with one layer damaged, and that layer's name."""
    model = onnx.load(path)
    found = layers(model)
    op, weights = found[random.integers(len(found))]
    values = numpy_helper.to_array(weights).copy()
    if kind == "channels exchanged":
        usual = {"Conv": 0, "Gemm": 0, "MatMul": -1, "MatMulInteger": -1}.get(op, 1)
        channels = values.swapaxes(0, usual if values.shape[usual] > 1 else np.argmax(values.shape))
        pair = random.choice(len(channels), 2, replace=False)
        channels[pair] = channels[pair[::-1]]
    else:
        values = -values if kind == "negated" else np.zeros_like(values)
    weights.CopyFrom(numpy_helper.from_array(values, weights.name))
    return model, f"{op} {weights.name}"


def items_exchanged(sets, random):
    """Input sets with two items in each other's place, which exchanges their outputs."""
    sets = [{name: array.copy() for name, array in arrays.items()} for arrays in sets]
    chosen = sets[random.integers(len(sets))]
    batch = len(next(iter(chosen.values())))
    if batch == 1:
        first, second = random.choice(len(sets), 2, replace=False)
        sets[first], sets[second] = sets[second], sets[first]
        return sets
    pair = random.choice(batch, 2, replace=False)
    for array in chosen.values():
        if batch in array.shape:
            rows = array.swapaxes(0, array.shape.index(batch))
            rows[pair] = rows[pair[::-1]]
    return sets
