#include "backend/cuda/shared_library.h"

#include <dlfcn.h>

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
  // In a wheel, this library lies in site-packages/fusile.
  static constexpr char kInThisLibrary = 0;
  if (Dl_info self{}; dladdr(&kInThisLibrary, &self) != 0 && self.dli_fname != nullptr) {
    const fs::path packages = fs::path(self.dli_fname).parent_path().parent_path() / "nvidia";
    if (packages.is_absolute()) folders = {packages / fmt::format("cu{}", major) / "lib", packages / package / "lib"};
  }
  for (const char* toolkit : std::to_array<const char*>(
           {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"})) {
    if (toolkit == nullptr || *toolkit == '\0') continue;
    folders.insert(folders.end(), {fs::path(toolkit) / "lib64", fs::path(toolkit) / "lib"});
  }
  return folders;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (const char* reason = handle_ == nullptr ? dlerror() : nullptr) failure_ = reason;
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", name_, symbol);
  return address;
}

std::optional<SharedLibrary> find_nvidia_library(const std::string& file, std::string_view package, int major) {
  if (SharedLibrary library(file); library.is_open()) return library;
  for (const fs::path& folder : folders_to_search(package, major)) {
    if (SharedLibrary library(folder / file); library.is_open()) return library;
  }
  return std::nullopt;
}

}  // namespace fusile::cuda
