// Stands in for NVIDIA's driver and for NVRTC, as far as a refusal needs. The environment describes the machine.
#include <stdlib.h>
#include <string.h>

enum { kOutOfMemory = 2, kCapabilityMajor = 75, kCapabilityMinor = 76 };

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

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = setting("MOCK_CAPABILITY");
  *value = attribute == kCapabilityMajor ? capability / 10 : attribute == kCapabilityMinor ? capability % 10 : 100000;
  return 0;
}

int cuMemAlloc_v2(void** address, size_t bytes) { return kOutOfMemory; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = 0;
  *total = 1024;
  return 0;
}

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 99;
  return 0;
}
