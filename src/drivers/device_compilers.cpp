// From source to what a device loads: NVRTC for CUDA, and the program `mcc` for MUSA.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

#include "base/error.h"
#include "drivers/driver.h"
#include "drivers/shared_library.h"

namespace tw {
namespace {

SharedLibrary open_nvrtc() {
  return {"NVRTC, which compiles CUDA kernels",
          "TILEWRIGHT_NVRTC_LIBRARY",
          {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so"},
          "install the CUDA toolkit"};
}

CompiledSource compile_with_nvrtc(const std::string& architecture, const std::string& source) {
  constexpr int kInvalidOption = 5;
  const SharedLibrary library = open_nvrtc();
  const auto call = [&]<typename... Arguments>(const std::string& name, Arguments... arguments) {
    int (*function)(Arguments...) = nullptr;
    library.bind(function, "nvrtc" + name);
    return function(arguments...);
  };
  const auto expect = [&](const std::string& name, auto... arguments) {
    if (const int status = call(name, arguments...); status != 0) {
      throw UserError(cat("nvrtc", name, " failed with error ", status),
                      "check the installation of the CUDA toolkit");
    }
  };
  void* program = nullptr;
  const char* const* const no_headers = nullptr;
  expect("CreateProgram", &program, source.c_str(), "kernels.cu", 0, no_headers, no_headers);
  const auto destroy = [&](void** handle) { call("DestroyProgram", handle); };
  const std::unique_ptr<void*, decltype(destroy)> owner(&program, destroy);
  const auto fetch = [&](const std::string& what) {
    size_t size = 0;
    expect(what + "Size", program, &size);
    std::string bytes(size, '\0');
    expect(what, program, bytes.data());
    return bytes;
  };

  // Only the multiply-adds that the source spells out may be fused.
  const std::string for_device = "--gpu-architecture=" + architecture;
  const std::array options = {for_device.c_str(), "--fmad=false", "--ptxas-options=-v", "-w"};
  const int status = call("CompileProgram", program, int{options.size()}, options.data());
  std::string log = fetch("GetProgramLog");
  log.resize(std::strlen(log.c_str()));
  if (status == kInvalidOption) {
    throw UserError(cat(quote(library.file()), " cannot compile for ", architecture),
                    "check the target, or install a CUDA toolkit that supports it");
  }
  if (status != 0) throw InternalError(cat("NVRTC rejects the kernels:\n", log));
  return {fetch("GetCUBIN"), std::move(log)};
}

/// A private folder that goes, with the files that it has named, when this object does.
class ScratchFolder {
 public:
  ScratchFolder() {
    const char* const chosen = std::getenv("TMPDIR");
    path_ = cat(chosen != nullptr && *chosen == '/' ? chosen : "/tmp", "/tilewright-XXXXXX");
    if (mkdtemp(path_.data()) == nullptr) {
      throw UserError(cat("cannot make a temporary folder: ", std::strerror(errno)),
                      "set TMPDIR to a folder that can be written");
    }
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    for (const std::string& file : files_) unlink(file.c_str());
    rmdir(path_.c_str());
  }

  std::string file(const char* name) { return files_.emplace_back(cat(path_, '/', name)); }

 private:
  std::string path_;
  std::vector<std::string> files_;
};

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Returns what it printed. No shell is involved.
std::string run_mcc(std::vector<std::string> words, ScratchFolder& folder) {
  const char* const chosen = std::getenv("TILEWRIGHT_MCC");
  const char* const usual = "/usr/local/musa/bin/mcc";
  words.insert(words.begin(), chosen != nullptr && *chosen != '\0' ? chosen
                              : access(usual, X_OK) == 0           ? usual
                                                                   : "mcc");
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const std::string log = folder.file("log");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw UserError(cat("cannot run ", quote(words[0]), ", which compiles MUSA kernels (",
                        std::strerror(error), ')'),
                    "install the MUSA SDK, or set TILEWRIGHT_MCC to the compiler's file");
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    throw UserError(cat(quote(words[0]), " failed: ", quote(contents_of(log))),
                    "check the target, and the installation of the MUSA SDK");
  }
  return contents_of(log);
}

CompiledSource compile_with_mcc(const std::string& architecture, const std::string& source) {
  ScratchFolder folder;
  const std::string input = folder.file("kernels.mu");
  const std::string output = folder.file("kernels.bin");
  if (!(std::ofstream(input) << source << std::flush))
    throw UserError(cat("cannot write ", quote(input)), "free some space, or set TMPDIR");
  std::string log = run_mcc({input, "-O2", "-w", "-ffp-contract=off", "--cuda-device-only",
                             "--offload-arch=" + architecture, "-o", output},
                            folder);
  return {contents_of(output), std::move(log)};
}

}  // namespace

CompiledSource compile_for_gpu(std::string_view target, const std::string& source) {
  const std::string architecture(target.substr(target.find(':') + 1));
  if (target.starts_with("cuda:")) return compile_with_nvrtc(architecture, source);
  if (target.starts_with("musa:")) return compile_with_mcc(architecture, source);
  return {source, ""};
}

void check_compiler(std::string_view api) {
  if (api == "cuda") open_nvrtc();
  if (api == "musa") {
    ScratchFolder folder;
    run_mcc({"--version"}, folder);
  }
}

}  // namespace tw
