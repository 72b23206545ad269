// The per-event loop of the Perfetto exporter.
//
// A slice's END directly follows its BEGIN. Perfetto sorts packets by time and keeps the file's
// order among equals, which for rows in start order is the order in which they nest.
#include <exception>
#include <new>
#include <vector>

extern "C" {
#include "perfetto_api.h"
}
#include "columns.h"
#include "perfetto_annotations.h"
#include "perfetto_lanes.h"
#include "perfetto_stamps.h"
#include "wire.h"

struct WsPerfetto {
  std::vector<wavespan::encode::Lanes> tracks;  // by half their uuid
  std::vector<WsLane> new_lanes;
  std::uint32_t next_lane = 1;
};

namespace wavespan::encode {
namespace {

// Field numbers of Perfetto's messages.
namespace trace {
constexpr std::uint32_t kPacket = 1;
}
namespace packet {
constexpr std::uint32_t kTrackEvent = 11, kPerfSample = 66;
}
namespace event {
constexpr std::uint32_t kType = 9, kTrack = 11, kName = 23, kDoubleValue = 44, kFlow = 47,
                        kTerminatingFlow = 48;
enum Type : std::uint8_t { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
}  // namespace event

constexpr std::size_t kMostBytesOfFrame = 128;  // two packets, less their columns and arrows
constexpr std::size_t kFlowBytes = 10;

// Both ends of an arrow compute this alone. The odd factors set sequences and ordinals far apart,
// while successive calls get successive ids, which compress well.
std::uint64_t flow_id(std::uint32_t sequence, std::uint64_t correlation, std::uint64_t ordinal) {
  return correlation + ordinal * 0x9e3779b97f4a7c15 + sequence * 0xc2b2ae3d27d4eb4f;
}

// One source of rows, for the length of one call.
class Source {
 public:
  Source(WsPerfetto& encoder, std::uint32_t sequence, WsPerfettoRows& rows)
      : encoder_(encoder),
        sequence_(sequence),
        rows_(rows),
        stamps_(sequence),
        details_(rows.columns, rows.column_count, rows.count) {
    most_bytes_ += ws_perfetto_details_bound(rows.columns, rows.column_count);
    if (rows.names != nullptr) most_bytes_ += most_bytes(*rows.names);
  }

  bool is_spent() const { return rows_.next >= rows_.count; }

  // Whether its next row comes first: by start, and the longest first among equals.
  bool precedes(const Source& other) const {
    if (rows_.shape != WS_SLICES) return true;  // its order does not matter, so it never waits
    if (other.rows_.shape != WS_SLICES) return false;
    return start() != other.start() ? start() < other.start() : end() > other.end();
  }

  // Writes the next row, or returns null if it might not fit.
  std::uint8_t* put_next(std::uint8_t* out, const std::uint8_t* limit) {
    const std::size_t row = rows_.next;
    const std::size_t arrows = rows_.operations != nullptr ? rows_.operations[row] : 0;
    const std::size_t most = most_bytes_ + (arrows + 1) * kFlowBytes;
    if (most + kSlack > static_cast<std::size_t>(limit - out)) return nullptr;
    const std::size_t width = varint_size(most);
    switch (rows_.shape) {
      case WS_SLICES:
        out = put_slice(out, row, width);
        break;
      case WS_INSTANTS:
        out = put_begin(out, row, width, event::kInstant, rows_.tracks[row]);
        break;
      case WS_COUNTERS:
        out = put_counter(out, row);
        break;
      default:
        out = put_sample(out, row, width);
    }
    ++rows_.next;
    return out;
  }

  // The same for all rows that surely fit, if they are as most kernels are. Apart from the general
  // loop, it keeps more in registers.
  __attribute__((noinline, flatten)) std::uint8_t* put_plain_slices(std::uint8_t* __restrict out,
                                                                    const std::uint8_t* limit) {
    constexpr std::size_t kWidth = 2;
    const std::size_t most = most_bytes_ + kFlowBytes;
    if (rows_.shape != WS_SLICES || rows_.operations != nullptr || varint_size(most) != kWidth)
      return out;
    for (; !is_spent() && most + kSlack <= static_cast<std::size_t>(limit - out); ++rows_.next) {
      out = put_slice(out, rows_.next, kWidth);
    }
    return out;
  }

 private:
  std::int64_t start() const { return rows_.starts[rows_.next]; }
  std::int64_t end() const {
    return rows_.ends != nullptr ? std::max(rows_.ends[rows_.next], start()) : start();
  }

  // A packet with one message, whose lengths take `width` bytes each.
  template <typename PutBody>
  std::uint8_t* put_packet(std::uint8_t* out, std::int64_t time, std::uint32_t field,
                           std::size_t width, PutBody put_body) {
    std::uint8_t* const packet = put_tag(out, trace::kPacket, Wire::kBytes) + width;
    out = stamps_.put(packet, time);
    std::uint8_t* const body = put_tag(out, field, Wire::kBytes) + width;
    out = put_body(body);
    patch_length(body, out, width);
    patch_length(packet, out, width);
    return out;
  }

  static std::uint8_t* put_placement(std::uint8_t* out, event::Type type, std::uint32_t track) {
    return put_varint_field(put_varint_field(out, event::kType, type), event::kTrack, track);
  }

  std::uint8_t* put_details(std::uint8_t* out, std::size_t row) {
    if (rows_.names != nullptr) {
      out = put_bytes_field(out, event::kName, text_at(*rows_.names, row));
    }
    return details_.put(out, row);
  }

  std::uint8_t* put_arrows(std::uint8_t* out, std::size_t row) const {
    if (rows_.correlations == nullptr) return out;
    const std::uint64_t correlation = rows_.correlations[row];
    const std::uint64_t leaving = rows_.operations != nullptr ? rows_.operations[row] : 0;
    for (std::uint64_t ordinal = 1; ordinal <= leaving; ++ordinal) {
      out = put_fixed64_field(out, event::kFlow, flow_id(sequence_, correlation, ordinal));
    }
    if (rows_.ordinals == nullptr || rows_.ordinals[row] == 0) return out;
    return put_fixed64_field(out, event::kTerminatingFlow,
                             flow_id(sequence_, correlation, rows_.ordinals[row]));
  }

  std::uint8_t* put_begin(std::uint8_t* out, std::size_t row, std::size_t width, event::Type type,
                          std::uint32_t track) {
    return put_packet(out, start(), packet::kTrackEvent, width, [&](std::uint8_t* body) {
      return put_arrows(put_details(put_placement(body, type, track), row), row);
    });
  }

  std::uint32_t claim_lane(std::uint32_t track, std::int64_t start, std::int64_t end) {
    if (track / 2 >= encoder_.tracks.size()) encoder_.tracks.resize(track / 2 + 1);
    Lanes& lanes = encoder_.tracks[track / 2];
    if (lanes.nest(start, end, rows_.deepest)) return track;
    return lanes.spill(start, end, [&] {
      const std::uint32_t lane = encoder_.next_lane += 2;
      encoder_.new_lanes.push_back({track, lane});
      return lane;
    });
  }

  std::uint8_t* put_slice(std::uint8_t* out, std::size_t row, std::size_t width) {
    const std::int64_t first = start(), last = end();
    const std::uint32_t lane = claim_lane(rows_.tracks[row], first, last);
    out = put_begin(out, row, width, first == last ? event::kInstant : event::kBegin, lane);
    if (first == last) return out;
    return put_packet(out, last, packet::kTrackEvent, 1,
                      [&](std::uint8_t* body) { return put_placement(body, event::kEnd, lane); });
  }

  std::uint8_t* put_counter(std::uint8_t* out, std::size_t row) {
    return put_packet(out, start(), packet::kTrackEvent, 1, [&](std::uint8_t* body) {
      body = put_placement(body, event::kCounter, rows_.tracks[row]);
      return put_fixed64_field(body, event::kDoubleValue, load<std::uint64_t>(rows_.values, row));
    });
  }

  std::uint8_t* put_sample(std::uint8_t* out, std::size_t row, std::size_t width) {
    return put_packet(out, start(), packet::kPerfSample, width,
                      [&](std::uint8_t* body) { return details_.put(body, row); });
  }

  WsPerfetto& encoder_;
  std::uint32_t sequence_;
  WsPerfettoRows& rows_;
  Stamps stamps_;
  std::size_t most_bytes_ = kMostBytesOfFrame;
  Details details_;
};

// Among equal rows the earlier source wins, and so encloses the others.
std::uint8_t* put_merged(std::vector<Source>& sources, std::uint8_t* out,
                         const std::uint8_t* limit) {
  if (sources.size() == 1) out = sources[0].put_plain_slices(out, limit);
  while (true) {
    Source* first = nullptr;
    for (Source& source : sources) {
      if (source.is_spent()) return out;
      if (first == nullptr || source.precedes(*first)) first = &source;
    }
    std::uint8_t* const end = first != nullptr ? first->put_next(out, limit) : nullptr;
    if (end == nullptr) return out;
    out = end;
  }
}

}  // namespace
}  // namespace wavespan::encode

WsPerfetto* ws_perfetto_new() { return new (std::nothrow) WsPerfetto; }

void ws_perfetto_free(WsPerfetto* encoder) { delete encoder; }

__attribute__((flatten)) int64_t ws_perfetto_encode(WsPerfetto* encoder, uint32_t sequence,
                                                    WsPerfettoRows* sources, size_t source_count,
                                                    uint8_t* out, size_t capacity) try {
  encoder->new_lanes.clear();
  std::vector<wavespan::encode::Source> merged;
  merged.reserve(source_count);
  for (size_t index = 0; index < source_count; ++index) {
    merged.emplace_back(*encoder, sequence, sources[index]);
  }
  return wavespan::encode::put_merged(merged, out, out + capacity) - out;
} catch (const std::exception&) {
  return -1;
}

size_t ws_perfetto_details_bound(const WsColumn* columns, size_t column_count) {
  size_t bound = 0;
  for (size_t index = 0; index < column_count; ++index) {
    bound += wavespan::encode::most_bytes(columns[index]);
  }
  return bound;
}

bool ws_perfetto_details(const WsColumn* columns, size_t column_count, size_t rows, uint8_t* out,
                         WsPiece* pieces) try {
  wavespan::encode::Details details(columns, column_count, rows);
  wavespan::encode::put_pieces(out, pieces, rows,
                               [&](auto* at, size_t row) { return details.put(at, row); });
  return true;
} catch (const std::exception&) {
  return false;
}

const WsLane* ws_perfetto_new_lanes(const WsPerfetto* encoder, size_t* count) {
  *count = encoder->new_lanes.size();
  return encoder->new_lanes.data();
}
