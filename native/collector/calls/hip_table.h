#pragma once

namespace wavespan::calls {

// Whether HIP's calls reach us through its dispatch table, which AMD's builds offer from ROCm 6.2.
bool hip_table_is_hooked() noexcept;

}  // namespace wavespan::calls
