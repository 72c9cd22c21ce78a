#include "base/trace.h"

#include <chrono>

namespace tw {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Trace::Trace() : enclosing_(current_trace) { current_trace = this; }

Trace::~Trace() { current_trace = enclosing_; }

void Trace::set_recording(bool recording) { current_trace = recording ? this : enclosing_; }

Trace* Trace::current() { return current_trace; }

int64_t Trace::now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace tw
