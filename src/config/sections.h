#pragma once

#include "custom/catalog.h"
#include "graph/fusion_rules.h"
#include "io/setting.h"

namespace tw {

// Readers of a configuration's larger parts. docs/fusion.md gives the tables' format. What `rules`
// already holds came from the caller's keywords, and wins. They throw UserError.

void read_fusion_table(const Setting& table, FusionRules& rules);
void read_pass_table(const Setting& table, FusionRules& rules);
void read_rewrite_table(const Setting& table, FusionRules& rules);

/// Reads the option `operators`: a list of files, or of tables with `file` or `source`, and
/// `nodes`. Throws UserError.
[[nodiscard]] custom::Catalog read_operators(const Setting& value);

}  // namespace tw
