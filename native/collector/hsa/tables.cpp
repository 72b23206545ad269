#include "hsa/tables.h"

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
decltype(detail::saved_functions) hooked_functions{};

void** slots_of(TableHeader* table) { return reinterpret_cast<void**>(table + 1); }

std::size_t slot_count(const TableHeader* table) {
  if (table == nullptr || table->bytes < sizeof *table) return 0;
  return (table->bytes - sizeof *table) / sizeof(void*);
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

const void* core_table_of(const TableHeader* root) noexcept {
  return slot_count(root) > 0 ? *reinterpret_cast<void* const*>(root + 1) : nullptr;
}

const void* adopted_core_table() noexcept { return live_tables[0]; }

void remember_hooks() noexcept {
  hooked_functions = {};
  for (std::size_t i = 0; i < kTableCount; ++i) {
    if (live_tables[i] == nullptr) continue;
    std::copy_n(slots_of(live_tables[i]),
                std::min(slot_count(live_tables[i]), detail::kMostFunctions),
                hooked_functions[i].begin());
  }
}

bool restore_removed_hooks() noexcept {
  bool restored = false;
  for (std::size_t i = 0; i < kTableCount; ++i) {
    const std::size_t count = std::min(slot_count(live_tables[i]), detail::kMostFunctions);
    for (std::size_t slot = 0; slot < count; ++slot) {
      void** live = slots_of(live_tables[i]) + slot;
      void* replaced = detail::saved_functions[i][slot];
      void* const hook = hooked_functions[i][slot];
      if (hook == replaced || __atomic_load_n(live, __ATOMIC_RELAXED) != replaced) continue;
      restored |= __atomic_compare_exchange_n(live, &replaced, hook, false, __ATOMIC_RELEASE,
                                              __ATOMIC_RELAXED);
    }
  }
  return restored;
}

}  // namespace wavespan::hsa
