// A GPU for tests: CUDA's and MUSA's driver APIs, and NVRTC, over threads of the CPU.
//
// It is stricter than a real one. Commands run only when their stream is waited for, fresh memory
// holds rubbish, copies are checked against what is allocated, calls need a current context, and a
// misaligned vector ends the process, as does a call from a forked child. The environment sets it
// up:
//
//     FAKE_GPU_ARCH   its compute capability, as two digits. Default: 90. Below 30, warps have 128
//                     lanes and blocks 28 KiB, as on Moore Threads' mp_21.
//     FAKE_GPU_WAVES  if set, it offers no cooperative launch
//     FAKE_GPU_FAIL   CALL:STATUS[:N] makes that call, as in MemAlloc, fail from its Nth use on
//     FAKE_GPU_BYTES  how much memory it has. Default: all that the host gives.
//     FAKE_GPU_NVRTC  the minor version of NVRTC
//     FAKE_GPU_PITCH  if set, it refuses to copy rows in one call
//     FAKE_GPU_LOG    a file that gets a line for each compilation, allocation, copy, launch and
//                     replay. That of a copy ends in its bytes.
//
// A copy of it whose name ends in .so.13 refuses architectures before sm_75, as NVRTC 13 does.

#include "driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "backends/gpu/drivers/cuda_api.h"
#include "blocks.h"

using Commands = std::vector<std::function<int()>>;

struct CUstream_st {
  std::mutex mutex;
  Commands waiting;
  Commands* captured = nullptr;
};
struct CUgraph_st {
  Commands commands;
};
struct CUgraphExec_st {
  Commands commands;
};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace {

using namespace tw::cu;
using fake_gpu::injected_failure;
using fake_gpu::is_allocated;
using fake_gpu::note;
using fake_gpu::setting;

constexpr int kUnits = 3;
constexpr Status kInvalidContext = 201;
constexpr Status kCaptureUnsupported = 900;

int capability() { return std::stoi(setting("FAKE_GPU_ARCH", "90")); }
int warp_size() { return capability() < 30 ? 128 : 32; }
/// What a block may have once its function has asked for it.
int most_shared_bytes() {
  if (capability() < 80) return (capability() < 30 ? 28 : 48) << 10;
  return (capability() == 90 ? 227 : capability() == 80 ? 163 : 99) << 10;
}

std::mutex mutex;
std::map<const char*, size_t> allocations;
std::map<Function, unsigned> dynamic_shared_limits;
thread_local int contexts_pushed = 0;
std::atomic<int> clock_hours = 0;

CUstream_st default_stream;
std::mutex streams_mutex;
std::set<Stream> streams = {&default_stream};

/// The numbers up to 2 name the default streams.
CUstream_st& stream_of(Stream stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 2 ? default_stream : *stream;
}

bool needs_context(const std::string& call) {
  return !call.starts_with("Device") && !call.starts_with("Ctx") && call != "Init" &&
         call != "GetErrorName";
}

void* allocate(size_t bytes) {
  const std::scoped_lock lock(mutex);
  if (const std::string limit = setting("FAKE_GPU_BYTES"); !limit.empty()) {
    size_t total = bytes;
    for (const auto& [start, size] : allocations) total += size;
    if (total > std::stoull(limit)) return nullptr;
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0) return nullptr;
  std::memset(memory, 0xfd, bytes);
  allocations[static_cast<char*>(memory)] = bytes;
  return memory;
}

Status release(void* memory) {
  const std::scoped_lock lock(mutex);
  if (allocations.erase(static_cast<char*>(memory)) == 0) return kInvalidValue;
  std::free(memory);
  return kSuccess;
}

char* pointer_to(Address address) { return reinterpret_cast<char*>(address); }

Status enqueue(Stream stream, std::function<int()> command) {
  CUstream_st& queue = stream_of(stream);
  const std::scoped_lock lock(queue.mutex);
  (queue.captured != nullptr ? *queue.captured : queue.waiting).push_back(std::move(command));
  return kSuccess;
}

Status enqueue_copy(const char* kind, void* to, const void* from, const void* on_device,
                    size_t bytes, Stream stream) {
  const bool pinned = is_allocated(on_device == to ? from : to, bytes);
  if (stream_of(stream).captured != nullptr && !pinned) return kInvalidValue;
  return enqueue(stream, [=] {
    if (!is_allocated(on_device, bytes) ||
        pinned != is_allocated(on_device == to ? from : to, bytes))
      return kIllegalAddress;
    note(std::string(kind) + (pinned ? " pinned " : " pageable ") +
         std::to_string(reinterpret_cast<uintptr_t>(stream)) + ' ' + std::to_string(bytes));
    std::memcpy(to, from, bytes);
    return kSuccess;
  });
}

/// Null if the host's compiler rejects the source.
void* load_source(const std::string& source) {
  char folder[] = "/tmp/fake-gpu-XXXXXX";
  if (mkdtemp(folder) == nullptr) return nullptr;
  const std::string library = std::string(folder) + "/kernels.so";
  const std::string command =
      "'" HOST_COMPILER
      "' -std=c++20 -w -shared -fPIC -fno-strict-aliasing -ffp-contract=off "
      "-fsanitize=alignment,signed-integer-overflow -fsanitize-undefined-trap-on-error "
      "-include '" FAKE_GPU_DIR "/kernel_language.h' -x c++ - -o " +
      library;
  std::FILE* const compiler = popen(command.c_str(), "w");
  std::fputs(source.c_str(), compiler);
  void* const loaded = pclose(compiler) == 0 ? dlopen(library.c_str(), RTLD_NOW) : nullptr;
  unlink(library.c_str());
  rmdir(folder);
  if (loaded != nullptr)
    *static_cast<const fake_gpu::Machine**>(dlsym(loaded, "fake_machine")) = &fake_gpu::kMachine;
  return loaded;
}

template <typename T>
Status give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return kSuccess;
}

template <typename T>
Status destroy(T* object) {
  delete object;
  return kSuccess;
}

pid_t started_in = 0;

Status Init(unsigned) { return give(&started_in, getpid()); }
Status GetErrorName(Status, const char** name) { return give(name, "FAKE_ERROR"); }
Status DeviceGetCount(int* count) { return give(count, 1); }
Status DeviceGet(int* device, int index) { return give(device, index); }
Status DeviceGetName(char* name, int length, int) {
  std::snprintf(name, length, "Fake GPU");
  return kSuccess;
}
Status DeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case kMaxThreads: return give(value, 1024);
    case kSharedBytes: return give(value, (warp_size() == 128 ? 28 : 48) << 10);
    case kWarpSize: return give(value, warp_size());
    case kMultiprocessors: return give(value, kUnits);
    case kMajor: return give(value, capability() / 10);
    case kMinor: return give(value, capability() % 10);
    case kCooperativeLaunch: return give(value, setting("FAKE_GPU_WAVES").empty() ? 1 : 0);
    default: return kInvalidValue;
  }
}
Status DeviceTotalMem(size_t* bytes, int) { return give(bytes, size_t{1} << 30); }
Status DevicePrimaryCtxRetain(Context* context, int) {
  return give(context, reinterpret_cast<Context>(&mutex));
}
Status DevicePrimaryCtxRelease(int) {
  const std::scoped_lock lock(mutex);
  note("close " + std::to_string(allocations.size()));
  return kSuccess;
}
Status CtxPushCurrent(Context) { return give(&contexts_pushed, contexts_pushed + 1); }
Status CtxPopCurrent(Context*) { return give(&contexts_pushed, contexts_pushed - 1); }

Status ModuleLoadData(Module* module, const void* image) {
  const std::string text = static_cast<const char*>(image);
  if (text.substr(2, 4) != '_' + std::to_string(capability()) + '\n') return kNoBinaryForGpu;
  *module = static_cast<Module>(load_source(text.substr(6)));
  return *module != nullptr ? kSuccess : kInvalidImage;
}
Status ModuleUnload(Module module) { return dlclose(module); }
Status ModuleGetFunction(Function* function, Module module, const char* name) {
  *function = static_cast<Function>(dlsym(module, name));
  const std::scoped_lock lock(mutex);
  dynamic_shared_limits[*function] = std::min(most_shared_bytes(), 48 << 10);
  return *function != nullptr ? kSuccess : kInvalidValue;
}
Status FuncSetAttribute(Function function, int attribute, int value) {
  if (attribute != kMostDynamicShared || value > most_shared_bytes()) return kInvalidValue;
  const std::scoped_lock lock(mutex);
  return give(&dynamic_shared_limits[function], value);
}
Status OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function, int, size_t) {
  return give(blocks, 1);
}

Status MemHostAlloc(void** memory, size_t bytes, unsigned) {
  note("allocate");
  *memory = bytes > 0 ? allocate(bytes) : nullptr;
  return *memory != nullptr ? kSuccess : kOutOfMemory;
}
Status MemAlloc(Address* address, size_t bytes) {
  void* memory = nullptr;
  const Status status = MemHostAlloc(&memory, bytes, 0);
  *address = reinterpret_cast<Address>(memory);
  return status;
}
Status MemFree(Address address) { return release(pointer_to(address)); }
Status MemFreeHost(void* memory) { return release(memory); }
Status MemcpyHtoDAsync(Address to, const void* from, size_t bytes, Stream stream) {
  return enqueue_copy("upload", pointer_to(to), from, pointer_to(to), bytes, stream);
}
Status MemcpyDtoHAsync(void* to, Address from, size_t bytes, Stream stream) {
  return enqueue_copy("download", to, pointer_to(from), pointer_to(from), bytes, stream);
}

Status copy_rows(const Copy2D& copy, Stream stream) {
  return enqueue(stream, [copy] {
    for (size_t row = 0; row < copy.height; ++row) {
      const char* const from = pointer_to(copy.from.device) + row * copy.from.pitch;
      char* const to = pointer_to(copy.to.device) + row * copy.to.pitch;
      if (!is_allocated(from, copy.width_bytes) || !is_allocated(to, copy.width_bytes))
        return kIllegalAddress;
      std::memcpy(to, from, copy.width_bytes);
    }
    note("copy " + std::to_string(copy.width_bytes * copy.height));
    return kSuccess;
  });
}
Status MemcpyDtoDAsync(Address to, Address from, size_t bytes, Stream stream) {
  return copy_rows({{.device = from}, {.device = to}, bytes, 1}, stream);
}
Status Memcpy2DAsync(const Copy2D* copy, Stream stream) {
  for (const Copy2D::Side& side : {copy->from, copy->to}) {
    if (side.memory_type != kDeviceMemory || side.pitch < copy->width_bytes) return kInvalidValue;
  }
  return setting("FAKE_GPU_PITCH").empty() ? copy_rows(*copy, stream) : kInvalidValue;
}
Status MemsetD8Async(Address to, unsigned char value, size_t bytes, Stream stream) {
  return enqueue(stream, [=] {
    if (!is_allocated(pointer_to(to), bytes)) return kIllegalAddress;
    std::memset(pointer_to(to), value, bytes);
    return kSuccess;
  });
}
Status PointerGetAttribute(void* value, int attribute, Address address) {
  if (attribute != kPointerDevice || !is_allocated(pointer_to(address), 1)) return kInvalidValue;
  return give(static_cast<int*>(value), 0);
}

Status StreamCreate(Stream* stream, unsigned) {
  const std::scoped_lock lock(streams_mutex);
  return give(stream, *streams.insert(new CUstream_st).first);
}
Status StreamSynchronize(Stream stream) {
  CUstream_st& queue = stream_of(stream);
  const std::scoped_lock lock(queue.mutex);
  if (queue.captured != nullptr) return kCaptureUnsupported;
  Status status = kSuccess;
  for (const auto& command : queue.waiting) status = std::max(status, command());
  queue.waiting.clear();
  return status;
}
Status StreamDestroy(Stream stream) {
  const std::scoped_lock lock(streams_mutex);
  streams.erase(stream);
  return destroy(stream);
}
Status CtxSynchronize() {
  note("synchronize");
  const std::scoped_lock lock(streams_mutex);
  Status status = contexts_pushed > 0 ? kSuccess : kInvalidContext;
  for (const Stream stream : streams) status = std::max(status, StreamSynchronize(stream));
  return status;
}

Status LaunchKernel(Function function, unsigned blocks, unsigned, unsigned, unsigned threads,
                    unsigned, unsigned, unsigned shared_bytes, Stream stream, void** arguments,
                    void**) {
  if (const std::scoped_lock lock(mutex);
      blocks == 0 || shared_bytes > dynamic_shared_limits[function])
    return kInvalidValue;
  fake_gpu::Grid grid{reinterpret_cast<fake_gpu::Kernel>(function),
                      {},
                      *static_cast<long*>(arguments[3]),
                      blocks,
                      threads,
                      shared_bytes};
  for (int i = 0; i < 3; ++i) grid.buffers[i] = pointer_to(*static_cast<Address*>(arguments[i]));
  return enqueue(stream, [grid] {
    for (const char* buffer : grid.buffers) {
      if (!is_allocated(buffer, 1)) return kIllegalAddress;
    }
    note("launch " + std::to_string(grid.blocks));
    fake_gpu::run_grid(grid, kUnits, warp_size());
    return kSuccess;
  });
}

Status EventCreate(Event* event, unsigned) { return give(event, new CUevent_st); }
Status EventDestroy(Event event) { return destroy(event); }
Status EventRecord(Event event, Stream stream) {
  return enqueue(stream, [event] {
    return give(&event->time, std::chrono::steady_clock::now() + std::chrono::hours(clock_hours));
  });
}
Status EventElapsedTime(float* ms, Event start, Event end) {
  return give(ms, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

Status StreamBeginCapture(Stream stream, int) {
  if (&stream_of(stream) == &default_stream) return kCaptureUnsupported;
  return give(&stream->captured, new Commands);
}
Status StreamIsCapturing(Stream stream, int* status) {
  return give(status, stream_of(stream).captured != nullptr ? 1 : 0);
}
Status StreamEndCapture(Stream stream, Graph* graph) {
  *graph = new CUgraph_st{*stream->captured};
  destroy(stream->captured);
  return give(&stream->captured, nullptr);
}
Status GraphInstantiateWithFlags(GraphExec* ready, Graph graph, unsigned long long) {
  return give(ready, new CUgraphExec_st{graph->commands});
}
Status GraphDestroy(Graph graph) { return destroy(graph); }
Status GraphExecDestroy(GraphExec ready) { return destroy(ready); }
Status GraphLaunch(GraphExec ready, Stream stream) {
  note("replay");
  for (const auto& command : ready->commands) enqueue(stream, command);
  return kSuccess;
}

bool is_nvrtc_13() {
  Dl_info own;
  return dladdr(&mutex, &own) != 0 && std::string_view(own.dli_fname).ends_with(".so.13");
}

Status admit(const std::string& call) {
  if (started_in != 0 && started_in != getpid()) std::abort();
  return needs_context(call) && contexts_pushed == 0 ? kInvalidContext : injected_failure(call);
}

/// `kFunction` behind the checks that all calls share.
template <auto kFunction, const char* kName, typename... Parameters>
Status checked(Parameters... arguments) {
  const Status status = admit(kName);
  return status != kSuccess ? status : kFunction(arguments...);
}

}  // namespace

namespace fake_gpu {

std::string setting(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

void note(const std::string& line) {
  if (std::FILE* const file = std::fopen(setting("FAKE_GPU_LOG").c_str(), "a")) {
    std::fprintf(file, "%s\n", line.c_str());
    std::fclose(file);
  }
}

int injected_failure(const std::string& call) {
  static std::map<std::string, int> uses;
  const std::string wanted = setting("FAKE_GPU_FAIL");
  if (!wanted.starts_with(call + ':')) return kSuccess;
  int status = 0;
  int first = 1;
  std::sscanf(wanted.c_str() + call.size(), ":%d:%d", &status, &first);
  const std::scoped_lock lock(mutex);
  return ++uses[wanted] >= first ? status : kSuccess;
}

bool has_context() { return contexts_pushed > 0; }

bool is_allocated(const void* address, size_t bytes) {
  const auto* const start = static_cast<const char*>(address);
  const std::scoped_lock lock(mutex);
  auto found = allocations.upper_bound(start);
  return found != allocations.begin() && (--found, start + bytes <= found->first + found->second);
}

void enqueue_on(void* stream, std::function<int()> command) {
  enqueue(static_cast<Stream>(stream), std::move(command));
}

void move_clock(int hours) { clock_hours += hours; }

}  // namespace fake_gpu

#pragma GCC visibility push(default)

// Exports each function under both vendors' names, as indirect functions: those need no names for
// their parameters.
#define FAKE_EXPORT(name, suffix, ...)                                                        \
  static constexpr char kNameOf##name[] = #name;                                              \
  extern "C" Status (*resolve##name())(__VA_ARGS__) { return &checked<name, kNameOf##name>; } \
  extern "C" [[gnu::ifunc("resolve" #name)]] Status cu##name##suffix(__VA_ARGS__);            \
  extern "C" [[gnu::ifunc("resolve" #name)]] Status mu##name##suffix(__VA_ARGS__);
TW_CUDA_FUNCTIONS(FAKE_EXPORT)
TW_CUDA_GRAPH_FUNCTIONS(FAKE_EXPORT)
TW_CUDA_SHARING_FUNCTIONS(FAKE_EXPORT)

// NVRTC. A program is its source, and compiling puts the architecture in front.
extern "C" {

int nvrtcCreateProgram(std::string** program, const char* source, const char*, int, void*, void*) {
  return give(program, new std::string(source));
}
int nvrtcDestroyProgram(std::string** program) { return destroy(*program); }
int nvrtcVersion(int* major, int* minor) {
  *major = is_nvrtc_13() ? 13 : 12;
  return give(minor, std::stoi(setting("FAKE_GPU_NVRTC", "0")));
}
int nvrtcCompileProgram(std::string* program, int count, const char** options) {
  constexpr int kInvalidOption = 5;
  note("compile");
  for (int i = 0; i < count; ++i) {
    const std::string option = options[i];
    if (!option.starts_with("--gpu-architecture=sm_")) continue;
    if (is_nvrtc_13() && std::stoi(option.substr(option.find('_') + 1)) < 75) return kInvalidOption;
    program->insert(0, option.substr(option.find('=') + 1) + '\n');
  }
  return kSuccess;
}
int nvrtcGetProgramLogSize(std::string*, size_t* size) { return give(size, 1); }
int nvrtcGetProgramLog(std::string*, char* log) { return give(log, '\0'); }
int nvrtcGetCUBINSize(std::string* program, size_t* size) { return give(size, program->size()); }
int nvrtcGetCUBIN(std::string* program, char* code) {
  std::ranges::copy(*program, code);
  return kSuccess;
}
}

#pragma GCC visibility pop
