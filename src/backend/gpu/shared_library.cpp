#include "backend/gpu/shared_library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace fusile {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (const char* reason = handle_ == nullptr ? dlerror() : nullptr) failure_ = reason;
}

SharedLibrary::Symbol SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", name_, symbol);
  return {address};
}

std::optional<std::filesystem::path> package_folder() {
  // In a wheel, this library lies in site-packages/fusile.
  static constexpr char kInThisLibrary = 0;
  Dl_info self{};
  if (dladdr(&kInThisLibrary, &self) == 0 || self.dli_fname == nullptr) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::path(self.dli_fname).parent_path().parent_path();
  return folder.is_absolute() ? std::optional(folder) : std::nullopt;
}

}  // namespace fusile
