// Signals are plain memory that the GPU shares, so hot paths use them without calling the runtime.
// None of this wakes a thread that waits on the signal.
#pragma once

#include "hsa/abi.h"

namespace wavespan::hsa {

inline SignalMemory& memory_of(Signal signal) { return *reinterpret_cast<SignalMemory*>(signal); }

// Of a hardware queue. That of an intercept queue is an ordinary signal.
inline bool is_doorbell(Signal signal) {
  return signal != Signal{} &&
         (memory_of(signal).kind == kDoorbellKind || memory_of(signal).kind == kLegacyDoorbellKind);
}

// Null unless the signal is such a doorbell.
inline Queue* queue_behind(Signal signal) {
  return is_doorbell(signal) ? memory_of(signal).queue : nullptr;
}

inline std::int64_t value_of(Signal signal) {
  return __atomic_load_n(&memory_of(signal).value, __ATOMIC_ACQUIRE);
}

// For a signal of ours, which starts at 1.
inline bool has_completed(Signal signal) { return value_of(signal) < 1; }

inline Interval ticks_of(Signal signal) {
  const SignalMemory& memory = memory_of(signal);
  return {__atomic_load_n(&memory.start_tick, __ATOMIC_ACQUIRE),
          __atomic_load_n(&memory.end_tick, __ATOMIC_ACQUIRE)};
}

inline void set_ticks(Signal signal, Interval ticks) {
  __atomic_store_n(&memory_of(signal).start_tick, ticks.start, __ATOMIC_RELEASE);
  __atomic_store_n(&memory_of(signal).end_tick, ticks.end, __ATOMIC_RELEASE);
}

inline void set_value(Signal signal, std::int64_t value) {
  __atomic_store_n(&memory_of(signal).value, value, __ATOMIC_RELEASE);
}

// Clears the times too: that is the only way to tell later whether the GPU wrote any.
inline void rearm(Signal signal) {
  set_ticks(signal, {0, 0});
  set_value(signal, 1);
}

}  // namespace wavespan::hsa
