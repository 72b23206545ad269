#include "calls/hip_arguments.h"

#include <cstring>
#include <map>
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
//   S  the stream        X  a stream that it destroys    C  a launch configuration's address
//   B  a factor of the size                              E  hipExtent, which is three factors
//   p  a pointer or size_t     i  an int     d  dim3     P  hipPitchedPtr
//   v  a pointer to a word, a copy of which follows it in the callback's structure
//   ?  a pointer to something else that is copied there
// And not parameters:  0  it works on the default stream     2, 4  bytes per element
constexpr std::array<Signature, 42> kSignatures{{
    {"pddvpS", "LaunchKernel ExtLaunchKernel "},
    {"pddviS", "LaunchCooperativeKernel "},
    {"piiiiiiiS", "ModuleLaunchKernel ModuleLaunchCooperativeKernel "},
    {"piiiiiipS", "ExtModuleLaunchKernel HccModuleLaunchKernel "},
    {"C", "LaunchKernelExC DrvLaunchKernelEx "},
    {"ddpS", "ConfigureCall "},
    {"pS", "GraphLaunch GraphUpload EventRecord EventRecordWithFlags FreeAsync "},
    {"S",
     "StreamSynchronize StreamQuery StreamWaitEvent StreamAddCallback LaunchHostFunc "
     "StreamBeginCapture StreamBeginCaptureToGraph StreamEndCapture StreamAttachMemAsync "
     "StreamWaitValue32 StreamWaitValue64 StreamWriteValue32 StreamWriteValue64 StreamBatchMemOp "},
    {"X", "StreamDestroy "},

    {"vB",
     "Malloc ExtMallocWithFlags MallocManaged HostMalloc HostAlloc ExtHostAlloc MallocHost "
     "MemAllocHost MemCreate "},
    {"vBS", "MallocAsync "},
    {"vBpS", "MallocFromPoolAsync "},
    {"vvBB", "MallocPitch MemAllocPitch "},
    {"pBiS", "MemPrefetchAsync "},

    {"ppB0", "Memcpy MemcpyHtoD MemcpyDtoH MemcpyDtoD MemcpyToSymbol MemcpyFromSymbol "},
    {"ppBiS", "MemcpyAsync MemcpyWithStream "},
    {"ppBS", "MemcpyHtoDAsync MemcpyDtoHAsync MemcpyDtoDAsync "},
    {"ppBpiS", "MemcpyToSymbolAsync MemcpyFromSymbolAsync "},
    {"pipiB0", "MemcpyPeer "},
    {"pipiBS", "MemcpyPeerAsync "},
    {"pppB0", "MemcpyAtoH MemcpyHtoA MemcpyAtoD MemcpyDtoA "},
    {"pppBS", "MemcpyAtoHAsync MemcpyHtoAAsync "},
    {"ppppB0", "MemcpyAtoA MemcpyToArray MemcpyFromArray "},
    {"ppppBB0", "Memcpy2D "},
    {"ppppBBiS", "Memcpy2DAsync "},
    {"pppppBB0", "Memcpy2DToArray Memcpy2DFromArray "},
    {"pppppBBiS", "Memcpy2DToArrayAsync Memcpy2DFromArrayAsync "},
    {"ppppppBB0", "Memcpy2DArrayToArray "},
    {"0", "Memcpy3D Memcpy3DPeer DrvMemcpy3D MemcpyParam2D DrvMemcpy2DUnaligned "},
    {"?S", "Memcpy3DAsync Memcpy3DPeerAsync DrvMemcpy3DAsync MemcpyParam2DAsync "},

    {"piB0", "Memset MemsetD8 "},
    {"piBS", "MemsetAsync MemsetD8Async "},
    {"piB20", "MemsetD16 "},
    {"piB2S", "MemsetD16Async "},
    {"piB40", "MemsetD32 "},
    {"piB4S", "MemsetD32Async "},
    {"ppiBB0", "Memset2D "},
    {"ppiBBS", "Memset2DAsync "},
    {"ppipp0", "MemsetD2D8 MemsetD2D16 MemsetD2D32 "},
    {"ppippS", "MemsetD2D8Async MemsetD2D16Async MemsetD2D32Async "},
    {"PiE0", "Memset3D "},
    {"PiES", "Memset3DAsync "},
}};

constexpr std::size_t kStreamInLaunchConfig = 32;  // in both of its forms

std::uint64_t word_at(const char* address) {
  std::uint64_t word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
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
  const auto take_stream = [&](Stream how) {
    stream_ = how;
    stream_place_ = take(8);
  };
  for (const char letter : signature) {
    // clang-format off
    switch (letter) {
      case 'S': take_stream(Stream::kArgument); break;
      case 'X': take_stream(Stream::kDestroyed); break;
      case 'C': take_stream(Stream::kInLaunchConfig); break;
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
      default: element_bytes_ = letter - '0';
    }
    // clang-format on
  }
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
schema::Call HipArguments::read_with(Read value_at) const noexcept {
  schema::Call row = call_to(schema::Api::kHip);
  if (factors_ > 0) row.bytes = element_bytes_;
  for (unsigned i = 0; i < factors_; ++i) row.bytes *= value_at(factor_places_[i]).value_or(0);
  if (stream_ == Stream::kNone) return row;

  std::optional<std::uint64_t> handle = kDefaultStream;
  if (stream_ != Stream::kDefault) handle = value_at(stream_place_);
  if (!handle) return row;
  if (stream_ == Stream::kInLaunchConfig && *handle != 0) {
    handle = word_at(reinterpret_cast<const char*>(*handle) + kStreamInLaunchConfig);
  }
  row.stream = stream_id(per_thread_ && *handle <= kLegacyStream ? kPerThreadStream : *handle);
  if (stream_ == Stream::kDestroyed) forget_stream(*handle);
  return row;
}

schema::Call HipArguments::read(const Invocation& invocation) const noexcept {
  return read_with([&](Place place) { return std::optional(invocation.word(place.word)); });
}

schema::Call HipArguments::read(const char* structure) const noexcept {
  return read_with([&](Place place) {
    return place.offset >= 0 ? std::optional(word_at(structure + place.offset)) : std::nullopt;
  });
}

}  // namespace wavespan::calls
