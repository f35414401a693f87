// Error codes of the simulator's machine.
#pragma once

// `run` needs the elements of a constant that the model's text leaves out.
#define NCC_ELIDED_CONSTANT "NCC_ESIM101"
// An index read from memory points outside the tensor that it indexes.
#define NCC_INDEX_OUT_OF_RANGE "NCC_ESIM102"
// The program calls a custom operator, and nothing supplies one.
#define NCC_NO_CUSTOM_OP "NCC_ESIM103"
// A warning: a NeuronCore-v2 transpose spread a NaN or an infinity to other elements.
#define NCC_TRANSPOSE_SPREAD_NAN "NCC_WSIM104"
