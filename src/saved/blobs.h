#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "io/mapped_file.h"

namespace tw {

struct Blob {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

[[nodiscard]] Blob blob_of(std::string bytes);

/// Numbered runs of bytes. Graphs and programs name their tensors by these numbers, so weights are
/// never copied, and equal ones are kept once.
class Blobs {
 public:
  std::vector<Blob> list;

  /// The number of the blob with the tensor's elements, which is added if there is none.
  int64_t add(const Tensor& tensor);

  // These throw UserError if there is no such blob, or if it has another size.
  [[nodiscard]] std::string_view bytes(int64_t number) const;
  [[nodiscard]] Tensor tensor(int64_t number, DType dtype, Dims dims) const;

  /// A 128-bit hash of all the blobs, in hexadecimal.
  [[nodiscard]] std::string digest() const;

 private:
  /// By size, and then by content, which is read only up to the first difference.
  struct ContentOrder {
    bool operator()(std::string_view a, std::string_view b) const {
      return a.size() != b.size() ? a.size() < b.size() : a.data() != b.data() && a < b;
    }
  };
  std::map<std::string_view, int64_t, ContentOrder> numbers_;
};

// The same kind of hash, of plain bytes. The file is streamed, and throws UserError if unreadable.
[[nodiscard]] std::string digest_of(std::string_view bytes);
[[nodiscard]] std::string digest_of_file(const std::string& path);

// A file of blobs is the container that docs/twm-format.md describes.

[[nodiscard]] bool starts_as_blob_file(std::string_view content);

/// Whether `path` is a regular file that starts as one of ours does.
[[nodiscard]] bool is_blob_file(const std::string& path);

/// Writes it whole or not at all. Throws UserError.
void write_blob_file(const std::string& path, std::span<const Blob> blobs);

/// The content of the file that `write_blob_file` would write.
[[nodiscard]] std::string blob_file_content(std::span<const Blob> blobs);

/// Checks every byte against the checksum. Of a mapped file, only the pages that are used
/// afterwards count as this process's memory. Throws UserError.
[[nodiscard]] std::vector<Blob> read_blob_file(const MappedFile& file);

}  // namespace tw
