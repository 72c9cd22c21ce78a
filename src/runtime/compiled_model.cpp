#include "runtime/compiled_model.h"

#include "base/error.h"
#include "runtime/frame.h"
#include "runtime/machine_code.h"

namespace tw {
namespace {

class CompiledModel final : public Executable {
 public:
  CompiledModel(Program program, PlanObserver observer)
      : program_(std::move(program)), plans_(program_, std::move(observer)) {}

  RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) override {
    TW_ASSERT(inputs.size() == program_.main.inputs.size());
    // A request that throws drops its context, so no half-finished state is ever reused.
    std::unique_ptr<Context> context = take_context();
    Frame& frame = context->frame;
    const auto exchange_outputs = [&] {
      for (size_t i = 0; i < outputs.size(); ++i) std::swap(outputs[i], frame.result(i));
    };
    outputs.resize(program_.main.outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) frame.feed(i, inputs[i]);
    context->request.stats = {};
    exchange_outputs();
    frame.run();
    exchange_outputs();

    const RequestStats stats = context->request.stats;
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(context));
    return stats;
  }

  [[nodiscard]] int kernel_count() const override {
    return static_cast<int>(program_.kernels.size());
  }

  [[nodiscard]] const Program& program() const { return program_; }

 private:
  struct Context {
    Context(const Program& program, PlanCache& plans)
        : request{program, plans}, frame(program.main, request) {}
    RequestState request;
    Frame frame;
  };

  std::unique_ptr<Context> take_context() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      if (program_.code) program_.code->require_runnable();
      return std::make_unique<Context>(program_, plans_);
    }
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  Program program_;
  PlanCache plans_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace

std::unique_ptr<Executable> load_program(Program program, PlanObserver observer) {
  return std::make_unique<CompiledModel>(std::move(program), std::move(observer));
}

const Program* program_of(const Executable& executable) {
  const auto* compiled = dynamic_cast<const CompiledModel*>(&executable);
  return compiled != nullptr ? &compiled->program() : nullptr;
}

}  // namespace tw
