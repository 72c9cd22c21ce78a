#pragma once

#include "graph/fusion_rules.h"
#include "io/setting.h"

namespace tw {

// Readers of a configuration's tables for fusion, whose format docs/fusion.md gives. What `rules`
// already holds came from the caller's keywords, and wins. They throw UserError.

void read_fusion_table(const Setting& table, FusionRules& rules);
void read_pass_table(const Setting& table, FusionRules& rules);
void read_rewrite_table(const Setting& table, FusionRules& rules);

}  // namespace tw
