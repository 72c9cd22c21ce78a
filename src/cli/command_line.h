#pragma once

namespace tw::cli {

/// The whole `tilewright` command, as `main` would run it. Takes over the process's signal
/// handlers, and returns the exit status.
[[nodiscard]] int run_command_line(int count, const char* const* words);

}  // namespace tw::cli
