"""The `tenon-serve` command."""

import argparse
import contextlib
import importlib
import os
import re
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tenon._errors import Error, InvalidArgument
from tenon._memory import to_bytes
from tenon._ray_sizing import SizedModel


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _size(text: str) -> int:
    try:
        size = to_bytes("a size", text)
    except InvalidArgument as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if size == 0:
        raise argparse.ArgumentTypeError("a limit must be above 0")
    return size


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=N, not {text!r}")
    return name, _positive(size)


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text):
        raise argparse.ArgumentTypeError("a name has only letters, digits, '_', '.' and '-'")
    return text


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tenon-serve",
        description="Serves an ONNX model on Ray, by the Open Inference Protocol over HTTP. "
        "There is no authentication.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="at the same path on every node")
    add("--address", metavar="RAY", help="a Ray cluster to join (default: start a local one)")
    add("--replicas", metavar="N", type=_positive, default=1, help="default: 1")
    add(
        "--dim",
        metavar="NAME=N",
        type=_dimension,
        action="append",
        default=[],
        help="the largest size of a free dimension; repeatable",
    )
    add(
        "--memory-limit",
        metavar="SIZE",
        type=_size,
        help="of each replica's session (default: the plan at the largest sizes, else 1GiB)",
    )
    add(
        "--threads",
        metavar="N",
        type=_positive,
        help="of each replica (default: its share of this machine; with --address, 1)",
    )
    add("--merge", action="store_true", help="join waiting requests along their first axis")
    add("--queue", metavar="N", type=_positive, help="requests that may wait (default: 32)")
    add("--body-limit", metavar="SIZE", type=_size, default="32MiB", help="default: 32MiB")
    add("--name", type=_name, help="of the model in URLs (default: the file's, without its suffix)")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=_port, default=8000, help="default: 8000; 0 takes a free one")
    return parser.parse_args()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Error(f"cannot listen on {host}, port {port}: {error.strerror}") from None


@contextlib.contextmanager
def _ray_environment(local: bool) -> Iterator[None]:
    """Ray reads these settings as it is imported."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not local:
        yield
        return
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, it means loopback only.
    os.environ["RAY_AUTH_MODE"] = "token"  # Else any user of the machine could run code in it.
    os.environ["PYTHONUSERBASE"] = site.getuserbase()
    with tempfile.TemporaryDirectory(prefix="tenon-serve-") as home:
        # Ray leaves its token here. Without this file, it asks the clouds' metadata services which
        # one it is on, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = home
        yield


def _serve(args: argparse.Namespace) -> None:
    share = 1 if args.address else max(1, len(os.sched_getaffinity(0)) // args.replicas)
    model = SizedModel.of(args.model, dict(args.dim), args.memory_limit, args.threads or share)
    with _listen(args.host, args.port) as listener, _ray_environment(args.address is None):
        importlib.import_module("tenon.ray")  # It says what to install.
        from tenon import _serve_cluster, _serve_http

        name = args.name or re.sub(r"[^\w.-]", "_", args.model.stem)
        front = _serve_http.Front(name, model, args.body_limit)
        options = _serve_cluster.Options(args.address, args.replicas, args.merge, args.queue)
        _serve_cluster.run(front, model, options, listener)


def main() -> None:
    args = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(args)
    except KeyboardInterrupt:
        pass
    except (Error, ImportError) as error:
        sys.exit(f"tenon-serve: {error}")
