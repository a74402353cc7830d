// Stands in for NVRTC. Its machine code is a line that names the target, and then the source with its headers. The
// driver compiles that for the host, and only if it is launched.
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <sstream>

#include "card.h"

namespace emulator {
namespace {

constexpr int kInvalidOption = 5;
constexpr int kCompilationFailed = 6;
constexpr std::array kCapabilities{75, 80, 86, 87, 89, 90, 100, 120};

/// Each header is taken out of `headers` as it is included.
std::string with_headers(const std::string& name, const std::string& text,
                         std::map<std::string, std::string>& headers) {
  std::string whole = "#line 1 \"" + name + "\"\n";
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const std::string include = "#include \"";
    if (!line.starts_with(include)) {
      whole += (line == "#pragma once" ? "" : line) + "\n";
      continue;
    }
    const auto header = headers.extract(line.substr(include.size(), line.rfind('"') - include.size()));
    if (header) whole += with_headers(header.key(), header.mapped(), headers);
    whole += "#line " + std::to_string(number + 1) + " \"" + name + "\"\n";
  }
  return whole;
}

int size_of(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return 0;
}

int copy(const std::string& text, char* to) {
  std::memcpy(to, text.c_str(), text.size() + 1);
  return 0;
}

}  // namespace

struct Compilation {
  bool uses_wgmma = false;
  std::string source;
  std::string cubin;
  std::string ptx;
  std::string log;
};

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 99;
  return 0;
}

const char* nvrtcGetErrorString(int /*status*/) { return "the emulator's reason"; }

int nvrtcGetNumSupportedArchs(int* count) {
  *count = 0;
  for (const int capability : kCapabilities) *count += capability <= setting("NEWEST_TARGET") ? 1 : 0;
  return 0;
}

int nvrtcGetSupportedArchs(int* capabilities) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::memcpy(capabilities, kCapabilities.data(), count * sizeof(int));
  return 0;
}

int nvrtcCreateProgram(Compilation** program, const char* source, const char* name, int count, const char* const* texts,
                       const char* const* names) {
  std::map<std::string, std::string> headers;
  for (int n = 0; n < count; ++n) headers.emplace(names[n], texts[n]);
  *program = new Compilation{.uses_wgmma = std::strstr(source, "wgmma.") != nullptr,
                             .source = with_headers(name, source, headers)};
  return 0;
}

int nvrtcDestroyProgram(Compilation** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(Compilation* program, int count, const char* const* options) {
  std::string target;
  for (int n = 0; n < count; ++n) {
    if (const std::string option = options[n]; option.starts_with("--gpu-architecture=")) target = option;
  }
  const int capability = std::stoi(target.substr(target.find('_') + 1));
  if (capability > setting("NEWEST_TARGET")) return kInvalidOption;
  if (program->uses_wgmma && !target.ends_with("=sm_90a")) {
    program->log = "only sm_90a has wgmma";
    return kCompilationFailed;
  }
  const std::string rest = " sm_" + std::to_string(capability) + "\n" + program->source;
  program->ptx = ".target" + rest;
  if (target.find("=sm_") != std::string::npos) program->cubin = "cubin" + rest;
  return 0;
}

int nvrtcGetCUBINSize(const Compilation* program, std::size_t* size) { return size_of(program->cubin, size); }
int nvrtcGetCUBIN(const Compilation* program, char* to) { return copy(program->cubin, to); }
int nvrtcGetPTXSize(const Compilation* program, std::size_t* size) { return size_of(program->ptx, size); }
int nvrtcGetPTX(const Compilation* program, char* to) { return copy(program->ptx, to); }
int nvrtcGetProgramLogSize(const Compilation* program, std::size_t* size) { return size_of(program->log, size); }
int nvrtcGetProgramLog(const Compilation* program, char* to) { return copy(program->log, to); }

}  // extern "C"

}  // namespace emulator
