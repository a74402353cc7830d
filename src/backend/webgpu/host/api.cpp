#include "backend/webgpu/host/api.h"

#include <cstdlib>

#include "support/error.h"

namespace fusile::webgpu {
namespace {

SharedLibrary find_library() {
  // The wgpu package reads the same variable.
  const char* named = std::getenv("WGPU_LIB_PATH");  // NOLINT(concurrency-mt-unsafe)
  if (named != nullptr && *named != '\0') {
    SharedLibrary library(named);
    if (!library.is_open()) fail("WGPU_LIB_PATH names no library ({})", library.failure());
    return library;
  }
  if (const auto packages = package_folder()) {
    if (SharedLibrary library(*packages / "wgpu/resources/libwgpu_native-release.so"); library.is_open())
      return library;
  }
  SharedLibrary library("libwgpu_native.so");
  if (!library.is_open()) fail(R"(wgpu-native was not found: pip install "fusile[webgpu]", or set WGPU_LIB_PATH)");
  return library;
}

Api load_api() {
  const SharedLibrary library = find_library();
  std::uint32_t (*version)() = library.find("wgpuGetVersion");
  if (const std::uint32_t major = version() >> 24U; major != kNativeVersion) {
    fail("{} is wgpu-native {}, but Fusile needs version {}", library.name(), major, kNativeVersion);
  }
  return {library};
}

}  // namespace

const Api& api() {
  static const Api kApi = load_api();
  return kApi;
}

}  // namespace fusile::webgpu
