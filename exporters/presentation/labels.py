"""What processes, threads, agents, queues and streams are called."""

from wavespan.schemas.fields import Choice
from wavespan.schemas.records.identity import Agent, Device, Process, Queue, Stream, Thread

from .spans import clean


def choice_label(choices: type[Choice], value: int) -> str:
    """The word for a stored value, also one that only a later release knows."""
    return choices.labels()[value]


def sentence(label: str) -> str:
    """`host_to_device` is `Host to device`."""
    return label.replace("_", " ").capitalize().replace("Vm ", "VM ")


def process_label(process: Process, with_host: bool = False, rank_digits: int = 1) -> str:
    """Such as `python`, or `Rank 3: python on node7`."""
    rank = f"Rank {process.rank:0{rank_digits}}: " if process.rank >= 0 else ""
    host = f" on {process.host}" if with_host and process.host else ""
    return clean(f"{rank}{process.name or 'Process'}{host}")


def thread_label(thread: Thread) -> str:
    """The thread's name, if it has one."""
    return clean(thread.name) or "Thread"


def agent_name(agent: Agent) -> str:
    """Such as `GPU 0`, which is unique only within a process."""
    device = {Device.GPU: "GPU", Device.CPU: "CPU"}.get(agent.device, "Device")
    return f"{device} {agent.index}"


def agent_label(agent: Agent) -> str:
    """Such as `GPU 0 (gfx942, 0000:0c:00.0)`: ranks that each see a GPU 0 differ in the address."""
    facts = (agent.label, agent.gfx or agent.product, agent.pci or agent.uuid)
    known = ", ".join(fact for fact in facts if fact)
    return clean(f"{agent_name(agent)} ({known})" if known else agent_name(agent))


def queue_label(queue: Queue) -> str:
    """Such as `Queue 2`."""
    return f"Queue {queue.number}"


def stream_label(stream: Stream) -> str:
    """Such as `Stream 2`, or `Stream 2 (loader)` if the application named it."""
    return clean(f"Stream {stream.number}" + (f" ({stream.label})" if stream.label else ""))
