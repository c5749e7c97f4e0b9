"""The Ray Data step, and its actors."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenon._errors import InvalidArgument, MemoryLimitError, Unsupported, suggest
from tenon._ray_sizing import MIB, SizedModel

if TYPE_CHECKING:
    from ray.data import ActorPoolStrategy, Dataset

Columns = Mapping[str, np.ndarray]

# What Ray Data adds to an idle worker, besides blocks.
_WORKING_BYTES = 64 * MIB
# An actor gathers results until they fill a block, and then copies them into one.
_COPIES = 3


def _rows(columns: Columns, start: int, end: int) -> dict[str, np.ndarray]:
    return {name: column[start:end] for name, column in columns.items()}


def _runs_of_equal_shapes(feed: Columns) -> Iterator[tuple[int, int]]:
    """Ray gives a column of lists, or of arrays that differ in shape, as an array of objects."""
    ragged = [map(np.shape, column) for column in feed.values() if column.dtype == object]
    if not ragged:
        yield 0, len(next(iter(feed.values())))
    end = 0
    for _, run in itertools.groupby(zip(*ragged, strict=True)):
        start, end = end, end + sum(1 for _ in run)
        yield start, end


class Predictor:
    def __init__(self, model: SizedModel, outputs: Sequence[str]) -> None:
        self._session, self._limit, self._outputs = model.session(), model.limit, outputs
        self._inputs = [each.name for each in self._session.get_inputs()]

    def __call__(self, block: Columns) -> Iterator[Columns]:
        for name in self._inputs:
            if name not in block:
                raise InvalidArgument(f'no column feeds the input "{name}"; {suggest(name, block)}')
        if taken := block.keys() & self._outputs:
            raise InvalidArgument(f'the output "{taken.pop()}" would replace a column; rename that')
        feed = {name: block[name] for name in self._inputs}
        for start, end in _runs_of_equal_shapes(feed):
            size = self._rows_that_fit(_rows(feed, start, end))
            while start < end:
                stop = min(start + size, end)
                try:
                    results = self._run(_rows(feed, start, stop), stop - start)
                except MemoryLimitError:
                    # Steps whose shapes depend on data took more than the plan could tell.
                    if not (size := (stop - start) // 2):
                        raise
                    continue
                yield _rows(block, start, stop) | results
                start = stop

    def _rows_that_fit(self, feed: Columns) -> int:
        """At least 1: a row that is too large is refused when it runs."""
        low, high = 1, len(next(iter(feed.values())))
        while low < high:
            rows = (low + high + 1) // 2
            shapes = {name: (rows, *np.shape(column[0])) for name, column in feed.items()}
            try:
                plan = self._session.plan(shapes, outputs=self._outputs)
            except InvalidArgument:  # As for a model with a batch of 1. A run reports other faults.
                return 1
            low, high = (rows, high) if plan.total_bytes <= self._limit else (low, rows - 1)
        return low

    def _run(self, feed: Columns, rows: int) -> dict[str, Any]:
        feed = {name: np.stack(list(x)) if x.dtype == object else x for name, x in feed.items()}
        results = dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        for name, result in results.items():
            if not isinstance(result, np.ndarray) or result.shape[:1] != (rows,):
                raise InvalidArgument(
                    f'the output "{name}" is not a tensor with a row for each of the {rows} that '
                    "were fed; leave it out of `outputs`"
                )
        return results


def predict(
    dataset: "Dataset",
    model: SizedModel,
    outputs: Sequence[str] | None,
    compute: "ActorPoolStrategy | None",
) -> "Dataset":
    planner = model.planner()
    if not planner.get_inputs():
        raise Unsupported("the model has no input for the rows to feed")
    if isinstance(outputs, str):
        raise InvalidArgument(f"outputs must be a list of names, not {outputs!r}")
    known = [each.name for each in planner.get_outputs()]
    for name in outputs or ():
        if name not in known:
            raise InvalidArgument(f'the model has no output "{name}"; {suggest(name, known)}')
    if (block_bytes := dataset.context.target_max_block_size) is None:
        raise InvalidArgument("an actor's memory has no bound while target_max_block_size is None")
    overhead = model.idle_worker_bytes(__name__) + _WORKING_BYTES + _COPIES * block_bytes
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(model, list(outputs or known)),
        batch_size=None,  # A whole block is read where it lies, in the object store.
        batch_format="numpy",
        compute=compute,
        num_cpus=model.threads,
        memory=model.limit + overhead,
        udf_modifying_row_count=False,
    )
