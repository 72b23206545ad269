#include "hsa/tables.h"

#include <dlfcn.h>

#include <algorithm>

namespace wavespan::hsa {
namespace {

// A table's major version changes when its functions do. Index: Table.
constexpr std::array<std::uint32_t, kTableCount> kKnownMajors{2, 2, 2, 2, 1, 1};
constexpr std::uint32_t kOldestRootMajor = 2;  // ROCm 6.0
constexpr std::uint32_t kNewestRootMajor = 3;
constexpr std::size_t kFewestCoreFunctions = 125;
constexpr std::size_t kFewestAmdFunctions = 67;

std::array<TableHeader*, kTableCount> live_tables{};

void** slots_of(TableHeader* table) { return reinterpret_cast<void**>(table + 1); }

std::size_t slot_count(const TableHeader* table) {
  if (table == nullptr || table->bytes < sizeof *table) return 0;
  return (table->bytes - sizeof *table) / sizeof(void*);
}

const void* library_of(const void* address) {
  Dl_info found{};
  return dladdr(address, &found) != 0 ? found.dli_fbase : nullptr;
}

}  // namespace

std::string adopt_tables(TableHeader* root) {
  live_tables = {};
  if (root->major < kOldestRootMajor || root->major > kNewestRootMajor) {
    return "its function table has version " + std::to_string(root->major);
  }
  for (std::size_t i = 0; i < kTableCount; ++i) {
    auto* table = static_cast<TableHeader*>(i < slot_count(root) ? slots_of(root)[i] : nullptr);
    auto& saved = detail::saved_functions[i];
    saved = {};
    if (table == nullptr || table->major != kKnownMajors[i]) continue;
    live_tables[i] = table;
    std::copy_n(slots_of(table), std::min(slot_count(table), saved.size()), saved.begin());
  }
  if (function_count(Table::kCore) < kFewestCoreFunctions ||
      function_count(Table::kAmd) < kFewestAmdFunctions) {
    return "its core or AMD function table has another version";
  }
  return {};
}

std::size_t function_count(Table table) noexcept {
  return slot_count(live_tables[static_cast<std::size_t>(table)]);
}

void** live_slot(Table table, std::size_t slot) noexcept {
  if (slot >= function_count(table)) return nullptr;
  return slots_of(live_tables[static_cast<std::size_t>(table)]) + slot;
}

bool replaced_by_another_tool(Table table, std::size_t slot) noexcept {
  // The core table is a static object of the runtime's library.
  const void* runtime = library_of(live_tables[0]);
  return runtime != nullptr &&
         library_of(detail::saved_functions[static_cast<std::size_t>(table)][slot]) != runtime;
}

}  // namespace wavespan::hsa
