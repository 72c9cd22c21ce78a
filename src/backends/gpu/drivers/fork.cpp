#include "backends/gpu/drivers/fork.h"

#include <pthread.h>

#include <atomic>

#include "base/error.h"

namespace tw {
namespace {

// Bit sets, indexed by `bit_of_api`.
std::atomic<unsigned> started_apis = 0;
std::atomic<unsigned> inherited_apis = 0;

unsigned bit_of_api(std::string_view api) {
  if (api == "cuda") return 1;
  return api == "musa" ? 2 : 4;
}

}  // namespace

void note_driver_started(std::string_view api) {
  if (started_apis.fetch_or(bit_of_api(api)) == 0)
    pthread_atfork(nullptr, nullptr, [] { inherited_apis = started_apis.load(); });
}

bool driver_is_inherited(std::string_view api) { return (inherited_apis & bit_of_api(api)) != 0; }

void refuse_inherited_driver(std::string_view api) {
  if (!driver_is_inherited(api)) return;
  throw UserError(cat("a forked process cannot use ", api,
                      ": its parent had started the GPU's driver, which does not survive fork"),
                  "start the process with multiprocessing's \"spawn\" method, or fork before any "
                  "model is loaded on the GPU");
}

}  // namespace tw
