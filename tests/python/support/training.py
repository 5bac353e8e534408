"""Trains a small model, and holds the result against the format's own runtime."""

import numpy as np
import rabbet

from support.arrays import assert_same, random_array


def trainer_of(folder, content, **options):
    path = folder / "model"
    path.write_bytes(content)
    options = {"loss": "mse", "learning_rate": 0.02, "threads": 1, "seed": 0} | options
    return rabbet.Trainer(path, **options)


def first(outputs):
    return next(iter(outputs.values()))


def target_for(trainer, feeds):
    y = first(trainer.run(feeds))
    return random_array(y.shape, y.dtype, 99)


def weight_names(trainer):
    return [weight.name for weight in trainer.weights]


def trained_and_saved(trainer, feeds, folder, run, precision="f32"):
    """The saved file after a few steps. `run(content, feeds)` must give what the trainer does."""
    target = target_for(trainer, feeds)
    losses = [trainer.step(feeds, target) for _ in range(4)]
    assert losses[-1] < losses[0]
    trainer.save(path := folder / "saved")
    assert_same(trainer.run(feeds), run(path.read_bytes(), feeds), precision)
    return path.read_bytes()


def assert_slopes(trainer, feeds, run_with):
    """Compares each gradient of the squared error, along itself, with a central difference.

    `run_with(name, change)` gives the outputs of the model with `change` added to that weight.
    """
    step, target = 0.01, target_for(trainer, feeds)
    for name, gradient in trainer.gradients(feeds, target).items():
        slope = np.linalg.norm(gradient)
        assert slope > 0, name
        ahead, behind = (
            np.mean((first(run_with(name, h * gradient / slope)).astype(float) - target) ** 2)
            for h in (step, -step)
        )
        np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), 0.01, 2e-5, err_msg=name)
