// Runs the model once.
//
//     host FOLDER
//
// reads input0.bin, input1.bin and so on from FOLDER, and writes output0.bin and so on there. Each
// file is one tensor's elements, row-major. With no FOLDER it lists their names, types and shapes.
// weights.bin and table.bin lie beside the program.
//
//     host --check FOLDER
//
// compares each kernel, and then such a run, with the expected values there. check.sh does that.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

[[noreturn]] void fail(const std::string& cause) {
  std::fprintf(stderr, "error: %s\n", cause.c_str());
  std::exit(2);
}

#define CALL(call) \
  if (const int status = (call)) fail(#call " failed with error " + std::to_string(status))

struct Port {
  const char* description;
  int64_t offset;  // In a queue's memory. Negative for an input that no kernel reads.
  size_t bytes;    // Of one slice.
  bool is_sliced;  // Otherwise every slice needs all of it.
};

#include "check.h"
#include "plan.h"
#include "vendor.h"

// All of them if `only` is negative, or else those of that step of the check.
void enqueue_kernels(Queue queue, char* weights, char* memory, char* table, int only);

namespace {

// One for each task. A check of 0 means that none failed.
struct Fault {
  int64_t check, value, lowest, extent, position, unused[3];
};
constexpr size_t kFaultBytes = kTasks * sizeof(Fault);

char* pinned_zeros(size_t bytes) {
  return static_cast<char*>(std::memset(allocate_pinned(bytes), 0, bytes));
}

char* read_file(const std::string& path, size_t bytes) {
  char* const contents = allocate_pinned(bytes + 1);
  std::FILE* const file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) fail("cannot read " + path);
  if (std::fread(contents, 1, bytes + 1, file) != bytes)
    fail(path + " does not have " + std::to_string(bytes) + " bytes");
  std::fclose(file);
  return contents;
}

void write_file(const std::string& path, const void* contents, size_t bytes) {
  std::FILE* const file = std::fopen(path.c_str(), "wb");
  if (file == nullptr || std::fwrite(contents, 1, bytes, file) != bytes || std::fclose(file) != 0)
    fail("cannot write " + path);
}

char* file_on_card(const std::string& path, size_t bytes) {
  char* const memory = allocate_on_card(bytes + 1);
  if (bytes > 0) upload_now(memory, read_file(path, bytes), bytes);
  return memory;
}

size_t whole_bytes(const Port& port) { return port.bytes * (port.is_sliced ? kSlices : 1); }
size_t start_of(const Port& port, int slice) { return port.is_sliced ? slice * port.bytes : 0; }

// Checks are numbered as they run, so the lowest is the cause of any others.
void fail_if_faulted(const Fault* faults, const std::string& folder) {
  for (int slice = 0; slice < kSlices; ++slice, faults += kTasks) {
    const Fault* first = nullptr;
    for (const Fault* fault = faults; fault < faults + kTasks; ++fault) {
      if (fault->check != 0 && (first == nullptr || fault->check < first->check)) first = fault;
    }
    if (first == nullptr) continue;
    write_file(folder + "/fault.bin", first, sizeof(Fault));
    fail(std::string(kChecks[first->check - 1]) + ": " + std::to_string(first->value) +
         " at position " + std::to_string(first->position) + " of slice " + std::to_string(slice) +
         " is not a valid index or divisor");
  }
}

// What every run reads.
struct Model {
  char* weights;
  char* table;
  std::vector<char*> inputs;  // On the host.
};

void upload_slice(const Model& model, Queue queue, char* memory, int slice) {
  for (size_t i = 0; i < kInputs.size(); ++i) {
    const Port& port = kInputs[i];
    if (port.offset >= 0 && port.bytes > 0)
      upload(queue, memory + port.offset, model.inputs[i] + start_of(port, slice), port.bytes);
  }
}

// Runs the kernels one at a time, on the first slice.
bool kernels_agree(const Model& model, const Check& check) {
  const Queue queue = new_queue();
  char* const memory = allocate_on_card(kMemoryBytes);
  char* const buffer = allocate_pinned(check.buffer_bytes());
  upload_slice(model, queue, memory, 0);
  upload(queue, memory + kFaultsAt, pinned_zeros(kFaultBytes), kFaultBytes);
  wait_for(queue);
  return check.kernels_agree(
      buffer,
      [&](int step) {
        enqueue_kernels(queue, model.weights, memory, model.table, step);
        wait_for(queue);
      },
      [&](size_t offset, size_t bytes) {
        download(queue, buffer, memory + offset, bytes);
        wait_for(queue);
      },
      [&](size_t offset, size_t bytes) {
        upload(queue, memory + offset, buffer, bytes);
        wait_for(queue);
      });
}

// Writes the outputs to `folder`, and returns them.
std::vector<char*> run(const Model& model, const std::string& folder) {
  // Allocation is slow, so all of it comes first.
  std::vector<Queue> queues;
  std::vector<char*> memories, outputs;
  while (queues.size() < (kSlices > 1 ? 2 : 1)) {
    queues.push_back(new_queue());
    memories.push_back(allocate_on_card(kMemoryBytes));
  }
  for (const Port& port : kOutputs) outputs.push_back(allocate_pinned(whole_bytes(port) + 1));
  char* const faults = pinned_zeros(kSlices * kFaultBytes);

  // The queues alternate, so one slice's copies overlap another's kernels.
  for (int slice = 0; slice < kSlices; ++slice) {
    const Queue queue = queues[slice % queues.size()];
    char* const memory = memories[slice % queues.size()];
    upload_slice(model, queue, memory, slice);
    char* const own_faults = faults + slice * kFaultBytes;
    if (!kChecks.empty()) upload(queue, memory + kFaultsAt, own_faults, kFaultBytes);
    enqueue_kernels(queue, model.weights, memory, model.table, -1);
    if (!kChecks.empty()) download(queue, own_faults, memory + kFaultsAt, kFaultBytes);
    for (size_t i = 0; i < kOutputs.size(); ++i) {
      const Port& port = kOutputs[i];
      if (port.bytes > 0)
        download(queue, outputs[i] + start_of(port, slice), memory + port.offset, port.bytes);
    }
  }
  for (const Queue queue : queues) wait_for(queue);

  fail_if_faulted(reinterpret_cast<const Fault*>(faults), folder);
  for (size_t i = 0; i < kOutputs.size(); ++i)
    write_file(folder + "/output" + std::to_string(i) + ".bin", outputs[i],
               whole_bytes(kOutputs[i]));
  return outputs;
}

}  // namespace

int main(int count, char** words) {
  const bool checks = count == 3 && std::string(words[1]) == "--check";
  if (count != 2 && !checks) {
    std::printf("usage: host [--check] FOLDER\n");
    for (size_t i = 0; i < kInputs.size(); ++i)
      std::printf("  input%zu.bin: %s\n", i, kInputs[i].description);
    for (size_t i = 0; i < kOutputs.size(); ++i)
      std::printf("  output%zu.bin: %s\n", i, kOutputs[i].description);
    return 2;
  }
  const std::string folder = words[count - 1];
  const std::string program = words[0];
  const std::string home = program.substr(0, program.rfind('/') + 1);
  const Check check = checks ? Check(folder) : Check();

  open_card();
  Model model = {file_on_card(home + "weights.bin", kWeightBytes),
                 file_on_card(home + "table.bin", kTableBytes),
                 {}};
  for (const Port& port : kInputs) {
    const std::string path = folder + "/input" + std::to_string(model.inputs.size()) + ".bin";
    model.inputs.push_back(port.offset < 0 ? nullptr : read_file(path, whole_bytes(port)));
  }
  if (checks && !kernels_agree(model, check)) return 1;
  const std::vector<char*> outputs = run(model, folder);
  return checks && !check.outputs_agree(outputs) ? 1 : 0;
}
