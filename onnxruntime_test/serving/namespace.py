"""Runs a command where Ray can reach nothing else: python -m ...serving.namespace COMMAND...

Ray binds every interface and probes outside addresses, so the command gets a network with only a
loopback device. It also gets its own processes, which all end with it, and an empty home folder.
If the system refuses, the command runs as it is, and `obstacle` tells it not to start Ray.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_STATE = "TENON_NAMESPACE"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Else a head still reports that its statistics are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else a node looks for its route to the outside.
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _network() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def obstacle() -> str | None:
    """Why this process must not start Ray, if it must not."""
    state = os.environ.get(_STATE, "run this through make, which makes one")
    if state == _network():
        return None
    return f"Ray needs a network namespace of its own: {state}"


def _inside(command: list[str]) -> int:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # Ray's sockets lie under this folder, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, a head asks the clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        environment |= {**_SETTINGS, "HOME": home, "RAY_TMPDIR": home, _STATE: _network()}
        child = subprocess.Popen(command, env=environment)
        # As process 1, this one inherits the orphans, which stay in the table until it waits.
        while (ended := os.wait())[0] != child.pid:
            pass
        return os.waitstatus_to_exitcode(ended[1])


def main() -> None:
    command = sys.argv[1:]
    if command[0] == "--inside":
        sys.exit(_inside(command[1:]))
    try:
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        os.environ[_STATE] = getattr(error, "stderr", "").strip() or str(error)
    else:
        command = [*_UNSHARE, sys.executable, __file__, "--inside", *command]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
