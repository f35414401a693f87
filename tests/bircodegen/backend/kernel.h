// Builds small ISA-level programs on float32, and runs them through the backend.
#pragma once

#include <criterion/criterion.h>

#include "bircodegen/codegen.h"
#include "sim/sim.h"

typedef struct Kernel {
  Context *context;
  Function *function;
  Target target;
  Block *block;          // where statements are appended
  VECTOR(Block *) outer; // the blocks to go back to
  int line;              // of the latest statement
  bool has_peepholes;
  BirModule *module;
  VECTOR(SimSlice) slices;
} Kernel;

Kernel *kernel_create(void);
void kernel_destroy(Kernel *k);

const AffineExpr *number(Kernel *k, int64_t value);
const AffineExpr *times(Kernel *k, const AffineExpr *expr, int64_t scale);
Tensor *hbm(Kernel *k, TensorKind kind, int64_t rows, int64_t columns);
Tensor *tile(Kernel *k, MemorySpace space, int64_t rows, int64_t columns);

// A rectangle of a tensor. NULL stands for 0.
IsaOperand part(Kernel *k, const Tensor *tensor, const AffineExpr *row, int64_t rows,
                const AffineExpr *column, const AffineExpr *columns);
IsaOperand whole(Kernel *k, const Tensor *tensor);

Stmt *begin(Kernel *k, StmtKind kind);
// These return the axis.
const AffineExpr *begin_range(Kernel *k, const AffineExpr *lb, const AffineExpr *ub,
                              int64_t stride);
const AffineExpr *begin_loop(Kernel *k, int64_t trips);
void end(Kernel *k);

Stmt *dma(Kernel *k, IsaOperand to, IsaOperand from);
Stmt *subtract(Kernel *k, Engine engine, IsaOperand to, IsaOperand a, IsaOperand b);
Stmt *negate(Kernel *k, IsaOperand to, IsaOperand from); // on the Scalar engine
Stmt *subtract_from(Kernel *k, IsaOperand to, double minuend, IsaOperand from);
Stmt *transpose(Kernel *k, IsaOperand to, IsaOperand from);
Stmt *fill(Kernel *k, IsaOperand to, Scalar value);
Stmt *load_register(Kernel *k, int reg, IsaOperand from);

// Returns false if the backend refuses the program.
bool try_compile(Kernel *k, int level);
// Compiles and simulates with the hazard checker, and holds the outputs to those of running the
// program as written, one instruction at a time. Returns false if the tiles do not fit.
bool try_check(Kernel *k, int level);
void check(Kernel *k, int level);

// When an instruction's n-th execution ran, after a check.
SimSlice execution(const Kernel *k, const Stmt *stmt, int n);
int count_executions(const Kernel *k, const Stmt *stmt);
const BirInstruction *bir_of(const Kernel *k, const Stmt *stmt);

// Runs a function with every tensor in an array of its own, by id.
void interpret(Context *context, const Function *function, float **tensors);
