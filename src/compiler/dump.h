#pragma once

#include <string>
#include <string_view>

namespace tw {

/// The folder that `--dump-ir` names. Without one, nothing is written.
class Dump {
 public:
  /// Creates the folder. Throws UserError if it cannot.
  explicit Dump(std::string directory);

  [[nodiscard]] bool enabled() const { return !directory_.empty(); }
  /// Writes the next stage, as in `07-fold_constants.txt`.
  void stage(std::string_view name, std::string_view text);
  void file(std::string_view name, std::string_view text) const;

 private:
  std::string directory_;
  int stages_ = 0;
};

}  // namespace tw
