#include "devices/kfd_pairing.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <tuple>

#include "capture/capture.h"
#include "state/switches.h"
#include "support/clock.h"

namespace wavespan::kfd {

struct Pairing::Slot : schema::KfdEvent {
  std::array<char, 16> trigger_text;
};

namespace {

// The driver works on few events at once: the rest of these have lost their ends.
constexpr std::size_t kMostOpen = 256;

LossCounter without_end{loss::kKfdEventWithoutEnd};
LossCounter without_start{loss::kKfdEventWithoutStart};
LossCounter dropped_by_driver{loss::kKfdEventDroppedByDriver};
LossCounter not_understood{loss::kKfdLineNotUnderstood};

std::uint64_t last_id = 0;

std::uint32_t agent_of(std::uint32_t gpu_id) {
  const Agent* agent = gpu_id != 0 ? agents::find_by_driver_id(gpu_id) : nullptr;
  return agent != nullptr ? agent->row.id : 0;
}

schema::KfdEvent row_of(std::uint64_t id, const Agent& gpu, const Line& line,
                        schema::Pairing pairing) {
  schema::KfdEvent row;
  row.start = row.end = line.time != 0 ? line.time : boot_ns();
  row.id = id;
  row.address = line.address;
  row.bytes = line.bytes;
  row.agent = gpu.row.id;
  row.source = agent_of(line.from);
  row.destination = agent_of(line.to);
  row.error = line.error;
  row.event = line.event;
  row.pairing = pairing;
  return row;
}

void write(const schema::KfdEvent& row, std::string_view trigger, std::string_view detail) {
  capture::write(row, {{&row.trigger, trigger}, {&row.detail, detail}});
}

auto identity(const Line& line) {
  return std::tie(line.event, line.address, line.bytes, line.from, line.to);
}

}  // namespace

Pairing::Pairing() {
  static Slot* const slots = capture::reserve_pending<Slot>(kMostOpen);
  for (std::size_t i = 0; slots != nullptr && i < kMostOpen; ++i) free_slots_.push_back(slots + i);
}

void Pairing::add(const Agent& gpu, const Line& line) {
  if (line.half == Half::kStart) {
    begin(gpu, line);
  } else if (line.half == Half::kEnd) {
    end(gpu, line);
  } else if (!state::paused()) {
    write(row_of(++last_id, gpu, line, schema::Pairing::kWhole), line.trigger, line.detail);
    dropped_by_driver.add(line.dropped);
    if (line.event == schema::KfdEventType::kUnknown) not_understood.add();
  }
}

void Pairing::give_up() {
  while (!open_.empty()) close(open_.begin(), nullptr);
}

void Pairing::begin(const Agent& gpu, const Line& line) {
  if (open_.size() == kMostOpen) close(open_.begin(), nullptr);
  Open& open = open_.emplace_back(Open{&gpu, line, state::paused() ? 0 : ++last_id, nullptr});
  if (open.id == 0 || free_slots_.empty()) return;
  Slot& slot = *(open.slot = free_slots_.back());
  free_slots_.pop_back();
  static_cast<schema::KfdEvent&>(slot) = row_of(0, gpu, line, schema::Pairing::kNoEnd);
  const std::size_t length = line.trigger.copy(slot.trigger_text.data(), slot.trigger_text.size());
  slot.trigger = {sizeof(schema::KfdEvent), static_cast<std::uint32_t>(length)};
  capture::publish(slot, open.id);
}

// The newest start is the one: evictions nest, and an older one may have lost its end.
void Pairing::end(const Agent& gpu, const Line& line) {
  const auto start = std::find_if(open_.rbegin(), open_.rend(), [&](const Open& open) {
    return open.gpu == &gpu && identity(open.line) == identity(line) && open.line.time <= line.time;
  });
  if (start != open_.rend()) {
    close(std::prev(start.base()), &line);
  } else if (!state::paused()) {
    write(row_of(++last_id, gpu, line, schema::Pairing::kNoStart), line.trigger, line.detail);
    without_start.add();
  }
}

void Pairing::close(Position open, const Line* end) {
  if (open->id != 0) {
    schema::KfdEvent row = row_of(open->id, *open->gpu, open->line, schema::Pairing::kWhole);
    if (end != nullptr) {
      row.end = std::max(end->time, row.start);
      row.error = end->error;
    } else {
      row.pairing = schema::Pairing::kNoEnd;
      without_end.add();
    }
    write(row, open->line.trigger, (end != nullptr ? *end : open->line).detail);
  }
  if (open->slot != nullptr) {
    capture::retire(*open->slot);
    free_slots_.push_back(open->slot);
  }
  open_.erase(open);
}

}  // namespace wavespan::kfd
