#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fusile::cuda {

/// A library that was opened at run time. It is never closed: NVIDIA's libraries start threads and register exit
/// handlers, which would outlive their code.
class SharedLibrary {
 public:
  /// `name` is a path, or a file name for the loader to find.
  explicit SharedLibrary(std::string name);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }
  /// The loader's reason, if it is not open.
  [[nodiscard]] const std::string& failure() const { return failure_; }

  /// Throws if the library lacks the symbol.
  template <typename Function>
  void find(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;
  std::string failure_;
};

/// Looks for a library of CUDA `major` on the loader's path, among pip's packages beside Fusile, and in the toolkit.
/// `package` is its folder in pip's `nvidia` folder, where it has one of its own.
std::optional<SharedLibrary> find_nvidia_library(const std::string& file, std::string_view package, int major);

}  // namespace fusile::cuda
