"""Numbers the GPUs of a whole trace: processes may share one, and each has its own GPU 0."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from wavespan.analysis.base import Survey
from wavespan.exporters.presentation.labels import agent_label
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.identity import Agent, Process
from wavespan.schemas.trace import ProcessTrace


def _identity(process: Process, agent: Agent) -> Hashable:
    # The partitions of one GPU can share its address, but never its node.
    address = (agent.uuid, agent.pci) if agent.uuid or agent.pci else (process.rank, agent.index)
    return process.host, process.boot_id, agent.device, agent.node, address


def _distinct_names(seen_as: list[tuple[Process, Agent]]) -> list[str]:
    """Such as `GPU 0 (gfx942, 0000:0c:00.0) on node7`."""
    several_hosts = len({process.host for process, _ in seen_as}) > 1
    names = [
        (agent_label(agent) if agent.id else "Unknown GPU")
        + (f" on {process.host}" if several_hosts and process.host else "")
        for process, agent in seen_as
    ]
    uses = Counter(names)
    for device, (process, _) in enumerate(seen_as):
        if uses[names[device]] > 1:
            owner = f"rank {process.rank}" if process.rank >= 0 else f"process {process.pid}"
            names[device] += f" of {owner}"
    return names


class Devices:
    """Gives each physical device one number, and a name that no other has."""

    def __init__(self, survey: Survey) -> None:
        seen: dict[Hashable, tuple[int, Process, Agent]] = {}
        self._tables: dict[int, Array] = {}
        for process in survey.trace.processes:
            own, agents = process.catalogue.process, process.catalogue.agents
            unknown, *_ = seen.setdefault(id(process), (len(seen), own, Agent()))
            table = self._tables[id(process)] = np.full(max(agents, default=0) + 1, unknown)
            # An importer gives out ids as the GPUs first appear, but people count them by index.
            for agent in sorted(agents.values(), key=lambda each: (each.index, each.id)):
                table[agent.id], *_ = seen.setdefault(
                    _identity(own, agent), (len(seen), own, agent)
                )
        self.names = _distinct_names([(process, agent) for _, process, agent in seen.values()])

    def of_agents(self, process: ProcessTrace) -> Array:
        """The device of each of the process's agent ids."""
        return self._tables[id(process)]
