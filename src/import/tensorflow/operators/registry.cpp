#include "import/tensorflow/converter.h"

namespace tw::tf {

const Registry& registry() {
  static const Registry converters = [] {
    Registry all;
    return all;
  }();
  return converters;
}

}  // namespace tw::tf
