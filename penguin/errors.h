// The error codes of the Penguin stage.
#pragma once

// Penguin Python or an NKI kernel raised an exception.
#define NCC_PYTHON_ERROR "NCC_EPYT001"
// The embedded interpreter could not start.
#define NCC_NO_INTERPRETER "NCC_EPYT002"
// An op lacks a keyword, or has one of the wrong kind or out of range.
#define NCC_BAD_KEYWORD "NCC_EPYT003"
// An op's operands, results or regions do not fit it.
#define NCC_BAD_OPERANDS "NCC_EPYT004"
// A graph breaks a rule of its level, such as reading a tensor that nothing wrote.
#define NCC_BAD_GRAPH "NCC_EPYT005"
// The file is in a later format than this version reads.
#define NCC_NEWER_FORMAT "NCC_EPYT006"
// A file that weight_load names cannot be read.
#define NCC_UNREADABLE_CONSTANT "NCC_PYP003"
// Nested loops make more iterations than a semaphore can count.
#define NCC_TOO_MANY_ITERATIONS "NCC_EBVF030"

// An op's lowering needs a tensor of more than MAX_RANK axes.
#define NCC_TOO_MANY_AXES "NCC_EDEC001"
// A gather, scatter, sort or iota addresses more places than a 32-bit index can.
#define NCC_INDEX_TOO_WIDE "NCC_EDEC002"
// An MX or sparse op, on a chip without its instruction.
#define NCC_NEEDS_NEWER_CHIP "NCC_EDEC003"
// --keep-f32 names nothing in the model.
#define NCC_NOTHING_KEPT "NCC_WARG002"
