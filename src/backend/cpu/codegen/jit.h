// From an LLVM module to an object file, and from that to code in this process.
#pragma once

#include <llvm-c/Types.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusile::cpu {

/// Runs the few passes that explicit vector code needs.
void optimize(LLVMModuleRef module);

/// Optimises the module and compiles it for the host.
std::string compile_to_object(LLVMModuleRef module);

/// Linked code, which is unmapped with its owner.
struct LoadedObject {
  std::shared_ptr<const void> owner;
  /// For each name asked for.
  std::vector<void*> addresses;
};

LoadedObject load_object(std::string_view object, std::span<const std::string> names);

}  // namespace fusile::cpu
