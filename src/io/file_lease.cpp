#include "io/file_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/file_mappings.h"
#include "io/shared_copy.h"

namespace tw {
namespace {

/// It goes to one thread, which waits for it, so no handler is installed. Unlike SIGIO it does
/// nothing by default.
constexpr int kLeaseSignal = SIGURG;

std::atomic<int64_t> lost_leases = 0;

/// Elsewhere, as on FUSE or 9p, a lease may be granted although a writer would not break it.
bool is_on_local_file_system(const Descriptor& file) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr auto kLocal = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, kZfsMagic,
       TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC, EROFS_SUPER_MAGIC_V1});
  struct statfs system = {};
  return fstatfs(file.get(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0;
}

struct LeasedMapping {
  Descriptor lease{-1};
  Descriptor lease_for_child{-1};  ///< During a fork.
  std::unique_ptr<SharedCopy> copy;
  std::shared_ptr<const void> mapping;
  int64_t bytes = 0;
  CopyPlace place = CopyPlace::Disk;
};

/// The mappings that are still of their own files, and the thread that hears of writers.
class Leases {
 public:
  static Leases& all() {
    static Leases* const leases = [] {
      pthread_atfork([] { all().before_fork(); }, [] { all().after_fork_in_parent(); },
                     [] { all().after_fork_in_child(); });
      return new Leases;  // Never freed: its thread never ends.
    }();
    return *leases;
  }

  /// Null if there is no lease.
  std::shared_ptr<const LeasedMapping> map(const Descriptor& file, CopyPlace place) {
    const std::shared_ptr<LeasedMapping> held(new LeasedMapping, [this](LeasedMapping* dropped) {
      forget(dropped);
      delete dropped;
    });
    const std::scoped_lock lock(mutex_);
    held->place = place;
    held->lease = take_lease(file);
    // Only now is the size settled.
    struct stat status = {};
    if (fstat(held->lease.get(), &status) != 0) return nullptr;
    held->bytes = status.st_size;
    held->mapping = map_read_only(file.get(), held->bytes);
    if (held->mapping == nullptr) return nullptr;
    held_.insert(held.get());
    return held;
  }

  void answer_writers() {
    const std::scoped_lock lock(mutex_);
    leave_files_where(has_writer);
  }

 private:
  void forget(LeasedMapping* held) {
    const std::scoped_lock lock(mutex_);
    held_.erase(held);
    held->lease = Descriptor(-1);
  }

  /// A lease belongs to an open file, which mappings and children would share, so it gets its own.
  Descriptor take_lease(const Descriptor& file) {
    Descriptor lease(open(file.path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const bool taken = direct_signal(lease) && fcntl(lease.get(), F_SETLEASE, F_RDLCK) == 0;
    return taken ? std::move(lease) : Descriptor(-1);
  }

  bool direct_signal(const Descriptor& lease) {
    if (watcher_ == 0) start_watcher();
    const f_owner_ex owner{.type = F_OWNER_TID, .pid = watcher_};
    return watcher_ != 0 && fcntl(lease.get(), F_SETSIG, kLeaseSignal) == 0 &&
           fcntl(lease.get(), F_SETOWN_EX, &owner) == 0;
  }

  void start_watcher() {
    std::promise<pid_t> started;
    std::future<pid_t> id = started.get_future();
    try {
      std::thread(&Leases::watch, this, std::move(started)).detach();
    } catch (const std::system_error&) {
      return;  // Files are copied instead.
    }
    watcher_ = id.get();
  }

  [[noreturn]] void watch(std::promise<pid_t> started) {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    started.set_value(gettid());
    sigemptyset(&signals);
    sigaddset(&signals, kLeaseSignal);
    while (true) {
      sigwaitinfo(&signals, nullptr);
      answer_writers();
    }
  }

  static bool has_writer(LeasedMapping& held) {
    return fcntl(held.lease.get(), F_GETLEASE) != F_RDLCK;
  }

  template <typename Condition>
  void leave_files_where(const Condition& must_leave) {
    std::erase_if(held_, [&](LeasedMapping* held) {
      if (!must_leave(*held)) return false;
      // Giving up a lease fails if Linux has taken it away, and let the writer in.
      if (!move_to_copy(*held) || fcntl(held->lease.get(), F_SETLEASE, F_UNLCK) != 0) ++lost_leases;
      held->lease = Descriptor(-1);
      return true;
    });
  }

  static bool move_to_copy(LeasedMapping& held) {
    try {
      if (held.place == CopyPlace::Disk) held.copy = SharedCopy::of(held.lease.get(), held.bytes);
      if (held.copy) {
        move_mapping_to_file(held.mapping.get(), held.bytes, held.copy->descriptor());
      } else {
        move_mapping_to_memory(held.mapping.get(), held.bytes);
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  /// The child's leases are taken here, so that no moment is left without one.
  void before_fork() {
    mutex_.lock();
    leave_files_where([&](LeasedMapping& held) {
      held.lease_for_child = take_lease(held.lease);
      if (has_writer(held)) held.lease_for_child = Descriptor(-1);
      return held.lease_for_child.get() < 0;
    });
  }

  void after_fork_in_parent() {
    for (LeasedMapping* held : held_) held->lease_for_child = Descriptor(-1);
    mutex_.unlock();
  }

  void after_fork_in_child() {
    watcher_ = 0;
    leave_files_where([&](LeasedMapping& held) {
      held.lease = std::move(held.lease_for_child);
      // A writer that came before this was announced to the parent.
      return !direct_signal(held.lease) || has_writer(held);
    });
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<LeasedMapping*> held_;
  pid_t watcher_ = 0;  ///< The thread's id, once it runs.
};

}  // namespace

std::optional<MappedFile> map_under_lease(const Descriptor& file, const std::string& path,
                                          CopyPlace place) {
  if (!is_on_local_file_system(file)) return std::nullopt;
  const std::shared_ptr<const LeasedMapping> held = Leases::all().map(file, place);
  if (held == nullptr) return std::nullopt;
  return MappedFile{
      path,
      {static_cast<const char*>(held->mapping.get()), static_cast<size_t>(held->bytes)},
      held};
}

LeaseCheck::LeaseCheck() : earlier_losses_(lost_leases) {}

void LeaseCheck::check() const {
  // After a pause the process may have been stopped, and the watcher may not have woken yet.
  static std::atomic<time_t> last_check = 0;
  const time_t now = std::time(nullptr);
  if (const time_t last = last_check; now != last) {
    if (now != last + 1) Leases::all().answer_writers();
    last_check = now;
  }
  if (lost_leases == earlier_losses_) return;
  throw UserError(
      "a model's file was overwritten while this process was stopped, or had no room to copy it",
      "load the model again");
}

}  // namespace tw
