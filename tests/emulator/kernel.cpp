#include "kernel.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "translation.h"

namespace emulator {
namespace {

constexpr double kSecondsToOptimize = 0.5;
constexpr const char* kCompiler =
    "g++ -std=c++17 -w -fpermissive -fmax-errors=3 -pipe -g1 -march=native -fwrapv -fno-strict-aliasing "
    "-ffp-contract=off -fno-math-errno -fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility-inlines-hidden "
    "-fPIC -fno-semantic-interposition -shared -nostdlib -Wl,-Bsymbolic";

std::string read_file(const std::string& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

/// Of a shell command, with its errors.
std::string output_of(const std::string& command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen((command + " 2>&1").c_str(), "r"), pclose);
  std::string output;
  for (int character = 0; pipe && (character = std::fgetc(pipe.get())) != EOF;) output += static_cast<char>(character);
  return output;
}

std::string quoted_path(const std::string& path) {
  std::string text = "'";
  for (const char character : path) text += character == '\'' ? std::string("'\\''") : std::string(1, character);
  return text + "'";
}

std::string library_at(const void* address, std::size_t* offset = nullptr) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) return "";
  if (offset != nullptr) *offset = static_cast<const char*>(address) - static_cast<const char*>(info.dli_fbase);
  return info.dli_fname;
}

bool exists(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

}  // namespace

const Entry& Kernel::entry() {
  if (entry_ == nullptr || (!is_optimized_ && seconds_ > kSecondsToOptimize)) load(seconds_ > kSecondsToOptimize);
  return *entry_;
}

void Kernel::load(bool optimized) {
  static const std::string kPrelude = read_file(text_setting("SOURCES") + "/abi.h") + "#line 1 \"builtins.cuh\"\n" +
                                      read_file(text_setting("SOURCES") + "/builtins.cuh");
  const std::string text =
      format("#define __CUDA_ARCH__ %d0\n", capability) + translate(kPrelude + source) +
      format("namespace fusile { using EmulatorCaller = ::emulator::Caller<%s>; }\n", name.c_str()) +
      "extern \"C\" const emulator::Entry emulator_entry{fusile::EmulatorCaller::call, "
      "fusile::EmulatorCaller::kBytes};";
  const std::string stem = text_setting("CACHE") + format("/%016zx", std::hash<std::string>()(kCompiler + text));
  is_optimized_ = optimized || exists(stem + "-O1.so");
  library_ = stem + (is_optimized_ ? "-O1.so" : "-O0.so");
  if (!exists(library_)) {
    // Other processes may be compiling the same.
    const std::string own = stem + format(".%d", getpid());
    std::ofstream(own + ".cpp") << text;
    const std::string log =
        output_of(format("%s -O%d %s.cpp %s -o %s.so", kCompiler, is_optimized_ ? 1 : 0, quoted_path(own).c_str(),
                         quoted_path(library_at(&emulator_registers)).c_str(), quoted_path(own).c_str()));
    std::rename((own + ".cpp").c_str(), (stem + ".cpp").c_str());
    if (std::rename((own + ".so").c_str(), library_.c_str()) != 0) {
      throw std::runtime_error(stem + ".cpp does not compile. Does builtins.cuh lack something?\n" + log);
    }
  }
  // It stays loaded, since decoded instructions belong to it.
  void* const library = dlopen(library_.c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
  entry_ = static_cast<const Entry*>(dlsym(library, "emulator_entry"));
}

std::string Kernel::backtrace() const {
  std::array<void*, 64> frames{};
  const int count = ::backtrace(frames.data(), frames.size());
  std::string offsets;
  for (int n = 0; n < count; ++n) {
    // A return address follows its call.
    if (std::size_t offset = 0; library_at(frames.at(n), &offset) == library_) offsets += format(" %zx", offset - 1);
  }
  const std::string lines = offsets.empty() ? "" : output_of("addr2line -is -e " + quoted_path(library_) + offsets);
  return lines + "The source is " + library_.substr(0, library_.rfind('-')) + ".cpp";
}

}  // namespace emulator
