// The two functions that ONNX Runtime looks up in a provider's library.

#include <charconv>

#include "provider/provider.h"
#include "provider/status.h"

namespace tw::provider {
namespace {

struct Factory : OrtEpFactory {
  int release = 0;  ///< ONNX Runtime's minor version.
};

/// Tensors come and go in the host's memory, so the CPU is our device even where a GPU computes.
OrtStatus* choose_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                          size_t count, OrtEpDevice** chosen, size_t room,
                          size_t* chosen_count) noexcept {
  *chosen_count = 0;
  for (const OrtHardwareDevice* device : std::span(devices, count)) {
    if (room == 0 || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU)
      continue;
    OrtStatus* status = Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, chosen);
    if (status == nullptr) *chosen_count = 1;
    return status;
  }
  return nullptr;
}

OrtStatus* create_provider(OrtEpFactory* factory, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                           const OrtSessionOptions* session, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return as_status(
      [&] { *provider = new Provider(session, logger, static_cast<Factory*>(factory)->release); });
}

/// `version` is ONNX Runtime's, as in `1.24.2`.
Factory make_factory(std::string_view version) {
  Factory factory{{.ort_version_supported = ORT_API_VERSION}};
  version.remove_prefix(version.find('.') + 1);
  std::from_chars(version.data(), version.data() + version.size(), factory.release);
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Tilewright"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return TILEWRIGHT_VERSION; };
  factory.GetSupportedDevices = choose_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // We have no memory, copies or streams of our own.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace tw::provider

extern "C" {

[[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                            const OrtApiBase* base,
                                                            const OrtLogger* /*logger*/,
                                                            OrtEpFactory** factories, size_t room,
                                                            size_t* count) {
  *count = 0;
  const OrtApi* const api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    static const std::string message = tw::cat("Tilewright needs ONNX Runtime 1.", ORT_API_VERSION,
                                               " or later\n  fix: upgrade ONNX Runtime");
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  if (room == 0) return api->CreateStatus(ORT_INVALID_ARGUMENT, "there is no room for a factory");
  Ort::InitApi(api);
  return tw::provider::as_status([&] {
    factories[0] = new tw::provider::Factory(tw::provider::make_factory(base->GetVersionString()));
    *count = 1;
  });
}

[[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<tw::provider::Factory*>(factory);
  return nullptr;
}

}  // extern "C"
