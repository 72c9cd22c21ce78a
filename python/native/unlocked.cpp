#include "unlocked.h"

#include <unistd.h>

#include <chrono>
#include <thread>
#include <utility>

namespace nb = nanobind;

namespace tw::python {
namespace {

// The GIL guards these, so a request pays for no lock of their own.
int unlocked_calls = 0;
int pending_forks = 0;
unsigned long main_thread = 0;

/// More than 1 where a warning's or a signal's handler calls us again.
thread_local int own_unlocked_calls = 0;

thread_local const std::atomic<bool>* stop_flag = nullptr;

void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // Python is exiting, and ends this daemon thread by unwinding it. That would abort the process
    // at the first destructor, so the thread waits for the exit instead.
    while (true) pause();
  }
}

void let_others_run() {
  PyThreadState* const thread = PyEval_SaveThread();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  take_gil(thread);
}

/// Runs Python's signal handlers. The exception of one that raises stays set for the caller.
bool signal_handler_raised() {
  const nb::gil_scoped_acquire gil;
  return PyErr_CheckSignals() != 0;
}

bool flag_is_set() { return stop_flag != nullptr && *stop_flag; }

bool flag_or_signal() { return flag_is_set() || signal_handler_raised(); }

}  // namespace

Unlocked::Unlocked()
    : interrupts_(PyThread_get_thread_ident() == main_thread ? flag_or_signal : flag_is_set) {
  while (pending_forks > 0 && own_unlocked_calls == 0) let_others_run();
  ++unlocked_calls;
  ++own_unlocked_calls;
  thread_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  take_gil(thread_);
  --unlocked_calls;
  --own_unlocked_calls;
}

StopWhen::StopWhen(const std::atomic<bool>& flag) : enclosing_(std::exchange(stop_flag, &flag)) {}

StopWhen::~StopWhen() { stop_flag = enclosing_; }

void watch_forks() {
  using namespace nb::literals;
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const auto before = [] {
    ++pending_forks;
    while (unlocked_calls > own_unlocked_calls) {
      let_others_run();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  };
  const auto in_parent = [] { --pending_forks; };
  const auto in_child = [] {
    pending_forks = 0;
    unlocked_calls = own_unlocked_calls;
    main_thread = PyThread_get_thread_ident();
  };
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(before), "after_in_parent"_a = nb::cpp_function(in_parent),
      "after_in_child"_a = nb::cpp_function(in_child));
}

}  // namespace tw::python
