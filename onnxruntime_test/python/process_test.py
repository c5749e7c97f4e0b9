"""Forks, signals and exits, each in an interpreter of its own."""

import subprocess

import pytest

import tenon._native

PRELUDE = """
        import os, signal, sys, threading, time
        import numpy as np, tenon
        from onnxruntime_test.python import graphs
        options = tenon.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 3
        options.execution_mode = tenon.ExecutionMode[sys.argv[1]]
"""
in_both_modes = pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])


def test_it_loads_after_the_systems_cxx_runtime(python):
    """As it must after a package such as onnxruntime."""
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True).splitlines()
    system = next(line.split()[-1] for line in listing if "libstdc++.so.6" in line)
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); import tenon; print(tenon.__name__)"
    assert python(system, code=code) == "tenon"


@in_both_modes
def test_a_forked_child_runs_and_exits(python, mode):
    code = """
        session, unused = (tenon.InferenceSession(graphs.SQUARE, options) for _ in range(2))
        feed = {"x": np.ones((256, 256), np.float32)}
        def check(session):
            assert (session.run(None, feed)[0] == 256).all()
        check(session)
        check(unused)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            check(session)
            check(tenon.InferenceSession(graphs.SQUARE, options))
            sys.exit()
        check(session)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(mode, code=PRELUDE + code) == "0"


@in_both_modes
def test_ctrl_c_stops_an_endless_loop(python, mode):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = tenon.InferenceSession(graphs.COUNT, options)
        binding = session.io_binding()
        feed = {"trips": 2**62, "start": 0}
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("end")
        signal.alarm(60)
        for run in [lambda: session.run(None, feed), lambda: session.run_with_iobinding(binding)]:
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                run()
            except KeyboardInterrupt:
                print(*session.run(["end"], {"trips": 3, "start": 1}))
    """
    assert python(mode, code=PRELUDE + code).split() == ["4.0", "4.0"]


def test_a_signal_handler_that_returns_lets_the_run_go_on(python):
    code = """
        session, stop, calls = tenon.InferenceSession(graphs.COUNT), tenon.RunOptions(), []
        def handle(*_):
            calls.append(session.run(["end"], {"trips": 1, "start": len(calls)})[0].item())
            stop.terminate = len(calls) == 2
            signal.setitimer(signal.ITIMER_REAL, 0 if stop.terminate else 0.01)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            session.run(None, {"trips": 2**62, "start": 0}, stop)
        except tenon.Cancelled:
            print(calls)
    """
    assert python("ORT_SEQUENTIAL", code=PRELUDE + code) == "[1.0, 2.0]"


def test_exits_while_daemon_threads_run(python):
    code = """
        session = tenon.InferenceSession(graphs.SQUARE, options)
        def serve(feed={"x": np.ones((256, 256), np.float32)}):
            while True:
                session.run(None, feed)
        for _ in range(4):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert python("ORT_SEQUENTIAL", code=PRELUDE + code) == "done"


def test_importing_loads_only_what_a_run_needs(python):
    code = """
        import atexit, sys, numpy
        before = set(sys.modules)
        import tenon
        print(*(name for name in set(sys.modules) - before if not name.startswith("tenon")))
    """
    assert python(code=code) == ""


def test_the_module_exports_one_symbol():
    command = ["nm", "-Dgj", "--defined-only", tenon._native.__file__]
    assert subprocess.check_output(command, text=True).split() == ["PyInit__native"]
