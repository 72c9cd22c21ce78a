#include "backends/source/check_program.h"

namespace tw {
namespace {

// It is C++11, since an SDK may tie its users to an old compiler.
constexpr const char* kCheckHeader =
    R"text(// Compares a device with the reference interpreter. FOLDER/steps.txt has these lines:
//
//     about TEXT
//     missing REASON     there is nothing to compare with
//     step NAME          launches that run by themselves
//     result TENSOR      what the last step has written. Its elements come next in results.bin
//     output TENSOR      of the model. Its elements are in expected0.bin, expected1.bin and so on
//
// A TENSOR is KIND BYTES COUNT OFFSET STRIDE ABSOLUTE RELATIVE NAME. It has COUNT elements of BYTES
// each, at OFFSET in the device's memory, and every STRIDEth is stored. KIND is i or u for integers,
// which must be equal, and f or b (bfloat16) for floats, which may be off by ABSOLUTE + RELATIVE *
// |expected|.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

class Check {
 public:
  Check() = default;
  explicit Check(const std::string& folder) : folder_(folder) {
    std::FILE* const file = open("steps.txt");
    for (char word[16]; std::fscanf(file, "%15s", word) == 1;) {
      const std::string kind = word;
      Tensor tensor;
      const bool is_tensor = kind == "output" || (kind == "result" && !steps_.empty());
      if (is_tensor && std::fscanf(file, " %c %zu %zu %zu %zu %lf %lf", &tensor.kind, &tensor.bytes,
                                   &tensor.count, &tensor.offset, &tensor.stride, &tensor.absolute,
                                   &tensor.relative) != 7)
        fail(folder_ + "/steps.txt is damaged");
      std::string text;
      for (int letter; (letter = std::fgetc(file)) != EOF && letter != '\n';) text += char(letter);
      tensor.name = text.erase(0, 1);
      if (is_tensor) (kind == "output" ? outputs_ : steps_.back().results).push_back(tensor);
      else if (kind == "step") steps_.push_back({text, {}});
      else if (kind == "missing") fail("the project has no expected values: " + text);
      else if (kind != "about") fail(folder_ + "/steps.txt is damaged");
    }
    std::fclose(file);
  }

  // The size of the buffer that `kernels_agree` needs.
  size_t buffer_bytes() const {
    size_t most = 1;
    for (const Step& step : steps_) {
      for (const Tensor& result : step.results)
        if (result.count * result.bytes > most) most = result.count * result.bytes;
    }
    return most;
  }

  // `run(step)` launches one step. `download(offset, bytes)` and `upload(offset, bytes)` copy between
  // the device's memory and `buffer`. All three wait for the device.
  template <typename Run, typename Download, typename Upload>
  bool kernels_agree(char* buffer, Run run, Download download, Upload upload) const {
    const int kMostShown = 10;
    std::FILE* const file = open("results.bin");
    const Step* first_wrong = nullptr;
    int wrong = 0;
    for (size_t number = 0; number < steps_.size(); ++number) {
      const Step& step = steps_[number];
      announce(step.name);
      run(int(number));
      std::string differences;
      for (const Tensor& result : step.results) {
        if (result.count == 0) continue;
        const std::string expected = read(file, result);
        download(result.offset, result.count * result.bytes);
        differences += difference(result, buffer, expected);
        if (result.stride > 1) continue;
        // Later kernels read the expected values, so that each answers only for itself.
        std::memcpy(buffer, expected.data(), expected.size());
        upload(result.offset, expected.size());
      }
      if (differences.empty()) continue;
      if (wrong++ == 0) first_wrong = &step;
      if (wrong <= kMostShown)
        std::printf("step %zu: %s\n%s", number + 1, step.name.c_str(), differences.c_str());
    }
    std::fclose(file);
    if (wrong == 0) {
      announce("the whole model, after each kernel agreed by itself");
    } else {
      std::printf("FAILED: %d of %zu steps differ. The first is %s\n", wrong, steps_.size(),
                  first_wrong->name.c_str());
    }
    return wrong == 0;
  }

  // `outputs` are those of an ordinary run.
  bool outputs_agree(const std::vector<char*>& outputs) const {
    if (outputs.size() != outputs_.size()) fail(folder_ + "/steps.txt is not for this program");
    std::string differences;
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::FILE* const file = open("expected" + std::to_string(i) + ".bin");
      differences += difference(outputs_[i], outputs[i], read(file, outputs_[i]));
      std::fclose(file);
    }
    if (differences.empty()) {
      std::printf("PASSED: every kernel and output agrees, in %zu steps\n", steps_.size());
    } else {
      std::printf("the whole model\n%sFAILED: each kernel agrees by itself, but the outputs of a whole "
                  "run differ. Suspect a wait or a copy, or rounding that has grown\n", differences.c_str());
    }
    return differences.empty();
  }

 private:
  struct Tensor {
    char kind;
    size_t bytes, count, offset, stride;
    double absolute, relative;
    std::string name;

    size_t stored() const { return (count + stride - 1) / stride; }
  };
  struct Step {
    std::string name;
    std::vector<Tensor> results;
  };

  // If the program dies or hangs, its last such line says where.
  static void announce(const std::string& name) {
    std::printf("running %s\n", name.c_str());
    std::fflush(stdout);
  }

  std::FILE* open(const std::string& name) const {
    std::FILE* const file = std::fopen((folder_ + "/" + name).c_str(), "rb");
    if (file == nullptr) fail("cannot read " + folder_ + "/" + name);
    return file;
  }

  std::string read(std::FILE* file, const Tensor& tensor) const {
    std::string bytes(tensor.stored() * tensor.bytes, '\0');
    if (std::fread(&bytes[0], 1, bytes.size(), file) != bytes.size())
      fail(folder_ + " lacks the expected values of " + tensor.name);
    return bytes;
  }

  template <typename T>
  static T load(const void* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
  }

  static double real(const Tensor& tensor, const char* element) {
    if (tensor.bytes == 8) return load<double>(element);
    if (tensor.bytes == 4) return load<float>(element);
    const uint32_t half = load<uint16_t>(element), exponent = half >> 10 & 31, fraction = half & 1023;
    uint32_t bits = half << 16;
    if (tensor.kind == 'b') return load<float>(&bits);
    if (exponent == 0) return (half >> 15 ? -1.0 : 1.0) * fraction / (1 << 24);
    bits = (bits & 0x80000000) | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    return load<float>(&bits);
  }

  static bool is_float(const Tensor& tensor) { return tensor.kind == 'f' || tensor.kind == 'b'; }

  static bool agrees(const Tensor& tensor, const char* got, const char* expected) {
    if (!is_float(tensor)) return std::memcmp(got, expected, tensor.bytes) == 0;
    const double a = real(tensor, got), b = real(tensor, expected);
    const bool is_finite = b - b == 0;
    if (!is_finite) return a == b || (a != a && b != b);
    return (a < b ? b - a : a - b) <= tensor.absolute + tensor.relative * (b < 0 ? -b : b);
  }

  static std::string shown(const Tensor& tensor, const char* element) {
    if (is_float(tensor)) {
      char text[32];
      std::snprintf(text, sizeof text, "%.9g", real(tensor, element));
      return text;
    }
    const bool is_negative = tensor.kind == 'i' && (element[tensor.bytes - 1] & 0x80) != 0;
    uint64_t bits = is_negative ? ~uint64_t(0) : 0;
    std::memcpy(&bits, element, tensor.bytes);
    return is_negative ? std::to_string(int64_t(bits)) : std::to_string(bits);
  }

  // Lines for the report, or none if all agrees.
  static std::string difference(const Tensor& tensor, const char* got, const std::string& expected) {
    size_t wrong = 0, last = 0;
    std::string first;
    for (size_t i = 0; i < tensor.stored(); ++i) {
      const char* const own = got + i * tensor.stride * tensor.bytes;
      const char* const wanted = expected.data() + i * tensor.bytes;
      if (agrees(tensor, own, wanted)) continue;
      last = i * tensor.stride;
      if (wrong++ > 0) continue;
      first = std::to_string(last) + ": expected " + shown(tensor, wanted) + ", got " + shown(tensor, own);
    }
    if (wrong == 0) return "";
    return "  in " + tensor.name + "\n  " + std::to_string(wrong) + " of " + std::to_string(tensor.stored()) +
           (tensor.stride > 1 ? " sampled" : "") + " elements differ, the last at index " +
           std::to_string(last) + "\n  the first at index " + first + "\n";
  }

  std::string folder_;
  std::vector<Step> steps_;
  std::vector<Tensor> outputs_;
};
)text";

constexpr const char* kCheckScript = R"text(#!/bin/sh
# Builds this project, runs it, and names the first kernel that differs from Tilewright's reference
# interpreter. What it prints is also in report.txt, which is the file to send with a bug report.
#
#     sh check.sh [CMAKE_OPTION...]    with the vendor's SDK, on the first card
#     sh check.sh --simulator          BANG C and Ascend C, with only a C++ compiler
#
# The run may take CHECK_SECONDS, or else 600. The status is 0 if it passes, and 1 if not.
set -u
project=$(dirname "$0")
logs=$project/check
report=$project/report.txt

# describe LINES COMMAND...: the start of what it prints, if it is installed.
describe() {
  lines=$1
  shift
  command -v "$1" >/dev/null || return 0
  printf '$ %s\n' "$*"
  limited 30 "$@" 2>&1 </dev/null | head -n "$lines" | sed -e '/^$/d' -e 's/^/  /'
}

# limited SECONDS COMMAND...
limited() {
  if command -v timeout >/dev/null; then timeout --foreground -k 5 "$@"; else shift && "$@"; fi
}

# excerpt FILE: its first and last lines.
excerpt() {
  awk '{ line[NR] = substr($0, 1, 300) } END {
    for (i = 1; i <= NR; ++i) if (i <= 40 || i > NR - 10) print "  " line[i]; else if (i == 41) print "  ..."
  }' "$1"
}

describe_tools() {
  describe 1 cmake --version
  [ ! -f "$project/build/CMakeCache.txt" ] ||
    sed -n -E 's/^(CMAKE_CXX_COMPILER|DEVICE_COMPILER|CNCC|BISHENG):[A-Z]+=//p' "$project/build/CMakeCache.txt" |
    while read -r compiler; do describe 4 "$compiler" --version; done
  describe 2 nvidia-smi --query-gpu=name,driver_version --format=csv
  describe 12 mthreads-gmi
  describe 12 cnmon
  describe 12 npu-smi info
  describe 6 clinfo --list
}

check() {
  sed -n '1s/^about //p' "$logs/steps.txt"
  uname -srm
  if [ "${1:-}" = --simulator ]; then
    host=$project/host-sim
    where="On the simulator, and not on a card"
    sh "$project/simulator/build.sh" >"$logs/build.log" 2>&1
    status=$?
    # shellcheck disable=SC2086  # CXX may be several words.
    describe 1 ${CXX:-c++} --version
  else
    host=$project/build/host
    where="On the first device"
    { cmake -S "$project" -B "$project/build" "$@" && cmake --build "$project/build"; } >"$logs/build.log" 2>&1
    status=$?
    describe_tools
  fi
  echo
  if [ $status -ne 0 ]; then
    excerpt "$logs/build.log"
    [ "${1:-}" = --simulator ] || [ ! -d "$project/simulator" ] || echo "With no SDK, add --simulator."
    echo "FAILED: the project does not build. The whole log is check/build.log"
    return 1
  fi

  echo "$where:"
  limited "${CHECK_SECONDS:-600}" "$host" --check "$logs" >"$logs/run.log" 2>"$logs/errors.log"
  status=$?
  excerpt "$logs/errors.log"
  grep -a -v '^running ' "$logs/run.log"
  grep -a -q '^FAILED' "$logs/run.log" && return 1
  [ $status -eq 0 ] && grep -a -q '^PASSED' "$logs/run.log" && return 0
  cause="ended with status $status"
  [ $status -ne 124 ] || cause="took more than ${CHECK_SECONDS:-600} seconds"
  last=$(grep -a '^running ' "$logs/run.log" | tail -n 1)
  printf 'FAILED: the program %s, %s\n' "$cause" "${last:-before its first kernel}"
  return 1
}

if [ "${1:-}" = --simulator ] && [ ! -d "$project/simulator" ]; then
  echo "error: only BANG C and Ascend C projects have a simulator" >&2
  exit 2
fi
echo "Building and running. The report will be in $report" >&2
check "$@" >"$report"
result=$?
cat "$report"
exit $result
)text";

}  // namespace

ProjectFile check_header() { return {"check.h", kCheckHeader}; }
ProjectFile check_script() { return {"check.sh", kCheckScript}; }

}  // namespace tw
