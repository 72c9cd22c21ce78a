#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/interrupt.h"

namespace tw {
namespace {

/// A started program, which is not left running.
class Child {
 public:
  Child(pid_t id, int output) : id_(id), output_(output) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(output_);
    if (id_ <= 0) return;
    kill(id_, SIGKILL);
    wait();
  }

  /// Returns false once the program has closed its output.
  bool read_some(std::string& text) const {
    constexpr int kWaitMs = 100;
    pollfd waiting{output_, POLLIN, 0};
    if (poll(&waiting, 1, kWaitMs) <= 0) return true;
    std::array<char, 4096> buffer{};
    const ssize_t count = read(output_, buffer.data(), buffer.size());
    if (count > 0) text.append(buffer.data(), count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  bool wait() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_;
  int output_;
};

}  // namespace

std::string environment_or(const char* variable, const std::string& otherwise) {
  const char* const value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

ScratchFolder::ScratchFolder() {
  const std::string parent = environment_or("TMPDIR", "");
  path_ = cat(parent.starts_with('/') ? parent : "/tmp", "/tilewright-XXXXXX");
  if (mkdtemp(path_.data()) == nullptr) {
    throw UserError(cat("cannot make a temporary folder: ", std::strerror(errno)),
                    "set TMPDIR to a folder that can be written");
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchFolder::write(const std::string& name, std::string_view bytes) const {
  if (!(std::ofstream(file(name), std::ios::binary) << bytes << std::flush))
    throw UserError(cat("cannot write ", quote(file(name))), "free some space, or set TMPDIR");
  return file(name);
}

std::string ScratchFolder::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(file(name), std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

ProgramResult run_program(std::vector<std::string> words, double seconds) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {.start_error = errno};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t id = 0;
  ProgramResult result{
      posix_spawnp(&id, arguments[0], &actions, nullptr, arguments.data(), environ)};
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  Child child(result.start_error == 0 ? id : 0, ends[0]);
  if (result.start_error != 0) return result;

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (child.read_some(result.output)) {
    check_interrupt();
    if (seconds > 0 && std::chrono::steady_clock::now() > deadline) return result;
  }
  result.succeeded = child.wait();
  return result;
}

}  // namespace tw
