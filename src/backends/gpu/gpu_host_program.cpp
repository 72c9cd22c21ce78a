#include "backends/gpu/gpu_host_program.h"

#include "backends/source/check_program.h"
#include "base/text.h"

namespace tw {
namespace {

constexpr const char* kHostMain = R"(// Runs the model once.
//
//     host FOLDER
//
// reads input0.bin, input1.bin and so on from FOLDER, and writes output0.bin and so on there. Each
// file is one tensor's elements, row-major. With no FOLDER it lists their names, types and shapes.
//
//     host --check FOLDER
//
// compares each kernel, and then such a run, with the expected values there. check.sh does that.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

struct Port {
  const char* description;
  int64_t offset;  // In the device's memory. Negative for an input that no kernel reads.
  size_t bytes;
};

struct Launch {
  const char* entry;
  int threads;
  int shared_bytes;  // Dynamic.
  int64_t blocks;
  int64_t header;
  bool persistent;  // Each block takes work until none is left, so any grid will do.
};

[[noreturn]] void fail(const std::string& cause) {
  std::fprintf(stderr, "error: %s\n", cause.c_str());
  std::exit(2);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

#include "check.h"
#include "plan.h"
#include "device.h"

// Runs the kernels one at a time, in memory of their own.
bool kernels_agree(const Check& check, Device& device, Buffer weights, const std::string& memory) {
  const std::string table = read_file(SOURCE_DIR "/check/table.bin");
  Buffer buffers[] = {weights, device.upload(memory.data(), kUploadEnd, kMemoryBytes),
                      device.upload(table.data(), table.size(), table.size())};
  device.wait();
  std::vector<char> buffer(check.buffer_bytes());
  return check.kernels_agree(
      buffer.data(),
      [&](int step) {
        device.launch(kCheckLaunches.at(step), buffers);
        device.wait();
      },
      [&](size_t offset, size_t bytes) { device.download(buffer.data(), buffers[1], offset, bytes); },
      [&](size_t offset, size_t bytes) { device.overwrite(buffers[1], offset, buffer.data(), bytes); });
}

int main(int count, char** words) {
  const bool checks = count == 3 && std::string(words[1]) == "--check";
  if (count != 2 && !checks) {
    std::printf("usage: host [--check] FOLDER\n");
    for (size_t i = 0; i < kInputs.size(); ++i)
      std::printf("  input%zu.bin: %s\n", i, kInputs[i].description);
    for (size_t i = 0; i < kOutputs.size(); ++i)
      std::printf("  output%zu.bin: %s\n", i, kOutputs[i].description);
    return 2;
  }
  const std::string folder = words[count - 1];
  const Check check = checks ? Check(folder) : Check();

  // The inputs, zeroed counters, a record of failure and the outputs lie one after another.
  std::string memory(kDownloadEnd, '\0');
  for (size_t i = 0; i < kInputs.size(); ++i) {
    if (kInputs[i].offset < 0) continue;
    const std::string path = folder + "/input" + std::to_string(i) + ".bin";
    const std::string bytes = read_file(path);
    if (bytes.size() != kInputs[i].bytes) fail(path + " is not the size of " + kInputs[i].description);
    memory.replace(kInputs[i].offset, bytes.size(), bytes);
  }

  Device device;
  const std::string weights = read_file(SOURCE_DIR "/weights.bin");
  const std::string table = read_file(SOURCE_DIR "/table.bin");
  const Buffer on_device = device.upload(weights.data(), weights.size(), weights.size());
  if (checks && !kernels_agree(check, device, on_device, memory)) return 1;
  Buffer buffers[] = {on_device, device.upload(memory.data(), kUploadEnd, kMemoryBytes),
                      device.upload(table.data(), table.size(), table.size())};
  for (const Launch& launch : kLaunches) device.launch(launch, buffers);
  device.download(&memory[kFaultAt], buffers[1], kFaultAt, kDownloadEnd - kFaultAt);

  int64_t fault[5];  // The check, the value, its lowest and its extent, and its position.
  std::memcpy(fault, &memory[kFaultAt], sizeof fault);
  if (fault[0] != 0) {
    fail(std::string(kChecks.at(fault[0] - 1)) + ": " + std::to_string(fault[1]) + " at position " +
         std::to_string(fault[4]) + " is not a valid index or divisor");
  }
  std::vector<char*> outputs;
  for (size_t i = 0; i < kOutputs.size(); ++i) {
    outputs.push_back(&memory[kOutputs[i].offset]);
    const std::string path = folder + "/output" + std::to_string(i) + ".bin";
    std::ofstream file(path, std::ios::binary);
    if (!file.write(outputs[i], kOutputs[i].bytes).flush()) fail("cannot write " + path);
  }
  return checks && !check.outputs_agree(outputs) ? 1 : 0;
}
)";

/// API(x), TYPE(x) and kPrefix spell CUDA's names, or MUSA's.
constexpr const char* kDriverDevice = R"(
#define CALL(name, ...) \
  if (const int status = API(name)(__VA_ARGS__)) fail(#name " failed with error " + std::to_string(status))

using Buffer = TYPE(deviceptr);

class Device {
 public:
  Device() {
    TYPE(device) device;
    TYPE(context) context;
    int major = 0, minor = 0;
    CALL(Init, 0);
    CALL(DeviceGet, &device, 0);
    CALL(DeviceGetAttribute, &major, TYPE(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), device);
    CALL(DeviceGetAttribute, &minor, TYPE(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), device);
    CALL(DeviceGetAttribute, &units_, TYPE(_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), device);
    const std::string found = kPrefix + std::to_string(major) + std::to_string(minor);
    if (found != ARCHITECTURE) {
      fail("the kernels are for " ARCHITECTURE ", but the device is " + found +
           "; write the project again with --target " + kApi + ":" + found);
    }
    CALL(DevicePrimaryCtxRetain, &context, device);
    CALL(CtxPushCurrent, context);
    CALL(StreamCreate, &stream_, 0);
  }

  Buffer upload(const char* from, size_t bytes, size_t capacity) {
    Buffer buffer;
    CALL(MemAlloc, &buffer, capacity + 1);
    if (bytes > 0) CALL(MemcpyHtoDAsync, buffer, from, bytes, stream_);
    return buffer;
  }

  void launch(Launch launch, Buffer* buffers) {
    TYPE(function)& kernel = kernels_[launch.entry];
    if (kernel == nullptr) {
      TYPE(module) code;
      CALL(ModuleLoadData, &code, read_file(BINARY_DIR "/" + std::string(launch.entry) + ".bin").c_str());
      CALL(ModuleGetFunction, &kernel, code, launch.entry);
      if (launch.shared_bytes > 0)
        CALL(FuncSetAttribute, kernel, TYPE(_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES), launch.shared_bytes);
    }
    int resident = 0;
    CALL(OccupancyMaxActiveBlocksPerMultiprocessor, &resident, kernel, launch.threads, launch.shared_bytes);
    if (launch.persistent) launch.blocks = std::min<int64_t>(launch.blocks, resident * units_);
    void* arguments[] = {&buffers[0], &buffers[1], &buffers[2], &launch.header};
    CALL(LaunchKernel, kernel, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes, stream_, arguments, nullptr);
  }

  void download(char* to, Buffer from, size_t offset, size_t bytes) {
    CALL(MemcpyDtoHAsync, to, from + offset, bytes, stream_);
    wait();
  }

  void overwrite(Buffer to, size_t offset, const char* from, size_t bytes) {
    CALL(MemcpyHtoDAsync, to + offset, from, bytes, stream_);
    wait();
  }

  void wait() { CALL(StreamSynchronize, stream_); }

 private:
  int units_ = 0;
  TYPE(stream) stream_;
  std::map<std::string, TYPE(function)> kernels_;
};
)";

constexpr const char* kOpenClDevice = R"(#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define CHECK(status, what) \
  if (const int code = (status)) fail(what " failed with OpenCL error " + std::to_string(code))

using Buffer = cl_mem;

// The first device of the first platform.
class Device {
 public:
  Device() {
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, nullptr), "finding a platform");
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device_, nullptr), "finding a device");
    context_ = clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &status_);
    CHECK(status_, "making a context");
    queue_ = clCreateCommandQueue(context_, device_, 0, &status_);
    CHECK(status_, "making a queue");
  }

  Buffer upload(const char* from, size_t bytes, size_t capacity) {
    const Buffer buffer = clCreateBuffer(context_, CL_MEM_READ_WRITE, capacity + 1, nullptr, &status_);
    CHECK(status_, "allocating");
    if (bytes == 0) return buffer;
    CHECK(clEnqueueWriteBuffer(queue_, buffer, CL_TRUE, 0, bytes, from, 0, nullptr, nullptr), "uploading");
    return buffer;
  }

  void launch(Launch launch, Buffer* buffers) {
    cl_kernel& kernel = kernels_[launch.entry];
    if (kernel == nullptr) {
      const std::string source = read_file(SOURCE_DIR "/" + std::string(launch.entry) + ".cl");
      const char* text = source.c_str();
      const cl_program program = clCreateProgramWithSource(context_, 1, &text, nullptr, &status_);
      CHECK(status_, "reading the kernels");
      cl_device_fp_config floats = 0;
      CHECK(clGetDeviceInfo(device_, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, nullptr), "asking the device");
      const char* options = floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
      status_ = clBuildProgram(program, 1, &device_, options, nullptr, nullptr);
      if (status_ != CL_SUCCESS) print_build_log(program);
      CHECK(status_, "building the kernels");
      kernel = clCreateKernel(program, launch.entry, &status_);
      CHECK(status_, "finding the kernel");
    }
    for (int i = 0; i < 3; ++i) CHECK(clSetKernelArg(kernel, i, sizeof(Buffer), &buffers[i]), "passing a buffer");
    CHECK(clSetKernelArg(kernel, 3, sizeof launch.header, &launch.header), "passing a number");
    const size_t local = launch.threads, global = launch.blocks * local;
    CHECK(clEnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr), "launching");
  }

  void download(char* to, Buffer from, size_t offset, size_t bytes) {
    CHECK(clEnqueueReadBuffer(queue_, from, CL_TRUE, offset, bytes, to, 0, nullptr, nullptr), "downloading");
  }

  void overwrite(Buffer to, size_t offset, const char* from, size_t bytes) {
    CHECK(clEnqueueWriteBuffer(queue_, to, CL_TRUE, offset, bytes, from, 0, nullptr, nullptr), "uploading");
  }

  void wait() { CHECK(clFinish(queue_), "running the kernels"); }

 private:
  void print_build_log(cl_program program) const {
    size_t bytes = 0;
    clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes);
    std::vector<char> log(bytes + 1);
    clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr);
    std::fprintf(stderr, "%s\n", log.data());
  }

  cl_int status_ = 0;
  cl_device_id device_;
  cl_context context_;
  cl_command_queue queue_;
  std::map<std::string, cl_kernel> kernels_;
};
)";

constexpr const char* kCMakeStart = R"(cmake_minimum_required(VERSION 3.18)
project(Model LANGUAGES CXX)

add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_17)
target_compile_definitions(host PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

)";

constexpr const char* kCMakeOpenCl = R"(find_package(OpenCL REQUIRED)
target_link_libraries(host PRIVATE OpenCL::OpenCL)
)";

constexpr const char* kCMakeDriver = R"(
find_program(DEVICE_COMPILER ${COMPILER_NAME} HINTS /usr/local/${API}/bin REQUIRED)
get_filename_component(SDK ${DEVICE_COMPILER}/../.. ABSOLUTE)
find_path(DRIVER_INCLUDE ${API}.h HINTS ${SDK}/include REQUIRED)
find_library(DRIVER_LIBRARY ${API} PATHS ${SDK}/lib ${SDK}/lib64/stubs REQUIRED)

foreach(source ${KERNELS})
  get_filename_component(entry ${source} NAME_WE)
  add_custom_command(OUTPUT ${entry}.bin DEPENDS ${source} VERBATIM
                     COMMAND ${DEVICE_COMPILER} ${PROJECT_SOURCE_DIR}/${source} ${FLAGS} -o ${entry}.bin)
  target_sources(host PRIVATE ${entry}.bin)
endforeach()
target_compile_definitions(host PRIVATE BINARY_DIR="${PROJECT_BINARY_DIR}" ARCHITECTURE="${ARCHITECTURE}")
target_include_directories(host PRIVATE ${DRIVER_INCLUDE})
target_link_libraries(host PRIVATE ${DRIVER_LIBRARY})
)";

}  // namespace

std::string source_file_of(const GpuEntry& entry, GpuDialect dialect) {
  return cat(entry.name, dialect == GpuDialect::OpenCl ? ".cl"
                         : dialect == GpuDialect::Cuda ? ".cu"
                                                       : ".mu");
}

std::vector<ProjectFile> gpu_project_files(const GpuCode& code) {
  const GpuTarget& target = code.target;
  const bool is_cuda = target.dialect == GpuDialect::Cuda;
  const bool is_opencl = target.dialect == GpuDialect::OpenCl;
  std::vector<ProjectFile> files;
  std::string kernels;
  for (const GpuEntry& entry : code.entries) {
    if (entry.source.empty()) continue;
    files.push_back({source_file_of(entry, target.dialect), entry.source});
    kernels += ' ' + files.back().name;
  }
  files.push_back({"host.cpp", kHostMain});
  files.push_back(check_header());
  if (is_opencl) {
    files.push_back({"device.h", kOpenClDevice});
    files.push_back({"CMakeLists.txt", cat(kCMakeStart, kCMakeOpenCl)});
    return files;
  }
  files.push_back({"device.h", cat("#include <", target.api(), ".h>\n\n#define API(name) ",
                                   is_cuda ? "cu" : "mu", "##name\n#define TYPE(name) ",
                                   is_cuda ? "CU" : "MU", "##name\nconstexpr const char* kApi = \"",
                                   target.api(), "\";\nconstexpr const char* kPrefix = \"",
                                   is_cuda ? "sm_" : "mp_", "\";\n", kDriverDevice)});
  files.push_back(
      {"CMakeLists.txt",
       cat(kCMakeStart, "set(API ", target.api(), ")\nset(ARCHITECTURE ", target.architecture(),
           ")\nset(KERNELS", kernels, ")\n",
           is_cuda ? "set(COMPILER_NAME nvcc)\n"
                     "set(FLAGS -w --cubin --fmad=false --gpu-architecture=${ARCHITECTURE})\n"
                   : "set(COMPILER_NAME mcc)\n"
                     "set(FLAGS -w -O2 --cuda-device-only -ffp-contract=off "
                     "--offload-arch=${ARCHITECTURE})\n",
           kCMakeDriver)});
  return files;
}

}  // namespace tw
