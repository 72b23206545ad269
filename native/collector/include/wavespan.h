/* Ties GPU work to a distributed trace. For C99 and C++.
 *
 * There is nothing to link (but -ldl before glibc 2.34), and a program that is not being recorded
 * runs as before. `python -c 'import wavespan; print(wavespan.get_include())'` prints this folder.
 */
#ifndef WAVESPAN_H
#define WAVESPAN_H

#include <dlfcn.h>
#include <string.h>

/* Makes what this thread does from now on a child of the span that `traceparent` names, in the form
 * of the W3C header: "00-<trace id>-<span id>-<flags>". NULL or "" ends that.
 *
 * Returns -1, and ends it too, if a recorded program gives a malformed text. Otherwise 0.
 *
 * Other languages can look up the symbol of this name in the process: it has the same signature.
 */
static inline int wavespan_set_trace_context(const char* traceparent) {
  /* NOLINTBEGIN(modernize-use-nullptr): this is C */
  static void* symbol;
  static int looked_up;
  int (*function)(const char*);
  void* found;
  if (!__atomic_load_n(&looked_up, __ATOMIC_ACQUIRE)) {
    /* NULL is RTLD_DEFAULT, which needs _GNU_SOURCE. */
    __atomic_store_n(&symbol, dlsym(NULL, "wavespan_set_trace_context"), __ATOMIC_RELAXED);
    __atomic_store_n(&looked_up, 1, __ATOMIC_RELEASE);
  }
  found = __atomic_load_n(&symbol, __ATOMIC_RELAXED);
  if (found == NULL) return 0;
  memcpy(&function, &found, sizeof function);
  return function(traceparent);
  /* NOLINTEND(modernize-use-nullptr) */
}

#endif
