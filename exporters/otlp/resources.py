"""A resource for each process and each of its agents, and a scope for each queue."""

import functools
from importlib import metadata
from urllib.parse import unquote

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource as ResourceMessage
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Agent, Device

from .requests import Origin
from .syntax import Syntax, key_values


@functools.cache
def _version() -> str:
    return metadata.version("wavespan")


def scope(track: str = "") -> InstrumentationScope:
    """The scope of a queue or another track; without one, wavespan's own."""
    name = f"wavespan/{track}" if track else "wavespan"
    return InstrumentationScope(name=name, version=_version())


def hardware_id(agent: Agent) -> str:
    """Tells a host's GPUs apart even where each process sees its own as GPU 0."""
    place = f"node-{agent.node}" if agent.node >= 0 else f"{agent.device.label}-{agent.index}"
    return agent.pci or agent.uuid or place


def _known(attributes: dict[str, str | int | None]) -> Resource:
    return Resource({key: value for key, value in attributes.items() if value not in (None, "")})


def _recorded(catalogue: Catalogue) -> Resource:
    """What the traced program's own variables said, as its own SDK would have read them."""
    listed = catalogue.properties.get("env.OTEL_RESOURCE_ATTRIBUTES", "")
    pairs = (pair.partition("=") for pair in listed.split(","))
    attributes = {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip()}
    service = _known({"service.name": catalogue.properties.get("env.OTEL_SERVICE_NAME")})
    return _known({**attributes}).merge(service)


def _of_process(catalogue: Catalogue, command_line: bool) -> Resource:
    process = catalogue.process
    return _known(
        {
            "service.name": process.name or "wavespan",
            "service.instance.id": (process.pid and f"{process.host}:{process.pid}".lstrip(":"))
            or "",
            "telemetry.sdk.name": "wavespan",
            "telemetry.sdk.version": _version(),
            "host.name": process.host,
            "process.pid": process.pid or None,
            "process.parent_pid": process.parent_pid or None,
            "process.executable.name": process.name,
            "process.command_line": process.command if command_line else None,
            "wavespan.rank": process.rank if process.rank >= 0 else None,
            "wavespan.run.id": process.run_id,
            "wavespan.source": process.source,
        }
    )


def _of_agent(agent: Agent) -> Resource:
    return _known(
        {
            "hw.id": hardware_id(agent),
            "hw.type": "gpu",
            "hw.name": agent.label or f"GPU {agent.index}",
            "hw.model": agent.product,
            "hw.vendor": "AMD" if agent.gfx else None,
            "wavespan.gpu.index": agent.index,
            "wavespan.gpu.target": agent.gfx,
            "wavespan.gpu.uuid": agent.uuid,
            "wavespan.gpu.compute_units": agent.compute_units or None,
        }
    )


def resource(catalogue: Catalogue, agent_id: int, command_line: bool) -> ResourceMessage:
    """The process on one GPU, or on the host for any other id.

    The recorded variables win over our defaults, and the sender's win over both. `Resource.create`
    is not used: it would describe the sending process.
    """
    merged = _of_process(catalogue, command_line)
    merged = merged.merge(_recorded(catalogue)).merge(OTELResourceDetector().detect())
    agent = catalogue.agents.get(agent_id)
    if agent and agent.device is not Device.CPU:
        merged = merged.merge(_of_agent(agent))
    return ResourceMessage(attributes=key_values(merged.attributes))


class Origins:
    """Encodes each of a process's resources and scopes once."""

    def __init__(self, catalogue: Catalogue, syntax: Syntax, command_line: bool) -> None:
        self._resource = functools.cache(
            lambda agent: syntax.encode(resource(catalogue, agent, command_line))
        )
        self._scope = functools.cache(lambda track: syntax.encode(scope(track)))

    def of(self, agent: int = 0, track: str = "") -> Origin:
        """Agent 0 is the host."""
        return Origin(self._resource(agent), self._scope(track))
