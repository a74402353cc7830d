#include "backend/cuda/host/driver.h"

#include "support/error.h"

namespace fusile::cuda {
namespace {

// CUDA 12.1 raised the limit on a kernel's parameters from 4 KiB to 32 KiB.
constexpr int kOldestVersion = 12010;

Driver load_driver() {
  const SharedLibrary library("libcuda.so.1");
  if (!library.is_open()) fail("no NVIDIA driver was found ({})", library.failure());
  Driver api{library};
  api.check(api.initialize(0), "start");
  return api;
}

}  // namespace

int Driver::require_version() const {
  int found = 0;
  check(get_version(&found), "read the driver's version");
  if (found < kOldestVersion) {
    fail("the NVIDIA driver supports CUDA {}.{}, but Fusile needs 12.1 or later", found / 1000, found % 1000 / 10);
  }
  return found;
}

void Driver::check(Status status, std::string_view action) const {
  if (status == Status::Success) return;
  const char* reason = nullptr;
  error_string(status, &reason);
  fail("CUDA could not {}: {} (error {})", action, reason != nullptr ? reason : "unknown error",
       static_cast<int>(status));
}

const Driver& driver() {
  static const Driver kDriver = load_driver();
  return kDriver;
}

}  // namespace fusile::cuda
