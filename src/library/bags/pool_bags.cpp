#include "library/bags/pool_bags.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "library/bags/hot_tables.h"
#include "library/bags/reduce_rows.h"
#include "library/elements.h"

namespace tw::library {
namespace {

constexpr size_t kIntsOfLookup = 4 + BagLookup::kOperands;
constexpr size_t kStringsOfLookup = 3;

/// As in generated code, so long sums are as accurate.
constexpr int64_t kBlockTerms = 32;
/// How many entries have their rows worked out at a time. A guess.
constexpr int64_t kWindowEntries = 256;

/// Pools the bags of one table.
class BagPooler {
 public:
  BagPooler(const BagLookup& lookup, Inputs inputs)
      : lookup_(lookup),
        inputs_(inputs),
        table_(operand(BagLookup::kTable)->data()),
        row_bytes_(lookup.width * byte_size(lookup.element)),
        table_rows_(operand(BagLookup::kTable)->bytes() / row_bytes_),
        starts_(*operand(BagLookup::kStarts)),
        start_count_(operand(BagLookup::kStarts)->size()),
        ends_(optional<Integers>(BagLookup::kEnds)),
        order_(optional<Elements<int64_t>>(BagLookup::kOrder)),
        ids_(optional<Integers>(BagLookup::kIds)),
        entries_(ids_ ? operand(BagLookup::kIds)->size() : table_rows_),
        zero_points_(optional<Elements<float>>(BagLookup::kZeroPoints)),
        scales_(optional<Elements<float>>(BagLookup::kScales)),
        biases_(optional<Elements<float>>(BagLookup::kBiases)),
        weights_(optional<Elements<float>>(BagLookup::kWeights)),
        form_(zero_points_ || scales_ || biases_ ? TermForm::Affine
              : weights_                         ? TermForm::Weighted
                                                 : TermForm::Plain),
        reduce_(row_reducer(lookup.element, lookup.takes_maximum)) {}

  /// Returns the number of terms.
  int64_t pool(int64_t first, int64_t count, float* out) {
    int64_t terms = 0;
    if (count > 0) last_place_ = std::min(end_of(first + count - 1), entries_);
    for (int64_t bag = first; bag < first + count; ++bag, out += lookup_.width) {
      const int64_t begin = starts_[bag];
      const int64_t end = end_of(bag);
      if (begin < 0 || begin > end || end > entries_) refuse_offsets(bag, begin, end);
      if (end - begin <= kBlockTerms) {
        pool_block(bag, begin, end, out);
      } else {
        pool_long_bag(bag, begin, end, out);
      }
      terms += end - begin;
    }
    return terms;
  }

 private:
  [[nodiscard]] const Tensor* operand(BagLookup::Operand role) const {
    return lookup_.operands[role] == BagLookup::kAbsent ? nullptr
                                                        : &inputs_[lookup_.operands[role]];
  }

  template <typename Reader>
  [[nodiscard]] std::optional<Reader> optional(BagLookup::Operand role) const {
    return operand(role) != nullptr ? std::optional(Reader(*operand(role))) : std::nullopt;
  }

  [[nodiscard]] int64_t end_of(int64_t bag) const {
    if (ends_) return (*ends_)[bag];
    return bag + 1 < start_count_ ? starts_[bag + 1] : entries_;
  }

  [[nodiscard]] int64_t entry_at(int64_t place) const { return order_ ? (*order_)[place] : place; }

  [[nodiscard]] int64_t id_of(int64_t entry) const { return ids_ ? (*ids_)[entry] : entry; }

  /// Negative if the id is out of range.
  [[nodiscard]] int64_t row_of_id(int64_t id) const {
    const int64_t row = id < 0 && lookup_.wraps_ids ? id + table_rows_ : id;
    return row < table_rows_ ? row : -1;
  }

  /// Works out the rows from `begin` to `end`, and on into the next bags. Those may turn out to be
  /// in no bag, so a bad id is only noted.
  void move_window(int64_t begin, int64_t end) {
    const bool has_jumped = begin < window_begin_ || begin >= window_end_;
    const int64_t reach = ends_ ? end + kFarRows : begin + kWindowEntries;
    window_begin_ = begin;
    window_end_ = std::max(end, std::min(reach, last_place_));
    const int64_t count = window_end_ - begin;
    bool has_bad_id = false;
    for (int64_t k = 0; k < count; ++k) {
      const int64_t row = row_of_id(id_of(entry_at(begin + k)));
      has_bad_id |= row < 0;
      rows_[k] = table_ + std::max<int64_t>(row, 0) * row_bytes_;
    }
    has_bad_id_ = has_bad_id;
    std::fill_n(rows_.begin() + count, kFarRows, table_);
    for (int64_t k = 0; has_jumped && k < std::min(count, kFarRows); ++k)
      __builtin_prefetch(rows_[k]);
    for (int64_t k = 0; form_ != TermForm::Plain && k < count; ++k) {
      const int64_t entry = entry_at(begin + k);
      factors_[k] = {zero_points_ ? (*zero_points_)[entry] : 0.0F,
                     scales_ ? (*scales_)[entry] : 1.0F, biases_ ? (*biases_)[entry] : -0.0F,
                     weights_ ? (*weights_)[entry] : 1.0F};
    }
  }

  void pool_block(int64_t bag, int64_t begin, int64_t end, float* out) {
    if (begin == end) return reduce_({rows_.data(), factors_.data(), 0, form_}, lookup_.width, out);
    if (begin < window_begin_ || std::max(end, std::min(end + kFarRows, last_place_)) > window_end_)
      move_window(begin, end);
    for (int64_t place = begin; has_bad_id_ && place < end; ++place) {
      const int64_t entry = entry_at(place);
      if (row_of_id(id_of(entry)) < 0) refuse_id(bag, entry, id_of(entry));
    }
    const int64_t k = begin - window_begin_;
    reduce_({&rows_[k], &factors_[k], end - begin, form_}, lookup_.width, out);
  }

  void pool_long_bag(int64_t bag, int64_t begin, int64_t end, float* out) {
    thread_local std::vector<double> totals;
    pool_block(bag, begin, begin + kBlockTerms, out);
    totals.assign(out, out + lookup_.width);
    for (begin += kBlockTerms; begin < end; begin += kBlockTerms) {
      pool_block(bag, begin, std::min(begin + kBlockTerms, end), out);
      for (const float* part = out; double& total : totals) {
        const double value = *part++;
        if (!lookup_.takes_maximum) {
          total += value;
        } else if (value > total || std::isnan(value)) {
          total = value;
        }
      }
    }
    for (const double total : totals) *out++ = static_cast<float>(total);
  }

  static std::string row_of(int64_t bag, std::string_view input) {
    return cat("in row ", bag, input.empty() ? "" : " of ", input);
  }

  [[noreturn]] void refuse_id(int64_t bag, int64_t entry, int64_t id) const {
    throw UserError(cat(row_of(bag, lookup_.ids_input), ", index ", id, " at position ", entry,
                        " is outside the valid range [", lookup_.wraps_ids ? -table_rows_ : 0, ", ",
                        table_rows_, ")", lookup_.gather.empty() ? "" : " of ", lookup_.gather),
                    "check the ids in the inputs against the size of the table that they select "
                    "from");
  }

  [[noreturn]] void refuse_offsets(int64_t bag, int64_t begin, int64_t end) const {
    throw UserError(cat(row_of(bag, lookup_.offsets_input), ", the bag runs from offset ", begin,
                        " to ", end, ", and there are ", entries_, " ids"),
                    "give offsets that never decrease, from 0 up to the number of ids");
  }

  const BagLookup& lookup_;
  Inputs inputs_;
  const std::byte* table_;
  int64_t row_bytes_;
  int64_t table_rows_;
  Integers starts_;
  int64_t start_count_;
  std::optional<Integers> ends_;
  std::optional<Elements<int64_t>> order_;
  std::optional<Integers> ids_;
  int64_t entries_;
  std::optional<Elements<float>> zero_points_;
  std::optional<Elements<float>> scales_;
  std::optional<Elements<float>> biases_;
  std::optional<Elements<float>> weights_;
  TermForm form_;
  RowReducer reduce_;
  int64_t last_place_ = 0;  ///< Where the last bag ends.
  int64_t window_begin_ = 0;
  int64_t window_end_ = 0;
  bool has_bad_id_ = false;
  std::array<const std::byte*, kWindowEntries + kFarRows> rows_;
  std::array<RowFactors, kWindowEntries> factors_;
};

class BagCall final : public Prepared {
 public:
  BagCall(const LibraryCall& /*call*/, Inputs /*inputs*/) {}

  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override {
    const int64_t count = inputs[0].size();
    const int64_t bags = inputs[1].size();
    const int64_t width = BagLookup::of(call, 0).width;
    outputs[0].reset(DType::F32, std::array{count, width});
    float* const out = outputs[0].as<float>().data();
    int64_t terms = 0;
    for (int64_t done = 0; done < count;) {
      const int64_t number = inputs[0].int_at(done);
      const int64_t run = std::min(count - done, bags - number % bags);
      const BagLookup lookup = BagLookup::of(call, number / bags);
      terms += BagPooler(lookup, inputs).pool(number % bags, run, out + done * width);
      done += run;
    }
    hot_.note_lookups(terms, [&] {
      HotTables::Tables tables;
      for (size_t number = 0; number < BagLookup::count_in(call); ++number)
        tables.push_back(
            inputs[BagLookup::of(call, number).operands[BagLookup::kTable]].as<std::byte>());
      return tables;
    });
  }

 private:
  mutable HotTables hot_;
};

Tasks pool_bags_tasks(const LibraryCall& call, InputShapes shapes) {
  constexpr double kBagNs = 10;   // A guess.
  constexpr double kLineNs = 11;  // For a cache line of a row, as measured on a table of 1 GB.
  constexpr double kLineBytes = 64;
  const BagLookup first = BagLookup::of(call, 0);
  const auto row_bytes = static_cast<double>(first.width * byte_size(first.element));
  Tasks tasks{.row_axes = 1,
              .whole_inputs = std::vector<int>(shapes.size() - 1),
              .row_ns = kBagNs,
              .element_ns = kLineNs * std::ceil(row_bytes / kLineBytes)};
  std::iota(tasks.whole_inputs.begin(), tasks.whole_inputs.end(), 1);
  return tasks;
}

}  // namespace

void BagLookup::append_to(LibraryCall& call) const {
  call.ints.insert(call.ints.end(), {static_cast<int64_t>(element), width, takes_maximum ? 1 : 0,
                                     wraps_ids ? 1 : 0});
  call.ints.insert(call.ints.end(), operands.begin(), operands.end());
  for (const std::string_view text : {gather, ids_input, offsets_input})
    call.strings.emplace_back(text);
}

size_t BagLookup::count_in(const LibraryCall& call) { return call.ints.size() / kIntsOfLookup; }

BagLookup BagLookup::of(const LibraryCall& call, size_t number) {
  const auto ints = std::span(call.ints).subspan(number * kIntsOfLookup, kIntsOfLookup);
  const auto strings = std::span(call.strings).subspan(number * kStringsOfLookup, kStringsOfLookup);
  BagLookup lookup{.element = static_cast<DType>(ints[0]),
                   .width = ints[1],
                   .takes_maximum = ints[2] != 0,
                   .wraps_ids = ints[3] != 0,
                   .gather = strings[0],
                   .ids_input = strings[1],
                   .offsets_input = strings[2]};
  std::ranges::transform(ints.last(kOperands), lookup.operands.begin(),
                         [](int64_t position) { return static_cast<int>(position); });
  return lookup;
}

Definition pool_bags() { return prepared<BagCall>(pool_bags_tasks); }

}  // namespace tw::library
