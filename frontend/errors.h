// The frontend's diagnostics.
#pragma once

// The text is not well-formed MLIR.
#define NCC_MLIR_SYNTAX "NCC_EPRS001"
// The model is past a limit on nesting, rank, size or inlining.
#define NCC_MODEL_LIMIT "NCC_EPRS002"
// A binary or HLO model could not be converted through jaxlib.
#define NCC_IMPORT_FAILED "NCC_EPRS003"
// There is no entry function, or a symbol is undefined or recursive.
#define NCC_BAD_SYMBOL "NCC_EPRS004"
// An op's operands, attributes, regions or results break its specification.
#define NCC_ILL_TYPED "NCC_EPRS005"
// A shape is not static.
#define NCC_DYNAMIC_SHAPE "NCC_EMOD025"
// The op is unknown, or has no meaning on a NeuronCore.
#define NCC_UNSUPPORTED_SOURCE_OP "NCC_EUOC002"
// A custom call into a CPU or GPU library, or back into Python.
#define NCC_HOST_ONLY_CALL "NCC_EUOC003"
// f64 without --demote-f64.
#define NCC_F64_IN_MODEL "NCC_ESPP004"
// A type that Penguin does not have.
#define NCC_UNSUPPORTED_SOURCE_TYPE "NCC_PYP004"
// A native kernel, whose payload is not public.
#define NCC_NATIVE_KERNEL "NCC_PYP007"
// An mhlo.fusion has no return.
#define NCC_FUSION_WITHOUT_RETURN "NCC_PYP052"
// An mhlo.fusion has an unknown FusionKind.
#define NCC_UNKNOWN_FUSION_KIND "NCC_PYP053"
// A composite has an unknown CompositeKind.
#define NCC_UNKNOWN_COMPOSITE_KIND "NCC_ISPP054"
// Warning: sharding hints were ignored, and the model runs on one core.
#define NCC_SHARDING_IGNORED "NCC_WSHD001"
