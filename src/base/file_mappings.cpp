#include "base/file_mappings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "base/error.h"

namespace tw {
namespace {

[[noreturn]] void fail_moving() {
  throw UserError(cat("cannot keep a copy of a model's file: ", std::strerror(errno)),
                  "allow the process more memory");
}

class FileMappings {
 public:
  struct Position {
    int descriptor = -1;
    int64_t offset = 0;
  };

  static FileMappings& all() {
    static auto* const mappings = new FileMappings;  // Never freed: threads may outlive `main`.
    return *mappings;
  }

  void add(const void* start, int64_t bytes, int descriptor) {
    const std::scoped_lock lock(mutex_);
    ends_[reinterpret_cast<uintptr_t>(start) + bytes] = {descriptor, bytes};
  }

  void remove(const void* start, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(reinterpret_cast<uintptr_t>(start) + bytes);
  }

  bool contains(const void* pointer) {
    const std::shared_lock lock(mutex_);
    return find(pointer).has_value();
  }

  /// False if the bytes lie in no file. The mapping cannot move during the read.
  bool read(const std::byte* from, int64_t bytes, std::byte* to) {
    const std::shared_lock lock(mutex_);
    const std::optional<Position> position = find(from);
    if (position) read_at(position->descriptor, position->offset, bytes, to);
    return position.has_value();
  }

  void change_file(const void* start, int descriptor) {
    const std::scoped_lock lock(mutex_);
    const std::optional<Position> position = find(start);
    if (position && dup3(descriptor, position->descriptor, O_CLOEXEC) < 0) fail_moving();
  }

  void drop_pages() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [end, place] : ends_)
      madvise(reinterpret_cast<void*>(end - place.offset), place.offset, MADV_DONTNEED);
  }

  void drop_pages(const void* pointer) {
    const std::scoped_lock lock(mutex_);
    if (!find(pointer)) return;
    const auto& [end, place] = *ends_.upper_bound(reinterpret_cast<uintptr_t>(pointer));
    madvise(reinterpret_cast<void*>(end - place.offset), place.offset, MADV_DONTNEED);
  }

 private:
  [[nodiscard]] std::optional<Position> find(const void* pointer) const {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const auto found = ends_.upper_bound(address);
    if (found == ends_.end()) return std::nullopt;
    const int64_t offset = found->second.offset - static_cast<int64_t>(found->first - address);
    return offset >= 0 ? std::optional(Position{found->second.descriptor, offset}) : std::nullopt;
  }

  std::shared_mutex mutex_;
  std::map<uintptr_t, Position> ends_;  ///< Of the mappings.
};

}  // namespace

std::shared_ptr<const void> map_read_only(int descriptor, int64_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return nullptr;
  const int kept = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (kept >= 0) FileMappings::all().add(start, bytes, kept);
  return std::shared_ptr<void>(start, [bytes, kept](void* address) {
    FileMappings::all().remove(address, bytes);
    munmap(address, bytes);
    if (kept >= 0) close(kept);
  });
}

void move_mapping_to_file(const void* start, int64_t bytes, int descriptor) {
  if (mmap(const_cast<void*>(start), bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) ==
      MAP_FAILED)
    fail_moving();
  FileMappings::all().change_file(start, descriptor);
}

void move_mapping_to_memory(const void* start, int64_t bytes) {
  void* const pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail_moving();
  try {
    copy_without_mapping(static_cast<const std::byte*>(start), bytes,
                         static_cast<std::byte*>(pages));
    // It goes first, since `drop_mapped_pages` would turn memory into zeros.
    FileMappings::all().remove(start, bytes);
    if (mremap(pages, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)
      fail_moving();
  } catch (const UserError&) {
    munmap(pages, bytes);
    throw;
  }
}

void drop_mapped_pages(const std::byte* address) { FileMappings::all().drop_pages(address); }

bool is_in_mapped_file(const std::byte* address) { return FileMappings::all().contains(address); }

// A fault stays within one of the kernel's regions, and a change of advice starts a new one.
void map_in_small_pieces(const void* start, int64_t bytes) {
  constexpr int64_t kSmallestPiece = 128 << 10;
  constexpr int64_t kMostPieces = 4096;
  if (!is_in_mapped_file(static_cast<const std::byte*>(start))) return;
  const uintptr_t piece = (bytes / kMostPieces / kSmallestPiece + 1) * kSmallestPiece;
  const uintptr_t end = reinterpret_cast<uintptr_t>(start) + bytes;
  for (uintptr_t at = (end - bytes + piece - 1) / piece * piece; at + piece <= end; at += 2 * piece)
    madvise(reinterpret_cast<void*>(at), piece, MADV_RANDOM);
}

void drop_mapped_pages() { FileMappings::all().drop_pages(); }

void copy_without_mapping(const std::byte* from, int64_t bytes, std::byte* to) {
  if (!FileMappings::all().read(from, bytes, to)) std::copy_n(from, bytes, to);
}

void read_at(int descriptor, int64_t offset, int64_t bytes, std::byte* to) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor, to + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      throw UserError(cat("cannot read the model's tensors back from their file: ",
                          count == 0 ? "it has been cut short" : std::strerror(errno)),
                      "check the disk, and load the model again");
    }
    done += count;
  }
}

}  // namespace tw
