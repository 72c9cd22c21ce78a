// From source to what a device loads: NVRTC for CUDA, and the program `mcc` for MUSA.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <optional>

#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/drivers/shared_library.h"
#include "base/error.h"
#include "base/process.h"

namespace tw {
namespace {

/// Newest first. A release adds architectures and drops others: 13 has none before sm_75.
SharedLibrary open_nvrtc() {
  return {"NVRTC, which compiles CUDA kernels",
          "TILEWRIGHT_NVRTC_LIBRARY",
          {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so",
           "/usr/local/cuda-12/lib64/libnvrtc.so.12"},
          "install the CUDA toolkit"};
}

/// Gives nothing if this NVRTC does not know the architecture.
std::optional<CompiledSource> try_nvrtc(const SharedLibrary& library,
                                        const std::string& architecture,
                                        const std::string& source) {
  constexpr int kInvalidOption = 5;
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

  const std::string for_device = "--gpu-architecture=" + architecture;
  const std::vector<std::string> usual = gpu_compiler_options("cuda:");
  std::vector options = {for_device.c_str()};
  for (const std::string& option : usual) options.push_back(option.c_str());
  const int status =
      call("CompileProgram", program, static_cast<int>(options.size()), options.data());
  std::string log = fetch("GetProgramLog");
  log.resize(std::strlen(log.c_str()));
  if (status == kInvalidOption) return std::nullopt;
  if (status != 0) throw InternalError(cat("NVRTC rejects the kernels:\n", log));
  return CompiledSource{fetch("GetCUBIN"), std::move(log)};
}

CompiledSource compile_with_nvrtc(const std::string& architecture, const std::string& source) {
  SharedLibrary library = open_nvrtc();
  const std::string newest = library.file();
  while (true) {
    if (auto compiled = try_nvrtc(library, architecture, source)) return std::move(*compiled);
    if (library.open_next()) continue;
    throw UserError(cat(quote(newest), " cannot compile for ", architecture,
                        library.file() == newest ? "" : ", nor can any other NVRTC here"),
                    "check the target, or install a CUDA toolkit that supports it, as CUDA 12 does "
                    "sm_50 to sm_72");
  }
}

/// Returns what it printed.
std::string run_mcc(std::vector<std::string> words) {
  const char* const usual = "/usr/local/musa/bin/mcc";
  words.insert(words.begin(),
               environment_or("TILEWRIGHT_MCC", access(usual, X_OK) == 0 ? usual : "mcc"));
  const ProgramResult result = run_program(words);
  if (result.start_error != 0) {
    throw UserError(cat("cannot run ", quote(words[0]), ", which compiles MUSA kernels (",
                        std::strerror(result.start_error), ')'),
                    "install the MUSA SDK, or set TILEWRIGHT_MCC to the compiler's file");
  }
  if (!result.succeeded) {
    throw UserError(cat(quote(words[0]), " failed: ", quote(result.output)),
                    "check the target, and the installation of the MUSA SDK");
  }
  return result.output;
}

CompiledSource compile_with_mcc(const std::string& architecture, const std::string& source) {
  const ScratchFolder folder;
  std::vector<std::string> words = gpu_compiler_options("musa:");
  words.insert(words.begin(), folder.write("kernels.mu", source));
  words.insert(words.end(), {"--offload-arch=" + architecture, "-o", folder.file("kernels.bin")});
  std::string log = run_mcc(std::move(words));
  return {folder.read("kernels.bin"), std::move(log)};
}

}  // namespace

std::string gpu_compiler(std::string_view target) {
  if (target.starts_with("musa:")) return "mcc " + run_mcc({"--version"});
  if (!target.starts_with("cuda:")) return "";
  const SharedLibrary library = open_nvrtc();
  int (*get_version)(int*, int*) = nullptr;
  library.bind(get_version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  // NVRTC does not tell its patch level, but its file has another size.
  Dl_info loaded{};
  struct stat file = {};
  if (dladdr(reinterpret_cast<void*>(get_version), &loaded) != 0) stat(loaded.dli_fname, &file);
  return cat("NVRTC ", major, '.', minor, " of ", file.st_size, " bytes");
}

std::vector<std::string> gpu_compiler_options(std::string_view target) {
  // Only the multiply-adds that the source spells out may be fused.
  if (target.starts_with("cuda:")) return {"--fmad=false", "--ptxas-options=-v", "-w"};
  if (target.starts_with("musa:")) return {"-O2", "-w", "-ffp-contract=off", "--cuda-device-only"};
  return {};
}

CompiledSource compile_for_gpu(std::string_view target, const std::string& source) {
  const std::string architecture(target.substr(target.find(':') + 1));
  if (target.starts_with("cuda:")) return compile_with_nvrtc(architecture, source);
  if (target.starts_with("musa:")) return compile_with_mcc(architecture, source);
  return {source, ""};
}

void check_compiler(std::string_view api) {
  if (api == "cuda") open_nvrtc();
  if (api == "musa") run_mcc({"--version"});
}

}  // namespace tw
