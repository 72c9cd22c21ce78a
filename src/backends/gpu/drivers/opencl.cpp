#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/drivers/fork.h"
#include "backends/gpu/drivers/opencl_api.h"
#include "base/error.h"

// Calls a function of the API, and checks its status.
#define TW_CALL(session, function, ...) \
  (session).call("cl" #function, [&] { return (session).api.function(__VA_ARGS__); })

namespace tw::cl {
namespace {

template <typename Handle>
struct Release {
  void operator()(Handle handle) const {
    if (!driver_is_inherited("opencl")) function(handle);
  }

  Status (*function)(Handle);
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle>>;

template <typename T>
T number_of(const Api& api, DeviceId device, uint32_t property) {
  T value{};
  check(api.GetDeviceInfo(device, property, sizeof value, &value, nullptr), "clGetDeviceInfo",
        "opencl");
  return value;
}

/// `query` takes a capacity, a place for the text, and a place for its length.
std::string read_text(const char* call, FunctionRef<Status(size_t, void*, size_t*)> query) {
  size_t length = 0;
  check(query(0, nullptr, &length), call, "opencl");
  std::string text(length, '\0');
  check(query(length, text.data(), nullptr), call, "opencl");
  return text.substr(0, text.find('\0'));
}

std::string text_of(const Api& api, DeviceId device, uint32_t property) {
  return read_text("clGetDeviceInfo", [&](size_t capacity, void* text, size_t* length) {
    return api.GetDeviceInfo(device, property, capacity, text, length);
  });
}

/// An open device, shared by all that was made on it.
struct Session {
  Session(const Api& opened, DeviceId id, DeviceInfo description)
      : api(opened), device(id), info(std::move(description)) {
    context = create("clCreateContext", api.CreateContext, api.ReleaseContext, nullptr, 1U, &device,
                     nullptr, nullptr);
  }

  void expect(Status status, const char* call) const {
    if (status != kSuccess) check(status, call, info.id());
  }

  void call(const char* name, FunctionRef<Status()> function) const {
    refuse_inherited_driver("opencl");
    expect(function(), name);
  }

  /// Calls one of the functions whose last parameter is a place for their status.
  template <typename Function, typename Handle, typename... Arguments>
  Owned<Handle> create(const char* call, Function function, Status (*release)(Handle),
                       Arguments... arguments) const {
    refuse_inherited_driver("opencl");
    Status status = kSuccess;
    Owned<Handle> handle(function(arguments..., &status), {release});
    expect(status, call);
    return handle;
  }

  Owned<Memory> create_buffer(uint64_t flags, int64_t bytes) const {
    return create("clCreateBuffer", api.CreateBuffer, api.ReleaseMemObject, context.get(), flags,
                  static_cast<size_t>(std::max<int64_t>(bytes, 1)), nullptr);
  }

  [[nodiscard]] std::string build_options() const {
    const bool can_round =
        (number_of<uint64_t>(api, device, kSingleConfig) & kRoundedDivision) != 0;
    return can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  }

  Owned<Queue> create_queue() const {
    return create("clCreateCommandQueue", api.CreateCommandQueue, api.ReleaseCommandQueue,
                  context.get(), device, static_cast<uint64_t>(kQueueProfiling));
  }

  Api api;
  DeviceId device;
  DeviceInfo info;
  Owned<Context> context;
  /// Held from setting a kernel's arguments until it is enqueued, since the kernel stores them.
  std::mutex launch_mutex;
};

struct ClBuffer final : DeviceBuffer {
  ClBuffer(std::shared_ptr<Session> owner, int64_t bytes)
      : session(std::move(owner)), memory(session->create_buffer(kReadWrite, bytes)) {}

  std::shared_ptr<Session> session;
  Owned<Memory> memory;
};

Memory memory_of(const DeviceBuffer& buffer) {
  return static_cast<const ClBuffer&>(buffer).memory.get();
}

/// OpenCL's only way to pinned memory is to map a buffer that it has allocated on the host.
class MappedBuffer {
 public:
  MappedBuffer(std::shared_ptr<Session> session, int64_t bytes)
      : session_(std::move(session)),
        queue_(session_->create_queue()),
        memory_(session_->create_buffer(kReadWrite | kAllocateOnHost, bytes)) {
    Status status = kSuccess;
    data_ =
        session_->api.EnqueueMapBuffer(queue_.get(), memory_.get(), 1, kMapReadWrite, 0,
                                       std::max<int64_t>(bytes, 1), 0, nullptr, nullptr, &status);
    session_->expect(status, "clEnqueueMapBuffer");
  }
  ~MappedBuffer() {
    if (driver_is_inherited("opencl")) return;
    session_->api.EnqueueUnmapMemObject(queue_.get(), memory_.get(), data_, 0, nullptr, nullptr);
    session_->api.Finish(queue_.get());
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  std::shared_ptr<Session> session_;
  Owned<Queue> queue_;
  Owned<Memory> memory_;
  void* data_ = nullptr;
};

class ClKernel final : public DeviceKernel {
 public:
  ClKernel(std::shared_ptr<Session> session, const std::string& code, bool is_binary,
           const char* name)
      : session_(std::move(session)) {
    const Api& api = session_->api;
    if (is_binary) {
      const size_t size = code.size();
      const auto* bytes = reinterpret_cast<const unsigned char*>(code.data());
      program_ = session_->create("clCreateProgramWithBinary", api.CreateProgramWithBinary,
                                  api.ReleaseProgram, session_->context.get(), 1U,
                                  &session_->device, &size, &bytes, nullptr);
    } else {
      const char* text = code.c_str();
      program_ = session_->create("clCreateProgramWithSource", api.CreateProgramWithSource,
                                  api.ReleaseProgram, session_->context.get(), 1U, &text, nullptr);
    }
    const Status status = api.BuildProgram(program_.get(), 1, &session_->device,
                                           session_->build_options().c_str(), nullptr, nullptr);
    if (status == kBuildFailure && is_binary)
      throw_device_failure(DeviceFailure::BadBinary, session_->info.id(), build_log());
    if (status == kBuildFailure) {
      throw InternalError(cat(session_->info.id(), " rejects the kernels:\n", build_log()));
    }
    session_->expect(status, "clBuildProgram");
    kernel_ = session_->create("clCreateKernel", api.CreateKernel, api.ReleaseKernel,
                               program_.get(), name);
  }

  [[nodiscard]] int resident_blocks(int /*threads*/) const override {
    return session_->info.compute_units;
  }
  [[nodiscard]] Kernel handle() const { return kernel_.get(); }

  [[nodiscard]] std::string binary() const override {
    size_t size = 0;
    TW_CALL(*session_, GetProgramInfo, program_.get(), kBinarySizes, sizeof size, &size, nullptr);
    std::string bytes(size, '\0');
    if (char* place = bytes.data(); size > 0)
      TW_CALL(*session_, GetProgramInfo, program_.get(), kBinaries, sizeof place, &place, nullptr);
    return bytes;
  }

 private:
  [[nodiscard]] std::string build_log() const {
    return read_text("clGetProgramBuildInfo", [&](size_t capacity, void* text, size_t* length) {
      return session_->api.GetProgramBuildInfo(program_.get(), session_->device, kBuildLog,
                                               capacity, text, length);
    });
  }

  std::shared_ptr<Session> session_;
  Owned<Program> program_;
  Owned<Kernel> kernel_;
};

class ClQueue final : public DeviceQueue {
 public:
  explicit ClQueue(std::shared_ptr<Session> session)
      : session_(std::move(session)), queue_(session_->create_queue()) {}
  ~ClQueue() override {
    if (!driver_is_inherited("opencl")) session_->api.Finish(queue_.get());
  }

  void upload(const DeviceBuffer& to, int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    TW_CALL(*session_, EnqueueWriteBuffer, queue_.get(), memory_of(to), 0, offset, from.size(),
            from.data(), 0, nullptr, nullptr);
  }

  void download(std::span<std::byte> to, const DeviceBuffer& from, int64_t offset) override {
    if (to.empty()) return;
    TW_CALL(*session_, EnqueueReadBuffer, queue_.get(), memory_of(from), 0, offset, to.size(),
            to.data(), 0, nullptr, nullptr);
    // A download ends a batch of commands, which must start while the host prepares the next.
    TW_CALL(*session_, Flush, queue_.get());
  }

  void copy(BufferRows to, BufferRows from, int64_t width, int64_t count) override {
    if (width == 0 || count == 0) return;
    if (count == 1) {
      TW_CALL(*session_, EnqueueCopyBuffer, queue_.get(), memory_of(*from.buffer),
              memory_of(*to.buffer), from.offset, to.offset, width, 0, nullptr, nullptr);
      return;
    }
    const auto triple = [](size_t x, size_t y, size_t z) { return std::array{x, y, z}; };
    const auto origin = [&](BufferRows rows) {
      return triple(rows.offset % rows.pitch, rows.offset / rows.pitch, 0);
    };
    TW_CALL(*session_, EnqueueCopyBufferRect, queue_.get(), memory_of(*from.buffer),
            memory_of(*to.buffer), origin(from).data(), origin(to).data(),
            triple(width, count, 1).data(), from.pitch, 0, to.pitch, 0, 0, nullptr, nullptr);
  }

  void zero(const DeviceBuffer& to, int64_t offset, int64_t bytes) override {
    if (bytes == 0) return;
    const std::byte pattern{};
    TW_CALL(*session_, EnqueueFillBuffer, queue_.get(), memory_of(to), &pattern, 1, offset, bytes,
            0, nullptr, nullptr);
  }

  void launch(const KernelLaunch& launch) override {
    Owned<Event> event = enqueue(launch);
    if (timed_) timed_->push_back(std::move(event));
  }

  void finish() override { TW_CALL(*session_, Finish, queue_.get()); }

  int64_t time(FunctionRef<void()> add_launches) override {
    finish();
    timed_.emplace();
    add_launches();
    const std::vector<Owned<Event>> events = *std::exchange(timed_, std::nullopt);
    finish();
    if (events.empty()) return 0;
    const auto moment = [&](const Owned<Event>& event, uint32_t which) {
      uint64_t ns = 0;
      TW_CALL(*session_, GetEventProfilingInfo, event.get(), which, sizeof ns, &ns, nullptr);
      return ns;
    };
    return static_cast<int64_t>(moment(events.back(), kCommandEnd) -
                                moment(events.front(), kCommandStart));
  }

 private:
  Owned<Event> enqueue(const KernelLaunch& launch) {
    refuse_inherited_driver("opencl");
    const Kernel kernel = static_cast<const ClKernel*>(launch.kernel)->handle();
    const std::scoped_lock lock(session_->launch_mutex);
    uint32_t position = 0;
    const auto pass = [&](const auto& value) {
      TW_CALL(*session_, SetKernelArg, kernel, position++, sizeof value, &value);
    };
    for (const DeviceBuffer* buffer : launch.buffers) pass(memory_of(*buffer));
    pass(launch.scalar);

    const size_t local = launch.threads;
    const size_t global = launch.blocks * local;
    Event event = nullptr;
    TW_CALL(*session_, EnqueueNDRangeKernel, queue_.get(), kernel, 1, nullptr, &global, &local, 0,
            nullptr, &event);
    return {event, {session_->api.ReleaseEvent}};
  }

  std::shared_ptr<Session> session_;
  Owned<Queue> queue_;
  std::optional<std::vector<Owned<Event>>> timed_;  ///< The launches, while `time` runs.
};

class ClDevice final : public Device {
 public:
  explicit ClDevice(std::shared_ptr<Session> session) : session_(std::move(session)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return session_->info; }

  std::unique_ptr<DeviceKernel> load(const std::string& code, const char* name,
                                     int64_t dynamic_shared_bytes) override {
    TW_ASSERT(dynamic_shared_bytes == 0, name);
    return std::make_unique<ClKernel>(session_, code, false, name);
  }

  [[nodiscard]] std::string own_compiler() const override {
    refuse_inherited_driver("opencl");
    const auto text = [&](uint32_t what) { return text_of(session_->api, session_->device, what); };
    return cat(info().name, '\n', text(kDeviceVersion), '\n', text(kDriverVersion), '\n',
               session_->build_options());
  }
  std::unique_ptr<DeviceKernel> load_binary(const std::string& binary, const char* name,
                                            int64_t /*dynamic_shared_bytes*/) override {
    return std::make_unique<ClKernel>(session_, binary, true, name);
  }

  std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override {
    return std::make_unique<ClBuffer>(session_, bytes);
  }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    const auto buffer = std::make_shared<MappedBuffer>(session_, bytes);
    return {buffer, buffer->data()};
  }
  std::unique_ptr<DeviceQueue> make_queue() override { return std::make_unique<ClQueue>(session_); }

 private:
  std::shared_ptr<Session> session_;
};

class ClDriver final : public Driver {
 public:
  std::vector<DeviceInfo> list() override {
    std::vector<DeviceInfo> infos;
    for (const DeviceId device : devices()) {
      infos.push_back(describe(device));
      infos.back().index = static_cast<int>(infos.size()) - 1;
    }
    if (infos.empty()) {
      throw UserError("the OpenCL loader finds no device",
                      "install your device's OpenCL driver, or pocl-opencl-icd for the CPU");
    }
    return infos;
  }

  std::shared_ptr<Device> open(const DeviceInfo& info) override {
    return std::make_shared<ClDevice>(
        std::make_shared<Session>(api_, devices().at(info.index), info));
  }

 private:
  [[nodiscard]] bool is_cpu(DeviceId device) const {
    return (number_of<uint64_t>(api_, device, kDeviceType) & kTypeCpu) != 0;
  }

  /// Of all platforms, with CPUs last. A platform whose driver fails has none.
  [[nodiscard]] std::vector<DeviceId> devices() const {
    uint32_t count = 0;
    if (api_.GetPlatformIDs(0, nullptr, &count) != kSuccess || count == 0) return {};
    std::vector<Platform> platforms(count);
    check(api_.GetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs", "opencl");
    std::vector<DeviceId> found;
    for (const Platform platform : platforms) {
      if (api_.GetDeviceIDs(platform, kTypeAll, 0, nullptr, &count) != kSuccess) continue;
      found.resize(found.size() + count);
      if (count == 0) continue;
      check(api_.GetDeviceIDs(platform, kTypeAll, count, &found[found.size() - count], nullptr),
            "clGetDeviceIDs", "opencl");
    }
    std::ranges::stable_partition(found, [&](DeviceId device) { return !is_cpu(device); });
    return found;
  }

  [[nodiscard]] DeviceInfo describe(DeviceId device) const {
    constexpr int kUsualWarp = 32;  // OpenCL 1.2 has no warps, and kernels rely on none.
    return {
        .api = "opencl",
        .name = text_of(api_, device, kDeviceName),
        .architecture = "cl_1_2",
        .compute_units = static_cast<int>(number_of<uint32_t>(api_, device, kComputeUnits)),
        .warp_size = kUsualWarp,
        .max_block_threads = static_cast<int>(number_of<size_t>(api_, device, kMaxWorkGroupSize)),
        .shared_bytes = number_of<int64_t>(api_, device, kLocalMemorySize),
        .memory_bytes = number_of<int64_t>(api_, device, kGlobalMemorySize),
        .has_doubles =
            text_of(api_, device, kDeviceExtensions).find("cl_khr_fp64") != std::string::npos,
        // OpenCL promises no progress to a work-group that waits. On a CPU each compute unit is a
        // thread of the operating system, which does.
        .blocks_may_wait = is_cpu(device),
    };
  }

  Api api_;
};

}  // namespace
}  // namespace tw::cl

#undef TW_CALL

namespace tw {

std::unique_ptr<Driver> opencl_driver() { return std::make_unique<cl::ClDriver>(); }

}  // namespace tw
