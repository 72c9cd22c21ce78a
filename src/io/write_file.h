#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tw {

/// Writes a file whole or not at all: on failure, whatever was at `path` stays. Devices and pipes
/// are written in place. Throws UserError.
void write_file(const std::string& path, std::string_view bytes);
void write_file(const std::string& path, std::span<const std::string_view> pieces);

/// Throws now what `write_file` would throw for a bad path, so that no long run is wasted.
void check_writable(const std::string& path);

}  // namespace tw
