// From a device address to its code object and kernel, while the code is still loaded.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "gpu/code_objects.h"
#include "gpu/kernels.h"
#include "sampling/correlator.h"

namespace wavespan::sampling {

class CodeMap {
 public:
  // Gives each sample its code object and ELF address and, unless it lies in a function that a
  // kernel called, its kernel. A PC outside the application's code stays a device address.
  void locate(std::vector<Sighting>& samples);
  void forget(const CodeObjectLoad& load);
  void clear();

 private:
  // Addresses are the ELF file's.
  struct Body {
    std::uint64_t end = 0;
    std::uint64_t descriptor = 0;
    std::uint32_t epoch = 0;  // of `kernel`
    kernels::Kernel kernel;
  };
  struct Loaded {
    std::uint64_t base = 0;
    std::int64_t delta = 0;
    std::uint32_t id = 0;
    std::map<std::uint64_t, Body> bodies;  // by entry
  };

  Loaded* find(std::uint64_t address);

  std::mutex mutex_;
  std::map<std::uint64_t, Loaded> by_end_;
};

}  // namespace wavespan::sampling
