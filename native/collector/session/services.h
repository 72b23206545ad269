// The list of services, in their order.
#pragma once

#include "state/service.h"
#include "support/guarded.h"

namespace wavespan::services {

struct List {
  Service* const* first;
  Service* const* last;  // one past it

  [[nodiscard]] Service* const* begin() const { return first; }
  [[nodiscard]] Service* const* end() const { return last; }
};
List all() noexcept;

// A service that throws does not keep the others from their turn.
template <class... Parameters, class... Arguments>
void tell(void (Service::*hook)(Parameters...), const Arguments&... arguments) noexcept {
  for (Service* service : all()) guarded([&] { (service->*hook)(arguments...); });
}

template <class... Parameters, class... Arguments>
void tell_in_reverse(void (Service::*hook)(Parameters...), const Arguments&... arguments) noexcept {
  const List list = all();
  for (const auto* next = list.last; next != list.first; --next) {
    guarded([&] { (next[-1]->*hook)(arguments...); });
  }
}

}  // namespace wavespan::services
