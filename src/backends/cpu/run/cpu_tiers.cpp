#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <future>

#include "backends/cpu/run/cpu_code.h"
#include "backends/cpu/run/first_error.h"
#include "backends/cpu/run/launch.h"
#include "base/file_mappings.h"
#include "base/parallel.h"
#include "base/process.h"
#include "io/descriptor.h"
#include "runtime/tiers/tier_device.h"

namespace tw {
namespace {

/// A file with no name, for the results that are evicted.
class SpillFile {
 public:
  void open() {
    // A forked process must not share its parent's.
    if (owner_ == getpid()) return;
    // Unlike /tmp, /var/tmp is seldom held in memory.
    std::string path = environment_or("TMPDIR", "/var/tmp") + "/tilewright-XXXXXX";
    file_ = Descriptor(mkostemp(path.data(), O_CLOEXEC));
    if (file_.get() < 0) fail();
    unlink(path.c_str());
    owner_ = getpid();
  }

  void read(int64_t offset, int64_t bytes, std::byte* to) const {
    read_at(file_.get(), offset, bytes, to);
  }

  void write(int64_t offset, int64_t bytes, const std::byte* from) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count = pwrite(file_.get(), from + done, bytes - done, offset + done);
      if (count < 0 && errno != EINTR) fail();
      done += std::max<ssize_t>(count, 0);
    }
  }

 private:
  [[noreturn]] static void fail() {
    throw UserError(cat("cannot write evicted tensors to a temporary file: ", std::strerror(errno)),
                    "set TMPDIR to a folder with free space, or raise --memory-budget");
  }

  Descriptor file_{-1};
  pid_t owner_ = 0;  ///< The process that opened it.
};

class CpuTiers final : public TierDevice {
 public:
  CpuTiers(const Program& program, const PlanOptions& options)
      : program(program), options(options) {}

  [[nodiscard]] bool works_in_place() const override { return true; }

  /// With no core to spare, copying takes one from the workers, and the others soon wait for it.
  [[nodiscard]] double contention() const override {
    constexpr double kWithSpareCore = 0.05;  // A guess.
    return options.workers < available_cores() ? kWithSpareCore : 1.0 / options.workers;
  }

  [[nodiscard]] std::unique_ptr<TierPart> prepare(const SegmentPart& part,
                                                  const Sizes& sizes) override;

  void allocate_pool(int64_t bytes) override {
    pool.reset();
    pool = allocate_bytes(bytes);
  }

  void reserve_spill_space(int64_t /*bytes*/) override { spill_.open(); }

  void transfer(std::span<const TierTransfer> transfers) override {
    transfer_beside(transfers, [] {});
  }

  /// A thread of its own starts on the transfers, and the caller joins in after `compute`.
  void transfer_beside(std::span<const TierTransfer> transfers, FunctionRef<void()> compute) {
    constexpr int64_t kPieceBytes = 256 << 10;  // A guess.
    std::vector<TierTransfer> pieces;
    int64_t total = 0;
    for (const TierTransfer& whole : transfers) {
      for (int64_t done = 0; done < whole.bytes; done += kPieceBytes) {
        pieces.push_back(
            {whole.is_load, whole.fast_offset + done, std::min(kPieceBytes, whole.bytes - done),
             whole.host != nullptr ? whole.host + done : nullptr, whole.spill_offset + done});
      }
      total += whole.bytes;
    }
    std::vector<int64_t> times(pieces.size());
    std::atomic<size_t> next = 0;
    const auto copy_pieces = [&] {
      for (size_t i = next++; i < pieces.size(); i = next++) times[i] = copy(pieces[i]);
    };
    std::future<void> helper;
    if (total > kPieceBytes)
      helper = std::async(std::launch::async | std::launch::deferred, copy_pieces);
    compute();
    copy_pieces();
    if (helper.valid()) helper.get();
    for (size_t i = 0; i < pieces.size(); ++i)
      (pieces[i].is_load ? loading : storing).add(pieces[i].bytes, times[i]);
  }

  const Program& program;
  const PlanOptions& options;
  std::shared_ptr<std::byte> pool;

 private:
  /// Returns the nanoseconds that it took.
  [[nodiscard]] int64_t copy(const TierTransfer& piece) const {
    const int64_t start_ns = Trace::now_ns();
    std::byte* const fast = pool.get() + piece.fast_offset;
    if (!piece.is_load) {
      spill_.write(piece.spill_offset, piece.bytes, fast);
    } else if (piece.host != nullptr) {
      copy_without_mapping(piece.host, piece.bytes, fast);
    } else {
      spill_.read(piece.spill_offset, piece.bytes, fast);
    }
    return Trace::now_ns() - start_ns;
  }

  SpillFile spill_;
};

class CpuPart final : public TierPart {
 public:
  CpuPart(CpuTiers& device, const SegmentPart& part, const Sizes& sizes)
      : device_(device),
        segment_(part.segment),
        sizes_(sizes),
        bases_(Place::kFirstSlot + part.ports.size()) {
    const Program& program = device.program;
    const auto plan =
        std::make_shared<const Plan>(make_plan(segment_, program.kernels, sizes, device.options));
    if (std::getenv("TILEWRIGHT_CHECK_PLANS") != nullptr)
      check_plan(*plan, segment_, program.kernels, sizes);
    launch_.set_plan(plan);
    workspace_bytes = tier_bytes(launch_.memory_bytes());
    estimated_ns = plan->estimated_ns;
  }

  double run(const PartPlaces& places, std::span<const TierTransfer> meanwhile,
             RequestStats& stats) override {
    std::byte* const pool = device_.pool.get();
    for (size_t port = 0; port < places.offsets.size(); ++port) {
      bases_[Place::kFirstSlot + port] = reinterpret_cast<uintptr_t>(
          places.in_place[port] != nullptr ? places.in_place[port] : pool + places.offsets[port]);
    }
    std::optional<KernelFailure> failure;
    int64_t ns = 0;
    device_.transfer_beside(meanwhile, [&] {
      const int64_t start_ns = Trace::now_ns();
      failure = launch_.run(bases_, pool + places.workspace);
      ns = Trace::now_ns() - start_ns;
    });
    stats.launches += launch_.plan()->launches;
    if (failure) {
      // Looking for the first error takes memory beside the budget. A check can do without: unlike
      // a library call, it knows its position in the whole tensor.
      const std::span<const KernelInfo> kernels = device_.program.kernels;
      if (failure->thrown == nullptr) throw failure->as_error(*launch_.plan(), segment_, kernels);
      throw_first_error(*failure, *launch_.plan(), segment_, kernels, sizes_, bases_);
    }
    return static_cast<double>(ns);
  }

 private:
  CpuTiers& device_;
  const Segment& segment_;
  Sizes sizes_;
  std::vector<uintptr_t> bases_;
  Launch launch_;
};

std::unique_ptr<TierPart> CpuTiers::prepare(const SegmentPart& part, const Sizes& sizes) {
  return std::make_unique<CpuPart>(*this, part, sizes);
}

}  // namespace

std::unique_ptr<TierDevice> CpuCode::make_tiers(const Program& program) {
  return std::make_unique<CpuTiers>(program, sources_.options);
}

}  // namespace tw
