// Encodes spans as OTLP, in protobuf or JSON.
#pragma once

#include "columns_api.h"

// Every array has a value per row. Times are Unix ns, and ids are written big-endian.
typedef struct {
  const uint64_t* trace_high;
  const uint64_t* trace_low;
  const uint64_t* span;
  const uint64_t* parent;     // 0 for none
  const uint64_t* link_span;  // 0 for none; null if no row has a link
  const uint64_t* link_trace_high;
  const uint64_t* link_trace_low;
  const uint64_t* start;
  const uint64_t* end;
  const WsColumn* name;        // a text, or a fragment that is the whole field
  const WsColumn* attributes;  // a fragment has whole attributes, and counts as one if any
  uint32_t attribute_columns;
  uint32_t most_attributes;  // further ones are counted as dropped
  uint32_t most_characters;  // of an attribute's text
  uint32_t most_text_bytes;  // longer texts are cut there, and end with an ellipsis
  uint8_t json;
} WsOtlpSpans;

// Puts each value through SplitMix64's finaliser.
void ws_otlp_mix(uint64_t* values, size_t count);

// No span takes more bytes than this.
size_t ws_otlp_span_bound(const WsOtlpSpans* spans);

// Writes the attributes of each of the first `rows` as one fragment, and reads none of the ids and
// times. `out` must hold the bound for each row.
void ws_otlp_attributes(const WsOtlpSpans* spans, size_t rows, uint8_t* out, WsPiece* pieces);

// Encodes `rows` as elements of `ScopeSpans.spans` (in JSON, each after a comma) for as long as
// they fit into `room` bytes, but at least one. `out` must hold `room` plus the bound. Returns how
// many it encoded, and their size in `written`.
size_t ws_otlp_encode(const WsOtlpSpans* spans, const int64_t* rows, size_t count, uint8_t* out,
                      size_t room, size_t* written);
