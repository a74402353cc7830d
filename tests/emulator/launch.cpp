// Modules and launches.
#include "launch.h"

#include <cstdio>
#include <cstring>
#include <mutex>

#include "streams.h"

namespace emulator {
namespace {

using fusile::cuda::LaunchAttribute;

constexpr u32 kMostThreads = 1024;
constexpr u32 kMostThreadsOfMultiprocessor = 2048;
constexpr u32 kLargestCluster = 8;
constexpr auto kCooperative = static_cast<LaunchAttribute::Id>(2);

Index index_of(fusile::cuda::Dimensions size) { return {size.x, size.y, size.z}; }

Result check(const Launch& launch) {
  const u32 threads = launch.block.x * launch.block.y * launch.block.z;
  if (threads == 0 || threads > kMostThreads || launch.grid.x == 0 || launch.grid.x > INT32_MAX) {
    return refuse(Result::InvalidValue, format("%u blocks of %u threads", launch.grid.x, threads));
  }
  if (launch.shared_bytes > launch.kernel->most_shared_bytes) {
    return refuse(Result::InvalidValue, "more shared memory than the function has been given");
  }
  if (launch.cluster > kLargestCluster || launch.grid.x % launch.cluster != 0) {
    return refuse(Result::InvalidClusterSize, format("%u blocks in clusters of %u", launch.grid.x, launch.cluster));
  }
  const u32 resident =
      std::min(kMostThreadsOfMultiprocessor / threads, setting("SHARED_BYTES") / std::max(launch.shared_bytes, 1U));
  if (launch.is_cooperative && launch.grid.x * launch.grid.y * launch.grid.z > resident * setting("MULTIPROCESSORS")) {
    return refuse(Result::CooperativeLaunchTooLarge, "the blocks cannot all be resident");
  }
  return Result::Success;
}

}  // namespace

Result Call::update(const fusile::cuda::KernelNodeParameters& parameters) {
  launch_.kernel = reinterpret_cast<Kernel*>(parameters.function);
  launch_.grid = index_of(parameters.grid);
  launch_.block = index_of(parameters.block);
  launch_.shared_bytes = parameters.shared_bytes;
  if (const Result result = check(launch_); result != Result::Success) return result;
  // Not as part of a capture, since only the compiled kernel knows the sizes of its parameters.
  return submit(nullptr, [&] {
    arguments_.clear();
    for (const unsigned* bytes = launch_.kernel->entry().parameter_bytes; *bytes != 0; ++bytes) {
      const void* const argument = parameters.arguments[arguments_.size()];
      std::memcpy(arguments_.emplace_back((*bytes / sizeof(fusile::cuda::EncodedTensorMap)) + 1).data(), argument,
                  *bytes);
    }
  });
}

void Call::operator()() {
  std::vector<void*> addresses;
  addresses.reserve(arguments_.size());
  for (auto& argument : arguments_) addresses.push_back(argument.data());
  try {
    run(launch_, addresses.data());
  } catch (const std::exception& error) {
    throw std::runtime_error(launch_.kernel->name + ": " + error.what());
  }
}

extern "C" {

/// Of the stand-in NVRTC's text, or of a cubin from the real one, which can be loaded but not run. PTX runs on every
/// later card, and a cubin on the later ones of its major version.
Result cuModuleLoadData(Kernel** module, const char* image) {
  const std::string_view text = image;
  const bool is_elf = text.starts_with("\177ELF");
  // In the ELF header's flags: the first byte up to version 7 of the ABI, and the second from then on.
  const int capability = is_elf ? static_cast<u8>(image[image[8] < 8 ? 48 : 49])
                                : std::stoi(std::string(text.substr(text.find(" sm_") + 4, 4)));
  const int own = setting("CAPABILITY");
  if (capability > own || ((is_elf || text.starts_with("cubin")) && capability / 10 != own / 10)) {
    return refuse(Result::NoBinaryForGpu, format("the code is for sm_%d", capability));
  }
  *module = new Kernel;
  (*module)->capability = capability;
  (*module)->source = text.substr(text.find('\n') + 1);
  return Result::Success;
}

Result cuModuleUnload(Kernel* module) {
  delete module;
  return Result::Success;
}

Result cuModuleGetFunction(Kernel** function, Kernel* module, const char* name) {
  module->name = name;
  *function = module;
  return Result::Success;
}

Result cuFuncSetAttribute(Kernel* function, fusile::cuda::FunctionAttribute attribute, int value) {
  if (attribute != fusile::cuda::FunctionAttribute::MaxDynamicSharedBytes) return Result::Success;
  if (value > setting("SHARED_BYTES")) return refuse(Result::InvalidValue, "more shared memory than the card has");
  function->most_shared_bytes = value;
  return Result::Success;
}

Result cuLaunchKernelEx(const fusile::cuda::LaunchConfig* config, fusile::cuda::FunctionHandle function,
                        void* const* arguments, void** /*extra*/) {
  Launch launch;
  for (unsigned n = 0; n < config->attribute_count; ++n) {
    const LaunchAttribute& attribute = config->attributes[n];
    if (attribute.id == kCooperative) {
      launch.is_cooperative = attribute.value[0] != 0;
    } else if (setting("CAPABILITY") < kHopper) {
      return refuse(Result::InvalidValue, "only Hopper and later cards have clusters and dependent launches");
    }
    if (attribute.id == LaunchAttribute::Id::ClusterDimension) launch.cluster = attribute.value[0];
  }
  Call call(launch);
  const Result result = call.update({function, config->grid, config->block, config->shared_bytes, arguments});
  return result != Result::Success ? result : submit(reinterpret_cast<Stream*>(config->stream), std::move(call));
}

}  // extern "C"

}  // namespace emulator
