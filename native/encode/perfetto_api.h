// Writes Perfetto trace packets. See columns_api.h for the rules of this file.
#pragma once

#include <stdbool.h>

#include "columns_api.h"

enum WsShape {
  WS_SLICES = 0,    // placed on lanes, so that each keeps its times
  WS_INSTANTS = 1,  // straight on their tracks, which must hold nothing else
  WS_COUNTERS = 2,
  WS_SAMPLES = 3,  // `columns` are fragments of a PerfSample; there are no tracks
};

// Rows in start order. In any other order they still keep their times, but take more lanes.
typedef struct {
  const int64_t* starts;
  const int64_t* ends;     // for slices
  const double* values;    // for counters
  const uint32_t* tracks;  // uuids, which are even and dense; lanes get the odd ones
  const WsColumn* columns;
  const WsColumn* names;  // text, or null if a fragment has the name
  const uint64_t* correlations;
  const uint32_t* operations;  // how many arrows leave each row; null if none
  const uint32_t* ordinals;    // which of its call's arrows ends at each row; null if none
  size_t count;
  size_t next;  // the first row not yet written
  uint32_t column_count;
  uint32_t deepest;  // how many slices may nest on a track; 1 where nesting would mislead
  uint8_t shape;     // a WsShape
} WsPerfettoRows;

typedef struct {
  uint32_t track;
  uint32_t lane;
} WsLane;

typedef struct WsPerfetto WsPerfetto;

WsPerfetto* ws_perfetto_new(void);
void ws_perfetto_free(WsPerfetto* encoder);

// Writes rows on a packet sequence, merging the sources by start, until one of them runs out or
// `out` is full. Returns the bytes written, which is 0 if not even one row fits, or -1 if memory
// ran out. Arrows join rows of one sequence only.
int64_t ws_perfetto_encode(WsPerfetto* encoder, uint32_t sequence, WsPerfettoRows* sources,
                           size_t source_count, uint8_t* out, size_t capacity);

// Writes the columns of each of `rows` as one fragment. `out` must hold the bound for each row.
// False if memory ran out.
size_t ws_perfetto_details_bound(const WsColumn* columns, size_t column_count);
bool ws_perfetto_details(const WsColumn* columns, size_t column_count, size_t rows, uint8_t* out,
                         WsPiece* pieces);

// The lanes that the last call began to use, and that need a track descriptor.
const WsLane* ws_perfetto_new_lanes(const WsPerfetto* encoder, size_t* count);
