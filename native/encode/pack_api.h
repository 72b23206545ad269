// The per-row loops of the capture format, which docs/capture-format.md describes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Of the 64-bit words from `first` up to `after`, each weighted by its place in `data`.
uint64_t ws_weighted_sum(const void* data, size_t first, size_t after);

typedef struct {
  void* column;  // null while every row has had the first row's value
  uint32_t offset;
  uint8_t width;
  bool needs_column;
} WsField;

typedef struct {
  const void* first_row;
  size_t row_bytes;  // under 4,096
  WsField* fields;
  size_t field_count;
} WsRowShape;

// Copies raw rows into their fields' columns, from place `at` on. False if it copied nothing, and
// set `needs_column` of some fields instead.
bool ws_take_rows(const WsRowShape* shape, const void* rows, size_t count, size_t at);

typedef struct {
  uint64_t base;
  uint8_t count;  // of planes; 0 if every value is the base
  uint8_t width;  // bytes of a value: 1, 2, 4 or 8
  bool differences;
} WsPlanes;

// `planes` has room for `width` of them. There is at least one row.
WsPlanes ws_to_planes(const void* values, size_t rows, uint8_t width, bool differences,
                      void* planes);
// `form` has from 1 to `width` planes.
void ws_from_planes(WsPlanes form, const void* planes, size_t rows, void* values);

// In place: each end becomes a duration, and each start loses the durations before it.
void ws_fold_spans(void* starts, void* ends, size_t rows);
void ws_unfold_spans(void* starts, void* ends, size_t rows);

typedef struct {
  int64_t latest;   // no end reaches it
  int64_t longest;  // no duration does
  bool may_be_untimed;
} WsTimeLimits;

typedef struct {
  int64_t first;
  int64_t last;
  size_t impossible;
} WsTimes;

// `possible` gets a byte for each row, unless it is null.
WsTimes ws_check_times(const void* starts, const void* ends, size_t rows, WsTimeLimits limits,
                       void* possible);
