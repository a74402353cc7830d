// The machine that is emulated, and how its driver fails. tests/helpers/emulated_cards.py describes it in the
// environment.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

inline constexpr int kHopper = 90;
/// A NaN in every floating-point type, and -1 as an index.
inline constexpr u8 kPoison = 0xff;

inline std::string text_setting(const std::string& name) {
  const char* const value = std::getenv(("EMULATOR_" + name).c_str());  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

inline int setting(const std::string& name) { return std::stoi(text_setting(name)); }

/// CUresult.
enum class Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NoBinaryForGpu = 209,
  LaunchFailed = 719,
  CooperativeLaunchTooLarge = 720,
  CaptureUnsupported = 900,
  InvalidClusterSize = 912,
};

/// Returns `result`, for which cuGetErrorString then gives `reason`.
Result refuse(Result result, std::string reason);

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));

}  // namespace emulator
