#pragma once

// What the fake libraries use of the fake driver.

#include <functional>
#include <string>

namespace fake_gpu {

/// The value of an environment variable.
std::string setting(const char* name, const char* otherwise = "");
/// Adds a line to FAKE_GPU_LOG.
void note(const std::string& line);
/// The status that FAKE_GPU_FAIL gives this use of a call, or 0.
int injected_failure(const std::string& call);

bool has_context();
bool is_allocated(const void* address, size_t bytes);
/// `command` runs when the stream is waited for, and returns a status of the driver.
void enqueue_on(void* stream, std::function<int()> command);
/// Moves the time that events record, which settles a race whatever the host does.
void move_clock(int hours);

}  // namespace fake_gpu
