"""Lines and instructions, against LLVM's own tools."""

import dataclasses
import json
import os
import random
import re

import pytest

from support.cli import run as run_command
from support.programs import code_object, llvm_tool
from support.sampled import hot_code
from toolchain import rocm
from wavespan.exporters.presentation.samples import source_frames
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import CodeObject, Kernel
from wavespan.schemas.records.sampling import PcSample
from wavespan.stages.symbolise import code_file, disassembly, locations_of, symbolise


@pytest.fixture(autouse=True)
def _nothing_remembered():
    code_file.open_code.cache_clear()
    yield
    code_file.open_code.cache_clear()


@pytest.fixture
def tools(monkeypatch):
    """Call it to choose the only disassembler that the machine has."""
    everywhere = disassembly._disassemblers

    def choose(name):
        monkeypatch.setenv("ROCM_PATH", str(rocm()))
        monkeypatch.setenv("PATH", f"{llvm_tool('llvm-objdump').parent}:{os.environ['PATH']}")
        chosen = [each for each in everywhere() if name and name in each.args[0]][:1]
        monkeypatch.setattr(disassembly, "_disassemblers", lambda: chosen)
        code_file.open_code.cache_clear()

    return choose


def llvm_instructions(path):
    """Texts by address, without the padding between functions."""
    sizes = run_command(llvm_tool("llvm-nm"), "--print-size", path).stdout
    bodies = [
        range(int(start, 16), int(start, 16) + int(size, 16))
        for start, size in re.findall(r"^(\w+) (\w+) [Tt] ", sizes, re.MULTILINE)
    ]
    listing = run_command(llvm_tool("llvm-objdump"), "-d", path).stdout.splitlines()
    lines = (line.partition("// ") for line in listing if line.startswith("\t"))
    texts = {int(rest.partition(":")[0], 16): text.strip() for text, _, rest in lines if rest}
    return {at: text for at, text in texts.items() if any(at in body for body in bodies)}


def llvm_frames(path, addresses):
    tool = llvm_tool("llvm-symbolizer")
    answers = run_command(tool, "--output-style=JSON", "-e", path, *map(hex, addresses)).stdout
    return [
        [
            (frame["FunctionName"], os.path.normpath(frame["FileName"]), frame["Line"])
            for frame in reversed(answer["Symbol"])
        ]
        for answer in json.loads(answers)
    ]


def located(elf, gfx, addresses, entry=0):
    catalogue = Catalogue()
    catalogue.add(CodeObject(id=1, elf=elf))
    catalogue.add(Kernel(id=1, code_object=1, entry=entry))
    return locations_of(catalogue, 1, gfx, [(1, at) for at in addresses]), catalogue.notes


@pytest.mark.parametrize(
    ("tool", "gfx", "flags"),
    [
        ("comgr", "gfx90a", []),
        ("comgr", "gfx1200", ["-gdwarf-4", "-ffunction-sections"]),
        ("objdump", "gfx942", ["-ffunction-sections", "-x", "clcpp"]),
    ],
)
def test_every_instruction_agrees_with_llvm(tools, tool, gfx, flags):
    tools(tool)
    path = code_object("hot", gfx, debug=True, flags=flags)
    texts = llvm_instructions(path)
    locations, notes = located(path.read_bytes(), gfx, texts)
    assert [each.instruction for each in locations] == list(texts.values())
    frames = [source_frames(each) for each in locations]
    assert frames == llvm_frames(path, texts)
    names = {tuple(frame.function.partition("(")[0] for frame in each) for each in frames}
    assert {("relax", "energy", "squared"), ("damped", "squared")} <= names
    assert notes == []


def test_a_called_function_has_a_name_but_no_offset(tools):
    tools("objdump")
    path = hot_code()[1]
    symbols = run_command(llvm_tool("llvm-nm"), path).stdout
    starts = {name: int(at, 16) for at, _, name in map(str.split, symbols.splitlines())}
    addresses = starts["relax"] + 8, starts["damped"], starts["smooth"]
    locations, notes = located(path.read_bytes(), "gfx90a", addresses, starts["relax"])
    assert [(each.offset, source_frames(each)) for each in locations] == [
        (8, [("relax", "", 0)]),
        (-1, [("damped", "", 0)]),
        (-1, [("smooth", "", 0)]),
    ]
    assert ["compile it with -g" in note for note in notes] == [True]


def test_a_capture_gains_its_instructions_on_a_machine_with_a_disassembler(tools, run):
    def facts(process):
        ids = {
            at for batch in process.batches(PcSample) for at in batch["location"].to_pylist()
        } - {0}
        hints = sum("llvm-objdump" in note for note in process.catalogue.notes)
        return {bool(process.catalogue.locations[at].instruction) for at in ids}, hints

    tools(None)
    bare = dataclasses.replace(run).process
    assert facts(bare) == ({False}, 1)
    tools("objdump")
    assert facts(symbolise(bare)) == ({True}, 0)


def test_damaged_code_still_gives_offsets(tools):
    tools(None)
    whole, rng = hot_code()[0].read_bytes(), random.Random(3)
    entry = min(llvm_instructions(hot_code()[0]))
    for elf in b"", whole[:100], whole[:-200]:
        (location,), notes = located(elf, "gfx90a", [entry + 4], entry)
        assert location.offset == 4
        assert "only a kernel and an offset" in notes[0]
    lost_lines = 0
    for _ in range(50):
        elf = bytearray(whole)
        for _ in range(12):
            elf[rng.randrange(len(elf))] = rng.getrandbits(8)
        (location,), _ = located(bytes(elf), "gfx90a", [entry + 4], entry)
        lost_lines += not any(frame.line for frame in source_frames(location))
    assert 0 < lost_lines < 50
