#pragma once

#include <exception>

#include "hsa/functions.h"

namespace wavespan::hsa {

// What `visit` throws reaches the caller, without passing through the runtime.
template <class Visit>
void for_each_symbol(Executable executable, Visit visit) {
  struct Walk {
    Visit& visit;
    std::exception_ptr failure;
  } walk{visit, nullptr};
  const auto step = [](Executable /*executable*/, Symbol symbol, void* data) {
    auto& own = *static_cast<Walk*>(data);
    try {
      if (!own.failure) own.visit(symbol);
    } catch (const std::exception&) {
      own.failure = std::current_exception();
    }
    return kSuccess;
  };
  executable_iterate_symbols(executable, step, &walk);
  if (walk.failure) std::rethrow_exception(walk.failure);
}

}  // namespace wavespan::hsa
