#pragma once

#include <string>

#include "profile/profile.h"

namespace tw {

struct ProfileOptions {
  /// The given rows are repeated to this size. 0: as they are, or else 1.
  int64_t batch = 0;
  // An empty path means none.
  std::string baseline_file;  ///< What `json_file` was given in an earlier profile.
  std::string json_file;
  std::string trace_file;
  std::string report_file;
  ProgressSink progress = [](int64_t, int64_t, const std::string&) {};
};

/// Reads and compiles a model, runs one request again and again for a second or more, and says
/// where its time goes. It works on any device that fills in a Trace. Throws UserError.
[[nodiscard]] Profile profile_model(const std::string& path, ModelOptions model_options,
                                    const ProfileOptions& options, RowsReader rows_for);

}  // namespace tw
