"""Makes a failing graph small. Values keep their data, so the expected answers still hold."""

from dataclasses import replace


def pruned(model, outputs, without=None):
    """What the outputs need. The results of the node `without` become inputs."""
    needed, nodes = set(outputs), []
    for node in reversed(model.nodes):
        if node is not without and needed.intersection(node.results):
            nodes.insert(0, node)
            needed.update(node.given)
    return replace(model, nodes=nodes, outputs=outputs)


def smaller(model):
    for length in range(1, len(model.runs)):
        yield replace(model, runs=model.runs[:length])
    for place in range(len(model.runs)):
        yield replace(model, runs=model.runs[:place] + model.runs[place + 1 :])
    for y in [y for node in model.nodes for y in node.results]:
        yield pruned(model, [y])
    for place in range(len(model.outputs)):
        yield pruned(model, model.outputs[:place] + model.outputs[place + 1 :])
    for node in reversed(model.nodes):
        yield pruned(model, model.outputs, node)


def size(model):
    return len(model.nodes), len(model.outputs), len(model.runs)


def is_whole(model):
    edges = model.inputs + model.outputs
    return model.outputs and model.runs and not any(x.sequence for x in edges)


def shrink(model, text, fault):
    """The least model found for which `fault` gives a text, and that text."""
    for candidate in smaller(model):
        if is_whole(candidate) and size(candidate) < size(model) and (found := fault(candidate)):
            return shrink(candidate, found, fault)
    return model, text
