#include "provider/status.h"

#include "base/error.h"

namespace tw::provider {

// None is ORT_EP_FAIL, at which Python's sessions would leave the provider for good.
OrtStatus* as_status(FunctionRef<void()> work) noexcept {
  const OrtApi& api = Ort::GetApi();
  try {
    try {
      work();
      return nullptr;
    } catch (const UserError& error) {
      return api.CreateStatus(ORT_INVALID_ARGUMENT, cat("Tilewright: ", error.what()).c_str());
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
