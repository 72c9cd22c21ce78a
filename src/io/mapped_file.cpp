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

namespace tw {
namespace {

// Smaller files are copied, so that a loaded model survives its file being written again.
constexpr int64_t kSmallestMapping = int64_t{256} << 20;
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

}  // namespace

bool MappedFile::has_folder() const { return path != kNameInMemory; }

MappedFile file_in_memory(std::string_view bytes) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(std::ssize(bytes));
  char* const buffer = reinterpret_cast<char*>(memory.get());
  return {std::string(kNameInMemory), {buffer, bytes.copy(buffer, bytes.size())}, memory};
}

MappedFile map_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_reading(path);
  if (S_ISDIR(status.st_mode)) {
    throw UserError(cat(quote(path), " is a folder"), "give the path of a file");
  }
  if (!S_ISREG(status.st_mode)) return read_stream(file, path);

  const auto size = static_cast<size_t>(status.st_size);
  if (status.st_size < kSmallestMapping) {
    const std::shared_ptr<std::byte> memory = allocate_bytes(status.st_size);
    char* const buffer = reinterpret_cast<char*>(memory.get());
    return {path, {buffer, read_up_to(file, path, buffer, size)}, memory};
  }
  const std::shared_ptr<const void> mapping = map_read_only(file.get(), status.st_size);
  if (mapping == nullptr) fail_reading(path);
  return {path, {static_cast<const char*>(mapping.get()), size}, mapping};
}

MappedFile share_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_reading(path);
  const std::shared_ptr<const void> mapping = map_read_only(file.get(), status.st_size);
  if (mapping == nullptr) fail_reading(path);
  return {path,
          {static_cast<const char*>(mapping.get()), static_cast<size_t>(status.st_size)},
          mapping};
}

}  // namespace tw
