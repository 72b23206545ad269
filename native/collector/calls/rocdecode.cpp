// Records the calls to rocDecode, which offers its table from ROCm 6.4.
#include "calls/hooks.h"
#include "state/request.h"

namespace wavespan {
namespace calls {
namespace {

constexpr std::string_view kRocdecodeNames =
    "rocDecCreateVideoParser rocDecParseVideoData rocDecDestroyVideoParser rocDecCreateDecoder "
    "rocDecDestroyDecoder rocDecGetDecoderCaps rocDecDecodeFrame rocDecGetDecodeStatus "
    "rocDecReconfigureDecoder rocDecGetVideoFrame rocDecGetErrorName rocDecCreateBitstreamReader "
    "rocDecGetBitstreamCodecType rocDecGetBitstreamBitDepth rocDecGetBitstreamPicData "
    "rocDecDestroyBitstreamReader";

class RocdecodeService final : public Service {
  void patch_library(const LibraryTables& library) override {
    if (library.name != "rocdecode" || !state::may_need(category::kRocdecode)) return;
    for (const NamedSlot& function :
         unhooked_slots(library.tables[0], {"rocDecode", category::kRocdecode, kRocdecodeNames})) {
      install_hook(function, function.name == "rocDecGetErrorName" ? kNoStatus : kStatus,
                   record_call<category::kRocdecode, schema::Api::kRocdecode>, nullptr,
                   category::kRocdecode);
    }
  }
};

}  // namespace
}  // namespace calls

Service& rocdecode_service() {
  static calls::RocdecodeService service;
  return service;
}

}  // namespace wavespan
