/* What a program that was compiled for an earlier release relies on. Lines are only ever added. */
#include <rabbet/rabbet.h>

/* It compiles if the function has this type, and links if the library exports it. */
#define FUNCTION(result, name, ...) result (*released_##name)(__VA_ARGS__) = name
#define VALUE(name, value) _Static_assert((name) == (value), #name " has another value")

typedef const char* (*operator_function)(rabbet_call*, void*);

VALUE(RABBET_F32, 0);
VALUE(RABBET_F16, 1);
VALUE(RABBET_BF16, 2);
VALUE(RABBET_F64, 3);
VALUE(RABBET_I8, 4);
VALUE(RABBET_U8, 5);
VALUE(RABBET_I16, 6);
VALUE(RABBET_U16, 7);
VALUE(RABBET_I32, 8);
VALUE(RABBET_U32, 9);
VALUE(RABBET_I64, 10);
VALUE(RABBET_U64, 11);
VALUE(RABBET_BOOL, 12);
VALUE(RABBET_I4, 13);
VALUE(RABBET_U4, 14);
VALUE(RABBET_I2, 15);
VALUE(RABBET_U2, 16);
VALUE(RABBET_F8E4M3FN, 17);
VALUE(RABBET_F8E4M3FNUZ, 18);
VALUE(RABBET_F8E5M2, 19);
VALUE(RABBET_F8E5M2FNUZ, 20);
VALUE(RABBET_F8E8M0, 21);
VALUE(RABBET_F4E2M1, 22);
VALUE(RABBET_OK, 0);
VALUE(RABBET_ERROR_MODEL, 1);
VALUE(RABBET_ERROR_UNSUPPORTED, 2);
VALUE(RABBET_ERROR_ARGUMENT, 3);
VALUE(RABBET_ERROR_FILE, 4);
VALUE(RABBET_ERROR_DEVICE, 5);
VALUE(RABBET_ERROR_LIMIT, 6);
VALUE(RABBET_ERROR_CANCELLED, 7);
VALUE(RABBET_ERROR_OTHER, 8);

FUNCTION(const char*, rabbet_last_error, void);
FUNCTION(const char*, rabbet_version, void);
FUNCTION(rabbet_status, rabbet_tensor_create, rabbet_dtype, const int64_t*, size_t, void*,
         rabbet_tensor**);
FUNCTION(void, rabbet_tensor_destroy, rabbet_tensor*);
FUNCTION(rabbet_dtype, rabbet_tensor_dtype, const rabbet_tensor*);
FUNCTION(size_t, rabbet_tensor_rank, const rabbet_tensor*);
FUNCTION(const int64_t*, rabbet_tensor_shape, const rabbet_tensor*);
FUNCTION(size_t, rabbet_tensor_bytes, const rabbet_tensor*);
FUNCTION(void*, rabbet_tensor_data, const rabbet_tensor*);
FUNCTION(rabbet_status, rabbet_tensor_upload, const char*, const rabbet_tensor*, rabbet_tensor**);
FUNCTION(rabbet_status, rabbet_tensor_import, const char*, const rabbet_tensor*, rabbet_tensor**);
FUNCTION(rabbet_status, rabbet_tensor_create_shared, const char*, rabbet_dtype, const int64_t*,
         size_t, rabbet_tensor**);
FUNCTION(rabbet_status, rabbet_tensor_map, const rabbet_tensor*, rabbet_mapping**, void**);
FUNCTION(rabbet_status, rabbet_tensor_unmap, rabbet_mapping*);
FUNCTION(rabbet_status, rabbet_options_create, rabbet_options**);
FUNCTION(void, rabbet_options_destroy, rabbet_options*);
FUNCTION(rabbet_status, rabbet_options_set, rabbet_options*, const char*, const char*);
FUNCTION(rabbet_status, rabbet_options_add_operator, rabbet_options*, const char*,
         operator_function, operator_function, void*);
FUNCTION(size_t, rabbet_call_input_count, const rabbet_call*);
FUNCTION(const rabbet_tensor*, rabbet_call_input, const rabbet_call*, size_t);
FUNCTION(const rabbet_tensor*, rabbet_call_output, const rabbet_call*, size_t);
FUNCTION(const rabbet_tensor*, rabbet_call_attribute, const rabbet_call*, const char*);
FUNCTION(rabbet_status, rabbet_call_add_output, rabbet_call*, rabbet_dtype, const int64_t*, size_t);
FUNCTION(rabbet_status, rabbet_model_load, const char*, const rabbet_options*, rabbet_model**);
FUNCTION(rabbet_status, rabbet_model_load_bytes, const void*, size_t, const rabbet_options*,
         rabbet_model**);
FUNCTION(void, rabbet_model_destroy, rabbet_model*);
FUNCTION(size_t, rabbet_model_input_count, const rabbet_model*);
FUNCTION(size_t, rabbet_model_output_count, const rabbet_model*);
FUNCTION(const rabbet_info*, rabbet_model_input, const rabbet_model*, size_t);
FUNCTION(const rabbet_info*, rabbet_model_output, const rabbet_model*, size_t);
FUNCTION(const char*, rabbet_model_metadata, const rabbet_model*, const char*);
FUNCTION(rabbet_status, rabbet_model_plan, const rabbet_model*, rabbet_tensor* const*, size_t,
         char**);
FUNCTION(void, rabbet_text_destroy, char*);
FUNCTION(rabbet_status, rabbet_model_arena_size, const rabbet_model*, rabbet_tensor* const*, size_t,
         size_t*);
FUNCTION(const char*, rabbet_info_name, const rabbet_info*);
FUNCTION(rabbet_dtype, rabbet_info_dtype, const rabbet_info*);
FUNCTION(int, rabbet_info_rank, const rabbet_info*);
FUNCTION(int64_t, rabbet_info_extent, const rabbet_info*, size_t);
FUNCTION(const char*, rabbet_info_axis_name, const rabbet_info*, size_t);
FUNCTION(size_t, rabbet_info_quantization, const rabbet_info*, const float**, const int64_t**,
         int*);
FUNCTION(rabbet_status, rabbet_context_create, const rabbet_model*, rabbet_context**);
FUNCTION(rabbet_status, rabbet_context_create_in, const rabbet_model*, void*, size_t,
         rabbet_context**);
FUNCTION(void, rabbet_context_destroy, rabbet_context*);
FUNCTION(rabbet_status, rabbet_context_run, rabbet_context*, rabbet_tensor* const*, size_t,
         rabbet_tensor**, size_t);
FUNCTION(rabbet_status, rabbet_context_start, rabbet_context*, rabbet_tensor* const*, size_t,
         rabbet_tensor**, size_t, void (*)(rabbet_status, void*), void*);
FUNCTION(rabbet_status, rabbet_context_wait, rabbet_context*);
FUNCTION(void, rabbet_context_cancel, rabbet_context*);
FUNCTION(rabbet_status, rabbet_context_reset, rabbet_context*);

int main(void) { return 0; }
