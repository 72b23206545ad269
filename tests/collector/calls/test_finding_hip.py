"""HIP's table is found in builds that offer it to nobody, however and whenever they are loaded."""

import re
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from support.calls import Outputs
from support.collector import collector_of, preloading, tracing
from support.programs import code_object, program
from support.puppet import kernels_in
from toolchain import ROOT
from wavespan.launch.environment import COLLECTOR

INVALID_DEVICE = 101


def hip_of(gpu):
    return min(gpu.runtime.lib.glob("libamdhip64.so.*"))


def recorded(gpu, *command, **variables):
    gpu.record(*command, flags=["--trace=hip,hsa"], VGPU_GPUS=1, **variables)
    return Outputs(gpu.capture)


def codes(out):
    return [call.return_code for call in out.calls("hipSetDevice")]


def exported_code(file):
    """Each exported function's offset in the file, and its size."""
    elf = ELFFile(file)
    return {
        symbol.name: (next(elf.address_offsets(symbol["st_value"])), symbol["st_size"])
        for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
        if symbol.name.startswith("hip") and symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_size"]
    }


@pytest.mark.every_rocm
def test_a_known_release_gets_no_note_and_from_6_1_has_return_codes(gpu):
    out = recorded(gpu, program("private_hips"), hip_of(gpu))
    assert codes(out) == [0 if gpu.release == "6.0.2" else INVALID_DEVICE]
    assert out.summary["notes"] == []


@pytest.mark.rocm("6.1.0", "6.3.3", "6.4.3", "7.2.4")
def test_each_function_goes_through_the_slot_that_has_its_name(gpu):
    header = (ROOT / "native" / "collector" / "calls" / "hip_names.h").read_text()
    names = "".join(re.findall(r'"(.*)"', header)).split()
    with hip_of(gpu).open("rb") as file:
        exported = exported_code(file)
    image = hip_of(gpu).read_bytes()
    checked = [(slot, name) for slot, name in enumerate(names) if name in exported]
    assert len(checked) > 400
    for slot, name in checked:
        start, size = exported[name]
        offset = 8 * (slot + 1)
        operand = offset.to_bytes(1 if offset < 128 else 4, "little")
        # hipChooseDevice is exported for old programs, whose structure has the next slot.
        assert operand in image[start : start + size] or name == "hipChooseDevice", name


def test_every_copy_is_recorded_also_if_hsa_started_first(gpu, tmp_path):
    second = shutil.copy(hip_of(gpu), tmp_path / "libamdhip64-0a1b2c.so")
    out = recorded(gpu, program("private_hips"), hip_of(gpu), second, HSA_FIRST=1)
    assert codes(out) == [INVALID_DEVICE] * 3


def test_a_hip_that_is_preloaded_ahead_of_us_is_no_other_profiler(gpu):
    ahead = preloading(hip_of(gpu))
    command = program("hip_launches"), "graph", code_object()
    variables = tracing(gpu) | {"LD_PRELOAD": f"{ahead}:{COLLECTOR}", "WAVESPAN_SOURCE": "hip"}
    assert gpu.run(*command, **variables).stderr == ""
    assert kernels_in(gpu.capture) == {"alpha": 512}


@pytest.mark.rocm("6.0.2")
def test_every_copy_without_a_table_gets_the_callback(gpu, tmp_path):
    second = shutil.copy(hip_of(gpu), tmp_path / "libamdhip64-0a1b2c.so")
    assert codes(recorded(gpu, program("private_hips"), hip_of(gpu), second)) == [0] * 3


def test_code_of_another_shape_is_refused_by_name_and_keeps_the_callback(gpu, tmp_path):
    altered = tmp_path / "libamdhip64-altered.so"
    shutil.copy(hip_of(gpu), altered)
    with altered.open("r+b") as file:
        start, _ = exported_code(file)["hipDeviceSynchronize"]
        file.seek(start)
        file.write(b"\x90" * 4)  # the program never calls it
    out = recorded(gpu, program("private_hips"), altered)
    assert codes(out) == [0]
    (note,) = out.summary["notes"]
    assert f"{altered.name} was built without rocprofiler-register" in note


def test_a_program_built_for_gprof_keeps_its_profile_and_is_recorded(gpu, tmp_path):
    profiled = program("failing_calls", flags=["-pg"])
    out = recorded(gpu, profiled, code_object(), GMON_OUT_PREFIX=tmp_path / "gmon")
    assert codes(out) == [INVALID_DEVICE]
    assert any(tmp_path.glob("gmon.*"))


def test_such_a_program_has_a_late_copy_found_while_that_starts(gpu, tmp_path):
    second = shutil.copy(hip_of(gpu), tmp_path / "libamdhip64-0a1b2c.so")
    command = program("private_hips", flags=["-pg"]), hip_of(gpu), second
    out = recorded(gpu, *command, HSA_FIRST=1, GMON_OUT_PREFIX=tmp_path / "gmon")
    assert codes(out) == [INVALID_DEVICE]  # the first call of each was already under way


def test_a_collector_that_only_hsa_loads_records_from_the_second_call(gpu):
    variables = {"WAVESPAN_OUTPUT": gpu.capture, "WAVESPAN_TRACE": "hip", "VGPU_GPUS": 1}
    command = program("failing_calls"), code_object()
    gpu.run(*command, LD_PRELOAD=preloading(), HSA_TOOLS_LIB=collector_of(gpu), **variables)
    out = Outputs(gpu.capture)
    assert out.calls()[0].name == "hipModuleGetFunction"
    assert codes(out) == [INVALID_DEVICE]
