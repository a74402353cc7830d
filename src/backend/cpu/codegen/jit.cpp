#include "backend/cpu/codegen/jit.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Support/ErrorHandling.h>

#include <future>
#include <new>

#include "backend/cpu/codegen/llvm_handle.h"
#include "backend/cpu/host.h"
#include "support/fork.h"
#include "support/headroom.h"

namespace fusile::cpu {
namespace {

// The emitter has already hoisted, shared and vectorised; what is left is to tidy up index arithmetic.
constexpr const char* kPasses = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

// LLVM cannot recover from a failed allocation, so it starts only with ample room. An instruction takes up to 3 KiB.
constexpr std::size_t kBytesToCompile = 16 << 20;
constexpr std::size_t kBytesPerInstruction = 4 << 10;
constexpr std::size_t kBytesToLink = 4 << 20;

std::string take_error(LLVMErrorRef error) {
  const Handle<char*, LLVMDisposeErrorMessage> message(LLVMGetErrorMessage(error));
  return message.get();
}

void check(LLVMErrorRef error, std::string_view doing) {
  if (error != nullptr) fail("LLVM failed {}: {}", doing, take_error(error));
}

/// LLVM makes the lock of its timers on first use, and publishes it in a way that a sanitizer cannot see.
void run_no_passes() {
  const Handle<LLVMContextRef, LLVMContextDispose> context(LLVMContextCreate());
  const Handle<LLVMModuleRef, LLVMDisposeModule> module(LLVMModuleCreateWithNameInContext("", context.get()));
  const Handle<LLVMPassBuilderOptionsRef, LLVMDisposePassBuilderOptions> options(LLVMCreatePassBuilderOptions());
  check(LLVMRunPasses(module.get(), "no-op-module", nullptr, options.get()), "to start");
}

void initialize_llvm() {
  static const bool kFailed = [] {
    // In place of an abort.
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    run_no_passes();
    return LLVMInitializeNativeTarget() != 0 || LLVMInitializeNativeAsmPrinter() != 0 ||
           LLVMInitializeNativeAsmParser() != 0;
  }();
  if (kFailed) fail("LLVM cannot generate code for {}", host().triple);
}

using TargetMachine = Handle<LLVMTargetMachineRef, LLVMDisposeTargetMachine>;

TargetMachine make_target_machine() {
  initialize_llvm();
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(host().triple.c_str(), &target, &message) != 0) fail("LLVM: {}", take_message(message));
  return TargetMachine(LLVMCreateTargetMachine(target, host().triple.c_str(), host().processor.c_str(),
                                               host().features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                               LLVMCodeModelSmall));
}

std::size_t count_instructions(LLVMModuleRef module) {
  std::size_t count = 0;
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
      for (LLVMValueRef next = LLVMGetFirstInstruction(block); next; next = LLVMGetNextInstruction(next)) ++count;
    }
  }
  return count;
}

void optimize(LLVMModuleRef module, LLVMTargetMachineRef machine) {
  require_headroom(kBytesToCompile + (kBytesPerInstruction * count_instructions(module)), "compile a kernel");
  // Code generation would abort the process on a malformed module.
  char* message = nullptr;
  const bool is_broken = LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0;
  const std::string complaint = take_message(message);
  if (is_broken) internal_error(complaint.c_str(), __FILE_NAME__, __LINE__);

  LLVMSetTarget(module, host().triple.c_str());
  const Handle<LLVMTargetDataRef, LLVMDisposeTargetData> layout(LLVMCreateTargetDataLayout(machine));
  LLVMSetModuleDataLayout(module, layout.get());
  const Handle<LLVMPassBuilderOptionsRef, LLVMDisposePassBuilderOptions> options(LLVMCreatePassBuilderOptions());
  check(LLVMRunPasses(module, kPasses, machine, options.get()), "to optimise a kernel");
}

/// Each object has a library to itself, so that its routines need no unique names. The C API cannot remove a library,
/// so emptied ones are used again.
class Linker {
 public:
  Linker() {
    initialize_llvm();
    check(LLVMOrcCreateLLJIT(&jit_, nullptr), "to start");
    session_ = LLVMOrcLLJITGetExecutionSession(jit_);
  }

  LoadedObject load(std::string_view object, std::span<const std::string> names) {
    LoadedObject loaded;  // Outlives the lock, which its deleter takes.
    const std::scoped_lock lock(mutex_);
    LLVMOrcJITDylibRef library = take_library();
    loaded.owner = std::shared_ptr<const void>(library, [this, library](const void*) { release(library); });
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel");
    check(LLVMOrcLLJITAddObjectFile(jit_, library, buffer), "to add a kernel");
    for (const std::string& name : names) loaded.addresses.push_back(look_up(library, name));
    return loaded;
  }

 private:
  LLVMOrcJITDylibRef take_library() {
    if (!empty_libraries_.empty()) {
      LLVMOrcJITDylibRef library = empty_libraries_.back();
      empty_libraries_.pop_back();
      return library;
    }
    const std::string name = std::to_string(libraries_made_++);
    LLVMOrcJITDylibRef library = LLVMOrcExecutionSessionCreateBareJITDylib(session_, name.c_str());
    // Kernels call C's math functions, memset, and on older processors the compiler's float16 conversions.
    for (const char* path : {"libm.so.6", "libgcc_s.so.1"}) {
      LLVMOrcDefinitionGeneratorRef generator = nullptr;
      check(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&generator, path, '\0', nullptr, nullptr),
            "to open libm");
      LLVMOrcJITDylibAddGenerator(library, generator);
    }
    return library;
  }

  void release(LLVMOrcJITDylibRef library) {
    const std::scoped_lock lock(mutex_);
    if (LLVMErrorRef error = LLVMOrcJITDylibClear(library)) {
      LLVMConsumeError(error);
    } else {
      empty_libraries_.push_back(library);
    }
  }

  void* look_up(LLVMOrcJITDylibRef library, const std::string& name) {
    using Answer = std::promise<std::pair<LLVMErrorRef, LLVMOrcExecutorAddress>>;
    Answer answer;
    LLVMOrcCJITDylibSearchOrderElement order{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    LLVMOrcCLookupSetElement symbol{LLVMOrcLLJITMangleAndIntern(jit_, name.c_str()),
                                    LLVMOrcSymbolLookupFlagsRequiredSymbol};
    const auto receive = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, std::size_t /*count*/, void* to) {
      static_cast<Answer*>(to)->set_value({error, error == nullptr ? found->Sym.Address : 0});
    };
    LLVMOrcExecutionSessionLookup(session_, LLVMOrcLookupKindStatic, &order, 1, &symbol, 1, receive, &answer);
    const auto [error, address] = answer.get_future().get();
    check(error, "to link a kernel");
    return reinterpret_cast<void*>(address);
  }

  Mutex mutex_;
  LLVMOrcLLJITRef jit_ = nullptr;
  LLVMOrcExecutionSessionRef session_ = nullptr;
  std::vector<LLVMOrcJITDylibRef> empty_libraries_;
  int libraries_made_ = 0;
};

}  // namespace

void optimize(LLVMModuleRef module) { optimize(module, make_target_machine().get()); }

std::string compile_to_object(LLVMModuleRef module) {
  const TargetMachine machine = make_target_machine();
  optimize(module, machine.get());
  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module, LLVMObjectFile, &message, &buffer) != 0) {
    fail("LLVM failed to compile a kernel: {}", take_message(message));
  }
  const Handle<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> owned(buffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

LoadedObject load_object(std::string_view object, std::span<const std::string> names) {
  if (!can_map(kBytesToLink + (2 * object.size()))) fail("out of memory: there is no room to load a kernel");
  // Never destroyed: a model may be freed after the static objects of this library are.
  static auto* const kLinker = new Linker;
  return kLinker->load(object, names);
}

}  // namespace fusile::cpu
