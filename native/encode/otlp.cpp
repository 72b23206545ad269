// Field numbers and keys are those of opentelemetry/proto/trace/v1/trace.proto.
#include <algorithm>
#include <charconv>
#include <cmath>

extern "C" {
#include "otlp_api.h"
}

#include "columns.h"
#include "otlp_text.h"
#include "wire.h"

namespace wavespan::encode {
namespace {

using Out = std::uint8_t*;

constexpr std::size_t kFixedBytes = 512;   // of a span without its name and attributes
constexpr std::size_t kFramingBytes = 64;  // around an attribute's key and text
constexpr std::size_t kShortKeyBytes = 96;
constexpr std::uint32_t kKindInternal = 1;  // SpanKind
constexpr std::uint32_t kSampled = 1;       // the W3C trace flag

template <typename Number>
Out put_digits(Out out, Number value, int base = 10) {
  char* text = reinterpret_cast<char*>(out);
  return out + (std::to_chars(text, text + 24, value, base).ptr - text);
}

Out put_address(Out out, std::uint64_t value) {
  return put_digits(put_bytes(out, "0x"), value, 16);
}

std::size_t bound_of(const WsOtlpSpans& spans, const WsColumn& column) {
  const std::size_t value =
      column.type == WS_TEXT
          ? std::min(column.widest, spans.most_text_bytes) * kMostBytesPerTextByte
          : column.widest;
  return column.key_size + value + kFramingBytes;
}

std::size_t bound_of(const WsOtlpSpans& spans) {
  std::size_t bound = kFixedBytes + bound_of(spans, *spans.name);
  for (std::uint32_t index = 0; index < spans.attribute_columns; ++index) {
    bound += bound_of(spans, spans.attributes[index]);
  }
  return bound;
}

TextLimits name_limits(const WsOtlpSpans& spans) { return {spans.most_text_bytes, SIZE_MAX}; }

TextLimits value_limits(const WsOtlpSpans& spans) {
  return {spans.most_text_bytes, spans.most_characters};
}

// OTLP's integers are signed, so the few larger ones go as text.
bool is_integer(const WsColumn& column, std::size_t row) {
  return column.type == WS_SIGNED ||
         (column.type == WS_UNSIGNED && unsigned_at(column, row) <= INT64_MAX);
}

std::int64_t integer_at(const WsColumn& column, std::size_t row) {
  return column.type == WS_SIGNED ? signed_at(column, row)
                                  : static_cast<std::int64_t>(unsigned_at(column, row));
}

template <bool kJson>
Out put_string_value(Out out, const WsOtlpSpans& spans, const WsColumn& column, std::size_t row) {
  if (column.type == WS_TEXT)
    return put_text<kJson>(out, text_at(column, row), value_limits(spans));
  const std::uint64_t value = unsigned_at(column, row);
  const Out end = column.type == WS_ADDRESS ? put_address(out, value) : put_digits(out, value);
  return out + std::min<std::size_t>(end - out, spans.most_characters);
}

// Writes the row's attributes with `Syntax::put_attribute`, and counts those beyond the limit.
template <typename Syntax>
Out put_attributes(Out out, const WsOtlpSpans& spans, std::size_t row, std::uint32_t& dropped) {
  std::uint32_t kept = 0;
  for (std::uint32_t index = 0; index < spans.attribute_columns; ++index) {
    const WsColumn& column = spans.attributes[index];
    const bool is_fragment = column.type == WS_FRAGMENT;
    if (is_fragment ? piece_at(column, row).size == 0 : !is_present(column, row)) continue;
    if (kept == spans.most_attributes) {
      ++dropped;
      continue;
    }
    ++kept;
    out = is_fragment ? put_fragment(out, column, row)
                      : Syntax::put_attribute(out, spans, column, row);
  }
  return out;
}

// A column's key is the field `KeyValue.key`.
struct Protobuf {
  static Out put_id(Out out, std::uint32_t field, std::uint64_t id) {
    out = put_varint(put_tag(out, field, Wire::kBytes), 8);
    return put_fixed64(out, __builtin_bswap64(id));
  }

  static Out put_trace_id(Out out, std::uint64_t high, std::uint64_t low) {
    out = put_varint(put_tag(out, 1, Wire::kBytes), 16);
    return put_fixed64(put_fixed64(out, __builtin_bswap64(high)), __builtin_bswap64(low));
  }

  // A length-delimited field of at most `bound` bytes, which `put_body` writes.
  template <typename Body>
  static Out put_nested(Out out, std::uint32_t field, std::size_t bound, Body put_body) {
    const std::size_t width = varint_size(bound);
    const Out body = put_tag(out, field, Wire::kBytes) + width;
    const Out end = put_body(body);
    patch_length(body, end, width);
    return end;
  }

  // The commonest attribute, whose lengths each take one byte.
  static Out put_short_integer(Out out, const WsColumn& column, std::int64_t value) {
    return put_nested(out, 9, 1, [&](Out pair) {
      return put_nested(put_key(pair, column), 2, 1,
                        [=](Out at) { return put_varint_field(at, 3, value); });
    });
  }

  static Out put_attribute(Out out, const WsOtlpSpans& spans, const WsColumn& column,
                           std::size_t row) {
    if (column.key_size < kShortKeyBytes && is_integer(column, row)) {
      return put_short_integer(out, column, integer_at(column, row));
    }
    const std::size_t bound = column.type == WS_TEXT ? bound_of(spans, column) : 32;
    return put_nested(out, 9, column.key_size + bound, [&](Out pair) {
      return put_nested(put_key(pair, column), 2, bound, [&](Out value) {
        if (is_integer(column, row)) return put_varint_field(value, 3, integer_at(column, row));
        if (column.type == WS_DOUBLE) return put_fixed64_field(value, 4, unsigned_at(column, row));
        if (column.type == WS_BOOLEAN) {
          return put_varint_field(value, 2, unsigned_at(column, row) != 0 ? 1 : 0);
        }
        return put_nested(value, 1, bound, [&](Out text) {
          return put_string_value<false>(text, spans, column, row);
        });
      });
    });
  }

  static Out put_name(Out out, const WsOtlpSpans& spans, std::size_t row) {
    const WsColumn& name = *spans.name;
    if (name.type == WS_FRAGMENT) return put_fragment(out, name, row);
    return put_nested(out, 5, bound_of(spans, name), [&](Out text) {
      return put_text<false>(text, text_at(name, row), name_limits(spans));
    });
  }

  static Out put_link(Out out, const WsOtlpSpans& spans, std::size_t row) {
    return put_nested(out, 13, 28, [&](Out link) {
      link = put_trace_id(link, spans.link_trace_high[row], spans.link_trace_low[row]);
      return put_id(link, 2, spans.link_span[row]);
    });
  }

  static Out put_span(Out element, const WsOtlpSpans& spans, std::size_t row, std::size_t bound) {
    return put_nested(element, 2, bound, [&](Out out) {
      out = put_trace_id(out, spans.trace_high[row], spans.trace_low[row]);
      out = put_id(out, 2, spans.span[row]);
      if (spans.parent[row] != 0) out = put_id(out, 4, spans.parent[row]);
      out = put_varint_field(put_name(out, spans, row), 6, kKindInternal);
      out = put_fixed64_field(put_fixed64_field(out, 7, spans.start[row]), 8, spans.end[row]);
      std::uint32_t dropped = 0;
      out = put_attributes<Protobuf>(out, spans, row, dropped);
      if (dropped != 0) out = put_varint_field(out, 10, dropped);
      if (spans.link_span != nullptr && spans.link_span[row] != 0) out = put_link(out, spans, row);
      return put_fixed32(put_tag(out, 16, Wire::kFixed32), kSampled);
    });
  }
};

// A column's key is `,{"key":"...","value":{`, and a fragment too begins with a comma.
struct Json {
  static Out put_hex(Out out, std::uint64_t id) {
    for (int shift = 56; shift >= 0; shift -= 8) {
      out = put_hex_byte(out, static_cast<std::uint8_t>(id >> shift));
    }
    return out;
  }

  static Out put_ids(Out out, std::uint64_t high, std::uint64_t low, std::uint64_t span) {
    out = put_hex(put_hex(put_bytes(out, R"({"traceId":")"), high), low);
    return put_hex(put_bytes(out, R"(","spanId":")"), span);
  }

  static Out put_double(Out out, double value) {
    if (std::isnan(value)) return put_bytes(out, R"("NaN")");
    if (std::isinf(value)) return put_bytes(out, value > 0 ? R"("Infinity")" : R"("-Infinity")");
    char* text = reinterpret_cast<char*>(out);
    return out + (std::to_chars(text, text + 32, value, std::chars_format::general).ptr - text);
  }

  static Out put_attribute(Out out, const WsOtlpSpans& spans, const WsColumn& column,
                           std::size_t row) {
    out = put_key(out, column);
    if (is_integer(column, row)) {
      out = put_digits(put_bytes(out, R"("intValue":")"), integer_at(column, row));
      return put_bytes(out, R"("}})");
    }
    if (column.type == WS_DOUBLE) {
      out = put_double(put_bytes(out, R"("doubleValue":)"), load<double>(column.values, row));
      return put_bytes(out, "}}");
    }
    if (column.type == WS_BOOLEAN) {
      out = put_bytes(out, R"("boolValue":)");
      return put_bytes(out, unsigned_at(column, row) != 0 ? "true}}" : "false}}");
    }
    out = put_string_value<true>(put_bytes(out, R"("stringValue":")"), spans, column, row);
    return put_bytes(out, R"("}})");
  }

  static Out put_name(Out out, const WsOtlpSpans& spans, std::size_t row) {
    const WsColumn& name = *spans.name;
    if (name.type == WS_FRAGMENT) return put_fragment(out, name, row);
    out = put_text<true>(put_bytes(out, R"(,"name":")"), text_at(name, row), name_limits(spans));
    return put_bytes(out, "\"");
  }

  static Out put_attribute_array(Out out, const WsOtlpSpans& spans, std::size_t row) {
    std::uint32_t dropped = 0;
    const Out array = put_bytes(out, R"(,"attributes":)");
    const Out end = put_attributes<Json>(array, spans, row, dropped);
    if (end != array) {
      *array = '[';  // in place of the first comma
      out = put_bytes(end, "]");
    }
    return dropped == 0 ? out
                        : put_digits(put_bytes(out, R"(,"droppedAttributesCount":)"), dropped);
  }

  static Out put_span(Out out, const WsOtlpSpans& spans, std::size_t row, std::size_t /*bound*/) {
    out =
        put_ids(put_bytes(out, ","), spans.trace_high[row], spans.trace_low[row], spans.span[row]);
    if (spans.parent[row] != 0) {
      out = put_hex(put_bytes(out, R"(","parentSpanId":")"), spans.parent[row]);
    }
    out = put_digits(put_bytes(out, R"(","startTimeUnixNano":")"), spans.start[row]);
    out = put_digits(put_bytes(out, R"(","endTimeUnixNano":")"), spans.end[row]);
    out = put_digits(put_bytes(out, R"(","kind":)"), kKindInternal);
    out = put_digits(put_bytes(out, R"(,"flags":)"), kSampled);
    out = put_attribute_array(put_name(out, spans, row), spans, row);
    if (spans.link_span != nullptr && spans.link_span[row] != 0) {
      out = put_ids(put_bytes(out, R"(,"links":[)"), spans.link_trace_high[row],
                    spans.link_trace_low[row], spans.link_span[row]);
      out = put_bytes(out, R"("}])");
    }
    return put_bytes(out, "}");
  }
};

template <typename Syntax>
__attribute__((flatten)) std::size_t encode(const WsOtlpSpans& spans, const std::int64_t* rows,
                                            std::size_t count, Out begin, std::size_t room,
                                            std::size_t& written) {
  const std::size_t bound = bound_of(spans);
  std::size_t done = 0;
  for (written = 0; done < count && written <= room; ++done) {
    const std::size_t size = Syntax::put_span(begin + written, spans, rows[done], bound) - begin;
    if (size > room && done > 0) break;
    written = size;
  }
  return done;
}

}  // namespace
}  // namespace wavespan::encode

void ws_otlp_mix(uint64_t* values, size_t count) {
  for (uint64_t* at = values; at != values + count; ++at) {
    uint64_t value = *at;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    *at = value ^ value >> 31;
  }
}

size_t ws_otlp_span_bound(const WsOtlpSpans* spans) { return wavespan::encode::bound_of(*spans); }

void ws_otlp_attributes(const WsOtlpSpans* spans, size_t rows, uint8_t* out, WsPiece* pieces) {
  using namespace wavespan::encode;
  put_pieces(out, pieces, rows, [=](Out at, size_t row) {
    std::uint32_t dropped = 0;
    return spans->json != 0 ? put_attributes<Json>(at, *spans, row, dropped)
                            : put_attributes<Protobuf>(at, *spans, row, dropped);
  });
}

size_t ws_otlp_encode(const WsOtlpSpans* spans, const int64_t* rows, size_t count, uint8_t* out,
                      size_t room, size_t* written) {
  using namespace wavespan::encode;
  return spans->json != 0 ? encode<Json>(*spans, rows, count, out, room, *written)
                          : encode<Protobuf>(*spans, rows, count, out, room, *written);
}
