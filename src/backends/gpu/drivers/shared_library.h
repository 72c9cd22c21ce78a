#pragma once

#include <string>
#include <vector>

namespace tw {

/// A vendor's library, opened at run time. It is never closed: drivers keep threads of their own.
class SharedLibrary {
 public:
  /// Opens the file that the environment variable `variable` names, or else the first of `files`
  /// that loads. Throws UserError, about `what` and with `fix`, if none does.
  SharedLibrary(const std::string& what, const char* variable, std::vector<std::string> files,
                const std::string& fix);

  /// Moves on to the next of `files` that loads. Returns false, and stays, if there is none.
  bool open_next();

  /// Null if the library has no such function.
  [[nodiscard]] void* find(const std::string& name) const;

  /// Throws UserError if the library has no such function.
  template <typename Function>
  void bind(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(require(name));
  }

  /// Where it was found.
  [[nodiscard]] const std::string& file() const { return file_; }

 private:
  [[nodiscard]] void* require(const std::string& name) const;

  std::vector<std::string> untried_;
  std::string first_failure_;
  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace tw
