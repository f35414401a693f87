// Arrays in .npy, .npz and .safetensors files.
#pragma once

#include "runtime/files/file.h"
#include "support/shape.h"

typedef struct StoredArray {
  HostArray array; // its name is its key, or NULL in a .npy file
  const char *path;
  bool is_void;           // numpy's bytes of no type, held as unsigned integers
  bool is_from_ml_dtypes; // voids that stand for one of its types, which is then not float8_e5m2
  bool may_be_spare;      // it is a checkpoint's, so the model need not take it
} StoredArray;

typedef VECTOR(StoredArray) StoredArrays;

// Appends the file's arrays, whose data may be read-only. The contents tell the format.
void tensor_file_read(Context *context, const char *path, StoredArrays *arrays);
// The suffix tells the format, and any other than .npy and .safetensors means .npz. numpy's
// formats get bf16 and fp8 as float32.
void tensor_file_write(Context *context, OutputFile *file, const HostArray *arrays, int count);
// Where numpy has no such type, it either widens to float32 or keeps the bits as voids.
void npy_write(Context *context, OutputFile *file, const HostArray *array, bool widens);

// For the three formats.

_Noreturn void fail_tensor_file(Context *context, const StoredArray *stored, const char *format,
                                ...) PRINTF_LIKE(3);
// Points the array at `data`, which must be of just its size, or at a copy if that is misaligned
// or has bools other than 0 and 1.
void stored_array_attach(Context *context, StoredArray *stored, Bytes data);

bool npy_detect(Bytes bytes);
// `stored` comes with its path and name.
void npy_parse(Context *context, Bytes bytes, StoredArray *stored);

// The bytes of a .npy file, made as they are read so that widening needs no second array.
typedef struct NpyStream {
  const HostArray *array;
  DType dtype;
  Bytes header;
  size_t position, size;
} NpyStream;

NpyStream npy_stream(Context *context, const HostArray *array, bool widens);
// Returns 0 at the end, or if there is no room for an element.
size_t npy_stream_read(NpyStream *stream, void *buffer, size_t room);

bool zip_detect(Bytes bytes);
void npz_parse(Context *context, const char *path, Bytes bytes, StoredArrays *arrays);
void npz_write(Context *context, OutputFile *file, const HostArray *arrays, int count);
bool safetensors_detect(Bytes bytes);
void safetensors_parse(Context *context, const char *path, Bytes bytes, StoredArrays *arrays);
bool checkpoint_detect(Bytes bytes);
// Reads the files that a sharded checkpoint's index names.
void checkpoint_parse(Context *context, const char *path, Bytes index, StoredArrays *arrays);
void safetensors_write(Context *context, OutputFile *file, const HostArray *arrays, int count);
