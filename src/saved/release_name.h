#pragma once

namespace tw {

/// The version and a digest of the source, as in `0.1.0+5f1c0e7a9b3d2c48`. Builds with one name
/// agree on what a saved program means, whatever machine they are for. The build defines it.
[[nodiscard]] const char* release_name();

}  // namespace tw
