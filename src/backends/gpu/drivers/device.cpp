#include "backends/gpu/drivers/device.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>

#include "backends/gpu/drivers/cuda_api.h"
#include "backends/gpu/drivers/driver.h"
#include "base/error.h"

namespace tw {
namespace {

struct Api {
  std::string_view name;
  std::unique_ptr<Driver> (*open)();
};

constexpr Api kApis[] = {{"cuda", cuda_driver}, {"musa", musa_driver}, {"opencl", opencl_driver}};

const Api* api_of(std::string_view device) {
  const auto* api = std::ranges::find(kApis, device.substr(0, device.find(':')), &Api::name);
  return api == std::end(kApis) ? nullptr : api;
}

size_t index_in(std::string_view device) {
  const size_t colon = device.find(':');
  if (colon == std::string_view::npos) return 0;
  size_t index = 0;
  const char* const end = device.data() + device.size();
  const auto parsed = std::from_chars(device.data() + colon + 1, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    throw UserError(cat("there is no device ", quote(device)),
                    cat("give a device's number, as in ", device.substr(0, colon),
                        ":0; `tilewright devices` lists them"));
  }
  return index;
}

DeviceInfo find_device(Driver& driver, std::string_view name) {
  const std::vector<DeviceInfo> devices = driver.list();
  const size_t index = index_in(name);
  if (index < devices.size()) return devices[index];
  throw UserError(cat("there is no device ", quote(name), ": the last is ", devices.back().id()),
                  "choose one that `tilewright devices` lists");
}

}  // namespace

void throw_device_failure(DeviceFailure kind, const std::string& device,
                          const std::string& failure) {
  switch (kind) {
    case DeviceFailure::OutOfMemory:
      throw OutOfDeviceMemory(
          cat(device, " is out of memory: ", failure),
          "use a smaller batch or --memory-budget, or stop other programs that use the device");
    case DeviceFailure::Lost:
      throw UserError(cat(device, " is lost to this process: ", failure),
                      "start the process again, since no later request can succeed; if it recurs, "
                      "check the card and the system's log, or use --device cpu");
    case DeviceFailure::WrongArchitecture:
      throw RejectedKernels(
          cat(device, " cannot run kernels that are for another architecture: ", failure),
          "leave --target out, or give the one that `tilewright devices` lists");
    case DeviceFailure::BadBinary:
      throw RejectedKernels(cat("the driver of ", device, " rejects the kernels: ", failure),
                            "update the driver, or use a compiler that is no newer than it");
    case DeviceFailure::Other: break;
  }
  throw UserError(cat(device, ": ", failure), "check the device's driver, or use --device cpu");
}

std::string DeviceInfo::id() const { return cat(api, ':', index); }

std::string DeviceInfo::target() const { return cat(api, ':', architecture); }

bool names_gpu(std::string_view name) { return api_of(name) != nullptr; }

std::shared_ptr<Device> open_device(std::string_view name) {
  static std::mutex mutex;
  static std::map<std::pair<const Api*, size_t>, std::weak_ptr<Device>> opened;

  const Api* const api = api_of(name);
  TW_ASSERT(api != nullptr, name);
  const size_t index = index_in(name);
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Device>& known = opened[{api, index}];
  if (std::shared_ptr<Device> device = known.lock()) return device;
  const std::unique_ptr<Driver> driver = api->open();
  std::shared_ptr<Device> device = driver->open(find_device(*driver, name));
  known = device;
  return device;
}

void require_target(const DeviceInfo& device, std::string_view target) {
  if (device.target() == target) return;
  throw UserError(cat("the program is for ", target, ", but ", device.id(), ", ",
                      quote(device.name), ", is ", device.target()),
                  cat("run the same command with --device ", device.id(), " --target ",
                      device.target(), ", or leave --target out"));
}

void check_cuda_installed() {
  static_cast<void>(cu::open_driver_library("cuda"));
  check_compiler("cuda");
}

void check_usable(std::string_view name) {
  const Api* const api = api_of(name);
  TW_ASSERT(api != nullptr, name);
  static_cast<void>(compile_for_gpu(find_device(*api->open(), name).target(), ""));
}

void survey_devices(FunctionRef<void(const DeviceInfo&)> found,
                    FunctionRef<void(std::string_view, const UserError&)> failed) {
  for (const Api& api : kApis) {
    try {
      for (const DeviceInfo& device : api.open()->list()) found(device);
      check_compiler(api.name);
    } catch (const UserError& error) {
      failed(api.name, error);
    }
  }
}

}  // namespace tw
