"""Near misses for any pattern: one step of its arithmetic is not what a rewrite looks for."""

from dataclasses import replace

from .conditioning import key_of

COUSINS = {"add": "Sub", "sub": "Add", "mul": "Add", "div": "Mul"}


class Slips:
    def __init__(self, g, probability):
        self.g, self.probability, self.countdown = g, probability, 0

    def arm(self):
        """At the start of a recipe."""
        self.countdown = self.g.between(1, 5) if self.g.chance(self.probability) else 0

    def apply(self, node):
        if key_of(node) not in COUSINS or not all(x.floating for x in node.operands):
            return node
        self.countdown -= 1
        if self.countdown:
            return node
        g, operands = self.g, list(node.operands)
        place, form = g.between(0, 1), g.between(0, 5)
        if form == 0:
            op = COUSINS[key_of(node)]
            return replace(node, op=op.upper() if node.op.isupper() else op)
        if form == 1 and key_of(node) in ("sub", "div"):
            operands.reverse()
        elif form == 2:  # It broadcasts in another way, and may enlarge the result.
            place = int(operands[1].rank <= operands[0].rank)
            shape = [g.between(1, 3) if n == 1 else n for n in [1, *operands[1 - place].shape]]
            shape = [n if g.chance(0.5) else 1 for n in shape[-5:]]
            operands[place] = g.source(shape, operands[place])
        else:
            place = next((i for i, x in enumerate(operands) if x.constant), place)
            operands[place] = self.other(operands[place])
        return replace(node, operands=operands)

    def other(self, x):
        g = self.g
        if x.constant:
            return g.constant(x.data[0] * g.one_of(1.02, 1.02, 2, -1), x.dtype)
        return g.emit(g.one_of("Abs", "Tanh"), x) if g.chance(0.7) else g.input(x.shape, x.dtype)
