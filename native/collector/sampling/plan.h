// From what the user asks for, and what the GPU and its driver offer, to how a GPU is sampled.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpu/agents.h"
#include "sampling/abi.h"
#include "sampling/decoder.h"
#include "state/settings.h"

namespace wavespan::sampling {

// Its functions throw std::invalid_argument, with a message for the user.
struct Request {
  explicit Request(const Settings& settings);
  [[nodiscard]] std::vector<const Agent*> gpus() const;

  pcs::Method method = pcs::Method::kHostTrap;
  std::uint64_t interval = 0;  // in the method's unit; 0 is the default
  std::vector<std::string> gpu_numbers;
};

struct Plan {
  Family family = Family::kGfx90a;
  pcs::Method method = pcs::Method::kHostTrap;
  pcs::Unit unit = pcs::Unit::kMicroseconds;
  std::uint64_t interval = 0;

  // Such as `host_trap every 1000 microseconds`.
  [[nodiscard]] std::string text() const;
};

// Throws std::invalid_argument, saying why the GPU cannot be sampled so, and what can be done.
Plan plan_for(const Agent& gpu, const Request& request);

}  // namespace wavespan::sampling
