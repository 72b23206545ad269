#include "hsa/release.h"

#include "hsa/functions.h"

namespace wavespan::hsa {

// No version number tells the releases apart, but the size of AMD's function table does.
Release release() noexcept {
  constexpr std::uint16_t kLastInterfaceOf70 = 11;
  const std::size_t functions = function_count(Table::kAmd);
  if (functions < 70) return Release::kUpTo61;
  if (functions == 70) return Release::k62;
  if (functions < 74) return Release::k63;
  if (functions > 80) return Release::kFrom713;
  std::uint16_t interface = 0;
  const bool is_70 = functions == 74 &&
                     system_get_info(SystemInfo::kExtensionMinor, &interface) == kSuccess &&
                     interface <= kLastInterfaceOf70;
  return is_70 ? Release::k70 : Release::k71;
}

}  // namespace wavespan::hsa
