// Ownership of what LLVM's C API returns.
#pragma once

#include <llvm-c/Core.h>

#include <memory>
#include <string>
#include <type_traits>

namespace fusile::cpu {

template <auto kDispose>
struct Disposer {
  template <typename T>
  void operator()(T* handle) const {
    kDispose(handle);
  }
};

template <typename Ref, auto kDispose>
using Handle = std::unique_ptr<std::remove_pointer_t<Ref>, Disposer<kDispose>>;

inline std::string take_message(char* message) {
  const Handle<char*, LLVMDisposeMessage> owned(message);
  return message != nullptr ? message : "";
}

}  // namespace fusile::cpu
