// Runs a compiled model on two rows of zeros, and prints its first output.
//
//     tilewright compile examples/ranker/model.pb -o ranker.twm
//     cc score.c $(pkg-config --cflags --libs tilewright_runtime) -o score
//     ./score ranker.twm

#include <stdio.h>
#include <stdlib.h>
#include <tilewright/tilewright.h>

enum { kRows = 2, kLargestElement = 16 };

/// The input that the model declares, with its open sizes filled in and its elements allocated.
static tilewright_tensor zeros_for(tilewright_tensor input) {
  int64_t* shape = calloc(input.rank + 1, sizeof *shape);
  size_t elements = 1;
  for (int axis = 0; axis < input.rank; ++axis) {
    shape[axis] = input.shape[axis] < 0 ? kRows : input.shape[axis];
    elements *= shape[axis];
  }
  input.shape = shape;
  input.data = calloc(elements, kLargestElement);
  return input;
}

static void print_floats(const tilewright_tensor* output) {
  size_t elements = output->dtype == TILEWRIGHT_FLOAT32;
  for (int axis = 0; axis < output->rank; ++axis) elements *= output->shape[axis];
  printf("%s:", output->name);
  for (size_t i = 0; i < elements; ++i) printf(" %g", ((const float*)output->data)[i]);
  printf("\n");
}

static int failed(tilewright_status status) {
  if (status != TILEWRIGHT_OK) fprintf(stderr, "error: %s\n", tilewright_last_error());
  return status != TILEWRIGHT_OK;
}

int main(int argc, char** argv) {
  tilewright_model* model = NULL;
  if (failed(tilewright_load(argc > 1 ? argv[1] : "model.twm", "threads = 2", &model))) return 2;

  const tilewright_tensors declared = tilewright_model_inputs(model);
  tilewright_tensor* inputs = calloc(declared.count, sizeof *inputs);
  for (size_t i = 0; i < declared.count; ++i) inputs[i] = zeros_for(declared.items[i]);

  tilewright_results* results = NULL;
  const int status = failed(tilewright_run(model, inputs, declared.count, &results)) ? 2 : 0;
  if (status == 0) print_floats(&tilewright_result_tensors(results).items[0]);

  for (size_t i = 0; i < declared.count; ++i) {
    free((void*)inputs[i].shape);
    free((void*)inputs[i].data);
  }
  free(inputs);
  tilewright_free_results(results);
  tilewright_free_model(model);
  return status;
}
