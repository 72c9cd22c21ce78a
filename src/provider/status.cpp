#include "provider/status.h"

#include <algorithm>

#include "base/error.h"
#include "io/encoding.h"

namespace tw::provider {
namespace {

/// A message may quote a request's bytes, and the language bindings decode it as UTF-8.
std::string decodable(std::string message) {
  if (!is_utf8(message))
    std::ranges::replace_if(message, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return message;
}

}  // namespace

// None is ORT_EP_FAIL, at which Python's sessions would leave the provider for good.
OrtStatus* as_status(FunctionRef<void()> work) noexcept {
  const OrtApi& api = Ort::GetApi();
  try {
    try {
      work();
      return nullptr;
    } catch (const UserError& error) {
      return api.CreateStatus(ORT_INVALID_ARGUMENT,
                              decodable(cat("Tilewright: ", error.what())).c_str());
    } catch (const Ort::Exception& error) {
      return api.CreateStatus(error.GetOrtErrorCode(), error.what());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      const std::string message =
          cat("internal error: ", error.what(), "\n  This is a bug in Tilewright.");
      return api.CreateStatus(ORT_FAIL, message.c_str());
    }
  } catch (const std::bad_alloc&) {
    return api.CreateStatus(ORT_FAIL, "Tilewright: out of memory\n  fix: use a smaller batch");
  } catch (...) {
    return api.CreateStatus(ORT_FAIL, "Tilewright: the work was interrupted");
  }
}

}  // namespace tw::provider
