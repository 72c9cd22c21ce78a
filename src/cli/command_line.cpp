#include "cli/commands.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>

#include "base/error.h"
#include "cli/arguments.h"

namespace tw::cli {
namespace {

constexpr int kUserFault = 2;
constexpr int kOurFault = 70;

void report_crash(int /*signal*/) {
  const std::string_view message = "internal error: crashed; this is a bug in Tilewright\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(kOurFault);
}

/// Makes failed writes ordinary errors, and crashes an exit status. Debuggers still stop first, and
/// a sanitizer keeps the handlers that it has installed.
void end_without_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  static char spare_stack[1 << 16];
  const stack_t stack{.ss_sp = spare_stack, .ss_flags = 0, .ss_size = sizeof spare_stack};
  sigaltstack(&stack, nullptr);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_handler = report_crash;
    action.sa_flags = SA_ONSTACK;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

int run_command_line(int count, const char* const* words) {
  end_without_signals();
  try {
    const std::optional<Arguments> arguments = parse_arguments(count, words);
    return arguments ? arguments->command(*arguments) : 0;
  } catch (const UserError& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return kUserFault;
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n  fix: use a smaller batch, or allow more memory\n", stderr);
    return kUserFault;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "internal error: %s\n  This is a bug in Tilewright.\n", error.what());
    return kOurFault;
  }
}

}  // namespace tw::cli
