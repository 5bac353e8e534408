/* The stable C interface. Handles are opaque. A function that can fail gives a status, and
   rabbet_last_error() then says why. Each _destroy takes NULL too. */
#ifndef RABBET_RABBET_H
#define RABBET_RABBET_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum rabbet_status {
  RABBET_OK = 0,
  RABBET_ERROR_MODEL = 1,       /* The model is damaged or contradicts itself. */
  RABBET_ERROR_UNSUPPORTED = 2, /* It may be valid, but holds something not understood. */
  RABBET_ERROR_ARGUMENT = 3,    /* An option or a tensor does not fit. */
  RABBET_ERROR_FILE = 4,
  RABBET_ERROR_DEVICE = 5,
  RABBET_ERROR_LIMIT = 6, /* Memory ran out, or a limit would be passed. */
  RABBET_ERROR_CANCELLED = 7,
  RABBET_ERROR_OTHER = 8
} rabbet_status;

/* Types of under eight bits take a byte an element, in its low bits. */
typedef enum rabbet_dtype {
  RABBET_F32 = 0,
  RABBET_F16,
  RABBET_BF16,
  RABBET_F64,
  RABBET_I8,
  RABBET_U8,
  RABBET_I16,
  RABBET_U16,
  RABBET_I32,
  RABBET_U32,
  RABBET_I64,
  RABBET_U64,
  RABBET_BOOL,
  RABBET_I4,
  RABBET_U4,
  RABBET_I2,
  RABBET_U2,
  RABBET_F8E4M3FN,
  RABBET_F8E4M3FNUZ,
  RABBET_F8E5M2,
  RABBET_F8E5M2FNUZ,
  RABBET_F8E8M0,
  RABBET_F4E2M1,
  RABBET_STRING
} rabbet_dtype;

/* What a tensor is. All but an array are containers, which hold arrays as their items. */
typedef enum rabbet_kind {
  RABBET_ARRAY = 0,
  RABBET_SEQUENCE,
  RABBET_MAP, /* keys[K] and values[K] */
  RABBET_MAPS /* A sequence of maps with the same keys: keys[K] and values[N,K]. */
} rabbet_kind;

typedef struct rabbet_tensor rabbet_tensor;
typedef struct rabbet_mapping rabbet_mapping;
typedef struct rabbet_options rabbet_options;
typedef struct rabbet_call rabbet_call;
typedef struct rabbet_model rabbet_model;
typedef struct rabbet_info rabbet_info;
typedef struct rabbet_context rabbet_context;
typedef struct rabbet_quantize_options rabbet_quantize_options;
typedef struct rabbet_sample rabbet_sample;

/* The shape of an input, or with a rank of 1 the extent of a named axis. */
typedef struct rabbet_named_shape {
  const char* name;
  const int64_t* extents;
  size_t rank;
} rabbet_named_shape;

const char* rabbet_version(void);
/* The text of this thread's last failure, valid until its next. */
const char* rabbet_last_error(void);

/* Tensors are dense and row-major. `data` stays the caller's; NULL asks for new memory. */
rabbet_status rabbet_tensor_create(rabbet_dtype dtype, const int64_t* shape, size_t rank,
                                   void* data, rabbet_tensor** tensor);
void rabbet_tensor_destroy(rabbet_tensor* tensor);
rabbet_dtype rabbet_tensor_dtype(const rabbet_tensor* tensor);
size_t rabbet_tensor_rank(const rabbet_tensor* tensor);
const int64_t* rabbet_tensor_shape(const rabbet_tensor* tensor);
size_t rabbet_tensor_bytes(const rabbet_tensor* tensor);
void* rabbet_tensor_data(const rabbet_tensor* tensor);

/* A tensor of strings has no `data` or `bytes`, and starts with empty ones. Setting one copies it.
   One that is read ends in a zero, which `size` does not count, and is NULL if there is none. */
rabbet_status rabbet_tensor_set_string(const rabbet_tensor* tensor, size_t index, const char* text,
                                       size_t size);
const char* rabbet_tensor_string(const rabbet_tensor* tensor, size_t index, size_t* size);

/* A container shares the memory of the arrays that it is made of, and has its values' type. */
rabbet_status rabbet_tensor_create_sequence(rabbet_dtype dtype, rabbet_tensor* const* elements,
                                            size_t count, rabbet_tensor** tensor);
rabbet_status rabbet_tensor_create_map(const rabbet_tensor* keys, const rabbet_tensor* values,
                                       rabbet_tensor** tensor);
rabbet_kind rabbet_tensor_kind(const rabbet_tensor* tensor);
size_t rabbet_tensor_item_count(const rabbet_tensor* tensor);
/* NULL if there is none. It lives as long as the container. */
const rabbet_tensor* rabbet_tensor_item(const rabbet_tensor* tensor, size_t index);

/* Tensors that a model on `device`, "opencl[:N]" or "cuda[:N]", uses where they lie: a copy in the
   device's own memory, a host tensor's memory lent to the device, and new memory of the kind that
   the two share best. The host reaches their elements only between map and unmap. */
rabbet_status rabbet_tensor_upload(const char* device, const rabbet_tensor* host,
                                   rabbet_tensor** tensor);
rabbet_status rabbet_tensor_import(const char* device, const rabbet_tensor* host,
                                   rabbet_tensor** tensor);
rabbet_status rabbet_tensor_create_shared(const char* device, rabbet_dtype dtype,
                                          const int64_t* shape, size_t rank,
                                          rabbet_tensor** tensor);
rabbet_status rabbet_tensor_map(const rabbet_tensor* tensor, rabbet_mapping** mapping, void** data);
/* Also destroys the mapping. */
rabbet_status rabbet_tensor_unmap(rabbet_mapping* mapping);

/* Keys: "backend", "threads", "precision" ("f32", "f16", "bf16"), "memory_limit" (bytes, or "min"),
   "copy_file" ("0", "1"), "seed", "signature", "timeout" (seconds for a run), and "extra_output"
   and "pin" ("NODE=BACKEND"), which add one each time. "limits.nodes" and the like set the fields
   of limits.hpp. language.h has two more. */
rabbet_status rabbet_options_create(rabbet_options** options);
void rabbet_options_destroy(rabbet_options* options);
rabbet_status rabbet_options_set(rabbet_options* options, const char* key, const char* value);

/* An operator of your own: `shapes` adds each output, and `kernel` fills them. Both give NULL, or
   the text of a failure. In `shapes`, only constant inputs have data. */
typedef const char* (*rabbet_operator_function)(rabbet_call* call, void* user);
rabbet_status rabbet_options_add_operator(rabbet_options* options, const char* name,
                                          rabbet_operator_function shapes,
                                          rabbet_operator_function kernel, void* user);
size_t rabbet_call_input_count(const rabbet_call* call);
/* These three give NULL for what is absent. */
const rabbet_tensor* rabbet_call_input(const rabbet_call* call, size_t index);
const rabbet_tensor* rabbet_call_output(const rabbet_call* call, size_t index);
const rabbet_tensor* rabbet_call_attribute(const rabbet_call* call, const char* name);
rabbet_status rabbet_call_add_output(rabbet_call* call, rabbet_dtype dtype, const int64_t* shape,
                                     size_t rank);

/* `options` may be NULL, and `bytes` are copied. A model is safe from many threads. */
rabbet_status rabbet_model_load(const char* path, const rabbet_options* options,
                                rabbet_model** model);
rabbet_status rabbet_model_load_bytes(const void* bytes, size_t size, const rabbet_options* options,
                                      rabbet_model** model);
void rabbet_model_destroy(rabbet_model* model);
size_t rabbet_model_input_count(const rabbet_model* model);
size_t rabbet_model_output_count(const rabbet_model* model);
/* These three give NULL for what is absent, and otherwise what lives as long as the model. Inputs
   that the file has a value for follow the others, and are not counted above. */
const rabbet_info* rabbet_model_input(const rabbet_model* model, size_t index);
const rabbet_info* rabbet_model_output(const rabbet_model* model, size_t index);
const char* rabbet_model_metadata(const rabbet_model* model, const char* key);
/* Replaces each NULL among the `inputs` that a run needs by a made-up tensor, of the `shapes` given
   or else of the file's. The caller destroys those. */
rabbet_status rabbet_model_fill_inputs(const rabbet_model* model, const rabbet_named_shape* shapes,
                                       size_t shape_count, rabbet_tensor** inputs,
                                       size_t input_count);
/* Plans, packs and compiles for a run on such inputs ahead, for all contexts. Give `inputs` only
   where their values decide the plan. */
rabbet_status rabbet_model_prepare(const rabbet_model* model, const rabbet_named_shape* shapes,
                                   size_t shape_count, rabbet_tensor* const* inputs,
                                   size_t input_count);
/* The plan as JSON, for inputs as a run takes them; those that are left out are made up. */
rabbet_status rabbet_model_plan(const rabbet_model* model, rabbet_tensor* const* inputs,
                                size_t input_count, char** json);
void rabbet_text_destroy(char* text);
/* The size of an arena that a context can run such inputs in. */
rabbet_status rabbet_model_arena_size(const rabbet_model* model, rabbet_tensor* const* inputs,
                                      size_t input_count, size_t* size);

const char* rabbet_info_name(const rabbet_info* info);
rabbet_dtype rabbet_info_dtype(const rabbet_info* info);
rabbet_kind rabbet_info_kind(const rabbet_info* info);
rabbet_dtype rabbet_info_key_dtype(const rabbet_info* info);
/* If not 0, the input may be NULL, and the output may stay NULL. */
int rabbet_info_is_optional(const rabbet_info* info);
/* -1 if the file does not give it. */
int rabbet_info_rank(const rabbet_info* info);
/* A free axis has the extent -1, and perhaps a name other than "". */
int64_t rabbet_info_extent(const rabbet_info* info, size_t axis);
const char* rabbet_info_axis_name(const rabbet_info* info, size_t axis);
/* The number of scales and of zero points: 0, 1, or one for each index along `axis`. */
size_t rabbet_info_quantization(const rabbet_info* info, const float** scales,
                                const int64_t** zero_points, int* axis);

/* Memory and state for one run at a time. It keeps its model alive. */
rabbet_status rabbet_context_create(const rabbet_model* model, rabbet_context** context);
/* The same, with the CPU's intermediate tensors and scratch in the caller's memory, of any
   alignment. A run that needs more fails. Between runs it holds nothing. */
rabbet_status rabbet_context_create_in(const rabbet_model* model, void* arena, size_t size,
                                       rabbet_context** context);
/* Cancels a run that was started, and waits for it. */
void rabbet_context_destroy(rabbet_context* context);
/* As rabbet_model_prepare, and makes this context's arena ready too. Its state and its random
   numbers stay as they are. */
rabbet_status rabbet_context_prepare(rabbet_context* context, const rabbet_named_shape* shapes,
                                     size_t shape_count, rabbet_tensor* const* inputs,
                                     size_t input_count);
/* Tensors in the model's order. A given output is written in place; a NULL one is replaced, if the
   run succeeds, by a new tensor that the caller destroys. */
rabbet_status rabbet_context_run(rabbet_context* context, rabbet_tensor* const* inputs,
                                 size_t input_count, rabbet_tensor** outputs, size_t output_count);
/* The same on another thread, which at the end calls `done`, if given; `done` must not use the
   context. The arrays and tensors must stay until then. Each start needs one wait. */
rabbet_status rabbet_context_start(rabbet_context* context, rabbet_tensor* const* inputs,
                                   size_t input_count, rabbet_tensor** outputs, size_t output_count,
                                   void (*done)(rabbet_status status, void* user), void* user);
/* Waits for the run that was started, and gives its status. */
rabbet_status rabbet_context_wait(rabbet_context* context);
/* Makes the run in progress, if any, fail soon. Safe from any thread and from a signal handler. */
void rabbet_context_cancel(rabbet_context* context);
/* Returns the state to what the file gives. */
rabbet_status rabbet_context_reset(rabbet_context* context);

/* Keys: "weights" ("int8", "int4", "f16"), "activations" ("int8", "int16"), "max_error" and
   "threads", as in quantize.hpp. */
rabbet_status rabbet_quantize_options_create(rabbet_quantize_options** options);
void rabbet_quantize_options_destroy(rabbet_quantize_options* options);
rabbet_status rabbet_quantize_options_set(rabbet_quantize_options* options, const char* key,
                                          const char* value);
/* Sets the next sample: the inputs of one run or, for a language model, a text. After the last it
   sets nothing. It gives NULL, or the text of a failure. */
typedef const char* (*rabbet_data_function)(rabbet_sample* sample, void* user);
/* The tensor may be destroyed at once, but `data` that it borrows must stay until the next call of
   the data function. A text is copied. */
rabbet_status rabbet_sample_set_input(rabbet_sample* sample, const char* name,
                                      const rabbet_tensor* tensor);
rabbet_status rabbet_sample_set_text(rabbet_sample* sample, const char* text, size_t size);
/* `total` is 0 while it is not known. Giving anything but 0 cancels the work. */
typedef int (*rabbet_progress_function)(const char* stage, int64_t done, int64_t total, void* user);
/* Writes a smaller copy of a model, in its own format, whole or not at all. All after `target` may
   be NULL. The functions are called on this thread. The report and its page are for
   rabbet_text_destroy. */
rabbet_status rabbet_quantize(const char* source, const char* target,
                              const rabbet_quantize_options* options, rabbet_data_function data,
                              rabbet_progress_function progress, void* user, char** json,
                              char** html);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
