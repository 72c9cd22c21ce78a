// CUDA and MUSA, through their driver APIs.

#include <algorithm>
#include <array>
#include <optional>

#include "backends/gpu/drivers/cuda_api.h"
#include "backends/gpu/drivers/cuda_memory.h"
#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/drivers/fork.h"
#include "base/error.h"

// Calls a function of the API with the session's context current, and checks its status.
#define TW_CALL(session, function, ...) \
  (session).call(#function, [&] { return (session).api.function(__VA_ARGS__); })

namespace tw::cu {
namespace {

/// An open device, shared by all that was made on it. Its context is the primary one, which other
/// libraries in the process use too, and is current only during a call.
class Session {
 public:
  Session(Api opened, DeviceInfo description)
      : api(std::move(opened)), info(std::move(description)) {
    api.check(api.DeviceGet(&device_, info.index), "DeviceGet", info.id());
    api.check(api.DevicePrimaryCtxRetain(&context_, device_), "DevicePrimaryCtxRetain", info.id());
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (!driver_is_inherited(api.name)) api.DevicePrimaryCtxRelease(device_);
  }

  /// For calls whose failure is no error. In a forked child it calls nothing.
  Status attempt(FunctionRef<Status()> function) const {
    if (driver_is_inherited(api.name)) return kNoDevice;
    if (const Status entered = api.CtxPushCurrent(context_); entered != kSuccess) return entered;
    const Status status = function();
    Context ours = nullptr;
    const Status left = api.CtxPopCurrent(&ours);
    return status != kSuccess ? status : left;
  }

  void call(const char* name, FunctionRef<Status()> function) const {
    refuse_inherited_driver(api.name);
    if (const Status status = attempt(function); status != kSuccess)
      api.check(status, name, info.id());
  }

  Api api;
  DeviceInfo info;

 private:
  int device_ = 0;
  Context context_ = nullptr;
};

using SharedSession = std::shared_ptr<const Session>;

/// A handle, and the function that frees it. A failure to free is ignored.
template <typename Handle>
struct Held {
  Held(SharedSession owner, Status (*free)(Handle)) : session(std::move(owner)), release(free) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    if (handle != Handle{}) session->attempt([&] { return release(handle); });
  }

  SharedSession session;
  Status (*release)(Handle);
  Handle handle{};
};

struct CuBuffer final : DeviceBuffer, Held<Address> {
  CuBuffer(const SharedSession& owner, int64_t bytes) : Held(owner, owner->api.MemFree) {
    TW_CALL(*session, MemAlloc, &handle, std::max<int64_t>(bytes, 1));
  }
};

Address address_of(const DeviceBuffer& buffer) {
  return static_cast<const CuBuffer&>(buffer).handle;
}

struct CuKernel final : DeviceKernel, Held<Module> {
  CuKernel(const SharedSession& owner, const std::string& code, const char* name, int64_t shared)
      : Held(owner, owner->api.ModuleUnload), shared_bytes(static_cast<int>(shared)) {
    TW_CALL(*session, ModuleLoadData, &handle, code.c_str());
    TW_CALL(*session, ModuleGetFunction, &function, handle, name);
    if (shared_bytes > 0)
      TW_CALL(*session, FuncSetAttribute, function, kMostDynamicShared, shared_bytes);
  }

  [[nodiscard]] int resident_blocks(int threads) const override {
    int blocks = 0;
    TW_CALL(*session, OccupancyMaxActiveBlocksPerMultiprocessor, &blocks, function, threads,
            shared_bytes);
    return std::max(blocks * session->info.compute_units, 1);
  }

  Function function = nullptr;
  int shared_bytes;  ///< Dynamic.
};

class CuQueue final : public DeviceQueue, Held<Stream> {
 public:
  explicit CuQueue(const SharedSession& owner) : Held(owner, owner->api.StreamDestroy) {
    TW_CALL(*session, StreamCreate, &handle, kNonBlocking);
  }
  ~CuQueue() override {
    session->attempt([&] { return session->api.StreamSynchronize(handle); });
  }

  void upload(const DeviceBuffer& to, int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    TW_CALL(*session, MemcpyHtoDAsync, address_of(to) + offset, from.data(), from.size(), handle);
  }

  void download(std::span<std::byte> to, const DeviceBuffer& from, int64_t offset) override {
    if (to.empty()) return;
    TW_CALL(*session, MemcpyDtoHAsync, to.data(), address_of(from) + offset, to.size(), handle);
  }

  void launch(const KernelLaunch& launch) override {
    std::array<Address, 3> addresses{};
    for (size_t i = 0; i < addresses.size(); ++i) addresses[i] = address_of(*launch.buffers[i]);
    int64_t scalar = launch.scalar;
    std::array<void*, 4> arguments = {addresses.data(), &addresses[1], &addresses[2], &scalar};
    const auto& kernel = static_cast<const CuKernel&>(*launch.kernel);
    TW_CALL(*session, LaunchKernel, kernel.function, launch.blocks, 1, 1, launch.threads, 1, 1,
            kernel.shared_bytes, handle, arguments.data(), nullptr);
  }

  void finish() override { TW_CALL(*session, StreamSynchronize, handle); }

  int64_t time(const KernelLaunch& timed) override {
    Held<Event> start(session, session->api.EventDestroy);
    Held<Event> end(session, session->api.EventDestroy);
    TW_CALL(*session, EventCreate, &start.handle, 0);
    TW_CALL(*session, EventCreate, &end.handle, 0);
    finish();
    TW_CALL(*session, EventRecord, start.handle, handle);
    launch(timed);
    TW_CALL(*session, EventRecord, end.handle, handle);
    finish();
    float ms = 0;
    TW_CALL(*session, EventElapsedTime, &ms, start.handle, end.handle);
    return static_cast<int64_t>(1e6 * ms);
  }

  std::function<void()> record(FunctionRef<void()> add_commands) override {
    const Api& api = session->api;
    const auto begin = [&] { return api.StreamBeginCapture(handle, kCaptureRelaxed); };
    if (!api.has_graphs || session->attempt(begin) != kSuccess) return nullptr;
    Held<Graph> graph(session, api.GraphDestroy);
    const auto end = [&] { return api.StreamEndCapture(handle, &graph.handle); };
    try {
      add_commands();
    } catch (...) {
      session->attempt(end);
      throw;
    }
    session->call("StreamEndCapture", end);
    const auto recording = std::make_shared<Held<GraphExec>>(session, api.GraphExecDestroy);
    TW_CALL(*session, GraphInstantiateWithFlags, &recording->handle, graph.handle, 0);
    return [this, recording] { TW_CALL(*session, GraphLaunch, recording->handle, handle); };
  }
};

class CuDevice final : public Device {
 public:
  explicit CuDevice(SharedSession session) : session_(std::move(session)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return session_->info; }

  std::unique_ptr<DeviceKernel> load(const std::string& code, const char* name,
                                     int64_t dynamic_shared_bytes) override {
    return std::make_unique<CuKernel>(session_, code, name, dynamic_shared_bytes);
  }
  std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override {
    return std::make_unique<CuBuffer>(session_, bytes);
  }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    const auto memory = std::make_shared<Held<void*>>(session_, session_->api.MemFreeHost);
    TW_CALL(*session_, MemHostAlloc, &memory->handle, std::max<int64_t>(bytes, 1), 0);
    return {memory, static_cast<std::byte*>(memory->handle)};
  }
  std::unique_ptr<DeviceQueue> make_queue() override { return std::make_unique<CuQueue>(session_); }

  [[nodiscard]] const SharedSession& session() const { return session_; }

 private:
  SharedSession session_;
};

class CuDriver final : public Driver {
 public:
  explicit CuDriver(const char* name) : api_(name) {}

  std::vector<DeviceInfo> list() override {
    int count = 0;
    expect(api_.DeviceGetCount(&count), "DeviceGetCount");
    if (count == 0) expect(kNoDevice, "DeviceGetCount");
    std::vector<DeviceInfo> infos;
    infos.reserve(count);
    for (int index = 0; index < count; ++index) infos.push_back(describe(index));
    return infos;
  }

  std::shared_ptr<Device> open(const DeviceInfo& info) override {
    return std::make_shared<CuDevice>(std::make_shared<Session>(api_, info));
  }

 private:
  void expect(Status status, const char* call) const { api_.check(status, call, api_.name); }

  [[nodiscard]] DeviceInfo describe(int index) const {
    int device = 0;
    expect(api_.DeviceGet(&device, index), "DeviceGet");
    const auto attribute = [&](int which) {
      int value = 0;
      expect(api_.DeviceGetAttribute(&value, which, device), "DeviceGetAttribute");
      return value;
    };
    std::array<char, 256> name{};
    expect(api_.DeviceGetName(name.data(), name.size() - 1, device), "DeviceGetName");
    size_t memory = 0;
    expect(api_.DeviceTotalMem(&memory, device), "DeviceTotalMem");
    // Cooperative launch implies that resident blocks make progress, which a megakernel needs.
    int cooperative = 0;
    if (api_.DeviceGetAttribute(&cooperative, kCooperativeLaunch, device) != kSuccess)
      cooperative = 0;
    return {
        .api = api_.name,
        .index = index,
        .name = name.data(),
        .architecture =
            cat(api_.name == "cuda" ? "sm_" : "mp_", attribute(kMajor), attribute(kMinor)),
        .compute_units = attribute(kMultiprocessors),
        .warp_size = attribute(kWarpSize),
        .max_block_threads = attribute(kMaxThreads),
        .shared_bytes = attribute(kSharedBytes),
        .memory_bytes = static_cast<int64_t>(memory),
        .blocks_may_wait = cooperative != 0,
    };
  }

  Api api_;
};

class CuMemory final : public CudaMemory {
 public:
  CuMemory(const SharedSession& session, int64_t bytes, Address borrowed)
      : stream_(session, session->api.StreamDestroy), address_(borrowed) {
    // Without kNonBlocking a stream waits for the default one, which is where other libraries work.
    TW_CALL(*session, StreamCreate, &stream_.handle, 0);
    if (borrowed == 0) address_ = owned_.emplace(session, bytes).handle;
  }

  [[nodiscard]] uint64_t address() const override { return address_; }

  void read(std::span<std::byte> to) override {
    if (to.empty()) return;
    TW_CALL(*stream_.session, MemcpyDtoHAsync, to.data(), address_, to.size(), stream_.handle);
    TW_CALL(*stream_.session, StreamSynchronize, stream_.handle);
  }

  void write(std::span<const std::byte> from) override {
    if (from.empty()) return;
    TW_CALL(*stream_.session, MemcpyHtoDAsync, address_, from.data(), from.size(), stream_.handle);
    TW_CALL(*stream_.session, StreamSynchronize, stream_.handle);
  }

  void wait_for_device() override {
    Status (*synchronize)() = nullptr;
    open_driver_library("cuda").bind(synchronize, "cuCtxSynchronize");
    stream_.session->call("CtxSynchronize", [&] { return synchronize(); });
  }

 private:
  Held<Stream> stream_;
  Address address_;
  std::optional<CuBuffer> owned_;
};

}  // namespace
}  // namespace tw::cu

#undef TW_CALL

namespace tw {

std::unique_ptr<CudaMemory> cuda_memory(int device_index, int64_t bytes, uint64_t borrowed) {
  const std::shared_ptr<Device> device = open_device(cat("cuda:", device_index));
  return std::make_unique<cu::CuMemory>(static_cast<cu::CuDevice&>(*device).session(), bytes,
                                        borrowed);
}

std::unique_ptr<Driver> cuda_driver() { return std::make_unique<cu::CuDriver>("cuda"); }

std::unique_ptr<Driver> musa_driver() { return std::make_unique<cu::CuDriver>("musa"); }

}  // namespace tw
