#include "import/tensorflow/importer.h"

namespace tw::tf {

void add_table_handlers(Handlers& /*handlers*/) {}

}  // namespace tw::tf
