"""Adds an `embedding` column to a Parquet table with a `text` column, on a Ray cluster.

python examples/embed_table.py TEXTS.parquet OUT_FOLDER [--actors N] [--cpus N]
"""

import argparse
from pathlib import Path

import ray
from embed import Arrays, download, load_tokenizer, pool, tokenize
from rabbet.ray import Predictor


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = load_tokenizer()
        self.predictor = Predictor(download("onnx/model.onnx"))

    def __call__(self, batch: Arrays) -> Arrays:
        inputs = tokenize(self.tokenizer, [text or "" for text in batch["text"]])
        return batch | {"embedding": pool(inputs, self.predictor(inputs))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    arguments = parser.parse_args()

    # The actors import embed.py from this folder.
    ray.init(include_dashboard=False, runtime_env={"working_dir": str(Path(__file__).parent)})
    ray.data.read_parquet(str(arguments.table.resolve())).map_batches(
        Embedder,
        batch_size=32,
        num_cpus=arguments.cpus,
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
    ).write_parquet(str(arguments.out.resolve()))


if __name__ == "__main__":
    main()
