"""Feed spoiled input to the readers and encoders, under AddressSanitizer and UBSan.

A case is a target and a seed. One that fails leaves its input in build/fuzz/TARGET-SEED.
"""

import argparse
import faulthandler
import os
import random
import resource
import secrets
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter

from support.cli import environment, run
from support.sanitizers import OPTIONS, sanitized_package
from toolchain import CXX, ROOT

CASES = ROOT / "build" / "fuzz"
_MOST_MEGABYTES = 2048
_MOST_CPU_SECONDS = 30


class TooSlow(BaseException):
    """Not an `Exception`, so that no handler in the product can hide it."""


def _start_again_sanitized():
    libraries = [
        run(*CXX, f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")  # the first looks for the second's `throw`
    ]
    limits = f"allocator_may_return_null=1:max_allocation_size_mb={_MOST_MEGABYTES}"
    variables = environment(
        **OPTIONS | {"ASAN_OPTIONS": f"{OPTIONS['ASAN_OPTIONS']}:{limits}"},
        PYTHONPATH=sanitized_package("address", "libwavespan_encode.so"),
        LD_PRELOAD=":".join(libraries),
        # The sanitizer knows the bounds only of what comes from malloc.
        PYTHONMALLOC="malloc",
        ARROW_DEFAULT_MEMORY_POOL="system",
    )
    os.execve(sys.executable, [sys.executable, *sys.argv], variables)


def _too_slow(*_):
    raise TooSlow


def fault_in(target, seed):
    """Run one case. Returns what it raised, if anything."""
    folder = CASES / f"{target.__name__}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
    faulthandler.dump_traceback_later(20 * _MOST_CPU_SECONDS, exit=True)  # a loop in native code
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            target(random.Random(seed), folder)
    except (Exception, TooSlow) as fault:
        return fault
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    shutil.rmtree(folder)
    return None


def fuzz(targets, seconds, first_seed):
    """Give each target an equal share of the time. Returns the number of distinct faults."""
    spent, cases, faults = dict.fromkeys(targets, 0.0), Counter(), set()
    while not all(map(cases.get, targets)) or sum(spent.values()) < seconds:
        target, began = min(spent, key=spent.get), time.monotonic()
        seed = first_seed + cases[target]
        if fault := fault_in(target, seed):
            frames = traceback.extract_tb(fault.__traceback__)
            ours = [frame for frame in frames if "/wavespan/" in frame.filename] or frames
            place = (type(fault), ours[-1].filename, ours[-1].lineno)
            if place not in faults:
                print(f"\nmake fuzz DURATION=0 ARGS='{target.__name__} --seed {seed}'")
                traceback.print_exception(fault, limit=-5, file=sys.stdout)
            faults.add(place)
        cases[target] += 1
        spent[target] += time.monotonic() - began
    print(*(f"{target.__name__}: {count} cases." for target, count in cases.items()), end=" ")
    print(f"Distinct faults: {len(faults)}.")
    return len(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, help="0 runs one case of each target")
    parser.add_argument("targets", nargs="*", help="by default all of targets.py")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="the first")
    parser.add_argument("--plain", action="store_true", help="without sanitizers, which is faster")
    options = parser.parse_intermixed_args()
    if options.plain:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEGABYTES << 20,) * 2)
    elif "libasan" not in os.environ.pop("LD_PRELOAD", ""):
        _start_again_sanitized()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from targets import TARGETS

    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"{unknown.pop()} is none of {', '.join(TARGETS)}")
    signal.signal(signal.SIGPROF, _too_slow)
    chosen = [TARGETS[name] for name in options.targets or TARGETS]
    return 1 if fuzz(chosen, options.seconds, options.seed) else 0


if __name__ == "__main__":
    sys.exit(main())
