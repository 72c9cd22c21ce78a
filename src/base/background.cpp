#include "base/background.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <system_error>
#include <thread>

namespace tw {
namespace {

std::atomic<bool> job_is_running = false;

void end_job() {
  job_is_running = false;
  job_is_running.notify_all();
}

/// A child of fork must not inherit a job's locks without its thread.
void exclude_jobs() {
  while (job_is_running.exchange(true)) job_is_running.wait(true);
}

}  // namespace

void block_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

bool start_in_background(std::function<void()> job) {
  [[maybe_unused]] static const int registered = pthread_atfork(exclude_jobs, end_job, end_job);
  if (job_is_running.exchange(true)) return false;
  try {
    std::thread([job = std::move(job)]() mutable {
      block_signals();
      job();
      job = nullptr;
      end_job();
    }).detach();
  } catch (const std::system_error&) {
    end_job();
    return false;
  }
  return true;
}

}  // namespace tw
