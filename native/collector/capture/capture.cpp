#include "capture/capture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <new>

#include "capture/block_pool.h"
#include "capture/checksum.h"
#include "capture/files.h"
#include "capture/handed_files.h"
#include "capture/parts.h"
#include "capture/spool_folder.h"
#include "capture/stranded.h"
#include "support/clock.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::capture {
namespace {

constexpr std::int64_t kHeartbeatNs = 100'000'000;
constexpr std::int64_t kFileCheckNs = kNsPerSecond;
constexpr std::int64_t kCloseTimeoutNs = 2 * kNsPerSecond;
// NTP slews both clocks alike, so only a step of the wall clock needs a new pair.
constexpr std::int64_t kClockStepNs = 200'000;
constexpr std::int64_t kClockReadingNs = 20'000;

struct OpenCapture {
  SpoolFolder folder;
  std::string shown_rows;  // as seen from the output folder
  void* lock_page = nullptr;
  SpoolHeader* header = nullptr;
  std::unique_ptr<BlockPool> pool;
  std::int64_t wall_clock_offset = 0;  // ns
  bool noted_small_ring = false;
  bool (*is_paused)() noexcept = nullptr;
};

std::mutex lifecycle_mutex;  // guards `current` and `last_generation`
OpenCapture* current = nullptr;
std::atomic<OpenCapture*> housekept{nullptr};
std::uint32_t last_generation = 0;
Worker housekeeper;

void set_heartbeat(SpoolHeader& header, const schema::Clock& clock) {
  header.tally.next_heartbeat = clock.boot;
  header.heartbeat = clock.boot;
  header.tally.last_heartbeat = clock.boot;
  header.heartbeat_unix = clock.unix;
}

void beat(OpenCapture& capture) {
  schema::Clock clock;
  bool uninterrupted = false;
  for (int attempt = 0; attempt < 8 && !uninterrupted; ++attempt) {
    clock.boot = boot_ns();
    clock.unix = clock_ns(CLOCK_REALTIME);
    uninterrupted = boot_ns() - clock.boot < kClockReadingNs;
  }
  set_heartbeat(*capture.header, clock);
  capture.header->tally.paused = capture.is_paused != nullptr && capture.is_paused() ? 1 : 0;
  stranded::collect();
  const std::int64_t offset = clock.unix - clock.boot;
  if ((uninterrupted || capture.wall_clock_offset == 0) &&
      std::abs(offset - capture.wall_clock_offset) > kClockStepNs) {
    capture.wall_clock_offset = offset;
    describe(clock);
  }
}

void notice_deletion(const OpenCapture& capture) {
  const SpoolFolder& folder = capture.folder;
  const std::string& shown = folder.link.empty() ? folder.path : folder.link;
  if (!was_deleted(capture.shown_rows)) return;
  capture.pool->abandon();
  warn_once("%s was deleted, so this process's records are lost. The program carries on.",
            shown.c_str());
}

// Its overwritten records would otherwise be put down to the size that the user chose.
void notice_small_ring(OpenCapture& capture) {
  const Shortage obstacle = capture.pool->obstacle();
  if (capture.header->is_ring == 0 || capture.header->overwritten_until == 0 ||
      obstacle == kNoShortage || obstacle == ENOENT || capture.noted_small_ring) {
    return;
  }
  capture.noted_small_ring = true;
  std::array<char, 256> text{};
  std::snprintf(text.data(), text.size(),
                "A ring kept less of the past than --ring asks while its file could not grow: %s.",
                std::strerror(obstacle));
  note(text.data());
  warn_once("%s", text.data());
}

// Nothing here throws, so the thread outlasts a lack of memory.
void keep_house(Worker& worker) {
  OpenCapture& capture = *housekept.load();
  std::int64_t next_file_check = boot_ns() + kFileCheckNs;
  while (!worker.stopping()) {
    if (!capture.pool->refill()) writers::seal_open_blocks();
    beat(capture);
    notice_small_ring(capture);
    catalogue_file::retry_failed_writes();
    if (capture.header->heartbeat > next_file_check) {
      next_file_check = capture.header->heartbeat + kFileCheckNs;
      notice_deletion(capture);
    }
    worker.sleep(kHeartbeatNs);
  }
}

bool prepare_loss_counters() {
  if (LossCounter::slots.load() == nullptr) {
    LossCounter::slots = reserve_pending<LossCounter::Slot>(LossCounter::kMostReasons);
  }
  return LossCounter::slots.load() != nullptr;
}

bool create_files(OpenCapture& capture, const Options& options) {
  capture.folder = make_spool_folder(options);
  const std::string& folder = capture.folder.path;
  if (folder.empty() || !prepare_loss_counters()) return false;
  capture.lock_page = hold_lock(folder + "/alive");
  if (capture.lock_page == nullptr || !create_file(folder + "/rows")) return false;
  capture.header = pending_file::open(folder + "/pending");
  if (capture.header == nullptr) return false;
  SpoolHeader& header = *capture.header;
  header.magic = {'\x89', 'W', 'S', 'P', 'O', 'O', 'L', '\n'};
  header.is_ring = options.ring_bytes != 0 ? 1 : 0;
  header.limit_bytes = options.ring_bytes != 0 ? options.ring_bytes : options.buffer_bytes;
  set_heartbeat(header, {boot_ns(), clock_ns(CLOCK_REALTIME)});
  capture.shown_rows = (capture.folder.link.empty() ? folder : capture.folder.link) + "/rows";
  capture.pool = std::make_unique<BlockPool>(folder + "/rows", header, options.may_cache_zeros);
  Checksum checksum;
  checksum.add(&header, 0, offsetof(SpoolHeader, limit_bytes));
  header.check = checksum.value();
  return capture.pool->open() && catalogue_file::open(folder + "/catalogue", header);
}

void release_files(const OpenCapture& capture, bool is_whole) {
  pending_file::close(is_whole);
  if (capture.lock_page != nullptr) munmap(capture.lock_page, kPageBytes);
}

bool try_create_files(OpenCapture& capture, const Options& options) {
  try {
    return create_files(capture, options);
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return false;
  }
}

bool open_locked(const Options& options) {
  auto capture = std::make_unique<OpenCapture>();
  capture->is_paused = options.is_paused;
  handed_files::take();
  if (!try_create_files(*capture, options)) {
    warn_once(
        "cannot write a capture in %s: %s. Nothing is recorded until that is mended; or choose "
        "another folder.",
        options.directory.c_str(), std::strerror(errno));
    release_files(*capture, false);
    remove_spool_folder(capture->folder);
    handed_files::close_all();
    return false;
  }
  stranded::prepare();
  current = capture.release();
  open_pool = current->pool.get();
  writers::fit_into(current->pool->most_blocks());
  open_generation = ++last_generation;
  beat(*current);
  housekept = current;
  if (!housekeeper.start("wavespan-store", keep_house)) {
    warn_once("cannot start a thread, so recording costs more. Raise the limit on processes.");
  }
  return true;
}

void close_locked() {
  const bool housekeeper_ended = housekeeper.stop(kCloseTimeoutNs);
  if (housekeeper_ended) {
    beat(*current);
    notice_small_ring(*current);
  }
  open_generation = 0;
  const bool writers_ended = writers::wait_until_idle(kCloseTimeoutNs);
  notice_deletion(*current);
  catalogue_file::close();
  current->header->tally.closing = 1;
  current->header->closed = 1;
  release_files(*current, true);
  if (handed_files::are_taken()) handed_files::close_all();
  // Otherwise its blocks stay mapped for the thread that is stuck in them.
  if (housekeeper_ended && writers_ended) delete current;
  current = nullptr;
}

}  // namespace

bool open(const Options& options) noexcept {
  try {
    const std::lock_guard lock(lifecycle_mutex);
    return current == nullptr && open_locked(options);
  } catch (const std::exception& error) {
    warn_once("cannot open a capture (%s). Nothing is recorded until that is mended.",
              error.what());
    return false;
  }
}

void close() noexcept {
  try {
    const std::lock_guard lock(lifecycle_mutex);
    if (current != nullptr) close_locked();
  } catch (const std::exception& error) {
    warn_once("cannot close the capture (%s). It will read as unfinished.", error.what());
  }
}

void before_fork() noexcept {
  lifecycle_mutex.lock();
  catalogue_file::mutex().lock();
  pending_file::mutex().lock();
}

void after_fork_in_parent() noexcept {
  pending_file::mutex().unlock();
  catalogue_file::mutex().unlock();
  lifecycle_mutex.unlock();
}

void after_fork_in_child() noexcept {
  open_generation = 0;
  // Its mappings were not inherited, and their addresses may be reused: so no unmapping.
  current = nullptr;
  housekeeper.forget();
  stranded::set(false);
  writers::forget_after_fork();
  catalogue_file::forget_after_fork();
  pending_file::forget_after_fork();
  handed_files::close_all();
  after_fork_in_parent();
}

void wake_housekeeper() noexcept { housekeeper.wake(); }

}  // namespace wavespan::capture
