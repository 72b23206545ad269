#pragma once

#include <array>
#include <cstddef>
#include <new>

namespace wavespan {

// The one object of a type. It is made on first use and never destroyed, as hooks still fire after
// static destructors have run. It is not on the heap: the first use may be in a fork handler, where
// another thread may have left the application's allocator locked.
template <class State>
State& forever() {
  alignas(State) static std::array<std::byte, sizeof(State)> storage;
  static auto* const instance = new (storage.data()) State;
  return *instance;
}

}  // namespace wavespan
