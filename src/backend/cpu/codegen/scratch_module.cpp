#include "backend/cpu/codegen/scratch_module.h"

#include <memory>
#include <new>

#include "support/headroom.h"

namespace fusile::cpu {
namespace {

// For LLVM's own tables, and the instructions of a large kernel.
constexpr std::size_t kBytesToEmit = 16 << 20;

}  // namespace

std::string with_module(const std::function<std::string(Ir&)>& use) {
  require_headroom(kBytesToEmit, "compile a kernel");
  auto ir = std::make_unique<Ir>();
  try {
    return use(*ir);
  } catch (const std::bad_alloc&) {
    // Another thread has taken the headroom.
    static_cast<void>(
        ir.release());  // NOLINT(bugprone-unused-return-value): LLVM has not unwound, so none may free it.
    fail("out of memory while compiling a kernel");
  }
}

}  // namespace fusile::cpu
