import re
import subprocess

ALLOCATE_NOTHING = {"mi_option_set_default", "mi_free", "mi_collect"}


def mimalloc_symbols(program, which):
    listing = subprocess.check_output(["nm", "--dynamic", which, program], text=True)
    return set(re.findall(r" (mi_\w+)", listing))


def test_counter_covers_each_mimalloc_function_in_use(programs):
    used = mimalloc_symbols(programs / "perf_test", "--undefined-only")
    counted = mimalloc_symbols(programs / "trained_models_test", "--defined-only")
    assert counted
    assert used - ALLOCATE_NOTHING == counted
