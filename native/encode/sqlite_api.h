// Reads integer columns straight from a SQLite table's pages (https://sqlite.org/fileformat.html).
#pragma once

#include <stdint.h>

typedef struct {
  int32_t file;  // descriptor of a database that has no journal to apply
  uint32_t root_page;
  int64_t first_rowid;
  int64_t last_rowid;
  uint32_t column_count;
  const uint32_t* places;  // of the columns in the table, rising
  uint64_t handles;        // a bit for each column that may hold numbers as texts, such as `0x1f`
  int64_t null_value;
  uint64_t capacity;  // rows
  int64_t* values;    // `capacity` rowids, and then as many values of each column
} WsSqliteRead;

// Returns the number of rows, or -1 for what only SQLite itself should judge: damage, a value that
// is no integer, handle or NULL, a row that lacks a column or overflows its page, too many rows.
// An empty text counts as NULL.
int64_t ws_sqlite_read(const WsSqliteRead* request);
