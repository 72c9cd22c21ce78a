// Parses the bytes as a graph's text form. What is accepted must print as text that parses again.
// Seed it with the graphs that --dump-ir writes.

#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "graph/text_form.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tw;
  const StringScope scope;
  std::optional<Graph> graph;
  try {
    graph = parse_graph({reinterpret_cast<const char*>(data), size});
  } catch (const UserError&) {
    return 0;
  }
  (void)parse_graph(print_graph(*graph));
  return 0;
}
