#include "backend/cuda/host/nvidia_library.h"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/error.h"

namespace fusile::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> folders_to_search(std::string_view package, int major) {
  std::vector<fs::path> folders;
  if (const auto packages = package_folder()) {
    const fs::path nvidia = *packages / "nvidia";
    folders = {nvidia / fmt::format("cu{}", major) / "lib", nvidia / package / "lib"};
  }
  for (const char* toolkit : std::to_array<const char*>(
           {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"})) {
    if (toolkit == nullptr || *toolkit == '\0') continue;
    folders.insert(folders.end(), {fs::path(toolkit) / "lib64", fs::path(toolkit) / "lib"});
  }
  return folders;
}

}  // namespace

std::optional<SharedLibrary> find_nvidia_library(const std::string& file, std::string_view package, int major) {
  if (SharedLibrary library(file); library.is_open()) return library;
  for (const fs::path& folder : folders_to_search(package, major)) {
    if (SharedLibrary library(folder / file); library.is_open()) return library;
  }
  return std::nullopt;
}

}  // namespace fusile::cuda
