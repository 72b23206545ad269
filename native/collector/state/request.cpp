#include "state/request.h"

#include <stdexcept>

#include "support/forever.h"
#include "support/guarded.h"

namespace wavespan::state {

detail::Request::Request() {
  if (!dormant && settings.text("OUTPUT").empty()) return;
  try {
    categories = dormant ? ~Categories{0} : parse_categories(settings.list("TRACE"));
  } catch (const std::invalid_argument&) {
    categories = ~Categories{0};  // until the session's start reports the mistake
  }
}

const Settings& environment() { return forever<detail::Request>().settings; }

bool may_need(Categories any) noexcept {
  Categories categories = 0;
  if (!detail::orphaned) guarded([&] { categories = forever<detail::Request>().categories; });
  return (categories & any) != 0;
}

}  // namespace wavespan::state
