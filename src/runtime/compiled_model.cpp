#include "runtime/compiled_model.h"

#include <mutex>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/device_tensor.h"
#include "runtime/frame.h"

namespace tw {
namespace {

class CompiledModel final : public Executable {
 public:
  explicit CompiledModel(Program program) : program_(std::move(program)) {}

  RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) override {
    TW_ASSERT(inputs.size() == program_.main.inputs.size());
    if (TextArena::current() == nullptr) return run_in_own_scope(inputs, outputs);
    // A request that throws drops its context, so no half-finished state is ever reused.
    std::unique_ptr<Context> context = take_context();
    Frame& frame = context->frame;
    const auto exchange_outputs = [&] {
      for (size_t i = 0; i < outputs.size(); ++i) std::swap(outputs[i], frame.result(i));
    };
    outputs.resize(program_.main.outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) frame.feed(i, inputs[i]);
    context->request.stats = {};
    context->stays.resize(context->request.device != nullptr ? outputs.size() : 0);
    for (size_t i = 0; i < context->stays.size(); ++i) {
      const bool stays = context->stays[i] = is_on_device(outputs[i]);
      frame.expect_readers(i, {!stays, stays});
      if (stays) outputs[i] = {};
    }
    exchange_outputs();
    frame.run();
    exchange_outputs();
    for (size_t i = 0; i < context->stays.size(); ++i) {
      if (!context->stays[i] && is_on_device(outputs[i])) outputs[i] = host_view(outputs[i]);
    }

    const RequestStats stats = context->request.stats;
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(context));
    return stats;
  }

  [[nodiscard]] int kernel_count() const override { return compiled_kernel_count(program_); }

  [[nodiscard]] const Program* program() const override { return &program_; }

 private:
  struct Context {
    explicit Context(const Program& program)
        : request{program.code->make_runner(program), program.code->device_memory()},
          frame(program.main, request) {}
    RequestState request;
    Frame frame;
    std::vector<bool> stays;  ///< With a device, for each output: whether it may stay there.
  };

  /// Tasks leave their text in an arena, so there must be one.
  RequestStats run_in_own_scope(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
    const StringScope scope;
    const RequestStats stats = run(inputs, outputs);
    for (Tensor& output : outputs) {
      if (output.dtype() == DType::String) output = own_strings(output);
    }
    return stats;
  }

  std::unique_ptr<Context> take_context() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Context>(program_);
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  Program program_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace

std::unique_ptr<Executable> load_program(Program program) {
  return std::make_unique<CompiledModel>(std::move(program));
}

}  // namespace tw
