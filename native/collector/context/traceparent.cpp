// The function that include/wavespan.h looks up.
#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "context/launch_context.h"
#include "state/activation.h"

namespace wavespan {
namespace {

constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
constexpr std::uint64_t kSampled = 1;

LossCounter malformed{loss::kMalformedTraceparent};

// https://www.w3.org/TR/trace-context/#traceparent-header
std::optional<TraceContext> parse(std::string_view text) {
  const auto fits = [](char shape, char found) {
    return shape == '-' ? found == '-'
                        : (found >= '0' && found <= '9') || (found >= 'a' && found <= 'f');
  };
  if (text.size() < kShape.size() ||
      !std::equal(kShape.begin(), kShape.end(), text.begin(), fits)) {
    return std::nullopt;
  }
  const auto number = [&](std::size_t first, std::size_t digits) {
    std::uint64_t value = 0;
    std::from_chars(&text[first], &text[first] + digits, value, 16);
    return value;
  };
  const std::uint64_t version = number(0, 2);
  // Later versions may add fields.
  const bool ends = text.size() == kShape.size() || (version != 0 && text[kShape.size()] == '-');
  TraceContext trace{number(3, 16), number(19, 16), number(36, 16)};
  if (!ends || version == 0xFF || (trace.trace_high | trace.trace_low) == 0 ||
      trace.parent_span == 0) {
    return std::nullopt;
  }
  if ((number(53, 2) & kSampled) == 0) trace.parent_span = 0;
  return trace;
}

}  // namespace
}  // namespace wavespan

extern "C" [[gnu::visibility("default")]] int wavespan_set_trace_context(const char* traceparent) {
  using namespace wavespan;
  const bool clears = traceparent == nullptr || *traceparent == '\0';
  const std::optional<TraceContext> trace = clears ? TraceContext{} : parse(traceparent);
  context::current.trace = trace.value_or(TraceContext{});
  if (trace) return 0;
  state::activate();
  malformed.add();
  return -1;
}
