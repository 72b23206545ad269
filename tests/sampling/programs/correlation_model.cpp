// Plays random queues to the correlator, and checks each sample against what really ran.
// Usage: correlation_model FIRST_SEED SEEDS. It prints how many samples were of each sort.
#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "expect.h"
#include "sampling/correlator.h"

namespace {

using namespace wavespan::sampling;

constexpr int64_t kUs = 1000, kMs = 1000 * kUs;
constexpr int64_t kJitter = kUs, kTolerance = 100 * kUs + 2 * kJitter;
constexpr int kDispatchesPerQueue = 3000;

struct Truth {
  Mark mark;
  int64_t start, end;
  bool marked;
};

struct {
  long exact, contested, unmatched, flagged;
} totals;

class Model {
 public:
  explicit Model(unsigned seed) : random_(seed), slots_(8 << between(0, 3)) {
    for (uint32_t queue = 1, queues = between(1, 3); queue <= queues; queue++) plan_queue(queue);
    for (int64_t time = 0; time < last_ + 2000 * kMs;) {
      at(time += between(kMs, 40 * kMs), [this](int64_t) { correlator_.begin_flush(); });
      at(time += between(kUs, kMs), [this](int64_t now) { deliver(now); });
      at(time += between(kUs, 3 * kMs), [this](int64_t now) { end_flush(now); });
    }
    for (int64_t time = 0; time < last_; time += between(kMs, 50 * kMs))
      at(time, [this](int64_t now) { deliver(now); });
  }

  void play() {
    for (auto& [time, event] : events_) event(time);
    EXPECT(settled_.size() == taken_);
    EXPECT(correlator_.dispatches() == 0);
    for (const Sighting& sample : settled_) check(sample);
  }

 private:
  int64_t between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool one_in(int64_t n) { return between(1, n) == 1; }
  void at(int64_t time, std::function<void(int64_t)> event) { events_.emplace(time, event); }

  // The host runs ahead until the ring is full. A slot is free once its kernel has started.
  void plan_queue(uint32_t queue) {
    const bool overlaps = one_in(2), pauses = one_in(3);
    const size_t first = truths_.size();
    int64_t launch = kMs, start = 0, all_ended = 0;
    for (uint32_t i = 0; i < kDispatchesPerQueue; i++) {
      launch += one_in(200) ? between(0, 100 * kMs) : between(kUs, 20 * kUs);
      if (i >= slots_) launch = std::max(launch, truths_[first + i - slots_].start + kUs);
      start = std::max({launch, start, overlaps && !one_in(300) ? 0 : all_ended}) + 2 * kUs;
      const int64_t length = one_in(1500)  ? 700 * kMs
                             : one_in(100) ? between(kMs, 20 * kMs)
                                           : between(5 * kUs, 200 * kUs);
      all_ended = std::max(all_ended, start + length);
      const Mark mark{
          {queue, i % slots_}, truths_.size() + 1, launch, uint32_t(between(1, 4)), queue};
      truths_.push_back({mark, start, start + length, !pauses || i / 500 % 2 == 0});
      plan_dispatch(truths_.back());
    }
    last_ = std::max(last_, all_ended);
  }

  void plan_dispatch(const Truth& truth) {
    of_slot_[{truth.mark.queue, truth.mark.slot.index}].push_back(truth.mark.dispatch);
    if (truth.marked) {
      at(truth.mark.launch, [this, truth](int64_t) { correlator_.mark(truth.mark); });
      at(truth.end + between(kUs, 8 * kMs), [this, truth](int64_t) {
        correlator_.finish(truth.mark.dispatch, truth.start, truth.end);
      });
    }
    for (const int64_t time : {truth.start, between(truth.start, truth.end), truth.end}) {
      Sighting sample{{}, truth.mark.slot};
      sample.row.start = time + between(-kJitter, kJitter);
      sample.row.kernel = one_in(10) ? 0 : truth.mark.kernel;  // 0: in a called function
      sample.row.address = truth.mark.dispatch;
      sample.row.exec_mask = sample.row.kernel;
      at(time, [this, sample](int64_t) { buffer_.push_back(sample); });
      taken_++;
    }
  }

  void deliver(int64_t now) {
    std::shuffle(buffer_.begin(), buffer_.end(), random_);
    for (const Sighting& sample : buffer_) correlator_.add(sample, now, settled_);
    buffer_.clear();
  }

  // All that it may still hold is in flight, or ended since the longest that a sample waits.
  void end_flush(int64_t now) {
    correlator_.settle_waiting(now, settled_);
    correlator_.end_flush();
    const auto needed = [&](const Truth& truth) {
      return truth.mark.launch <= now && truth.end > now - Correlator::kPatienceNs - 110 * kMs;
    };
    EXPECT(correlator_.dispatches() <=
           size_t(std::count_if(truths_.begin(), truths_.end(), needed)));
  }

  // A sample may only go to another dispatch that nothing in it rules out.
  void check(const Sighting& sample) {
    const Truth& own = truths_[sample.row.address - 1];
    const int64_t time = sample.row.start, slack = own.marked ? 2 * kJitter : kTolerance;
    bool contested = false, to_rival = false;
    for (uint64_t id : of_slot_[{own.mark.queue, own.mark.slot.index}]) {
      const Truth& other = truths_[id - 1];
      const bool outwaits = !own.marked && other.end > time + Correlator::kPatienceNs - 10 * kMs;
      const bool rival = &other != &own && other.marked && time <= other.end + slack &&
                         time >= (outwaits ? other.mark.launch : other.start) - slack &&
                         (sample.row.exec_mask == 0 || other.mark.kernel == own.mark.kernel);
      contested |= rival;
      to_rival |= rival && sample.row.dispatch == id;
    }
    EXPECT(to_rival || sample.row.dispatch == (own.marked ? own.mark.dispatch : 0));
    EXPECT(contested || !sample.ambiguous);
    (contested ? totals.contested : own.marked ? totals.exact : totals.unmatched)++;
    totals.flagged += sample.ambiguous;
  }

  std::mt19937_64 random_;
  uint32_t slots_;
  std::vector<Truth> truths_;
  std::map<std::pair<uint32_t, uint32_t>, std::vector<uint64_t>> of_slot_;
  std::multimap<int64_t, std::function<void(int64_t)>> events_;
  int64_t last_ = 0;
  size_t taken_ = 0;
  Correlator correlator_;
  std::vector<Sighting> buffer_, settled_;
};

// A queue is destroyed with a kernel unfinished, and the next one gets its doorbell.
void check_doorbell_reuse() {
  Correlator correlator;
  correlator.mark({{5, 0}, 1, kMs, 7, 1});
  correlator.mark({{5, 0}, 2, 9 * kMs, 7, 2});
  std::vector<Sighting> settled;
  for (const int64_t time : {2 * kMs, 20 * kMs}) {
    Sighting sample{{}, {5, 0}};
    sample.row.start = time;
    correlator.add(sample, time, settled);
  }
  correlator.begin_flush();
  correlator.settle_waiting(2 * Correlator::kPatienceNs, settled);
  correlator.end_flush();
  EXPECT(settled.size() == 2 && settled[0].row.dispatch == 1 && settled[1].row.dispatch == 2);
  EXPECT(correlator.dispatches() == 1);
}

}  // namespace

int main(int, char** argv) {
  check_doorbell_reuse();
  const unsigned first = std::stoul(argv[1]);
  for (unsigned seed = first; seed < first + std::stoul(argv[2]); seed++) {
    fprintf(stderr, "seed %u\n", seed);
    Model(seed).play();
  }
  printf(R"({"exact":%ld,"contested":%ld,"unmatched":%ld,"flagged":%ld})", totals.exact,
         totals.contested, totals.unmatched, totals.flagged);
}
