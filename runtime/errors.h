// The codes of the errors that the driver, the files and the command line raise.
#pragma once

// nki/ raises these three.
#define NCC_BAD_KERNEL "NCC_ENKI001" // a kernel misuses the API or breaks an instruction's limit
#define NCC_BAD_KERNEL_CALL "NCC_ENKI002" // its name or arguments are missing or do not fit it
#define NCC_UNSUPPORTED_NKI "NCC_ENKI003" // it uses a part of NKI that Tonga does not simulate

#define NCC_USAGE "NCC_EARG001"           // an unknown option, or a bad value for one
#define NCC_CANNOT_READ "NCC_EFIO001"     // a file is missing or unreadable
#define NCC_CANNOT_WRITE "NCC_EFIO002"    // a file cannot be created, or the disk is full
#define NCC_BAD_TENSOR_FILE "NCC_EFIO003" // a damaged or unsupported .npy, .npz or .safetensors
#define NCC_ARRAY_COUNT "NCC_EINP001"     // an array is missing, left over or given twice
#define NCC_ARRAY_SHAPE "NCC_EINP002"     // an array has the wrong shape
#define NCC_ARRAY_TYPE "NCC_EINP003"      // an array has the wrong element type
#define NCC_BAD_BUFFER "NCC_EINP004"      // a buffer is deleted, has no values or is elsewhere
#define NCC_DEVICE_FULL "NCC_EOOM002"     // a device's HBM has no room left
#define NCC_WRONG_LEVEL "NCC_EDRV001"     // the model is already past the stage to emit
#define NCC_CANCELLED "NCC_EDRV002"       // Ctrl-C, or the progress callback said to stop
#define NCC_NOT_A_MODEL "NCC_EDRV003"     // an empty or tensor file stands where the model should
#define NCC_MISMATCH "NCC_EDRV004"        // an array differs from the one expected
#define NCC_MISSING_PACKAGE "NCC_EDRV006" // plan lacks Python, or a package there
#define NCC_CUSTOM_LIBRARY "NCC_ECOP001"  // a custom operator library does not load
#define NCC_CUSTOM_UNBOUND "NCC_ECOP002"  // no library defines a custom operator
#define NCC_HOST_FAILED "NCC_ECOP003"     // a callback is absent or raises, or the infeed ends
#define NCC_TRACE_SUMMED "NCC_WTRC001"    // a trace has too many instructions to show each
#define NCC_NO_FINDINGS "NCC_WDRV005"     // the options do not compile the same program again
