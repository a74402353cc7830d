// Stands between Fusile and wgpu-native, to which it is linked, and makes of the adapter what MOCK_ADAPTER says.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "wgpu.h"

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

static WGPUDevice opened;
int waits;

static int is(const char* kind) { return strcmp(getenv("MOCK_ADAPTER"), kind) == 0; }

uint32_t wgpuGetVersion(void) { return is("old") ? 27 << 24 : REAL(wgpuGetVersion)(); }

size_t wgpuInstanceEnumerateAdapters(WGPUInstance instance, WGPUInstanceEnumerateAdapterOptions const* options,
                                     WGPUAdapter* adapters) {
  return is("missing") ? 0 : REAL(wgpuInstanceEnumerateAdapters)(instance, options, adapters);
}

WGPUStatus wgpuAdapterGetInfo(WGPUAdapter adapter, WGPUAdapterInfo* info) {
  const WGPUStatus status = REAL(wgpuAdapterGetInfo)(adapter, info);
  info->adapterType = is("software") ? WGPUAdapterType_CPU : WGPUAdapterType_IntegratedGPU;
  return status;
}

WGPUBool wgpuAdapterHasFeature(WGPUAdapter adapter, WGPUFeatureName feature) {
  return !is("featureless") && REAL(wgpuAdapterHasFeature)(adapter, feature);
}

WGPUQueue wgpuDeviceGetQueue(WGPUDevice device) {
  opened = device;
  return REAL(wgpuDeviceGetQueue)(device);
}

// Work never ends unless it is waited for. As in the library, only the lowest byte of the answer says so.
WGPUBool wgpuDevicePoll(WGPUDevice device, WGPUBool wait, WGPUSubmissionIndex const* submission) {
  waits += wait != 0;
  const WGPUBool is_idle = REAL(wgpuDevicePoll)(device, wait, submission);
  return wait ? is_idle : 0xffffff00;
}

void lose_device(void) { wgpuDeviceDestroy(opened); }
