#include "backends/scratchpad/fit_tiles.h"

#include "backends/scratchpad/lower_cube.h"
#include "backends/scratchpad/lower_phase.h"
#include "base/interrupt.h"

namespace tw::scratchpad {
namespace {

/// The length of equal pieces of at most `most`, in whole units if there are several.
int64_t even_piece(int64_t size, int64_t most, int64_t unit) {
  return std::min(size, round_up(count_pieces(size, count_pieces(size, most)), unit));
}

class TileFitter {
 public:
  TileFitter(const Phase& phase, const Chip& chip)
      : phase_(phase), chip_(chip), is_gemm_(phase.form == Phase::Form::Gemm) {
    is_gemm_ ? start_gemm() : start_vectors();
  }

  /// Shrinks the tile until it fits. Unless the phase is `alone` in its launch, each of the five
  /// regions of local memory is as large as any phase needs, so each may take only a fifth.
  std::optional<LoweredPhase> fit(const ScalarContext& context, bool scalars_only, bool alone) {
    constexpr int64_t kRegions = 5;
    do {
      PhaseChoices choices{.tile = tile_, .scalars_only = scalars_only};
      if (is_gemm_) choose_reuse(choices);
      LoweredPhase lowered = lower_phase(phase_, choices, dialect_of(chip_), context);
      const Footprint& size = lowered.footprint;
      const int64_t bytes =
          alone ? size.local_bytes() : 4 * kRegions * std::max({size.in, size.out, size.work});
      if (bytes <= chip_.local_bytes && 4 * size.weights <= chip_.weight_bytes) return lowered;
    } while (is_gemm_ ? shrink_gemm() : halve_rows() || halve_lanes() || halve_terms());
    return std::nullopt;
  }

 private:
  [[nodiscard]] int64_t tiles() const {
    return phase_.outers * count_pieces(phase_.rows, tile_.rows) *
           count_pieces(phase_.lanes, tile_.lanes);
  }
  [[nodiscard]] int64_t steps() const {
    return phase_.folds * count_pieces(phase_.terms, tile_.terms);
  }
  [[nodiscard]] int64_t matrix_bytes() const {
    const TileSizes pitches = pitches_of(phase_, tile_);
    return byte_size(phase_.right.dtype()) * pitches.terms * pitches.lanes;
  }

  [[nodiscard]] bool has_weights() const {
    return dialect_of(chip_).products.at(phase_.right.dtype()).has_weights;
  }

  static bool halve(int64_t& piece, int64_t size, int64_t unit) {
    if (piece <= unit) return false;
    piece = even_piece(size, round_up((piece + 1) / 2, unit), unit);
    return true;
  }
  bool halve_rows() { return phase_.wishes.tile_rows == 0 && halve(tile_.rows, phase_.rows, 1); }
  bool halve_lanes() {
    return phase_.wishes.tile_lanes == 0 &&
           halve(tile_.lanes, phase_.lanes, is_gemm_ ? kColumnUnit : kPitchUnit);
  }
  bool halve_terms() {
    return !phase_.needs_whole_rows && halve(tile_.terms, phase_.terms, term_unit(phase_));
  }

  void start(int64_t most_rows, int64_t most_lanes, int64_t lane_unit) {
    constexpr int64_t kMostRowsOfACopy = 2048;
    const Phase::Wishes& wishes = phase_.wishes;
    tile_.lanes = wishes.tile_lanes > 0 ? std::min(wishes.tile_lanes, phase_.lanes)
                                        : even_piece(phase_.lanes, most_lanes, lane_unit);
    tile_.rows = wishes.tile_rows > 0 ? std::min({wishes.tile_rows, phase_.rows, kMostRowsOfACopy})
                                      : even_piece(phase_.rows, std::max<int64_t>(most_rows, 1), 1);
  }

  void start_vectors() {
    // All three are guesses.
    constexpr int64_t kLargestTile = 16384;
    constexpr int64_t kWorthACore = 2048;
    // The first load and the last store of a core overlap nothing, so they should be a small part.
    constexpr int64_t kItemsOfACore = 16;
    tile_.terms =
        phase_.needs_whole_rows ? phase_.terms : even_piece(phase_.terms, kLargestTile, kPitchUnit);
    const int64_t width =
        round_up(std::max(tile_.terms, std::min(phase_.lanes, kLargestTile)), kPitchUnit);
    start(kLargestTile / width, kLargestTile, kPitchUnit);
    const auto points = [&] { return tile_.rows * tile_.lanes * tile_.terms; };
    const auto is_too_coarse = [&] {
      return (tiles() < chip_.cores() && points() * steps() > kWorthACore) ||
             (tiles() * steps() < kItemsOfACore * chip_.cores() && points() > 2 * kWorthACore);
    };
    while (is_too_coarse() && (halve_rows() || halve_lanes())) continue;
  }

  void start_gemm() {
    constexpr int64_t kLongestSide = 256;  // A guess.
    constexpr int64_t kFewestRows = 16;    // A guess.
    tile_.terms =
        even_piece(phase_.terms, std::min(kLongestSide, phase_.longest_run), term_unit(phase_));
    start(kLongestSide, kLongestSide, kColumnUnit);
    // Narrower strips of weights may stay on the chip.
    while (has_weights() && phase_.rows > tile_.rows &&
           steps() * matrix_bytes() > chip_.weight_bytes && halve_lanes())
      continue;
    while (tiles() < chip_.cores() && (halve_lanes() || (tile_.rows > kFewestRows && halve_rows())))
      continue;
  }

  bool shrink_gemm() {
    if (tile_.terms >= std::max(tile_.rows, tile_.lanes) && halve_terms()) return true;
    if (tile_.lanes >= tile_.rows && halve_lanes()) return true;
    if (tile_.rows > tile_.terms && halve_rows()) return true;
    return halve_terms() || halve_rows() || halve_lanes();
  }

  /// A cluster shares its weights if that at least halves their reads from main memory.
  void choose_reuse(PhaseChoices& choices) const {
    choices.keeps_weights = has_weights() && steps() * matrix_bytes() <= chip_.weight_bytes;
    const int64_t strips = phase_.outers * count_pieces(phase_.lanes, tile_.lanes);
    const auto reads = [&](int64_t sharing_cores) {
      const int64_t all = strips * count_pieces(phase_.rows, tile_.rows * sharing_cores);
      return choices.keeps_weights ? std::max(strips, std::min(all, chip_.cores() / sharing_cores))
                                   : all;
    };
    const bool fills_a_cluster = count_pieces(phase_.rows, tile_.rows) >= chip_.cluster_cores;
    if (fills_a_cluster && phase_.wishes.shares == 0 && 2 * matrix_bytes() <= chip_.shared_bytes &&
        can_share_weights(phase_) && 2 * reads(chip_.cluster_cores) <= reads(1))
      choices.sharing_cores = chip_.cluster_cores;
  }

  const Phase& phase_;
  const Chip& chip_;
  bool is_gemm_;
  TileSizes tile_;
};

void choose_tasks(LoweredLaunch& launch, const Chip& chip) {
  int64_t shares = 0;
  for (const LoweredPhase& phase : launch.phases) shares += phase.shares;
  const int64_t sharing_cores = launch.phases[0].sharing_cores;
  launch.union_clusters = launch.after_barrier > 0 ? chip.reduction_clusters
                          : sharing_cores > 1      ? 1
                                                   : 0;
  const int64_t cores = launch.phases[0].cube ? chip.matrix_units() : chip.cores();
  launch.tasks = launch.after_barrier > 0 ? chip.reduction_clusters * chip.cluster_cores
                                          : std::min(shares * sharing_cores, cores);
}

ScalarContext context_for(const std::vector<Buffer>& buffers, std::vector<Expr>& checks) {
  ScalarContext context{
      buffers, {}, &checks, cat("(GLOBAL char*)memory + args[", buffers.size(), ']')};
  for (size_t i = 0; i < buffers.size(); ++i) {
    context.buffers[i].dtype = CoreWriter::carrier_of(buffers[i].dtype);
    context.places.push_back(
        {cat(buffers[i].scope == Scope::Weights ? "weights" : "memory", " + args[", i, ']')});
  }
  return context;
}

std::optional<LoweredKernel> try_to_fit(const PhasedKernel& kernel, const Chip& chip,
                                        std::vector<Expr>& checks) {
  const ScalarContext context = context_for(kernel.buffers, checks);
  LoweredKernel lowered{kernel.buffers};
  for (const PhaseGroup& group : kernel.launches) {
    LoweredLaunch& launch = lowered.launches.emplace_back();
    for (const Phase& phase : group.phases) {
      check_interrupt();
      const bool alone = group.phases.size() == 1;
      const bool is_cube = phase.form == Phase::Form::Cube;
      std::optional<LoweredPhase> fitted = is_cube
                                               ? lower_cube(phase, chip, context)
                                               : TileFitter(phase, chip).fit(context, false, alone);
      if (!fitted && is_cube) return std::nullopt;
      if (!fitted && phase.wishes.place) {
        throw phase.wishes.place->error(cat("the tiles of this schedule do not fit in the ",
                                            chip.local_bytes, " bytes of a core"),
                                        "split the result's last two indices by less");
      }
      // If even one row of each operand is too much, scalar code reads them from main memory.
      if (!fitted && !phase.needs_whole_rows)
        fitted = TileFitter(phase, chip).fit(context, true, alone);
      if (!fitted) return std::nullopt;
      launch.footprint = launch.footprint.joined(fitted->footprint);
      launch.phases.push_back(std::move(*fitted));
    }
    launch.after_barrier = group.after_barrier;
    choose_tasks(launch, chip);
  }
  return lowered;
}

}  // namespace

LoweredKernel fit_to_chip(const Kernel& kernel, const std::string& name, const Sizes& sizes,
                          const Chip& chip, std::vector<Expr>& checks) {
  for (const bool stitches : {true, false}) {
    std::optional<LoweredKernel> lowered =
        try_to_fit(cut_into_phases(kernel, sizes, chip, stitches), chip, checks);
    if (!lowered) continue;
    for (size_t i = 0; i < lowered->launches.size(); ++i)
      lowered->launches[i].name = lowered->launches.size() == 1 ? name : cat(name, '_', i);
    return *lowered;
  }
  throw UserError(cat("the cores of ", chip.name(), " cannot hold the smallest tiles of ", name),
                  "raise local_bytes or weight_bytes in the target's description");
}

}  // namespace tw::scratchpad
