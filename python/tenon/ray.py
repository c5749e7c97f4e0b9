"""Models on Ray, placed by the bytes that they are planned to take. Needs tenon-runtime[ray]."""

import os
from collections.abc import Mapping, Sequence

try:
    from ray import data as _data
    from ray import serve as _serve
except ImportError as error:
    raise ImportError(f'{error}. Run `pip install "tenon-runtime[ray]"`.') from error

from tenon import _ray_predictor, _ray_replica
from tenon._ray_sizing import SizedModel as _SizedModel

__all__ = ["deployment", "predict"]


def deployment(
    model: str | os.PathLike[str],
    *,
    dims: Mapping[str, int] | None = None,
    memory_limit: int | str | None = None,
    threads: int = 1,
    merge: bool = False,
) -> _serve.Deployment:
    """A Ray Serve deployment whose handle has `run(output_names, input_feed)`, as a session does.

    Each replica is held to `memory_limit`, or else to the plan at the largest `dims`, and declares
    that and the cost of its process as its `memory`. With `merge`, requests that wait are joined
    along their first axis, which is right only for a model that treats each row by itself.
    """
    return _ray_replica.deployment(_SizedModel.of(model, dims, memory_limit, threads), merge)


def predict(
    dataset: _data.Dataset,
    model: str | os.PathLike[str],
    *,
    dims: Mapping[str, int] | None = None,
    memory_limit: int | str | None = None,
    threads: int = 1,
    outputs: Sequence[str] | None = None,
    compute: _data.ActorPoolStrategy | None = None,
) -> _data.Dataset:
    """`dataset` with a column for each of `outputs`, or for every output of the model.

    Each input is fed from the column of its name, as many rows at a time as fit. The actors, whose
    number `compute` sets, are sized as the replicas of `deployment` are.
    """
    sized = _SizedModel.of(model, dims, memory_limit, threads, outputs)
    return _ray_predictor.predict(dataset, sized, outputs, compute)
