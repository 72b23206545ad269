// The copy engine of one SDMA queue. Its read and write pointers count bytes and never wrap.
#include <cstring>

#include "driver.h"
#include "engine.h"

namespace vgpu {
namespace {

enum SdmaOpcode {
  kSdmaNop = 0,
  kCopy = 1,
  kFence = 5,
  kTrap = 6,
  kPoll = 8,
  kSdmaAtomic = 10,
  kFill = 11,
  kTimestamp = 13
};
constexpr unsigned kCopyLinear = 0, kCopyBox = 4, kAtomicAdd64 = 47;
constexpr unsigned kCommandsPerStep = 256;

template <class T>
T* at(uint32_t low, uint32_t high) {
  return reinterpret_cast<T*>(memory::to_host(join64(low, high)));
}

// One side of a three-dimensional copy, in bytes.
struct Box {
  uint64_t origin, row, slice;
  Box(const uint32_t* c, unsigned element_log2)
      : row(((c[3] >> 13) + 1ull) << element_log2),
        slice(((c[4] & 0xfffffff) + 1ull) << element_log2) {
    origin = join64(c[0], c[1]) + ((c[2] & 0x3fff) << element_log2) + (c[2] >> 16 & 0x3fff) * row +
             (c[3] & 0x7ff) * slice;
  }
};

class SdmaQueue : public Queue {
 public:
  bool step(uint64_t&) override {
    if (uint64_t rung = take_doorbell(); rung != kSilent) admitted_ = rung;
    unsigned done = 0;
    for (; next_ < admitted_ && done < kCommandsPerStep; done++) {
      unsigned words = execute(reinterpret_cast<uint32_t*>(ring + next_ % ring_bytes));
      if (!words) break;
      __atomic_store_n(read_pointer, next_ += 4 * words, __ATOMIC_RELEASE);
    }
    return done > 0;
  }

 private:
  // Returns the command's length in words, or 0 if it has to wait.
  unsigned execute(const uint32_t* c) {
    switch (c[0] & 0xff) {
      case kSdmaNop:
        return 1 + (c[0] >> 16 & 0x3fff);
      case kCopy:
        if ((c[0] >> 8 & 0xff) == kCopyLinear) return copy_linear(c);
        if ((c[0] >> 8 & 0xff) == kCopyBox) return copy_box(c);
        break;
      case kFence:
        __atomic_store_n(at<uint32_t>(c[1], c[2]), c[3], __ATOMIC_RELEASE);
        return 4;
      case kTrap:
        events::interrupt(c[1] & 0xfffffff);
        return 2;
      case kPoll:  // without the top bit it polls a register, which is a cache flush
        return !(c[0] >> 31) || poll_satisfied(c[0] >> 28 & 7, join64(c[1], c[2]), c[4], c[3]) ? 6
                                                                                               : 0;
      case kSdmaAtomic:
        if (c[0] >> 25 != kAtomicAdd64) break;
        __atomic_fetch_add(at<uint64_t>(c[1], c[2]), join64(c[3], c[4]), __ATOMIC_ACQ_REL);
        return 8;
      case kFill:  // the count is the offset of the last word
        memory::fill(join64(c[1], c[2]), &c[3], 4, (c[4] & 0x3ffffffc) + 4);
        return 5;
      case kTimestamp:
        *at<uint64_t>(c[1], c[2]) = ticks_at(gpu, now_ns());
        return 3;
    }
    fatal("SDMA command %#x is not modelled", c[0]);
  }

  unsigned copy_linear(const uint32_t* c) {
    uint64_t bytes = (c[1] & 0x3fffffff) + 1, from = join64(c[3], c[4]), to = join64(c[5], c[6]),
             start = now_ns();
    memory::copy(to, from, bytes);
    truth::copy(gpu, to, from, bytes, start, now_ns());
    return 7;
  }

  unsigned copy_box(const uint32_t* c) {
    unsigned element_log2 = c[0] >> 29;
    Box from(c + 1, element_log2), to(c + 6, element_log2);
    uint64_t width = ((c[11] & 0x3fff) + 1ull) << element_log2, height = (c[11] >> 16 & 0x3fff) + 1;
    uint64_t depth = (c[12] & 0x7ff) + 1, start = now_ns();
    for (uint64_t z = 0; z < depth; z++)
      for (uint64_t y = 0; y < height; y++)
        memory::copy(to.origin + z * to.slice + y * to.row,
                     from.origin + z * from.slice + y * from.row, width);
    truth::copy(gpu, to.origin, from.origin, width * height * depth, start, now_ns());
    return 13;
  }

  uint64_t next_ = 0, admitted_ = 0;
};

}  // namespace

std::unique_ptr<Queue> new_sdma_queue() { return std::make_unique<SdmaQueue>(); }

}  // namespace vgpu
