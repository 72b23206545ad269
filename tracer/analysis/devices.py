"""Numbers the GPUs of a whole trace: processes may share one, and each has its own GPU 0."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from wavespan.exporters.presentation.labels import agent_label
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.identity import Agent, Process
from wavespan.schemas.trace import Trace


def _identity(process: Process, agent: Agent) -> Hashable:
    # The partitions of one GPU can share its address, but never its node.
    address = (agent.uuid, agent.pci) if agent.uuid or agent.pci else (process.rank, agent.index)
    return process.host, process.boot_id, agent.device, agent.node, address


class Devices:
    """Gives each physical device one number, and a name that no other has."""

    def __init__(self, trace: Trace) -> None:
        numbers: dict[Hashable, int] = {}
        self._seen_as: list[tuple[Process, Agent]] = []
        self.of_agent: list[Array] = []
        """For each process, the device of each agent id."""
        for process in trace.processes:
            catalogue, table = process.catalogue, []
            for index in range(max(catalogue.agents, default=0) + 1):
                agent = catalogue.agents.get(index, Agent())
                key = _identity(catalogue.process, agent) if agent.id else (len(self.of_agent), 0)
                if numbers.setdefault(key, len(numbers)) == len(self._seen_as):
                    self._seen_as.append((catalogue.process, agent))
                table.append(numbers[key])
            self.of_agent.append(np.array(table))
        self._names = self._distinct_names()

    def _distinct_names(self) -> list[str]:
        several_hosts = len({process.host for process, _ in self._seen_as}) > 1
        names = [
            (agent_label(agent) if agent.id else "Unknown GPU")
            + (f" on {process.host}" if several_hosts and process.host else "")
            for process, agent in self._seen_as
        ]
        uses = Counter(names)
        for device, (process, _) in enumerate(self._seen_as):
            if uses[names[device]] > 1:
                owner = f"rank {process.rank}" if process.rank >= 0 else f"process {process.pid}"
                names[device] += f" of {owner}"
        return names

    def name(self, device: int) -> str:
        """Such as `GPU 0 (gfx942, 0000:0c:00.0) on node7`."""
        return self._names[device]
