#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/tensor.h"
#include "io/mapped_file.h"

namespace tw::tf {

/// A "tensor bundle": `PREFIX.index`, a sorted table in LevelDB's format from names to places,
/// and `PREFIX.data-00000-of-00001` and so on, which hold the elements.
class Checkpoint {
 public:
  /// Throws UserError if a file is missing or damaged, as does `read`.
  /// `open_shard` gets the ending of a shard's name.
  Checkpoint(MappedFile index, FunctionRef<MappedFile(const std::string&)> open_shard);

  /// A tensor, or with a `slice` such as `10 4 0,5:-` (the whole shape, then `start,length` or `-`
  /// for each axis) a part of it that was saved by itself. Checks the elements' checksum.
  [[nodiscard]] Tensor read(std::string_view name, std::string_view slice) const;

 private:
  MappedFile index_;
  std::vector<MappedFile> shards_;
  std::map<std::string, std::string, std::less<>> entries_;
};

}  // namespace tw::tf
