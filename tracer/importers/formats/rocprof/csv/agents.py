"""The agent table."""

from wavespan.importers.amd.vocabulary import pci_address
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.process import CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.records.identity import Agent, Device

_COLUMNS = {
    "node": CsvColumn(("Node_Id",), Holds.ID, 31),
    "logical": CsvColumn(("Logical_Node_Id", "Node_Id"), Holds.ID, 31),
    "type": CsvColumn(("Agent_Type",), Holds.TEXT),
    "name": CsvColumn(("Name",), Holds.TEXT),
    "product": CsvColumn(("Product_Name",), Holds.TEXT),
    "domain": CsvColumn(("Domain",), Holds.SIZE, 32),
    "location": CsvColumn(("Location_Id",), Holds.SIZE, 32),
    "driver_id": CsvColumn(("Gpu_Id",), Holds.SIZE, 32),
    "compute_units": CsvColumn(("Cu_Count",), Holds.SIZE, 32),
    "wave_size": CsvColumn(("Wave_Front_Size",), Holds.SIZE, 32),
}


def read_agents(file: CsvFile, into: CsvSet) -> None:
    """List the agents, for the processes that the other tables bring."""
    for rows in into.rows(file, _COLUMNS):
        for cells, _ in rows.split("guid", *_COLUMNS):
            guid, node, logical, kind, name, product, domain, location, *sizes = cells
            device = Device.__members__.get(kind.strip().upper(), Device.OTHER)
            agent = Agent(device=device, node=node, product=product or name)
            agent.driver_id, agent.compute_units, agent.wave_size = sizes
            if device is Device.GPU:
                agent.gfx = name
                agent.pci = pci_address(domain, location) if domain or location else ""
            into.agents.setdefault(guid, {})[logical] = agent
    for guid, listed in into.agents.items():
        into.agents[guid] = dict(sorted(listed.items()))
        for device in Device:
            alike = (agent for agent in into.agents[guid].values() if agent.device is device)
            for index, agent in enumerate(alike):
                agent.index = index
