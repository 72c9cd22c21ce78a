// CUDA and MUSA, through their driver APIs.

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "backends/gpu/drivers/cuda_api.h"
#include "backends/gpu/drivers/cuda_memory.h"
#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/drivers/fork.h"
#include "base/error.h"
#include "runtime/device_tensor.h"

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

  void synchronize() const {
    const std::scoped_lock lock(capture_mutex);
    call("CtxSynchronize", [&] { return api.CtxSynchronize(); });
  }

  Api api;
  DeviceInfo info;
  /// Shared while a stream is captured, since the context must not be synchronised then.
  mutable std::shared_mutex capture_mutex;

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
    session->call(cat("MemAlloc of ", with_commas(bytes), " bytes").c_str(),
                  [&] { return session->api.MemAlloc(&handle, std::max<int64_t>(bytes, 1)); });
  }

  [[nodiscard]] uint64_t address() const override { return handle; }
};

class CuBorrowedBuffer final : public DeviceBuffer {
 public:
  explicit CuBorrowedBuffer(uint64_t address) : address_(address) {}
  [[nodiscard]] uint64_t address() const override { return address_; }

 private:
  uint64_t address_;
};

/// DLPack numbers the two default streams as the driver does.
Stream stream_numbered(int64_t number) { return reinterpret_cast<Stream>(number); }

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
    session->attempt([&] { return session->api.StreamSynchronize(stream()); });
  }

  void upload(const DeviceBuffer& to, int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    TW_CALL(*session, MemcpyHtoDAsync, to.address() + offset, from.data(), from.size(), stream());
  }

  void download(std::span<std::byte> to, const DeviceBuffer& from, int64_t offset) override {
    if (to.empty()) return;
    TW_CALL(*session, MemcpyDtoHAsync, to.data(), from.address() + offset, to.size(), stream());
  }

  void copy(BufferRows to, BufferRows from, int64_t width, int64_t count) override {
    if (width == 0) return;
    const auto side = [](BufferRows rows) {
      return Copy2D::Side{.memory_type = kDeviceMemory,
                          .device = rows.buffer->address() + rows.offset,
                          .pitch = static_cast<size_t>(rows.pitch)};
    };
    const Copy2D rows{side(from), side(to), static_cast<size_t>(width), static_cast<size_t>(count)};
    if (count > 1) {
      // Within a device, the driver may refuse a pitch that it has not chosen itself.
      const Status status =
          session->attempt([&] { return session->api.Memcpy2DAsync(&rows, stream()); });
      if (status == kSuccess) return;
      if (status != kInvalidValue) session->call("Memcpy2DAsync", [&] { return status; });
    }
    for (int64_t row = 0; row < count; ++row) {
      TW_CALL(*session, MemcpyDtoDAsync, rows.to.device + row * to.pitch,
              rows.from.device + row * from.pitch, width, stream());
    }
  }

  void zero(const DeviceBuffer& to, int64_t offset, int64_t bytes) override {
    if (bytes > 0) TW_CALL(*session, MemsetD8Async, to.address() + offset, 0, bytes, stream());
  }

  void launch(const KernelLaunch& launch) override {
    std::array<Address, 3> addresses{};
    for (size_t i = 0; i < addresses.size(); ++i) addresses[i] = launch.buffers[i]->address();
    int64_t scalar = launch.scalar;
    std::array<void*, 4> arguments = {addresses.data(), &addresses[1], &addresses[2], &scalar};
    const auto& kernel = static_cast<const CuKernel&>(*launch.kernel);
    TW_CALL(*session, LaunchKernel, kernel.function, launch.blocks, 1, 1, launch.threads, 1, 1,
            kernel.shared_bytes, stream(), arguments.data(), nullptr);
  }

  void call_library(FunctionRef<void(void*)> add_commands) override {
    std::exception_ptr failure;
    session->call("CtxPushCurrent", [&] {
      try {
        add_commands(stream());
      } catch (...) {
        failure = std::current_exception();  // The context must be popped first.
      }
      return kSuccess;
    });
    if (failure) std::rethrow_exception(failure);
  }

  void finish() override { TW_CALL(*session, StreamSynchronize, stream()); }

  int64_t time(FunctionRef<void()> add_launches) override {
    Held<Event> start(session, session->api.EventDestroy);
    Held<Event> end(session, session->api.EventDestroy);
    TW_CALL(*session, EventCreate, &start.handle, 0);
    TW_CALL(*session, EventCreate, &end.handle, 0);
    finish();
    TW_CALL(*session, EventRecord, start.handle, stream());
    add_launches();
    TW_CALL(*session, EventRecord, end.handle, stream());
    finish();
    float ms = 0;
    TW_CALL(*session, EventElapsedTime, &ms, start.handle, end.handle);
    return static_cast<int64_t>(1e6 * ms);
  }

  std::function<void()> record(FunctionRef<void()> add_commands) override {
    const Api& api = session->api;
    // A default stream cannot be captured, but a graph can be launched on any stream.
    const CallerStream none(0);
    const std::shared_lock lock(session->capture_mutex);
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
    return [this, recording] { TW_CALL(*session, GraphLaunch, recording->handle, stream()); };
  }

 private:
  [[nodiscard]] Stream stream() const {
    const int64_t callers = CallerStream::current();
    return callers != 0 ? stream_numbered(callers) : handle;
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

  [[nodiscard]] bool has_addresses() const override { return true; }
  std::unique_ptr<DeviceBuffer> buffer_at(uint64_t address) override {
    return std::make_unique<CuBorrowedBuffer>(address);
  }

  void check_address(uint64_t address) override {
    int index = -1;
    session_->call("PointerGetAttribute", [&] {
      const Status status = session_->api.PointerGetAttribute(&index, kPointerDevice, address);
      return status == kInvalidValue ? kSuccess : status;
    });
    if (index == info().index) return;
    throw UserError(cat("its address is not in the memory of ", info().id()),
                    "check the library that made it");
  }

  void check_stream(int64_t stream) override {
    int capturing = 0;
    TW_CALL(*session_, StreamIsCapturing, stream_numbered(stream), &capturing);
    if (capturing == 0) return;
    throw UserError(
        "the stream is being captured into a graph, and a request waits for its results",
        "run the model outside the capture; it replays its own launches as a graph");
  }

  void synchronize() override { session_->synchronize(); }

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

  void wait_for_device() override { stream_.session->synchronize(); }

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
