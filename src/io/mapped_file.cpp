#include "io/mapped_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/file_mappings.h"
#include "base/tensor.h"
#include "io/descriptor.h"
#include "io/file_lease.h"
#include "io/shared_copy.h"

namespace tw {
namespace {

// A mapped file's weights leave memory once they are packed, and only those rows of its tables come
// in that are read. Below the first size that saves little, and below the second it is not worth a
// copy on the disk. Guesses.
constexpr int64_t kSmallestMapping = int64_t{16} << 20;
constexpr int64_t kSmallestDiskCopy = int64_t{256} << 20;
// Sharing less than this is not worth a thread and two descriptors. A guess.
constexpr int64_t kSmallestSharing = int64_t{1} << 20;
constexpr size_t kLongestStream = size_t{2} << 30;
constexpr std::string_view kNameInMemory = "<bytes>";

[[noreturn]] void fail_reading(const std::string& path) {
  const int code = errno;
  throw UserError(cat("cannot read ", quote(path), ": ", std::strerror(code)),
                  code == EACCES ? "check the file's permissions" : "check the path");
}

/// Reads until `size` bytes have come or the file ends, and returns how many came.
size_t read_up_to(const Descriptor& file, const std::string& path, char* buffer, size_t size) {
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(file.get(), buffer + filled, size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_reading(path);
    if (count > 0) filled += count;
  }
  return filled;
}

MappedFile read_stream(const Descriptor& file, const std::string& path) {
  auto bytes = std::make_shared<std::string>();
  std::array<char, 65536> buffer{};
  while (const size_t count = read_up_to(file, path, buffer.data(), buffer.size())) {
    bytes->append(buffer.data(), count);
    if (bytes->size() >= kLongestStream) {
      throw UserError(cat(quote(path), " is a stream longer than the limit of 2 GB"),
                      "save it to a file first");
    }
  }
  return {path, *bytes, bytes};
}

struct OpenFile {
  OpenFile(std::string name, int flags)
      : path(std::move(name)), descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (descriptor.get() < 0 || fstat(descriptor.get(), &status) != 0) fail_reading(path);
    if (S_ISDIR(status.st_mode))
      throw UserError(cat(quote(path), " is a folder"), "give the path of a file");
  }

  std::string path;
  Descriptor descriptor;
  struct stat status = {};
};

MappedFile read_into_memory(const OpenFile& file) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(file.status.st_size);
  char* const buffer = reinterpret_cast<char*>(memory.get());
  return {file.path,
          {buffer, read_up_to(file.descriptor, file.path, buffer, file.status.st_size)},
          memory};
}

MappedFile map_copy(const OpenFile& file) {
  struct MappedCopy {
    std::unique_ptr<SharedCopy> copy;
    std::shared_ptr<const void> mapping;
  };
  const auto held = std::make_shared<MappedCopy>();
  held->copy = SharedCopy::of(file.descriptor.get(), file.status.st_size);
  if (!held->copy) return read_into_memory(file);
  held->mapping = map_read_only(held->copy->descriptor(), file.status.st_size);
  if (held->mapping == nullptr) fail_reading(file.path);
  return {file.path,
          {static_cast<const char*>(held->mapping.get()), static_cast<size_t>(file.status.st_size)},
          held};
}

/// Refuses a file that changed while it was copied, since the copy would be part old and part new.
MappedFile unless_torn(const OpenFile& file, MappedFile copy) {
  struct stat now = {};
  if (fstat(file.descriptor.get(), &now) != 0) fail_reading(file.path);
  const struct stat& before = file.status;
  if (now.st_size == before.st_size && now.st_mtim.tv_sec == before.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == before.st_mtim.tv_nsec) {
    return copy;
  }
  throw UserError(cat(quote(file.path), " was being written while it was read"),
                  "try again when it is complete");
}

std::optional<MappedFile> open_in_place(const OpenFile& file, int64_t smallest_mapping) {
  if (file.status.st_size < smallest_mapping) return unless_torn(file, read_into_memory(file));
  return map_under_lease(file.descriptor, file.path, CopyPlace::Disk);
}

MappedFile open_unchanging(const OpenFile& file, int64_t smallest_mapping) {
  if (std::optional<MappedFile> opened = open_in_place(file, smallest_mapping)) return *opened;
  return unless_torn(file, map_copy(file));
}

}  // namespace

bool MappedFile::has_folder() const { return path != kNameInMemory; }

MappedFile file_in_memory(std::string_view bytes) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(std::ssize(bytes));
  char* const buffer = reinterpret_cast<char*>(memory.get());
  return {std::string(kNameInMemory), {buffer, bytes.copy(buffer, bytes.size())}, memory};
}

MappedFile map_file(const std::string& path) {
  const OpenFile file(path, 0);
  if (!S_ISREG(file.status.st_mode)) return read_stream(file.descriptor, path);
  if (file.status.st_size >= kSmallestDiskCopy) return open_unchanging(file, kSmallestMapping);
  std::optional<MappedFile> mapped;
  if (file.status.st_size >= kSmallestMapping)
    mapped = map_under_lease(file.descriptor, path, CopyPlace::Memory);
  return mapped ? *mapped : unless_torn(file, read_into_memory(file));
}

MappedFile share_file(const std::string& path) {
  return open_unchanging(OpenFile(path, O_NONBLOCK), kSmallestSharing);
}

std::optional<MappedFile> share_file_in_place(const std::string& path) {
  return open_in_place(OpenFile(path, O_NONBLOCK), kSmallestSharing);
}

}  // namespace tw
