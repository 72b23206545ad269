// The PM4 commands with which the runtime invalidates code caches and drains PC samples.
#include "driver.h"
#include "engine.h"

namespace vgpu {
namespace {

enum Opcode {
  kNop = 0x10,
  kAtomic = 0x1e,
  kPredicate = 0x23,
  kWrite = 0x37,
  kWait = 0x3c,
  kCopyValue = 0x40,
  kDma = 0x50,
  kAcquire = 0x58,
};
constexpr unsigned kAtomicSwap64 = 39, kSourceIsAtomicResult = 6;

uint64_t* word_at(uint32_t low, uint32_t high) {
  return reinterpret_cast<uint64_t*>(memory::to_host(join64(low, high)));
}

}  // namespace

bool poll_satisfied(unsigned function, uint64_t address, uint32_t mask, uint32_t reference) {
  uint32_t value =
      __atomic_load_n(reinterpret_cast<uint32_t*>(memory::to_host(address)), __ATOMIC_ACQUIRE) &
      mask;
  switch (function) {
    case 1:
      return value < reference;
    case 2:
      return value <= reference;
    case 3:
      return value == reference;
    case 4:
      return value != reference;
    case 5:
      return value >= reference;
    case 6:
      return value > reference;
    default:
      return true;
  }
}

void Pm4Program::load(const uint32_t* command) {
  next =
      reinterpret_cast<uint32_t*>(memory::to_host(join64(command[1] & ~3u, command[2] & 0xffff)));
  end = next + (command[3] & 0xfffff);
}

bool Pm4Program::run() {
  while (next < end) {
    const uint32_t* c = next;
    const unsigned words = (c[0] >> 16 & 0x3fff) + 2;
    switch (c[0] >> 8 & 0xff) {
      case kNop:
      case kPredicate:  // picks one chiplet, and a single engine plays them all
        break;
      case kAcquire:
        kernels::forget_all();
        break;
      case kAtomic:
        if ((c[1] & 0x7f) != kAtomicSwap64) fatal("PM4 atomic %#x is not modelled", c[1]);
        atomic_result =
            __atomic_exchange_n(word_at(c[2], c[3]), join64(c[4], c[5]), __ATOMIC_ACQ_REL);
        break;
      case kCopyValue:
        if ((c[1] & 0xf) != kSourceIsAtomicResult) fatal("PM4 copy %#x is not modelled", c[1]);
        *word_at(c[4], c[5]) = atomic_result;
        break;
      case kWait:
        if (!poll_satisfied(c[1] & 7, join64(c[2], c[3]), c[5], c[4])) return false;
        break;
      case kDma:
        memory::copy(join64(c[4], c[5]), join64(c[2], c[3]), c[6] & 0x3ffffff);
        break;
      case kWrite:
        memory::fill(join64(c[2], c[3]), c + 4, (words - 4) * 4, (words - 4) * 4);
        break;
      default:
        fatal("PM4 command %#x is not modelled", c[0]);
    }
    next += words;
  }
  return true;
}

}  // namespace vgpu
