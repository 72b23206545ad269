"""Measure running processes, and say which figures grow."""

import os
from pathlib import Path
from statistics import median

from wavespan.launch.processes import status_of

#: Allocators settle within 8 MB; a leak of a byte per kernel passes it in ten minutes.
_SLACK = {"MB": 8, "descriptors": 2, "threads": 2, "mappings": 64}
#: CPU time is noisy, and a folder's size moves with its workers.
_FACTOR = {"CPU ms": 1.25, "kB on disk": 1.1, "files": 1.1}


def usage(pid):
    """The MB of a process's own memory, and its descriptors, threads and mappings."""
    status = status_of(pid)
    return {
        "MB": int(status["RssAnon"][0]) / 1024,
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(status["Threads"][0]),
        "mappings": len(Path(f"/proc/{pid}/maps").read_text().splitlines()),
    }


def cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def growth(samples):
    """Print each figure in the second and the last quarter. Returns those that grew."""
    quarter = max(len(samples) // 4, 1)
    grown = []
    for name, figures in samples[0].items():
        for figure in figures:
            values = [sample[name][figure] for sample in samples]
            early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
            print(f"{name:<18}{figure:<12}{early:10.1f} ->{late:10.1f}")
            if late > early * _FACTOR.get(figure, 1) + _SLACK.get(figure, 0):
                grown.append(f"{figure} of the {name}")
    return grown
