#include "calls/hip_arguments.h"

#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <string>

#include "calls/streams.h"

namespace wavespan::calls {
namespace {

struct Signature {
  std::string_view letters;
  std::string_view functions;  // without `hip`, each followed by a space
};

// A letter per parameter, up to the last that matters:
//   S  the stream        X  a stream that it destroys    Q  the stream of the next hipLaunchByPtr
//   C  a launch configuration's address                  L, l  a list of launches, in either form
//   B  a factor of the size     E  hipExtent, which is three factors     Z  a list of sizes
//   n  the list's length, as an int     N  as a size_t                   k  hipMemcpyKind
//   p  a pointer or size_t     i  an int     d  dim3     P  hipPitchedPtr
//   v  a pointer to a word, a copy of which follows it in the callback's structure
//   ?  a pointer to something else that is copied there
// And not parameters:
//   0  it works on the default stream     q  on that of the last Q     2, 4  bytes per element
//   It copies  >  to the device,  <  from it,  =  within it, or  ~  some way;  or  f  it fills
constexpr std::array<Signature, 62> kSignatures{{
    {"pddvpS", "LaunchKernel ExtLaunchKernel "},
    {"pddviS", "LaunchCooperativeKernel "},
    {"piiiiiiiS", "ModuleLaunchKernel ModuleLaunchCooperativeKernel "},
    {"piiiiiipS", "ExtModuleLaunchKernel HccModuleLaunchKernel "},
    {"C", "LaunchKernelExC DrvLaunchKernelEx "},
    {"ddpQ", "ConfigureCall "},
    {"q", "LaunchByPtr "},
    {"Ln", "LaunchCooperativeKernelMultiDevice ExtLaunchMultiKernelMultiDevice "},
    {"ln", "ModuleLaunchCooperativeKernelMultiDevice "},
    {"pS", "GraphLaunch GraphUpload EventRecord EventRecordWithFlags FreeAsync "},
    {"S",
     "StreamSynchronize StreamQuery StreamWaitEvent StreamAddCallback LaunchHostFunc "
     "StreamBeginCapture StreamBeginCaptureToGraph StreamEndCapture StreamAttachMemAsync "
     "StreamWaitValue32 StreamWaitValue64 StreamWriteValue32 StreamWriteValue64 StreamBatchMemOp "},
    {"v?iS", "SignalExternalSemaphoresAsync WaitExternalSemaphoresAsync "},
    {"X", "StreamDestroy "},

    {"vB",
     "Malloc ExtMallocWithFlags MallocManaged HostMalloc HostAlloc ExtHostAlloc MallocHost "
     "MemAllocHost MemCreate "},
    {"vBS", "MallocAsync "},
    {"vBpS", "MallocFromPoolAsync "},
    {"vvBB", "MallocPitch MemAllocPitch "},
    {"pBiS", "MemPrefetchAsync "},
    {"pBpiS", "MemPrefetchAsync_v2 "},
    {"?iS", "MemMapArrayAsync "},

    {"ppBk0", "Memcpy "},
    {"ppB0>", "MemcpyHtoD "},
    {"ppB0<", "MemcpyDtoH "},
    {"ppB0=", "MemcpyDtoD "},
    {"ppBkS", "MemcpyAsync MemcpyWithStream "},
    {"ppBS>", "MemcpyHtoDAsync "},
    {"ppBS<", "MemcpyDtoHAsync "},
    {"ppBS=", "MemcpyDtoDAsync "},
    {"ppBpk0", "MemcpyToSymbol MemcpyFromSymbol "},
    {"ppBpkS", "MemcpyToSymbolAsync MemcpyFromSymbolAsync "},
    {"pipiB0=", "MemcpyPeer "},
    {"pipiBS=", "MemcpyPeerAsync "},
    {"pppB0>", "MemcpyHtoA "},
    {"pppB0<", "MemcpyAtoH "},
    {"pppB0=", "MemcpyAtoD MemcpyDtoA "},
    {"pppBS>", "MemcpyHtoAAsync "},
    {"pppBS<", "MemcpyAtoHAsync "},
    {"ppppB0=", "MemcpyAtoA "},
    {"ppppBk0", "MemcpyToArray MemcpyFromArray "},
    {"ppppBBk0", "Memcpy2D "},
    {"ppppBBkS", "Memcpy2DAsync "},
    {"pppppBBk0", "Memcpy2DToArray Memcpy2DFromArray "},
    {"pppppBBkS", "Memcpy2DToArrayAsync Memcpy2DFromArrayAsync "},
    {"ppppppBBk0", "Memcpy2DArrayToArray "},
    {"0", "Memcpy3D DrvMemcpy3D MemcpyParam2D DrvMemcpy2DUnaligned "},
    {"?S", "Memcpy3DAsync DrvMemcpy3DAsync MemcpyParam2DAsync "},
    {"0=", "Memcpy3DPeer "},
    {"?S=", "Memcpy3DPeerAsync "},
    {"vvZN?vpvS~", "MemcpyBatchAsync "},
    {"p?vpS", "Memcpy3DBatchAsync "},

    {"piB0f", "Memset MemsetD8 "},
    {"piBSf", "MemsetAsync MemsetD8Async "},
    {"piB20f", "MemsetD16 "},
    {"piB2Sf", "MemsetD16Async "},
    {"piB40f", "MemsetD32 "},
    {"piB4Sf", "MemsetD32Async "},
    {"ppiBB0f", "Memset2D "},
    {"ppiBBSf", "Memset2DAsync "},
    {"ppipp0f", "MemsetD2D8 MemsetD2D16 MemsetD2D32 "},
    {"ppippSf", "MemsetD2D8Async MemsetD2D16Async MemsetD2D32Async "},
    {"PiE0f", "Memset3D "},
    {"PiESf", "Memset3DAsync "},
}};

constexpr std::uint8_t kStreamInLaunchConfig = 32;  // in both of its forms
constexpr std::uint8_t kStreamInLaunch = 48;
constexpr std::uint8_t kStreamInModuleLaunch = 40;
constexpr int kLaunchBytes = 56;  // in both of its forms

// HIP keeps a stack of each thread's configurations, as a kernel's arguments may launch others.
class ConfiguredStreams {
 public:
  void push(std::uint64_t handle) {
    if (depth_ < handles_.size()) handles_[depth_] = handle;
    ++depth_;
  }

  std::optional<std::uint64_t> pop() {
    if (depth_ == 0) return {};
    --depth_;
    return depth_ < handles_.size() ? std::optional(handles_[depth_]) : std::nullopt;
  }

 private:
  std::array<std::uint64_t, 3> handles_{};
  std::size_t depth_ = 0;
};

[[gnu::tls_model("initial-exec")]] thread_local ConfiguredStreams configured_streams;

schema::Direction direction_of_kind(std::uint32_t kind) {
  constexpr std::uint32_t kDeviceToDeviceByEngine = 1024;
  // clang-format off
  switch (kind) {
    case 0: return schema::Direction::kHostToHost;
    case 1: return schema::Direction::kHostToDevice;
    case 2: return schema::Direction::kDeviceToHost;
    case 3: case kDeviceToDeviceByEngine: return schema::Direction::kDeviceToDevice;
    default: return schema::Direction::kUnknown;  // asking where the memory lies would take locks
  }
  // clang-format on
}

std::uint64_t word_at(const char* address) {
  std::uint64_t word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

auto values_in(const Invocation& invocation) {
  return [&](auto place) { return std::optional(invocation.word(place.word)); };
}

auto values_in(const char* structure) {
  return [=](auto place) {
    return place.offset >= 0 ? std::optional(word_at(structure + place.offset)) : std::nullopt;
  };
}

}  // namespace

HipArguments::HipArguments(std::string_view signature, bool per_thread) : per_thread_(per_thread) {
  unsigned next_register = 0;
  unsigned next_on_stack = kRegisterWords;
  int offset = 0;
  bool offset_known = true;
  const auto take = [&](unsigned bytes) {
    const unsigned words = (bytes + 7) / 8;
    const bool in_registers = bytes <= 16 && next_register + words <= kRegisterWords;
    unsigned& next_word = in_registers ? next_register : next_on_stack;
    if (bytes % 8 == 0) offset = (offset + 7) & ~7;
    const Place place{static_cast<std::uint8_t>(next_word),
                      static_cast<std::int16_t>(offset_known ? offset : -1)};
    next_word += words;
    offset += bytes;
    return place;
  };
  const auto take_stream = [&](Stream how, std::uint8_t in_structure = 0) {
    stream_ = how;
    stream_place_ = take(8);
    stream_in_structure_ = in_structure;
    if (how == Stream::kInList) offset += kLaunchBytes;
  };
  const auto move = [&](schema::Direction direction) {
    moves_ = Moves::kOneWay;
    direction_ = direction;
  };
  for (const char letter : signature) {
    // clang-format off
    switch (letter) {
      case 'S': take_stream(Stream::kArgument); break;
      case 'X': take_stream(Stream::kDestroyed); break;
      case 'Q': take_stream(Stream::kConfigures); break;
      case 'C': take_stream(Stream::kInStructure, kStreamInLaunchConfig); break;
      case 'L': take_stream(Stream::kInList, kStreamInLaunch); break;
      case 'l': take_stream(Stream::kInList, kStreamInModuleLaunch); break;
      case 'Z': sizes_place_ = take(8); offset += 8; break;
      case 'n': length_place_ = take(4); break;
      case 'N': length_place_ = take(8); break;
      case 'k': kind_place_ = take(4); moves_ = Moves::kAsTold; break;
      case 'B': factor_places_[factors_++] = take(8); break;
      case 'E':
        for (Place place = take(24); factors_ < 3; ++place.word, place.offset += 8) {
          factor_places_[factors_++] = place;
        }
        break;
      case 'p': take(8); break;
      case 'i': take(4); break;
      case 'd': take(12); break;
      case 'P': take(32); break;
      case 'v': take(8); offset += 8; break;
      case '?': take(8); offset_known = false; break;
      case '0': stream_ = Stream::kDefault; break;
      case 'q': stream_ = Stream::kConfigured; break;
      case '>': move(schema::Direction::kHostToDevice); break;
      case '<': move(schema::Direction::kDeviceToHost); break;
      case '=': move(schema::Direction::kDeviceToDevice); break;
      case '~': move(schema::Direction::kUnknown); break;
      case 'f': move(schema::Direction::kFill); break;
      default: element_bytes_ = letter - '0';
    }
    // clang-format on
  }
  has_only_a_stream_ = stream_ == Stream::kArgument && !per_thread && moves_ == Moves::kNothing &&
                       factors_ == 0 && !sizes_place_;
}

const HipArguments* HipArguments::of(std::string_view function) {
  static const auto* const by_name = [] {
    auto* all = new std::map<std::string, HipArguments, std::less<>>;
    for (auto [letters, functions] : kSignatures) {
      while (!functions.empty()) {
        const std::string_view stem = functions.substr(0, functions.find(' '));
        const std::string name = std::string("hip").append(stem);
        all->emplace(name, HipArguments(letters, false));
        all->emplace(name + "_spt", HipArguments(letters, true));
        functions.remove_prefix(stem.size() + 1);
      }
    }
    return all;
  }();
  const auto found = by_name->find(function);
  return found != by_name->end() ? &found->second : nullptr;
}

template <class Read>
std::uint64_t HipArguments::bytes_with(Read value_at) const noexcept {
  std::uint64_t bytes = factors_ > 0 ? element_bytes_ : 0;
  for (unsigned i = 0; i < factors_; ++i) bytes *= value_at(factor_places_[i]).value_or(0);
  if (!sizes_place_) return bytes;
  const auto* sizes = reinterpret_cast<const std::size_t*>(value_at(*sizes_place_).value_or(0));
  return sizes != nullptr
             ? std::accumulate(sizes, sizes + value_at(length_place_).value_or(0), bytes)
             : 0;
}

template <class Read>
std::optional<std::uint64_t> HipArguments::stream_with(Read value_at) const noexcept {
  if (stream_ == Stream::kNone) return {};
  if (stream_ == Stream::kDefault) return kDefaultStream;
  if (stream_ == Stream::kConfigured) return configured_streams.pop();
  const std::optional<std::uint64_t> value = value_at(stream_place_);
  if (!value) return {};
  if (stream_ == Stream::kConfigures) configured_streams.push(*value);
  if (stream_ != Stream::kInStructure && stream_ != Stream::kInList) return value;
  // Launches on several GPUs have no one stream.
  const bool has_one = stream_ == Stream::kInStructure ||
                       static_cast<std::uint32_t>(value_at(length_place_).value_or(0)) == 1;
  if (*value == 0 || !has_one) return {};
  return word_at(reinterpret_cast<const char*>(*value) + stream_in_structure_);
}

template <class Read>
schema::Call HipArguments::read_with(Read value_at) const noexcept {
  schema::Call row = call_to(schema::Api::kHip);
  row.bytes = bytes_with(value_at);
  if (const std::optional<std::uint64_t> handle = stream_with(value_at)) {
    row.stream = stream_id(per_thread_ && *handle <= kLegacyStream ? kPerThreadStream : *handle);
    if (stream_ == Stream::kDestroyed) forget_stream(*handle);
  }
  return row;
}

template <class Read>
void HipArguments::describe_with(Read value_at, const schema::Call& row) const noexcept {
  if (moves_ == Moves::kNothing) return;
  CallContext& call = context::current.call;
  call.bytes = row.bytes;
  call.direction = direction_;
  if (moves_ != Moves::kAsTold) return;
  if (const auto kind = value_at(kind_place_)) call.direction = direction_of_kind(*kind);
}

template <class Read>
void HipArguments::skip_with(Read value_at) const noexcept {
  if (!bears_on_later_calls()) return;
  const std::optional<std::uint64_t> handle = stream_with(value_at);
  if (handle && stream_ == Stream::kDestroyed) forget_stream(*handle);
}

schema::Call HipArguments::read(const Invocation& invocation) const noexcept {
  return read_with(values_in(invocation));
}

schema::Call HipArguments::read(const char* structure) const noexcept {
  return read_with(values_in(structure));
}

void HipArguments::describe_work(const Invocation& invocation,
                                 const schema::Call& row) const noexcept {
  describe_with(values_in(invocation), row);
}

void HipArguments::describe_work(const char* structure, const schema::Call& row) const noexcept {
  describe_with(values_in(structure), row);
}

void HipArguments::skip(const Invocation& invocation) const noexcept {
  skip_with(values_in(invocation));
}

void HipArguments::skip(const char* structure) const noexcept { skip_with(values_in(structure)); }

}  // namespace wavespan::calls
