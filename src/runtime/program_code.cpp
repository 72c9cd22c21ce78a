#include "runtime/program_code.h"

#include "runtime/tiers/tier_device.h"

namespace tw {

std::unique_ptr<TierDevice> ProgramCode::make_tiers(const Program& /*program*/) {
  TW_UNREACHABLE("this back end keeps to no memory budget");
}

SavedCode ProgramCode::encode(const Program& /*program*/, Blobs& /*blobs*/) const {
  TW_UNREACHABLE("this back end saves no code");
}

ExportReport ProgramCode::export_project(const Program& /*program*/,
                                         const ExportRequest& /*request*/) const {
  TW_UNREACHABLE("this back end exports no project");
}

}  // namespace tw
