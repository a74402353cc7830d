#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fusile {

/// A library that was opened at run time. It is never closed: those of GPUs start threads and register exit handlers,
/// which would outlive their code.
class SharedLibrary {
 public:
  /// `name` is a path, or a file name for the loader to find.
  explicit SharedLibrary(std::string name);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }
  /// The loader's reason, if it is not open.
  [[nodiscard]] const std::string& failure() const { return failure_; }

  /// Converts to the pointer to a function that it initializes.
  struct Symbol {
    void* address;

    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Throws if the library lacks the symbol.
  [[nodiscard]] Symbol find(const char* symbol) const;

 private:
  std::string name_;
  void* handle_;
  std::string failure_;
};

/// The folder that holds Fusile's own package and its neighbours, if Fusile was installed by pip.
std::optional<std::filesystem::path> package_folder();

}  // namespace fusile
