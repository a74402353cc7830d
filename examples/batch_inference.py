"""Runs an ONNX model over a dataset on a Ray cluster. The workers get the model by pickle, and need no files."""

import argparse
from typing import Any

import ray

import fusile

Batch = dict[str, Any]


class Predictor:
    """Ray makes one in each worker. It compiles there, for that machine's processor."""

    def __init__(self, model: fusile.Model) -> None:
        self._model = model

    def __call__(self, batch: Batch) -> Batch:
        return batch | self._model.run({info.name: batch[info.name] for info in self._model.inputs})


def predict(dataset: Any, model: fusile.Model, workers: int, batch_size: int = 256) -> Any:
    """The dataset has a column for each input of the model, and gains one for each output."""
    pool = ray.data.ActorPoolStrategy(size=workers)
    return dataset.map_batches(Predictor, fn_constructor_args=[model], batch_size=batch_size, compute=pool, num_cpus=1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.batch_inference", description=__doc__)
    parser.add_argument("model", help="an ONNX file whose inputs and outputs have the batch as their first axis")
    parser.add_argument("source", help="Parquet files")
    parser.add_argument("destination", help="a folder for Parquet files")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    # A worker has one core, so its model takes one thread.
    model = fusile.load(arguments.model, threads=1)
    predict(ray.data.read_parquet(arguments.source), model, arguments.workers).write_parquet(arguments.destination)


if __name__ == "__main__":
    main()
