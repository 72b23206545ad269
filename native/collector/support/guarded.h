#pragma once

#include <exception>

#include "support/warn.h"

namespace wavespan {

// Runs `work`, and returns false if it threw. No exception of ours may reach the application.
template <class Work>
bool guarded(Work&& work) noexcept {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    warn_once("part of the trace is missing (%s). The program carries on.", error.what());
    return false;
  }
}

}  // namespace wavespan
