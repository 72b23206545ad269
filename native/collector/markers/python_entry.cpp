// What wavespan/_collector.py calls for markers. Applications use ROCTx instead.
#include "markers/ranges.h"

using namespace wavespan;

#pragma GCC visibility push(default)
extern "C" {

markers::Range* wavespan_python_begin(const char* text) {
  return markers::begin(text, schema::MarkerStyle::kNested);
}
void wavespan_python_end(markers::Range* range) { markers::end(range); }
void wavespan_python_mark(const char* text) { markers::mark(text); }
void wavespan_python_pause() { markers::pause(); }
void wavespan_python_resume() { markers::resume(); }
}
#pragma GCC visibility pop
