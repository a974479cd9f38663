#include "tests/emulator/emulated_driver.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>

namespace shoal {
namespace {

// The driver's own numbers.
enum Result { kSuccess = 0, kNoContext = 201, kNotSupported = 801 };
enum PointerAttribute { kContext = 1, kMemoryType = 2, kMemoryPool = 17 };
constexpr int kDeviceMemoryType = 2;

thread_local int contexts = 0;  // On this thread's stack of them.

std::byte* MapMemory(int access) {
  return static_cast<std::byte*>(
      mmap(nullptr, kDriverMemoryBytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

size_t OffsetOf(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(DriverMemory());
}

bool IsOnDevice(const void* address) { return OffsetOf(address) < kDriverMemoryBytes; }

template <typename T, typename Value>
Result Give(T* out, Value value) {
  if (out != nullptr) *out = value;
  return kSuccess;
}

}  // namespace

std::byte* DriverMemory() {
  static std::byte* const memory = MapMemory(PROT_NONE);
  return memory;
}

std::byte* Readable(const void* address) {
  static std::byte* const memory = MapMemory(PROT_READ | PROT_WRITE);
  return IsOnDevice(address) ? memory + OffsetOf(address)
                             : static_cast<std::byte*>(const_cast<void*>(address));
}

// Arguments that are of no use here are left off the end. A handle is any word but 0.
extern "C" {

Result cuCtxGetCurrent(intptr_t* context) { return Give(context, contexts > 0 ? 1 : 0); }
Result cuCtxGetDevice(int* device) { return contexts > 0 ? Give(device, 0) : kNoContext; }
Result cuCtxGetId(intptr_t context, uint64_t* id) {
  return context != 0 || contexts > 0 ? Give(id, 1) : kNoContext;
}
Result cuCtxPushCurrent_v2() { return Give(&contexts, contexts + 1); }
Result cuCtxPopCurrent_v2(intptr_t* context) {
  --contexts;
  return Give(context, 1);
}
Result cuDeviceGet(int* device) { return Give(device, 0); }
Result cuDeviceGetAttribute(int* value) { return Give(value, 0); }
Result cuDeviceGetCount(int* count) { return Give(count, 1); }
Result cuDeviceGetName(char* name) { return Give(name, '\0'); }
Result cuDevicePrimaryCtxGetState(int /*device*/, unsigned* /*flags*/, int* active) {
  return Give(active, 1);
}
Result cuDevicePrimaryCtxRetain(intptr_t* context) { return Give(context, 1); }
Result cuDeviceTotalMem_v2(size_t* bytes) { return Give(bytes, kDriverMemoryBytes); }
Result cuEventCreate(intptr_t* event) { return Give(event, 1); }
Result cuStreamCreate(intptr_t* stream) { return Give(stream, 1); }
Result cuGetErrorString(Result /*result*/, const char** text) { return Give(text, "emulated"); }

Result cuMemGetAddressRange_v2(std::byte** start, size_t* bytes) {
  Give(start, DriverMemory());
  return Give(bytes, kDriverMemoryBytes);
}

Result cuMemcpyAsync(void* to, const void* from, size_t bytes) {
  if (contexts == 0) return kNoContext;
  std::memcpy(Readable(to), Readable(from), bytes);
  return kSuccess;
}

Result cuPointerGetAttribute(void* out, int attribute, const void* address) {
  const bool known = IsOnDevice(address);
  if (attribute == kContext || attribute == kMemoryPool)
    return Give(static_cast<intptr_t*>(out), known && attribute == kContext ? 1 : 0);
  return Give(static_cast<int*>(out), known && attribute == kMemoryType ? kDeviceMemoryType : 0);
}

Result cuPointerGetAttributes(unsigned count, const int* attributes, void** out,
                              const void* address) {
  for (unsigned at = 0; at < count; ++at) cuPointerGetAttribute(out[at], attributes[at], address);
  return kSuccess;
}

// clang-format off
#define SHOAL_DONE(name) Result name() { return kSuccess; }
SHOAL_DONE(cuDeviceGetUuid_v2) SHOAL_DONE(cuDevicePrimaryCtxRelease_v2) SHOAL_DONE(cuEventDestroy_v2)
SHOAL_DONE(cuEventQuery) SHOAL_DONE(cuEventRecord) SHOAL_DONE(cuInit) SHOAL_DONE(cuMemHostRegister_v2)
SHOAL_DONE(cuMemHostUnregister) SHOAL_DONE(cuPointerSetAttribute) SHOAL_DONE(cuStreamDestroy_v2)
SHOAL_DONE(cuStreamSynchronize)

// The module does not load without these.
#define SHOAL_ABSENT(name) Result name() { return kNotSupported; }
SHOAL_ABSENT(cuGetProcAddress_v2) SHOAL_ABSENT(cuIpcCloseMemHandle) SHOAL_ABSENT(cuIpcGetMemHandle)
SHOAL_ABSENT(cuIpcOpenMemHandle_v2) SHOAL_ABSENT(cuMemAddressFree) SHOAL_ABSENT(cuMemAddressReserve)
SHOAL_ABSENT(cuMemAllocManaged) SHOAL_ABSENT(cuMemAlloc_v2) SHOAL_ABSENT(cuMemCreate)
SHOAL_ABSENT(cuMemExportToShareableHandle) SHOAL_ABSENT(cuMemFree_v2)
SHOAL_ABSENT(cuMemGetAllocationGranularity) SHOAL_ABSENT(cuMemGetAllocationPropertiesFromHandle)
SHOAL_ABSENT(cuMemImportFromShareableHandle) SHOAL_ABSENT(cuMemMap) SHOAL_ABSENT(cuMemPoolDestroy)
SHOAL_ABSENT(cuMemPoolExportPointer) SHOAL_ABSENT(cuMemPoolExportToShareableHandle)
SHOAL_ABSENT(cuMemPoolImportFromShareableHandle) SHOAL_ABSENT(cuMemPoolImportPointer)
SHOAL_ABSENT(cuMemPoolSetAccess) SHOAL_ABSENT(cuMemRangeGetAttribute) SHOAL_ABSENT(cuMemRelease)
SHOAL_ABSENT(cuMemRetainAllocationHandle) SHOAL_ABSENT(cuMemSetAccess) SHOAL_ABSENT(cuMemUnmap)
SHOAL_ABSENT(cuMemcpyDtoDAsync_v2) SHOAL_ABSENT(cuMemcpyHtoD_v2) SHOAL_ABSENT(cuStreamAddCallback)
SHOAL_ABSENT(nvmlErrorString)
// clang-format on
}

}  // namespace shoal
