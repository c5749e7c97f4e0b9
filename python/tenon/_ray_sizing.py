"""The limit of a model's session, and what the Ray worker that holds it takes besides."""

import contextlib
import dataclasses
import importlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tenon._errors import Error, InvalidArgument, MemoryLimitError, Unsupported
from tenon._memory import to_bytes
from tenon._options import SessionOptions
from tenon._session import InferenceSession

MIB = 2**20
DEFAULT_LIMIT = 1024 * MIB


def mebibytes(size: int) -> str:
    return f"{size / MIB:.1f} MiB"


def expect_to_fit(what: str, needed: int, limit: int) -> None:
    """Both figures include the weights."""
    if needed > limit:
        error = MemoryLimitError(
            f"{what} needs {mebibytes(needed)} with the weights, "
            f"but the memory limit is {mebibytes(limit)}"
        )
        error.needed_bytes, error.available_bytes = needed, limit
        raise error


@dataclasses.dataclass(frozen=True)
class SizedModel:
    """All that a worker needs to load a model."""

    path: str
    threads: int  # Never the node's own count, since scratch grows with it.
    limit: int = 0

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str],
        dims: Mapping[str, int] | None,
        memory_limit: int | str | None,
        threads: int,
        outputs: Sequence[str] | None = None,
    ) -> Self:
        """Reads no weights and needs no Ray, so that a mistake shows at once."""
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"a model on Ray is a path, not a {type(model).__name__}")
        if not isinstance(threads, int) or threads < 1:
            raise InvalidArgument(f"threads must be a whole number from 1 up, not {threads!r}")
        limit = None if memory_limit is None else to_bytes("memory_limit", memory_limit)
        if limit == 0:
            raise InvalidArgument("a memory limit of 0 is none, but Ray must be given a figure")
        unsized = cls(str(Path(model).absolute()), threads)
        planner = unsized.planner()
        shapes = {each.name: each.shape for each in planner._inputs()}
        fixed = all(s is not None and None not in [d.size for d in s] for s in shapes.values())

        if dims or fixed:
            plan = planner.plan(dims=dims, outputs=outputs)
            if limit is None and plan.complete:
                limit = plan.total_bytes
            elif limit is None and dims:
                step = plan.unplanned[0]
                raise Unsupported(
                    f"shapes do not settle this model's memory ({step.step}: {step.reason}); "
                    "give a memory limit"
                )
            limit = limit or DEFAULT_LIMIT
            expect_to_fit("the largest request", plan.minimum_bytes, limit)
        else:
            limit = limit or DEFAULT_LIMIT
            ones = {
                name: [1 if d.size is None else d.size for d in shape or ()]
                for name, shape in shapes.items()
            }
            # A model may not take sizes of 1. Then the worker finds out whether the weights fit.
            with contextlib.suppress(InvalidArgument):
                least = planner.plan(ones, outputs=outputs)
                expect_to_fit("the smallest request", least.minimum_bytes, limit)
        return dataclasses.replace(unsized, limit=limit)

    def _options(self) -> SessionOptions:
        options = SessionOptions()
        options.intra_op_num_threads = self.threads
        return options

    def planner(self) -> InferenceSession:
        """A session that leaves the weights in the file."""
        options = self._options()
        options.plan_only = True
        return InferenceSession(self.path, options)

    def session(self) -> InferenceSession:
        options = self._options()
        options.memory_limit = self.limit
        return InferenceSession(self.path, options)

    def idle_worker_bytes(self, module: str) -> int:
        """What a worker of the cluster holds with `module` and the graph, but not the weights."""
        import ray

        def measure() -> int:
            importlib.import_module(module)
            _planner = self.planner()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE")

        try:
            # It asks for no resources, so that a full cluster answers too, and its process ends.
            size = ray.get(ray.remote(num_cpus=0, max_calls=1)(measure).remote())
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            kind = type(cause) if isinstance(cause, Error) else Error
            raise kind(f"a worker of the cluster cannot load the model: {cause}") from error
        return math.ceil(size / MIB) * MIB
