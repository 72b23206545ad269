#include "markers/selection.h"

#include <atomic>
#include <set>
#include <string>

#include "context/launch_context.h"
#include "markers/pauses.h"
#include "state/service.h"
#include "support/forever.h"

namespace wavespan {
namespace {

// Each text stays, as threads may still be comparing with an earlier session's.
struct Texts : std::set<std::string> {};
std::atomic<const std::string*> selected_text{nullptr};
std::atomic<bool> was_seen{false};

void count(std::uint32_t capture, int change) {
  std::uint64_t ranges = context::selected_ranges.load();
  while (ranges >> 32 == capture &&
         !context::selected_ranges.compare_exchange_weak(ranges, ranges + change)) {
  }
}

class SelectionService final : public Service {
  void session_started(const Settings& settings) override {
    const std::string text = settings.text("MARKER");
    context::selected_ranges = std::uint64_t{capture::generation()} << 32;
    was_seen = false;
    selected_text = text.empty() ? nullptr : &*forever<Texts>().insert(text).first;
  }

  void session_stopping() override {
    const std::string* text = selected_text.exchange(nullptr);
    if (text == nullptr || was_seen) return;
    capture::note("A process began no range called '" + *text +
                  "', so it recorded nothing. --marker takes a range's whole text.");
  }

  void after_fork_in_child() override { selected_text = nullptr; }
};

}  // namespace

Service& marker_selection_service() {
  static SelectionService service;
  return service;
}

namespace markers::selection {

bool selects(std::string_view text) noexcept {
  const std::string* selected = selected_text.load(std::memory_order_acquire);
  return selected != nullptr && *selected == text;
}

void enter(std::uint32_t capture) noexcept {
  was_seen.store(true, std::memory_order_relaxed);
  outside_selected_ranges.end();
  count(capture, 1);
}

void leave(std::uint32_t capture) noexcept {
  count(capture, -1);
  if (context::selected_ranges == std::uint64_t{capture} << 32) outside_selected_ranges.begin();
}

}  // namespace markers::selection
}  // namespace wavespan
