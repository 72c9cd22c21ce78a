// The C interface of Tilewright. libtilewright and libtilewright_runtime both implement it; the
// second has no compiler, and only runs .twm files.
//
//     tilewright_model* model = NULL;
//     tilewright_results* results = NULL;
//     if (tilewright_load("ranker.twm", "threads = 2", &model) != TILEWRIGHT_OK ||
//         tilewright_run(model, inputs, input_count, &results) != TILEWRIGHT_OK) {
//       fprintf(stderr, "%s\n", tilewright_last_error());
//     }
//
// No function throws, aborts or prints.

#ifndef TILEWRIGHT_TILEWRIGHT_H_
#define TILEWRIGHT_TILEWRIGHT_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// The values are the command's exit statuses.
typedef enum tilewright_status {
  TILEWRIGHT_OK = 0,
  TILEWRIGHT_USER_ERROR = 2,  ///< A file, an input or an option is at fault, or memory ran out.
  TILEWRIGHT_INTERNAL_ERROR = 70,  ///< A bug in Tilewright.
} tilewright_status;

typedef int32_t tilewright_dtype;
enum {
  TILEWRIGHT_UNKNOWN = 0,  ///< The model does not declare it.
  TILEWRIGHT_BOOL = 1,     ///< One byte, which must be 0 or 1.
  TILEWRIGHT_INT8 = 2,
  TILEWRIGHT_UINT8 = 3,
  TILEWRIGHT_INT16 = 4,
  TILEWRIGHT_UINT16 = 5,
  TILEWRIGHT_INT32 = 6,
  TILEWRIGHT_UINT32 = 7,
  TILEWRIGHT_INT64 = 8,
  TILEWRIGHT_UINT64 = 9,
  TILEWRIGHT_FLOAT16 = 10,
  TILEWRIGHT_BFLOAT16 = 11,
  TILEWRIGHT_FLOAT32 = 12,
  TILEWRIGHT_FLOAT64 = 13,
  TILEWRIGHT_COMPLEX64 = 14,
  TILEWRIGHT_COMPLEX128 = 15,
  TILEWRIGHT_STRING = 16,  ///< Each element is a tilewright_string.
};

/// Any bytes. They need not end in a zero.
typedef struct tilewright_string {
  const char* data;
  size_t size;
} tilewright_string;

/// A view of a dense row-major array. It owns nothing.
typedef struct tilewright_tensor {
  const char* name;
  tilewright_dtype dtype;
  int32_t rank;          ///< -1 where a model does not declare it.
  const int64_t* shape;  ///< -1 where a model leaves a size open.
  const void* data;      ///< NULL in what a model declares.
} tilewright_tensor;

typedef struct tilewright_tensors {
  const tilewright_tensor* items;
  size_t count;
} tilewright_tensors;

/// Any number of threads may use a model at once.
typedef struct tilewright_model tilewright_model;
/// The outputs of a request. One thread may use them at a time.
typedef struct tilewright_results tilewright_results;

/// What one conversation or stream carries from request to request, such as a KV cache. Threads may
/// read or copy it at once. A request or a rewind needs it alone, and fails if it is in use.
typedef struct tilewright_state tilewright_state;

/// An output that the next request takes as an input.
typedef struct tilewright_pair {
  const char* input;
  const char* output;
} tilewright_pair;

/// The release, as in `0.1.0+5f1c0e7a9b3d2c48`.
const char* tilewright_version(void);

/// The cause and the remedy of this thread's last failure. It lasts until the next one.
const char* tilewright_last_error(void);

/// Reads and compiles a model. `options` is NULL, or TOML with the keys of a configuration file.
/// A compiled model's path must end in `.twm`. After a failure `*model` is NULL.
tilewright_status tilewright_load(const char* path, const char* options, tilewright_model** model);

/// The same for the content of a .twm file, which is copied, and kept off the disk. This runs the
/// machine code in it, so trust it as you would a shared library.
tilewright_status tilewright_load_compiled(const void* content, size_t size, const char* options,
                                           tilewright_model** model);

/// What the model declares. The lists last as long as it does.
tilewright_tensors tilewright_model_inputs(const tilewright_model* model);
tilewright_tensors tilewright_model_outputs(const tilewright_model* model);

/// Writes a .twm file, whole or not at all.
tilewright_status tilewright_save(const tilewright_model* model, const char* path);

/// Runs one request. The inputs come in any order, and are only read during the call.
///
/// `*results` is NULL, or those of an earlier call, which are replaced. Passing them again saves
/// every allocation when the names and shapes repeat. Free them in the end, also after a failure.
/// A failure leaves them empty, and the model usable.
tilewright_status tilewright_run(const tilewright_model* model, const tilewright_tensor* inputs,
                                 size_t count, tilewright_results** results);

/// The outputs, in the model's order. They last until the results are replaced or freed.
tilewright_tensors tilewright_result_tensors(const tilewright_results* results);

/// Makes an empty state. With no pairs, it pairs `past_key_values.X` with `present.X`. `initial`
/// are first values for some of the pairs' inputs, and are copied. After a failure `*state` is
/// NULL.
tilewright_status tilewright_new_state(const tilewright_model* model, const tilewright_pair* pairs,
                                       size_t pair_count, const tilewright_tensor* initial,
                                       size_t initial_count, tilewright_state** state);

/// `tilewright_run` with a state, whose pairs are neither fed nor returned. A failure leaves it as
/// it was. If `last` is not 0, outputs that run along the new tokens have only so many last
/// positions, and the others are not computed. `state` may be NULL.
tilewright_status tilewright_run_with_state(const tilewright_model* model, tilewright_state* state,
                                            const tilewright_tensor* inputs, size_t count,
                                            int64_t last, tilewright_results** results);

/// Makes a state that goes on from the same point, on its own. After a failure `*copy` is NULL.
tilewright_status tilewright_copy_state(const tilewright_state* state, tilewright_state** copy);

/// Drops the last `count` positions of a state that grows.
tilewright_status tilewright_rewind_state(tilewright_state* state, int64_t count);

/// The positions that a state holds, or 0 if it does not grow.
tilewright_status tilewright_state_length(const tilewright_state* state, int64_t* length);

/// Copies a state's tensors, named as its inputs, into `*results`, as `tilewright_run` would.
tilewright_status tilewright_read_state(const tilewright_state* state,
                                        tilewright_results** results);

// All accept NULL, and may be called in any order.
void tilewright_free_state(tilewright_state* state);
void tilewright_free_results(tilewright_results* results);
void tilewright_free_model(tilewright_model* model);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TILEWRIGHT_TILEWRIGHT_H_
