#pragma once

#include <string>
#include <vector>

namespace tw {

/// A private folder that goes, with all that is in it, when this object does.
class ScratchFolder {
 public:
  /// Throws UserError if there is nowhere to make one.
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string file(const std::string& name) const { return path_ + '/' + name; }
  /// Returns the file's path. Throws UserError.
  std::string write(const std::string& name, std::string_view bytes) const;
  /// Empty if there is no such file.
  [[nodiscard]] std::string read(const std::string& name) const;

 private:
  std::string path_;
};

struct ProgramResult {
  int start_error = 0;  ///< An errno, if the program could not be started.
  bool succeeded = false;
  std::string output;  ///< Standard output and standard error.
};

/// Runs a program to its end, with no shell and no input. Past `seconds`, if that is positive, or
/// at an interrupt, the program is killed.
[[nodiscard]] ProgramResult run_program(std::vector<std::string> words, double seconds = 0);

/// The value of an environment variable, unless that is unset or empty.
[[nodiscard]] std::string environment_or(const char* variable, const std::string& otherwise);

}  // namespace tw
