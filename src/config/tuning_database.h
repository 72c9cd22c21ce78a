#pragma once

#include <string>

#include "base/picks.h"
#include "config/options.h"

namespace tw {

// The tuning database is an SQLite file with a row for each pick, keyed by compiler version,
// machine, kernel and choice. Any number of processes may read and write it at once.

/// The file that the setting `tuning_db` stands for: itself, or else what TILEWRIGHT_TUNING_DB
/// names, or else one in the user's data folder. Empty if it is `off`, or there is no such folder.
[[nodiscard]] std::string tuning_database_path(const std::string& setting);

/// The picks stored by this version of the compiler. None if there is no file, or it is empty.
/// Throws UserError if it is damaged or is something else.
[[nodiscard]] TunedPicks read_tuning_database(const std::string& path);

/// Replaces the picks of these kernels, all or none; empty picks return a kernel to its rules.
/// Creates the file if there is none. Throws UserError, and leaves it alone, if it is damaged or is
/// something else.
void write_tuning_database(const std::string& path, const std::string& machine,
                           const PicksByKernel& picks);

/// Sets `options.compile.tuned` from the database. A model runs as well without, so any trouble is
/// only a notice.
void apply_tuning_database(ModelOptions& options);

}  // namespace tw
