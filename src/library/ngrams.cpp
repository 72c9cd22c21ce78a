#include "library/ngrams.h"

#include <algorithm>
#include <ranges>

#include "library/ragged.h"
#include "library/texts.h"

namespace tw::library {
namespace {

/// The position of `key` in an ascending I64 vector, or -1.
int64_t position_in_sorted(const Tensor& sorted, int64_t key) {
  const Elements<int64_t> keys(sorted);
  const auto positions = std::views::iota(int64_t{0}, sorted.size());
  const auto found =
      std::ranges::partition_point(positions, [&](int64_t k) { return keys[k] < key; });
  return found != positions.end() && keys[*found] == key ? *found : -1;
}

}  // namespace

void join_ngrams(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Texts tokens(inputs[0]);
  const CheckedSplits rows(inputs[1], inputs[0].size());
  const int64_t asked_padding = call.ints[0];
  TextWriter writer;
  std::string text;
  std::vector<int64_t> splits = {0};
  for (int64_t row = 0; row < rows.rows(); ++row) {
    const int64_t first = rows[row];
    const int64_t end = rows[row + 1];
    const auto add_ngram = [&](int64_t start, int64_t width) {
      text.clear();
      for (int64_t k = start; k < start + width; ++k) {
        if (k > start) text += call.strings[0];
        text +=
            k < first || k >= end ? std::string_view(call.strings[k < first ? 1 : 2]) : tokens[k];
      }
      writer.add(text);
    };
    // An empty row gives n-grams of padding alone, but in TensorFlow not if every row is empty.
    for (size_t k = 2; k < call.ints.size() && inputs[0].size() > 0; ++k) {
      const int64_t width = call.ints[k];
      const int64_t padding = asked_padding < 0 ? width - 1 : std::min(asked_padding, width - 1);
      for (int64_t start = first - padding; start + width <= end + padding; ++start)
        add_ngram(start, width);
    }
    if (call.ints[1] != 0 && end > first && writer.size() == splits.back()) {
      const int64_t padding = std::max<int64_t>(asked_padding, 0);
      add_ngram(first - padding, end - first + 2 * padding);
    }
    splits.push_back(writer.size());
  }
  writer.finish(outputs[0], std::array{splits.back()});
  write_vector(outputs[1], DType::I64, splits);
}

NgramTrie::NgramTrie(const std::vector<std::vector<int64_t>>& ngrams,
                     std::span<const int64_t> columns, int64_t token_count) {
  std::vector<int64_t> nodes;  // Of each n-gram's prefix so far.
  std::vector<size_t> unfinished;
  for (size_t k = 0; k < ngrams.size(); ++k) {
    nodes.push_back(ngrams[k][0]);
    unfinished.push_back(k);
  }
  // Deeper nodes have higher numbers, so each level's edges sort after those before.
  std::vector<int64_t> keys;
  for (size_t depth = 1; !unfinished.empty(); ++depth) {
    std::erase_if(unfinished, [&](size_t k) { return ngrams[k].size() == depth; });
    const auto key_of = [&](size_t k) { return nodes[k] * token_count + ngrams[k][depth]; };
    std::ranges::sort(unfinished, {}, key_of);
    for (const size_t k : unfinished) {
      if (keys.empty() || keys.back() != key_of(k)) keys.push_back(key_of(k));
      nodes[k] = token_count + std::ssize(keys) - 1;
    }
  }
  std::vector<int64_t> found(token_count + keys.size(), -1);
  for (size_t k = 0; k < ngrams.size(); ++k) {
    if (found[nodes[k]] >= 0)
      throw UserError("its vocabulary has one n-gram twice", "export the model again");
    found[nodes[k]] = columns[k];
  }
  write_vector(edges, DType::I64, keys);
  write_vector(columns_of_node, DType::I64, found);
}

void count_ngrams(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Elements<int64_t> column_of(inputs[1]);
  const Elements<int64_t> tokens(inputs[2]);
  const int64_t token_count = inputs[1].size() - inputs[0].size();
  const int64_t length = inputs[2].dims()[1];
  const int64_t width = call.ints[0];
  outputs[0].reset(DType::F32, std::array{inputs[2].dims()[0], width});
  const std::span<float> counts = outputs[0].as<float>();
  std::ranges::fill(counts, 0.0F);
  for (int64_t start = 0; start < inputs[2].size(); ++start) {
    if (tokens[start] < 0) continue;
    const int64_t row = start / length;
    const int64_t end = (row + 1) * length;
    const auto count = [&](int64_t node) {
      if (column_of[node] >= 0) counts[row * width + column_of[node]] += 1;
    };
    count(tokens[start]);
    for (int64_t step = 1; step - 1 <= call.ints[1] && start + step < end; ++step) {
      int64_t node = tokens[start];
      for (int64_t k = start + step; k < end && tokens[k] >= 0; k += step) {
        const int64_t edge = position_in_sorted(inputs[0], node * token_count + tokens[k]);
        if (edge < 0) break;
        node = token_count + edge;
        count(node);
      }
    }
  }
}

Tasks count_ngrams_tasks(const LibraryCall& call, InputShapes /*shapes*/) {
  // Guesses.
  constexpr double kColumnNs = 0.1;
  constexpr double kTokenNs = 30;
  return {.row_axes = 1,
          .whole_inputs = {0, 1},
          .row_ns = kColumnNs * static_cast<double>(call.ints[0]),
          .element_ns = kTokenNs,
          .costly_input = 2};
}

}  // namespace tw::library
