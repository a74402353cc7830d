// cuBLASLt and cuDNN. Each is loaded when it is first asked for a routine; a context must be current throughout.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/host/driver.h"
#include "backend/cuda/library/problems.h"
#include "support/dtype.h"

namespace fusile::cuda {

/// A library's way to compute one product. Any number of threads may use it at once.
class Routine {
 public:
  virtual ~Routine() = default;

  /// `workspace` is aligned to 256 bytes, and the other addresses to 16.
  virtual void enqueue(std::span<void* const> buffers, void* result, void* workspace, StreamHandle stream) const = 0;

  std::string library;
  /// The library's version, and which of its ways this is.
  std::string details;
  std::size_t workspace_bytes = 0;
};

/// The most promising first. There are none if the library is not installed, or refuses the problem.
using Routines = std::vector<std::shared_ptr<const Routine>>;

Routines cublaslt_routines(const Matmul& matmul, DType result, DeviceHandle device);
Routines cudnn_routines(const Convolution& convolution, DType result, DeviceHandle device);

struct Session {
  void* handle = nullptr;
  /// cuDNN's serves one thread at a time.
  std::mutex mutex;
};

/// One for each library and device, until the process ends. Null if the library cannot start.
Session* session_of(const auto& api, DeviceHandle device) {
  static std::mutex mutex;
  static std::map<DeviceHandle, Session> sessions;
  const std::scoped_lock lock(mutex);
  Session& session = sessions[device];
  if (session.handle == nullptr && api.create(&session.handle) != 0) session.handle = nullptr;
  return session.handle != nullptr ? &session : nullptr;
}

template <typename... Arguments>
std::shared_ptr<void> make_object(const auto& api, int (*create)(void**, Arguments...), int (*destroy)(void*),
                                  std::type_identity_t<Arguments>... arguments) {
  void* object = nullptr;
  api.check(create(&object, arguments...));
  return {object, destroy};
}

inline void* address_of(const Place& place, DType dtype, std::span<void* const> buffers) {
  return static_cast<std::byte*>(buffers[place.buffer]) + bytes_of(dtype, place.offset);
}

/// Both libraries take their scale factors as doubles for float64, and as floats otherwise.
inline const void* scale_factor(DType dtype, bool is_one) {
  static constexpr std::array<float, 2> kFloats{0, 1};
  static constexpr std::array<double, 2> kDoubles{0, 1};
  if (dtype == DType::Float64) return &kDoubles.at(is_one ? 1 : 0);
  return &kFloats.at(is_one ? 1 : 0);
}

}  // namespace fusile::cuda
