#include "devices/kfd_lines.h"

#include <array>
#include <charconv>
#include <initializer_list>

namespace wavespan::kfd {
namespace {

using Event = schema::KfdEventType;

constexpr std::uint64_t kPageBytes = 4096;

// Takes fields off the front of a line. After a mismatch it is false for good.
class Fields {
 public:
  explicit Fields(std::string_view text) : rest_(text) {}
  explicit operator bool() const { return matches_; }

  // Each reads `before`, and then the field.
  std::uint64_t hex(std::string_view before) { return number<std::uint64_t>(before, 16); }
  std::int64_t decimal(std::string_view before) { return number<std::int64_t>(before, 10); }
  std::string rest(std::string_view before) {
    skip(before);
    return std::string(rest_);
  }

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  void skip(std::string_view text) {
    matches_ = matches_ && rest_.substr(0, text.size()) == text;
    if (matches_) rest_.remove_prefix(text.size());
  }

 private:
  template <class Number>
  Number number(std::string_view before, int base) {
    skip(before);
    Number value = 0;
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), value, base);
    matches_ = matches_ && error == std::errc();
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::string_view rest_;
  bool matches_ = true;
};

// A trigger that a later driver adds keeps its number.
std::string named(std::int64_t trigger, std::initializer_list<const char*> names) {
  const bool known = static_cast<std::uint64_t>(trigger) < names.size();
  return known ? names.begin()[trigger] : std::to_string(trigger);
}

std::string in_hex(std::uint64_t value) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

Line instant(Event event) {
  Line line;
  line.event = event;
  return line;
}

// Most lines begin with a time and the pid, which is that of the host's namespace.
Line timed(Fields& fields, Event event, Half half = Half::kNeither) {
  Line line = instant(event);
  line.half = half;
  line.time = fields.decimal(" ");
  fields.decimal(" -");
  return line;
}

Line about_task(Fields& fields, Event event, std::string_view separator) {
  Line line = instant(event);
  const std::uint64_t pid = fields.hex(" ");
  line.detail = fields.rest(separator) + " (pid " + std::to_string(pid) + ")";
  return line;
}

Line throttling(Fields& fields) {
  Line line = instant(Event::kThermalThrottle);
  line.trigger = in_hex(fields.hex(" "));  // the bits' meaning differs from GPU to GPU
  line.detail = "interrupt " + std::to_string(fields.hex(":"));
  return line;
}

Line reset(Fields& fields, Event event) {
  Line line = instant(event);
  line.detail = "reset " + std::to_string(fields.hex(" "));
  if (!fields.at_end()) line.trigger = fields.rest(" ");
  return line;
}

void read_range(Fields& fields, Line& line) {
  line.address = fields.hex(" @") * kPageBytes;
  line.bytes = fields.hex("(") * kPageBytes;
}

Line migration(Fields& fields, Half half) {
  Line line = timed(fields, Event::kPageMigration, half);
  read_range(fields, line);
  line.from = fields.hex(") ");
  line.to = fields.hex("->");
  if (half == Half::kStart) {  // where the range was last prefetched to, and its preferred place
    fields.hex(" ");
    fields.hex(":");
  }
  line.trigger =
      named(fields.decimal(" "), {"prefetch", "pagefault_gpu", "pagefault_cpu", "ttm_eviction"});
  if (half == Half::kEnd && !fields.at_end()) line.error = fields.decimal(" ");
  return line;
}

Line page_fault(Fields& fields, Half half) {
  Line line = timed(fields, Event::kPageFault, half);
  line.address = fields.hex(" @") * kPageBytes;
  fields.hex("(");
  const std::string letter = fields.rest(") ");
  if (half == Half::kStart) {
    line.trigger = letter == "W" ? "write" : letter == "R" ? "read" : letter;
  } else {
    line.detail = letter == "M" ? "migrated" : letter == "U" ? "updated" : letter;
  }
  return line;
}

Line eviction(Fields& fields) {
  Line line = timed(fields, Event::kQueueEviction, Half::kStart);
  fields.hex(" ");
  line.trigger = named(fields.decimal(" "),
                       {"svm", "userptr", "ttm", "suspend", "criu_checkpoint", "criu_restore"});
  return line;
}

// Drivers end it with nothing, with ` 0`, with a space and a NUL, or with ` R` if it was put off.
Line restore(Fields& fields) {
  Line line = timed(fields, Event::kQueueEviction, Half::kEnd);
  fields.hex(" ");
  if (fields.rest("") == " R") {
    line.event = Event::kQueueRescheduled;
    line.half = Half::kNeither;
  }
  return line;
}

Line unmapping(Fields& fields) {
  Line line = timed(fields, Event::kUnmap);
  read_range(fields, line);
  fields.hex(") ");
  line.trigger = named(fields.decimal(" "), {"mmu_notify", "mmu_notify_migrate", "unmap_from_cpu"});
  return line;
}

Line dropped(Fields& fields) {
  Line line = timed(fields, Event::kEventsDropped);
  line.dropped = fields.decimal(" ");
  line.detail = std::to_string(line.dropped) + " events";
  return line;
}

// Event 12 was "dropped" before it became "process start".
Line dropped_or_process_start(Fields& fields) {
  Fields attempt = fields;
  Line line = dropped(attempt);
  return attempt && attempt.at_end() ? line : about_task(fields, Event::kProcessStart, " ");
}

// Event 14 is "dropped" to AMD's SDK, while a driver patch gives it to restores that were put off.
Line dropped_or_rescheduled(Fields& fields, std::uint32_t gpu_id) {
  Fields attempt = fields;
  Line line = timed(attempt, Event::kQueueRescheduled);
  return attempt.hex(" ") == gpu_id && attempt ? line : dropped(fields);
}

Line parse(Fields& fields, std::uint32_t gpu_id) {
  // clang-format off
  switch (fields.hex("")) {
    case 0x1: return about_task(fields, Event::kVmFault, ":");
    case 0x2: return throttling(fields);
    case 0x3: return reset(fields, Event::kResetBegin);
    case 0x4: return reset(fields, Event::kResetEnd);
    case 0x5: return migration(fields, Half::kStart);
    case 0x6: return migration(fields, Half::kEnd);
    case 0x7: return page_fault(fields, Half::kStart);
    case 0x8: return page_fault(fields, Half::kEnd);
    case 0x9: return eviction(fields);
    case 0xA: return restore(fields);
    case 0xB: return unmapping(fields);
    case 0xC: return dropped_or_process_start(fields);
    case 0xD: return about_task(fields, Event::kProcessEnd, " ");
    case 0xE: return dropped_or_rescheduled(fields, gpu_id);
    default: return {};
  }
  // clang-format on
}

}  // namespace

Line parse_line(std::string_view text, std::uint32_t gpu_id) {
  Fields fields(text);
  Line line = parse(fields, gpu_id);
  if (!fields || line.event == Event::kUnknown || line.time < 0) {
    line = {};
    line.detail = text;
  }
  return line;
}

}  // namespace wavespan::kfd
