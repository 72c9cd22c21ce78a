#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "cli/commands.h"

namespace tw::cli {
namespace {

/// Prefers the package in the folder that is its first argument, and never takes one from the
/// working directory.
constexpr const char* kServeProgram = R"(
import sys
sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path])
try:
    from tilewright.__main__ import main
except ImportError as error:
    print(f"error: serve needs the Python package, and {sys.executable} says: {error}\n"
          "  fix: pip install '.[serve]' in the checkout, or set TILEWRIGHT_PYTHON to a Python"
          " that has it", file=sys.stderr)
    sys.exit(2)
sys.exit(main())
)";

/// Where a build with Python leaves the package, beside the command. Empty if there is none.
std::string built_package_folder() {
  std::error_code ignored;
  const auto folder =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "python";
  const bool built = std::filesystem::exists(folder / "tilewright/__main__.py", ignored);
  return built && folder.is_absolute() ? folder.string() : "";
}

}  // namespace

int serve(const Arguments& arguments) {
  const char* const chosen = std::getenv("TILEWRIGHT_PYTHON");
  const std::string python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  std::vector<std::string> words = {python, "-c", kServeProgram, built_package_folder()};
  words.insert(words.end(), std::ranges::find(arguments.words, "serve"), arguments.words.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(python.c_str(), pointers.data());
  const std::string reason = std::generic_category().message(errno);
  throw UserError(cat("serve needs Python, and cannot start ", quote(python), ": ", reason),
                  "set TILEWRIGHT_PYTHON to a Python that has tilewright[serve]");
}

}  // namespace tw::cli
