// NVRTC, NVIDIA's run-time compiler. It needs no GPU and no driver.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusile::cuda {

class Nvrtc {
 public:
  static constexpr int kNewestMajor = 13;

  /// Finds the newest NVRTC up to CUDA `newest_major`, since a driver cannot load the code of a later one. It looks on
  /// the loader's path, in pip's nvidia packages and in the toolkit, and throws if there is none.
  explicit Nvrtc(int newest_major = kNewestMajor);

  /// Such as "13.0".
  [[nodiscard]] const std::string& version() const { return version_; }

  /// The compute capabilities that it compiles for, as 10 * major + minor.
  [[nodiscard]] const std::vector<int>& capabilities() const { return capabilities_; }

  /// Returns a cubin for an `architecture` such as "sm_80", and PTX for one such as "compute_80". The source may
  /// include the files of device/, and no others.
  [[nodiscard]] std::string compile(const std::string& source, std::string_view architecture) const;

 private:
  using Program = struct OpaqueProgram*;

  void check(int status) const;

  std::string version_;
  std::vector<int> capabilities_;
  /// One of its own, which would keep a second copy of what Fusile's cache holds.
  bool has_cache_ = false;
  const char* (*error_string_)(int) = nullptr;
  int (*create_)(Program*, const char* source, const char* name, int headers, const char* const* texts,
                 const char* const* names) = nullptr;
  int (*destroy_)(Program*) = nullptr;
  int (*compile_)(Program, int count, const char* const* options) = nullptr;
  int (*log_size_)(Program, std::size_t*) = nullptr;
  int (*log_)(Program, char*) = nullptr;
  int (*cubin_size_)(Program, std::size_t*) = nullptr;
  int (*cubin_)(Program, char*) = nullptr;
  int (*ptx_size_)(Program, std::size_t*) = nullptr;
  int (*ptx_)(Program, char*) = nullptr;
};

}  // namespace fusile::cuda
