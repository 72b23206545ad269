// Columns as Python hands them to an encoder. The build has cffi read the *_api.h files without
// the preprocessor lines, so they hold plain C declarations only. Include them in extern "C".
#pragma once

#include <stddef.h>
#include <stdint.h>

enum WsType {
  WS_UNSIGNED = 0,
  WS_SIGNED = 1,
  WS_DOUBLE = 2,
  WS_BOOLEAN = 3,
  WS_ADDRESS = 4,
  WS_TEXT = 5,      // `values` are Arrow's int32 offsets into `bytes`, one more than the rows
  WS_FRAGMENT = 6,  // `values` are ids into `pieces`: protobuf fields that Python has encoded
};

typedef struct {
  uint32_t offset;
  uint32_t size;
} WsPiece;

// `key`, and a fragment's `bytes`, are followed by 32 readable bytes, so they copy in blocks.
typedef struct {
  const void* values;
  const uint8_t* present;  // nonzero for the rows that have a value; null if all do
  const uint8_t* bytes;
  const WsPiece* pieces;  // covers every id in `values`
  const uint8_t* key;     // the attribute's key, as the exporter encoded it
  uint32_t key_size;
  uint32_t widest;  // no text or fragment in this column has more bytes
  uint8_t type;     // a WsType
  uint8_t width;    // bytes of one of `values`: 1, 2, 4 or 8
} WsColumn;
