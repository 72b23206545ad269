#pragma once

namespace wavespan {

// The one object of a type. It is made on first use and never destroyed, as hooks still fire after
// static destructors have run.
template <class State>
State& forever() {
  static auto* const instance = new State;
  return *instance;
}

}  // namespace wavespan
