// Copies bytes that only a disk will read.
#pragma once

#include <stddef.h>

// Like memcpy, but it neither fetches `to` into the CPU's caches nor evicts anything for it.
void ws_copy_past_cache(void* to, const void* from, size_t bytes);
