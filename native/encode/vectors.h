// The wheel runs on any x86-64, and so may assume only 16-byte vectors.
#pragma once

// Builds a function and all that it calls a second time for AVX2. The loader picks one.
#ifdef __clang__  // which does not allow the two together
#define WAVESPAN_WIDE_VECTORS
#else
#define WAVESPAN_WIDE_VECTORS __attribute__((flatten, target_clones("avx2", "default")))
#endif
