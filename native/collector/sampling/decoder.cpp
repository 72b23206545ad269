#include "sampling/decoder.h"

#include <array>

namespace wavespan::sampling {
namespace {

using Type = schema::InstructionType;
using Stall = schema::StallReason;

// Each is indexed by the hardware's number.
constexpr std::array<Type, 16> kGfx9Types{
    Type::kValu,    Type::kMatrix,         Type::kScalar,      Type::kTexture,
    Type::kLds,     Type::kFlat,           Type::kExport,      Type::kMessage,
    Type::kBarrier, Type::kBranchNotTaken, Type::kBranchTaken, Type::kJump,
    Type::kOther,   Type::kNoInstruction,  Type::kUnknown,     Type::kUnknown};
constexpr std::array<Type, 16> kGfx12Types{
    Type::kValu,           Type::kScalar,      Type::kTexture, Type::kLds,
    Type::kLdsDirect,      Type::kExport,      Type::kMessage, Type::kBarrier,
    Type::kBranchNotTaken, Type::kBranchTaken, Type::kJump,    Type::kOther,
    Type::kNoInstruction,  Type::kDualValu,    Type::kFlat,    Type::kMatrix};
constexpr std::array<Stall, 8> kGfx9Stalls{Stall::kNoInstruction, Stall::kAluDependency,
                                           Stall::kWaitcnt,       Stall::kInternalInstruction,
                                           Stall::kBarrier,       Stall::kLostArbitration,
                                           Stall::kPipeStalled,   Stall::kOther};
constexpr std::array<Stall, 8> kGfx12Stalls{
    Stall::kNoInstruction, Stall::kAluDependency, Stall::kWaitcnt, Stall::kLostArbitration,
    Stall::kSleep,         Stall::kBarrier,       Stall::kOther,   Stall::kInternalInstruction};
// The record has gfx9's order of pipes, and then gfx12's other two.
constexpr std::array<unsigned, 7> kRecordBitOfGfx12Pipe{9, 1, 8, 3, 4, 5, 7};

// Both ends are included, as in the hardware's manuals.
constexpr std::uint32_t bits(std::uint32_t word, unsigned high, unsigned low) {
  return word >> low & ((2U << (high - low)) - 1);
}

constexpr bool bit(std::uint32_t word, unsigned place) { return bits(word, place, place) != 0; }

void read_gfx9_id(std::uint32_t id, schema::PcSample& row) {
  row.wave = bits(id, 3, 0);
  row.simd = bits(id, 5, 4);
  row.pipe = bits(id, 7, 6);
  row.compute_unit = bits(id, 11, 8);
  row.shader_array = bits(id, 12, 12);
  row.shader_engine = bits(id, 15, 13);
  row.workgroup_slot = bits(id, 19, 16);
  row.vm = bits(id, 23, 20);
  row.hardware_queue = bits(id, 26, 24);
  row.microengine = bits(id, 31, 30);
}

void read_gfx12_id(std::uint32_t id, schema::PcSample& row) {
  row.wave = bits(id, 4, 0);
  row.hardware_queue = bits(id, 8, 5);
  row.compute_unit = bits(id, 13, 10);
  row.simd = bits(id, 15, 14);
  row.shader_array = bits(id, 16, 16);
  row.microengine = bits(id, 17, 17);
  row.shader_engine = bits(id, 19, 18);
  row.pipe = bits(id, 21, 20);
  row.workgroup_slot = bits(id, 27, 23);
  row.vm = bits(id, 31, 28);
}

void read_gfx9_snapshot(std::uint32_t first, schema::PcSample& row) {
  if (row.issued != 0) {
    const Type type = kGfx9Types[bits(first, 6, 3)];
    row.instruction_type = type == Type::kValu && bit(first, 2) ? Type::kDualValu : type;
  } else {
    row.stall_reason = kGfx9Stalls[bits(first, 9, 7)];
  }
  row.arbiter_issued = bits(first, 17, 10);
  row.arbiter_stalled = bits(first, 25, 18);
}

std::uint16_t gfx12_pipes(std::uint32_t pipes) {
  std::uint16_t reordered = 0;
  for (unsigned pipe = 0; pipe < kRecordBitOfGfx12Pipe.size(); ++pipe) {
    reordered |= bits(pipes, pipe, pipe) << kRecordBitOfGfx12Pipe[pipe];
  }
  return reordered;
}

void read_gfx12_snapshot(std::uint32_t first, std::uint32_t second, schema::PcSample& row) {
  if (row.issued != 0) {
    row.instruction_type = kGfx12Types[bits(first, 5, 2)];
  } else {
    row.stall_reason = kGfx12Stalls[bits(first, 8, 6)];
  }
  row.arbiter_issued = gfx12_pipes(bits(second, 12, 6));
  row.arbiter_stalled = gfx12_pipes(bits(second, 20, 14));
}

}  // namespace

std::optional<Family> family_of(std::string_view gfx) noexcept {
  if (gfx == "gfx90a") return Family::kGfx90a;
  if (gfx.substr(0, 5) == "gfx94") return Family::kGfx94x;
  if (gfx == "gfx950") return Family::kGfx950;
  if (gfx.substr(0, 6) == "gfx120") return Family::kGfx120x;
  return std::nullopt;
}

std::optional<schema::PcSample> decode(const pcs::Sample& sample, Family family,
                                       pcs::Method method) noexcept {
  if (sample.pc == 0) return std::nullopt;
  const bool gfx12 = family == Family::kGfx120x;
  schema::PcSample row;
  row.start = static_cast<std::int64_t>(sample.time);
  row.address = sample.pc;
  row.exec_mask = sample.exec_mask;
  row.workgroup_x = sample.workgroup[0];
  row.workgroup_y = sample.workgroup[1];
  row.workgroup_z = sample.workgroup[2];
  row.wave_in_group = bits(sample.wave_and_chiplet, 5, 0);
  // The trap handler puts it here, although the runtime's header says bit 6.
  row.chiplet = bits(sample.wave_and_chiplet, 15, 8);
  (gfx12 ? read_gfx12_id : read_gfx9_id)(sample.hardware_id, row);
  if (method == pcs::Method::kHostTrap) return row;

  const std::uint32_t first = sample.snapshot[0];
  const std::uint32_t second = sample.snapshot[1];
  if (!bit(first, 0) || (!gfx12 && bit(first, 26))) return std::nullopt;
  row.method = schema::SamplingMethod::kStochastic;
  row.issued = bits(first, 1, 1);
  row.active_waves = bits(second, 5, 0);
  if (gfx12) {
    read_gfx12_snapshot(first, second, row);
  } else {
    read_gfx9_snapshot(first, row);
  }
  if (family == Family::kGfx950 && bit(second, 31)) row.address -= 8;  // it flags a PC that ran on
  return row;
}

}  // namespace wavespan::sampling
