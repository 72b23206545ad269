"""How busy each GPU that ran kernels was, and with what."""

from wavespan.analysis.base import Analysis
from wavespan.analysis.columns import Column, Row
from wavespan.analysis.devices import Devices
from wavespan.analysis.utilisation import USE, Utilisation


class Agents(Analysis):
    name, title = "agents", "GPUs"
    columns = (
        Column("GPU", "name", "text"),
        *USE,
        Column("Communication", "communication_ns", "duration", spare=2, unless_zero=True),
        Column("Overlapped", "overlap_ns", "duration", spare=3, unless_zero=True),
        Column("Copying", "copying_ns", "duration", spare=4, unless_zero=True),
    )
    timed = ("busy_ns", "idle_ns", "busy_share", "copying_ns")

    def rows(self) -> list[Row]:
        names, rows = self.survey.of(Devices).names, []
        for device, use in sorted(self.survey.of(Utilisation).uses.items()):
            ns = {f"{name}_ns": use[name].covered for name in ("compute", "communication")}
            ns["overlap_ns"] = sum(ns.values()) - use["not_copying"].covered
            ns["copying_ns"] = use["copying"].covered
            rows.append({"name": names[device], **use["any"].figures(), **ns})
        return rows
