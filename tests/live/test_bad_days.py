"""The books balance over random mixes of bursts, forks, pauses, full disks, kills and outages."""

import os
import random
import resource
import signal

import pytest

from support.books import balance, kept_and_lost
from support.receivers import HEALTHY, faulty_receiver, random_faults
from support.server import recorded_server
from support.waiting import eventually

#: WAVESPAN_DEV_SEEDS=200 searches further.
SEEDS = range(int(os.environ.get("WAVESPAN_DEV_SEEDS", "5")))
ORDERS = {"burst": 300, "requests": 100, "workers": 10, "launch": 20_000}


def limit_files(pid, size):
    """The nearest thing to a full disk that needs no mount. Workers inherit it."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def accounted_for(capture):
    kept, lost = kept_and_lost(capture)
    return kept + sum(lost.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_what_the_program_did_is_delivered_or_counted(gpu, seed):
    dice = random.Random(seed)
    room = dice.choice([("--ring", "1M"), ("--ring", "32M"), ("--buffer", "4M"), ()])
    thinning = dice.choice([(), ("--sample-ratio", "0.5"), ("--min-span", "1us")])
    with faulty_receiver(random_faults(seed, 0.3)) as receiver:
        flags = (*room, *thinning, "--otlp", "--endpoint", receiver.url)
        server = recorded_server(gpu, *flags, VGPU_LOG=None)
        server.do("launch 1")
        for _ in range(12):
            if dice.random() < 0.3:
                limit_files(server.pid, dice.choice([1 << 12, 1 << 20, resource.RLIM_INFINITY]))
            if dice.random() < 0.3:
                server.do(dice.choice(["pause", "resume", "resume"]))
            order = dice.choice(list(ORDERS))
            made = server.do(f"{order} {dice.randint(1, ORDERS[order])}")
        eventually(lambda: receiver.answers)
        receiver.script = lambda _signal: HEALTHY
        if is_killed := dice.random() < 0.5:
            # The parent takes over its workers' counts only at a heartbeat.
            eventually(lambda: accounted_for(gpu.capture) >= made)
            server.do(f"launch {dice.randint(1, 5000)}")
            made = server.do("long 60000")
            os.kill(server.pid, signal.SIGKILL)
        words = server.end(-signal.SIGKILL if is_killed else 0)
        balance(made, gpu.capture, receiver, words)
