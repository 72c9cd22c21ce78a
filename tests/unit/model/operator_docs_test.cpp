#include <gtest/gtest.h>

#include <cstdlib>

#include "base/text.h"
#include "import/onnx/source.h"
#include "import/tensorflow/source.h"
#include "io/write_file.h"

namespace tw {
namespace {

std::string operator_section(std::string_view title, const std::vector<std::string>& names) {
  constexpr size_t kLineLength = 100;
  std::string text = cat("\n## ", title, " (", names.size(), ")\n\n");
  std::string line;
  for (const std::string& name : names) {
    if (line.size() + name.size() + 3 > kLineLength) text += std::exchange(line, "") + '\n';
    line += cat(line.empty() ? "`" : " `", name, '`');
  }
  return text + line + '\n';
}

std::string operators_page() {
  return cat(
      "# Operators\n\n"
      "<!-- Generated: TILEWRIGHT_UPDATE_DOCS=1 build/tests/unit/model_test -->\n\n"
      "These are the operators that the importers know. `tilewright inspect MODEL` lists any\n"
      "others that a model uses. An attribute value that is not implemented is refused by name.\n",
      operator_section("TensorFlow", tf::supported_operators()),
      operator_section("ONNX", onnx::supported_operators()));
}

TEST(OperatorDocs, AreCurrent) {
  const std::string path = TILEWRIGHT_ROOT "/docs/operators.md";
  if (std::getenv("TILEWRIGHT_UPDATE_DOCS") != nullptr) write_file(path, operators_page());
  EXPECT_EQ(map_file(path).bytes, operators_page())
      << "run TILEWRIGHT_UPDATE_DOCS=1 build/tests/unit/model_test";
}

}  // namespace
}  // namespace tw
