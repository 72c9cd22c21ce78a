#pragma once

#include <span>
#include <string>

#include "base/function_ref.h"
#include "config/options.h"
#include "io/setting.h"

namespace tw {

/// An option of a model, declared once for the command line, configurations and Python.
struct OptionSpec {
  std::string key;   ///< In a configuration, and as a Python keyword.
  std::string flag;  ///< That overrides it, if one does. Then its value's name, if it takes one.
  std::string help;  ///< Empty if the command line has no such flag, or declares it itself.
  void (*read)(const Setting& value, ModelOptions& options);

  [[nodiscard]] std::string flag_name() const { return flag.substr(0, flag.find(' ')); }
};

[[nodiscard]] std::span<const OptionSpec> option_specs();

/// The keys of a configuration's top table.
[[nodiscard]] std::vector<std::string> config_key_names();

/// Throws UserError if the configuration was written for a later release.
void check_config_version(const Setting& config);

/// Sets `options` from a configuration, whose format docs/configuration.md gives. Throws UserError.
///
/// `is_given` tells whether the caller has set an option itself, and so wins.
/// Skips: the tables of the commands, which are the command line's to read.
void apply_config(const Setting& config, ModelOptions& options,
                  FunctionRef<bool(const OptionSpec&)> is_given);

/// The options that a library's caller gives by key. `config` is a file's path or a table, and
/// yields to the other keys. Throws UserError.
[[nodiscard]] ModelOptions options_from_keywords(Setting keywords);

}  // namespace tw
