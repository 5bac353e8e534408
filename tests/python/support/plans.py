"""What a model's plan must show."""

import rabbet

# Kernels hold a float for each scale, and fill their last tile.
PACKING_SLACK = 1.3


def step_kinds(plan):
    return [step["kind"] for step in plan["steps"]]


def assert_stays_packed(content, feeds, slack=PACKING_SLACK):
    """On the CPU the weights take about as much as the file, and every step has a kernel."""
    plan = rabbet.load(content).plan(feeds)
    assert not [step for step in plan["steps"] if step["plain"]]
    assert plan["weight_bytes"] <= slack * len(content)
    return plan
