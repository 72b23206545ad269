// The runtime's functions that the collector calls or hooks, named without `hsa_` or `hsa_amd_`.
// Each has a line in tests/collector/programs/abi_check.cpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "hsa/abi.h"
#include "hsa/tables.h"

namespace wavespan::hsa {

inline constexpr Function<Status()> init{Table::kCore, 0};
inline constexpr Function<Status()> shut_down{Table::kCore, 1};
inline constexpr Function<Status(SystemInfo, void*)> system_get_info{Table::kCore, 2};
inline constexpr Function<Status(std::uint16_t extension, std::uint16_t major, std::size_t, void*)>
    system_get_major_extension_table{Table::kCore, 98};
inline constexpr Function<Status(Status (*)(Agent, void*), void*)> iterate_agents{Table::kCore, 5};
inline constexpr Function<Status(Agent, AgentInfo, void*)> agent_get_info{Table::kCore, 6};

using QueueCreation = Function<Status(
    Agent, std::uint32_t size, std::uint32_t type, QueueErrorHandler, void* error_data,
    std::uint32_t scratch_bytes, std::uint32_t lds_bytes, Queue**)>;
inline constexpr QueueCreation queue_create{Table::kCore, 7};
inline constexpr QueueCreation queue_intercept_create{Table::kAmd, 37};
inline constexpr Function<Status(Agent, QueueRequest*, std::uint32_t count)> amd_queue_create{
    Table::kAmd, 86};
inline constexpr Function<Status(Agent, std::uint32_t type, std::uint32_t priority,
                                 QueueErrorHandler, void* error_data, std::uint64_t flags, Queue**)>
    counted_queue_acquire{Table::kAmd, 76};
inline constexpr Function<Status(std::uint64_t region, std::uint32_t size, std::uint32_t type,
                                 std::uint32_t features, Signal doorbell, Queue**)>
    soft_queue_create{Table::kCore, 8};
inline constexpr Function<Status(Queue*)> queue_destroy{Table::kCore, 9};
inline constexpr Function<Status(Queue*, PacketHandler, void*)> queue_intercept_register{
    Table::kAmd, 38};
inline constexpr Function<Status(Queue*, QueueInfo, void*)> queue_get_info{Table::kAmd, 68};  // 6.2

using IndexLoad = Function<std::uint64_t(const Queue*)>;
inline constexpr IndexLoad queue_load_read_index_scacquire{Table::kCore, 11};
inline constexpr IndexLoad queue_load_write_index_scacquire{Table::kCore, 13};
inline constexpr IndexLoad queue_load_write_index_relaxed{Table::kCore, 14};
using IndexStore = Function<void(const Queue*, std::uint64_t)>;
inline constexpr IndexStore queue_store_write_index_relaxed{Table::kCore, 15};
inline constexpr IndexStore queue_store_write_index_screlease{Table::kCore, 16};
using IndexSwap = Function<std::uint64_t(const Queue*, std::uint64_t expected, std::uint64_t)>;
inline constexpr IndexSwap queue_cas_write_index_scacq_screl{Table::kCore, 17};
inline constexpr IndexSwap queue_cas_write_index_scacquire{Table::kCore, 18};
inline constexpr IndexSwap queue_cas_write_index_relaxed{Table::kCore, 19};
inline constexpr IndexSwap queue_cas_write_index_screlease{Table::kCore, 20};
using IndexAdd = Function<std::uint64_t(const Queue*, std::uint64_t)>;
inline constexpr IndexAdd queue_add_write_index_scacq_screl{Table::kCore, 21};
inline constexpr IndexAdd queue_add_write_index_scacquire{Table::kCore, 22};
inline constexpr IndexAdd queue_add_write_index_relaxed{Table::kCore, 23};
inline constexpr IndexAdd queue_add_write_index_screlease{Table::kCore, 24};

inline constexpr Function<Status(std::int64_t value, std::uint32_t consumers, const Agent*,
                                 std::uint64_t attributes, Signal*)>
    amd_signal_create{Table::kAmd, 33};
inline constexpr Function<Status(Signal)> signal_destroy{Table::kCore, 38};
inline constexpr Function<void(Signal, std::int64_t)> signal_subtract_screlease{Table::kCore, 67};
inline constexpr Function<Status(Signal, std::uint32_t condition, std::int64_t,
                                 bool (*)(std::int64_t, void*), void*)>
    signal_async_handler{Table::kAmd, 7};
using SignalLoad = Function<std::int64_t(Signal)>;
inline constexpr SignalLoad signal_load_relaxed{Table::kCore, 39};
inline constexpr SignalLoad signal_load_scacquire{Table::kCore, 40};
using SignalStore = Function<void(Signal, std::int64_t)>;
inline constexpr SignalStore signal_store_relaxed{Table::kCore, 41};
inline constexpr SignalStore signal_store_screlease{Table::kCore, 42};
inline constexpr SignalStore signal_silent_store_relaxed{Table::kCore, 102};
inline constexpr SignalStore signal_silent_store_screlease{Table::kCore, 103};
using SignalExchange = Function<std::int64_t(Signal, std::int64_t)>;
inline constexpr SignalExchange signal_exchange_relaxed{Table::kCore, 57};
inline constexpr SignalExchange signal_exchange_scacquire{Table::kCore, 58};
inline constexpr SignalExchange signal_exchange_screlease{Table::kCore, 59};
inline constexpr SignalExchange signal_exchange_scacq_screl{Table::kCore, 60};
inline constexpr SignalStore signal_add_relaxed{Table::kCore, 61};
inline constexpr SignalStore signal_add_scacquire{Table::kCore, 62};
inline constexpr SignalStore signal_add_screlease{Table::kCore, 63};
inline constexpr SignalStore signal_add_scacq_screl{Table::kCore, 64};
using SignalWait = Function<std::int64_t(Signal, std::uint32_t condition, std::int64_t,
                                         std::uint64_t timeout, std::uint32_t manner)>;
inline constexpr SignalWait signal_wait_relaxed{Table::kCore, 43};
inline constexpr SignalWait signal_wait_scacquire{Table::kCore, 44};

inline constexpr Function<Status(Queue*, int)> profiling_set_profiler_enabled{Table::kAmd, 2};
inline constexpr Function<Status(Agent, Signal, Interval*)> profiling_get_dispatch_time{Table::kAmd,
                                                                                        4};
inline constexpr Function<Status(Signal, Interval*)> profiling_get_async_copy_time{Table::kAmd, 5};
inline constexpr Function<Status(Agent, std::uint64_t tick, std::uint64_t* ns)>
    profiling_convert_tick_to_system_domain{Table::kAmd, 6};

using CodeObjectLoading =
    Function<Status(Executable, Agent, std::uint64_t source, const char*, LoadedCodeObject*)>;
inline constexpr CodeObjectLoading executable_load_agent_code_object{Table::kCore, 120};
inline constexpr Function<Status(Executable, Agent, std::uint64_t code_object, const char*)>
    executable_load_code_object{Table::kCore, 85};
inline constexpr Function<Status(Executable)> executable_destroy{Table::kCore, 84};
inline constexpr Function<Status(Executable, Status (*)(Executable, Symbol, void*), void*)>
    executable_iterate_symbols{Table::kCore, 94};
inline constexpr Function<Status(Symbol, SymbolInfo, void*)> executable_symbol_get_info{
    Table::kCore, 93};

}  // namespace wavespan::hsa
