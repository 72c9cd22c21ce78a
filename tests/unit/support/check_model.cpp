#include "support/check_model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "graph/text_form.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {

Tensors fenced(const Tensors& tensors, bool at_end) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  Tensors copies;
  for (const Tensor& tensor : tensors) {
    const int64_t usable = (tensor.bytes() + page - 1) / page * page;
    const int64_t mapped = usable + 2 * page;
    const std::shared_ptr<void> memory(
        mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        [mapped](void* address) { munmap(address, mapped); });
    std::byte* data = static_cast<std::byte*>(memory.get()) + page;
    mprotect(data, usable, PROT_READ | PROT_WRITE);
    if (at_end) data += usable - tensor.bytes();
    std::copy_n(tensor.data(), tensor.bytes(), data);
    copies.push_back(Tensor::borrow(tensor.dtype(), tensor.dims(), data, memory));
  }
  return copies;
}

void expect_interpreters_results(Executable& executable, const RandomModel& model,
                                 double tolerance) {
  Tensors outputs;
  for (const Tensors& request : model.requests) {
    ASSERT_NO_THROW(executable.run(request, outputs));
    ASSERT_TRUE(same_results(interpret(model.graph, request), outputs, tolerance));
  }
}

RandomModel model_of(const char* text, std::initializer_list<int64_t> sizes) {
  RandomModel model{parse_graph(text)};
  Random random(1);
  for (const int64_t size : sizes) {
    Tensors& request = model.requests.emplace_back();
    for (const ValueId input : model.graph.inputs()) {
      Dims dims;
      for (const Expr axis : model.graph.type(input).shape)
        dims.push_back(axis.as_int().value_or(size));
      request.push_back(random.tensor(DType::F32, dims));
    }
  }
  return model;
}

}  // namespace tw::test
