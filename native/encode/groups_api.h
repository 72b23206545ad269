// Finds the rows that say the same, so that an encoder writes their attributes only once.
#pragma once

#include "columns_api.h"

// Numbers the rows from 0 in `groups`, giving one number only to rows that are equal in all these
// columns of at most 4 bytes. `firsts` gets each group's first row. Returns how many groups there
// are, or 0 if it gave up, as it does beyond `most`, which is at most 65,535.
size_t ws_group_rows(const WsColumn* columns, size_t column_count, size_t rows, size_t most,
                     uint16_t* groups, uint32_t* firsts);
