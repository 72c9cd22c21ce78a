#pragma once

#include <functional>

namespace tw {

/// Leaves all signals to the application's threads. Each long-lived thread of ours calls it first.
void block_signals();

/// Starts `job` on a thread of its own, unless an earlier one of the process is still running: then
/// it returns false. So background work never takes more than one core. `fork` waits for the job,
/// which must not throw.
[[nodiscard]] bool start_in_background(std::function<void()> job);

}  // namespace tw
