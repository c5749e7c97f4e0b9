"""The life of tenon-serve's replicas: starting Ray, watching them, and taking them away."""

import contextlib
import logging
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import ray
import uvicorn
from ray import serve

from tenon import _ray_replica
from tenon._errors import Error
from tenon._ray_sizing import SizedModel, mebibytes
from tenon._serve_http import Front

_POLL_SECONDS = 0.5
_KNOCK_SECONDS = 10
_DRAIN_SECONDS = 30


class Options(NamedTuple):
    address: str | None
    replicas: int
    merge: bool
    queue: int | None


def _say(message: str) -> None:
    print(f"tenon-serve: {message}", file=sys.stderr, flush=True)


def _knock(address: str) -> None:
    """Ray would go on trying for minutes. It has other forms of address, which are left to it."""
    if found := re.fullmatch(r"\[?([^/]+?)]?:(\d+)", address):
        socket.create_connection((found[1], int(found[2])), _KNOCK_SECONDS).close()


def _connect(model: SizedModel, options: Options) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if options.address is None:
            cpus = options.replicas * model.threads
            ray.init("local", num_cpus=cpus, include_dashboard=False, **quiet)
        else:
            _knock(options.address)
            ray.init(options.address, **quiet)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise Error(f"cannot reach Ray at {options.address or 'this machine'}: {error}") from None
    # Ray's own handler would report a clean stop as a failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)


def _check_room(memory: int, threads: int, options: Options) -> None:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = int(sum(min(n.get("memory", 0) // memory, n.get("CPU", 0) // threads) for n in nodes))
    if room < options.replicas:
        message = f"Ray's nodes have the memory and CPUs for {room} of {options.replicas} replicas"
        if options.address is None:
            raise Error(f"{message}; lower --replicas or --memory-limit")
        _say(f"{message}; the others wait for more nodes")


def _running_replicas(name: str) -> int:
    application = serve.status().applications.get(name)
    if application is None:
        raise Error(f"the Serve application {name} has been deleted")
    deployments = application.deployments.values()
    if application.status == "DEPLOY_FAILED":
        causes = [each.message.strip() for each in deployments] or [application.message]
        raise Error(f"the replicas cannot start: {causes[0].splitlines()[-1]}")
    return sum(each.replica_states.get("RUNNING", 0) for each in deployments)


def _serve_until_stopped(
    server: uvicorn.Server, listener: socket.socket, watch: Callable[[], None]
) -> None:
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    host, port = listener.getsockname()[:2]
    _say(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    try:
        while thread.is_alive():
            watch()
            time.sleep(_POLL_SECONDS)
        raise Error("the HTTP server has stopped")
    finally:
        server.should_exit = True
        thread.join()


def run(front: Front, model: SizedModel, options: Options, listener: socket.socket) -> None:
    """Serves until it is interrupted, and then finishes the requests that it has begun."""
    host, port = listener.getsockname()[:2]
    # Holding the port shows that an application of this name was left by a server that is gone.
    name = f"tenon-{socket.gethostname()}-{host}-{port}"
    queue = options.queue or _ray_replica.QUEUE
    running = 0

    def watch() -> None:
        nonlocal running
        before, running = running, _running_replicas(name)
        if running != before:
            _say(f"{running} of {options.replicas} replicas are running")

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(ray.shutdown)
        _connect(model, options)
        deployment = _ray_replica.deployment(model, options.merge).options(
            num_replicas=options.replicas,
            max_queued_requests=queue,
            max_constructor_retry_count=3,
            logging_config={"enable_access_log": False},
        )
        memory = deployment.ray_actor_options["memory"]
        _say(f"each replica declares {mebibytes(memory)}, for a limit of {mebibytes(model.limit)}")
        _check_room(memory, model.threads, options)

        serve.start(proxy_location="Disabled")
        if options.address is not None:
            cleanup.callback(serve.delete, name)
        target = serve.RunTarget(deployment.bind(), name, route_prefix=None)
        (handle,) = serve.run_many([target], wait_for_applications_running=False)
        places = queue + options.replicas * deployment.max_ongoing_requests
        config = uvicorn.Config(
            front.application(handle, lambda: running > 0, places),
            log_level="warning",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        _serve_until_stopped(uvicorn.Server(config), listener, watch)
