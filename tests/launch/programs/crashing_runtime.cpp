// Stands in for a broken installation of ROCr.
#include <cstdlib>

extern "C" int hsa_init() { std::abort(); }
