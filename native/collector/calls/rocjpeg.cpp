// Records the calls to rocJPEG, which offers its table from ROCm 7.0.
#include "calls/hooks.h"
#include "state/request.h"

namespace wavespan {
namespace calls {
namespace {

constexpr std::string_view kRocjpegNames =
    "rocJpegStreamCreate rocJpegStreamParse rocJpegStreamDestroy rocJpegCreate rocJpegDestroy "
    "rocJpegGetImageInfo rocJpegDecode rocJpegDecodeBatched rocJpegGetErrorName";

class RocjpegService final : public Service {
  void patch_library(const LibraryTables& library) override {
    if (library.name != "rocjpeg" || !state::may_need(category::kRocjpeg)) return;
    for (const NamedSlot& function :
         unhooked_slots(library.tables[0], {"rocJPEG", category::kRocjpeg, kRocjpegNames})) {
      install_hook(function, function.name == "rocJpegGetErrorName" ? kNoStatus : kStatus,
                   record_call<category::kRocjpeg, schema::Api::kRocjpeg>, nullptr,
                   category::kRocjpeg);
    }
  }
};

}  // namespace
}  // namespace calls

Service& rocjpeg_service() {
  static calls::RocjpegService service;
  return service;
}

}  // namespace wavespan
