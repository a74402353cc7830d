#include "backend/cuda/shared_library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace fusile::cuda {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (const char* reason = handle_ == nullptr ? dlerror() : nullptr) failure_ = reason;
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", name_, symbol);
  return address;
}

}  // namespace fusile::cuda
