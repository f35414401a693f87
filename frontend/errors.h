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
// An output of bounded size is padded to its bound.
#define NCC_PADDED_OUTPUT "NCC_WMOD001"
// The op is unknown, or has no meaning on a NeuronCore.
#define NCC_UNSUPPORTED_SOURCE_OP "NCC_EUOC002"
// A custom call into a CPU or GPU library, or back into Python.
#define NCC_HOST_ONLY_CALL "NCC_EUOC003"
// A custom call of neuronx-cc's own, whose meaning is not public.
#define NCC_PRIVATE_CALL "NCC_EUOC004"
// The text of an export for several platforms does not say which of them to run.
#define NCC_AMBIGUOUS_PLATFORM "NCC_EUOC005"
// f64 without --demote-f64.
#define NCC_F64_IN_MODEL "NCC_ESPP004"
// A type that Penguin does not have.
#define NCC_UNSUPPORTED_SOURCE_TYPE "NCC_PYP004"
// A native kernel, whose payload is not public.
#define NCC_NATIVE_KERNEL "NCC_PYP007"
// A collective names cores that the module does not have, or names none.
#define NCC_BAD_GROUPS "NCC_PYP012"
// An mhlo.fusion has no return.
#define NCC_FUSION_WITHOUT_RETURN "NCC_PYP052"
// An mhlo.fusion has an unknown FusionKind.
#define NCC_UNKNOWN_FUSION_KIND "NCC_PYP053"
// A composite has an unknown CompositeKind.
#define NCC_UNKNOWN_COMPOSITE_KIND "NCC_ISPP054"
// A model with sharding annotations could not be partitioned through jaxlib.
#define NCC_NOT_PARTITIONED "NCC_ESHD001"

// QuantizeMX: its backend_config is missing, or is not JSON.
#define NCC_QUANTIZE_CONFIG "NCC_EVRF036"
// It does not have one operand.
#define NCC_QUANTIZE_OPERANDS "NCC_EVRF037"
// Its dim is not a dimension of the input.
#define NCC_QUANTIZE_DIM "NCC_EVRF038"
// Its block_size is not 32.
#define NCC_QUANTIZE_BLOCK "NCC_EVRF039"
// Its scale_method is not EMAX.
#define NCC_QUANTIZE_METHOD "NCC_EVRF040"
// Its input is not bf16 or f16.
#define NCC_QUANTIZE_INPUT "NCC_EVRF041"
// Its dtype, or a result's type, is wrong.
#define NCC_QUANTIZE_RESULT "NCC_EVRF042"
// It does not have two results.
#define NCC_QUANTIZE_RESULTS "NCC_EVRF057"
// The quantized dimension is not a multiple of 4.
#define NCC_QUANTIZE_LENGTH "NCC_EVRF058"

// __op$block_scaled_dot: it does not have four operands.
#define NCC_SCALED_DOT_OPERANDS "NCC_EVRF043"
// An operand is not MX data.
#define NCC_SCALED_DOT_INPUT "NCC_EVRF044"
// Its result is not f32 or bf16.
#define NCC_SCALED_DOT_RESULT "NCC_EVRF045"
// An operand has fewer than two dimensions.
#define NCC_SCALED_DOT_LHS_RANK "NCC_EVRF046"
#define NCC_SCALED_DOT_RHS_RANK "NCC_EVRF047"
// The batch sizes differ.
#define NCC_SCALED_DOT_BATCH "NCC_EVRF048"
// Its backend_config is malformed.
#define NCC_SCALED_DOT_CONFIG "NCC_EVRF049"
// The contracting sizes differ.
#define NCC_SCALED_DOT_DEPTH "NCC_EVRF050"
// A dimension is both contracted and a batch dimension.
#define NCC_SCALED_DOT_OVERLAP "NCC_EVRF053"
// A batch or contracting dimension is out of range.
#define NCC_SCALED_DOT_BATCH_DIM "NCC_EVRF054"
#define NCC_SCALED_DOT_CONTRACTED_DIM "NCC_EVRF055"
