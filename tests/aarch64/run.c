// Runs a .twm file on the tensors of standard input, and writes the results to standard output.
// A tensor is 64-bit words (type, rank, sizes, bytes of the name, bytes of the elements), and then
// the name with its final zero, and the elements. Of results only the elements are written.

#include <stdio.h>
#include <stdlib.h>
#include <tilewright/tilewright.h>

static void* next(size_t bytes) {
  void* memory = malloc(bytes + 1);
  if (fread(memory, 1, bytes, stdin) != bytes) exit(1);
  return memory;
}

static int64_t next_word(void) { return *(int64_t*)next(sizeof(int64_t)); }

int main(int argc, char** argv) {
  const size_t count = next_word();
  tilewright_tensor* inputs = calloc(count + 1, sizeof *inputs);
  for (tilewright_tensor* input = inputs; input < inputs + count; ++input) {
    input->dtype = next_word();
    input->rank = next_word();
    input->shape = next(input->rank * sizeof(int64_t));
    const size_t name_bytes = next_word(), data_bytes = next_word();
    input->name = next(name_bytes);
    input->data = next(data_bytes);
  }

  tilewright_model* model = NULL;
  tilewright_results* results = NULL;
  if (tilewright_load(argv[argc - 1], "threads = 2", &model) != TILEWRIGHT_OK ||
      tilewright_run(model, inputs, count, &results) != TILEWRIGHT_OK) {
    fprintf(stderr, "%s\n", tilewright_last_error());
    return 2;
  }
  static const size_t kElementBytes[] = {0, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16, 0};
  const tilewright_tensors outputs = tilewright_result_tensors(results);
  for (size_t i = 0; i < outputs.count; ++i) {
    size_t bytes = kElementBytes[outputs.items[i].dtype];
    for (int axis = 0; axis < outputs.items[i].rank; ++axis) bytes *= outputs.items[i].shape[axis];
    fwrite(outputs.items[i].data, 1, bytes, stdout);
  }
  return 0;
}
