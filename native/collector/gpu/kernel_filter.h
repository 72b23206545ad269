#pragma once

#include <memory>
#include <string>

#include "state/settings.h"

namespace wavespan {

// WAVESPAN_KERNEL_INCLUDE and _EXCLUDE: ECMAScript patterns, searched for in a kernel's symbol and
// in its demangled name.
class KernelFilter {
 public:
  KernelFilter() = default;
  // Throws BadSetting on a bad pattern.
  explicit KernelFilter(const Settings& settings);

  // Slow: keep the answer.
  [[nodiscard]] bool selects(const std::string& symbol) const;

 private:
  class Pattern;
  std::shared_ptr<const Pattern> include_;
  std::shared_ptr<const Pattern> exclude_;
};

}  // namespace wavespan
