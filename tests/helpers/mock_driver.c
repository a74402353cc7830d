// Stands in for NVIDIA's driver and for NVRTC. It runs no kernel, but refuses what the real ones would. The environment
// describes the machine.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kInvalidValue = 1, kOutOfMemory = 2, kNoBinaryForGpu = 209, kInvalidClusterSize = 912 };
enum { kInvalidOption = 5, kCompilationFailed = 6 };
enum { kClock = 13, kMultiprocessors = 16, kMemoryClock = 36, kBusBits = 37, kL2Bytes = 38 };
enum { kCapabilityMajor = 75, kCapabilityMinor = 76, kSharedBytesPerBlock = 97 };
enum { kMaxDynamicSharedBytes = 8, kClusterDimension = 4, kProgrammaticSerialization = 6 };

static int setting(const char* name) { return atoi(getenv(name)); }

int cuInit(unsigned flags) { return setting("MOCK_INIT"); }

int cuDriverGetVersion(int* version) {
  *version = setting("MOCK_VERSION");
  return 0;
}

int cuGetErrorString(int status, const char** text) {
  *text = "the mock's reason";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGetName(char* name, int capacity, int device) {
  strcpy(name, "Mock GPU");
  return 0;
}

static int attribute_of_card(int attribute) {
  switch (attribute) {
    case kClock: return 1700000;
    case kMultiprocessors: return setting("MOCK_MULTIPROCESSORS");
    case kMemoryClock: return 9000000;
    case kBusBits: return 384;
    case kL2Bytes: return 32 << 20;
    case kCapabilityMajor: return setting("MOCK_CAPABILITY") / 10;
    case kCapabilityMinor: return setting("MOCK_CAPABILITY") % 10;
    case kSharedBytesPerBlock: return setting("MOCK_SHARED_BYTES");
    default: return -1;
  }
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute_of_card(attribute);
  return *value < 0 ? kInvalidValue : 0;
}

// Memory. That of the device is never read or written.

int cuMemAlloc_v2(void** address, size_t bytes) {
  return setting("MOCK_FULL") || posix_memalign(address, 256, bytes) != 0 ? kOutOfMemory : 0;
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return posix_memalign(address, 256, bytes) != 0 ? kOutOfMemory : 0;
}

int cuMemFree_v2(void* address) {
  free(address);
  return 0;
}

int cuMemFreeHost(void* address) { return cuMemFree_v2(address); }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = 0;
  *total = 1024;
  return 0;
}

// Kernels.

struct Function {
  unsigned shared_bytes;
};

/// Of a cubin from the real NVRTC, or of the text that the mock's gives. PTX runs on every later card, and a cubin on
/// the later ones of its major version.
static int runs_on_card(const char* image) {
  const int own = setting("MOCK_CAPABILITY");
  const char* const target = strstr(image, ".target sm_");
  int capability = 0;
  if (target != NULL) return sscanf(target, ".target sm_%d", &capability) == 1 && capability <= own;
  if (sscanf(image, "cubin sm_%d", &capability) != 1) {
    // In the ELF header's flags: the first byte up to version 7 of the ABI, and the second from then on.
    capability = (unsigned char)image[image[8] < 8 ? 48 : 49];
  }
  return capability <= own && capability / 10 == own / 10;
}

int cuModuleLoadData(struct Function** module, const char* image) {
  if (!runs_on_card(image)) return kNoBinaryForGpu;
  *module = malloc(sizeof(struct Function));
  (*module)->shared_bytes = 48 << 10;
  return 0;
}

int cuModuleUnload(struct Function* module) { return cuMemFree_v2(module); }

int cuModuleGetFunction(struct Function** function, struct Function* module, const char* name) {
  *function = module;
  return 0;
}

int cuFuncSetAttribute(struct Function* function, int attribute, int value) {
  if (attribute != kMaxDynamicSharedBytes) return 0;
  function->shared_bytes = value;
  return value > setting("MOCK_SHARED_BYTES") ? kInvalidValue : 0;
}

struct Attribute {
  int id;
  _Alignas(8) unsigned value[16];
};

struct Launch {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  const struct Attribute* attributes;
  unsigned attribute_count;
};

int cuLaunchKernelEx(const struct Launch* launch, const struct Function* function, void** arguments, void** extra) {
  const unsigned threads = launch->block[0] * launch->block[1] * launch->block[2];
  if (threads == 0 || threads > 1024 || launch->grid[0] == 0 || launch->grid[0] > INT32_MAX) return kInvalidValue;
  if (launch->shared_bytes > function->shared_bytes) return kInvalidValue;
  for (unsigned n = 0; n < launch->attribute_count; ++n) {
    const struct Attribute* const attribute = &launch->attributes[n];
    const int is_cluster = attribute->id == kClusterDimension;
    if ((is_cluster || attribute->id == kProgrammaticSerialization) && setting("MOCK_CAPABILITY") < 90) {
      return kInvalidValue;
    }
    if (is_cluster && (attribute->value[0] > 8 || launch->grid[0] % attribute->value[0] != 0)) {
      return kInvalidClusterSize;
    }
  }
  return 0;
}

int cuTensorMapEncodeTiled() { return setting("MOCK_CAPABILITY") < 90 ? kInvalidValue : 0; }

// NVRTC. It knows the capabilities up to MOCK_NEWEST_TARGET, and its machine code is a line that names the target.

static const int kCapabilities[] = {75, 80, 86, 87, 89, 90, 100, 120};

struct Program {
  int uses_wgmma;
  char cubin[32];
  char ptx[32];
};

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 99;
  return 0;
}

const char* nvrtcGetErrorString(int status) { return "the mock's reason"; }

int nvrtcGetNumSupportedArchs(int* count) {
  *count = 0;
  for (size_t n = 0; n < sizeof kCapabilities / sizeof(int); ++n) {
    *count += kCapabilities[n] <= setting("MOCK_NEWEST_TARGET");
  }
  return 0;
}

int nvrtcGetSupportedArchs(int* capabilities) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  memcpy(capabilities, kCapabilities, count * sizeof(int));
  return 0;
}

int nvrtcCreateProgram(struct Program** program, const char* source) {
  *program = calloc(1, sizeof(struct Program));
  (*program)->uses_wgmma = strstr(source, "wgmma.") != NULL;
  return 0;
}

int nvrtcDestroyProgram(struct Program** program) { return cuMemFree_v2(*program); }

int nvrtcCompileProgram(struct Program* program, int count, const char* const* options) {
  char kind[8] = "";
  int capability = 0;
  char suffix = 0;
  for (int n = 0; n < count; ++n) sscanf(options[n], "--gpu-architecture=%7[a-z]_%d%c", kind, &capability, &suffix);
  if (capability > setting("MOCK_NEWEST_TARGET")) return kInvalidOption;
  if (program->uses_wgmma && (capability != 90 || suffix != 'a')) return kCompilationFailed;
  sprintf(program->ptx, ".target sm_%d", capability);
  if (strcmp(kind, "sm") == 0) sprintf(program->cubin, "cubin sm_%d", capability);
  return 0;
}

int nvrtcGetCUBINSize(const struct Program* program, size_t* size) {
  *size = sizeof program->cubin;
  return 0;
}

int nvrtcGetCUBIN(const struct Program* program, char* cubin) {
  memcpy(cubin, program->cubin, sizeof program->cubin);
  return 0;
}

int nvrtcGetPTXSize(const struct Program* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }

int nvrtcGetPTX(const struct Program* program, char* ptx) {
  memcpy(ptx, program->ptx, sizeof program->ptx);
  return 0;
}
