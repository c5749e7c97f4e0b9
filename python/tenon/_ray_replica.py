"""The Ray Serve deployment, and its replicas."""

import asyncio
import contextlib
import importlib
import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray import serve

from tenon import _ray_runner
from tenon._ray_sizing import MIB, SizedModel

# What Serve adds to an idle worker once it serves: threads, event loops, metrics and buffers.
_SERVING_BYTES = 48 * MIB
QUEUE = 32


def _keep_to_loopback() -> None:
    """Serve opens a gRPC port on every interface for each replica, even on a loopback node.

    It has no setting for that, so this wraps the call that it makes after the constructor.
    """
    host = ray.util.get_node_ip_address()
    with contextlib.suppress(ImportError, AttributeError, ValueError):  # Another Ray, or a name.
        if ipaddress.ip_address(host).is_loopback:
            module: Any = importlib.import_module("ray.serve._private.replica")
            add_port = module.add_port_to_grpc_server
            address = f"[{host}]:0" if ":" in host else f"{host}:0"
            module.add_port_to_grpc_server = lambda server, _: add_port(server, address)


def deployment(model: SizedModel, merge: bool) -> serve.Deployment:
    class Tenon:
        def __init__(self) -> None:
            _keep_to_loopback()
            self._runner = _ray_runner.Runner(model.session(), model.limit, merge)

        async def run(
            self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
        ) -> list[Any]:
            return await asyncio.wrap_future(self._runner.submit(output_names, input_feed))

    overhead = model.idle_worker_bytes(__name__) + _SERVING_BYTES + _ray_runner.SPARE_BYTES
    return serve.deployment(
        ray_actor_options={"num_cpus": model.threads, "memory": model.limit + overhead},
        # One runs while the next arrives. Others wait with the caller, for whichever is free first.
        max_ongoing_requests=16 if merge else 2,
        max_queued_requests=QUEUE,
    )(Tenon)
