"""On seeded random graphs of both formats, no pass, plan or kernel changes a gradient."""

import numpy as np
import pytest
import rabbet
from support.arrays import TOLERANCE, random_array
from support.random_graphs.generate import generate
from support.trainer_cases import saved

SEEDS = 40
NOTHING_TO_TRAIN = "matches no float weight", "depends on no weight", "has no gradient"


def agrees(seed, folder):
    """False if the graph has nothing to train."""
    model = generate(seed)
    feeds, y, path = model.feeds()[0], model.outputs[0].data[0], saved(folder, model.content)
    if y.dtype != np.float32 or not y.size or not np.isfinite(y).all():
        return False
    batch = feeds, random_array(y.shape)
    try:
        expected = rabbet.Trainer(path, loss="mse", backend="reference").gradients(*batch)
    except rabbet.Error as error:
        assert any(cause in str(error) for cause in NOTHING_TO_TRAIN), (seed, error)
        return False
    largest = max(np.abs(g[np.isfinite(g)]).max(initial=0) for g in expected.values())
    for limit in None, "min":
        trainer = rabbet.Trainer(path, loss="mse", memory_limit=limit, threads=1)
        for name, found in trainer.gradients(*batch).items():
            np.testing.assert_allclose(
                found, expected[name], 0, TOLERANCE["f32"] * largest, err_msg=f"{seed} {name}"
            )
        assert trainer.step(*batch) == pytest.approx(np.mean((np.float64(y) - batch[1]) ** 2), 1e-3)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10 * SEEDS, SEEDS))
def test_random_graphs(first, tmp_path):
    assert sum(agrees(seed, tmp_path) for seed in range(first, first + SEEDS)) >= SEEDS / 5
