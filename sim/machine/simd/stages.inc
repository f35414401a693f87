// The commonest elementwise instructions, with every stage in registers. They give the same bits as
// a load, an operator, a function, a fold and a store of a block, one after another.

enum { SUM_VECTORS = FOLD_WAYS / LANES };

#define FOR_EACH_LINE(at, bytes)                                                                   \
  UNROLL for (int64_t at = 0; at < (int64_t)GROUP * LANES * (bytes); at += CACHE_LINE)

INLINE void load_group(Floats *x, HostRows from, int64_t first, const char *ahead) {
  if (from.dtype == DTYPE_BF16) {
    const char *start = from.data + first * 2;
    FOR_EACH_OF(GROUP) x[v] = (Floats)(load_words(start + v * sizeof(Halves), 2) << 16);
    FOR_EACH_LINE(at, 2) __builtin_prefetch(ahead + first * 2 + at, 0, 2);
  } else {
    const char *start = from.data + first * 4;
    FOR_EACH_OF(GROUP) x[v] = load_floats(start + v * sizeof(Floats));
    FOR_EACH_LINE(at, 4) __builtin_prefetch(ahead + first * 4 + at, 0, 2);
  }
}

// Rows are too short for the processor's own prefetcher, so each asks for the next one's lines.
// Any NaN must be canonical.
INLINE void store_group(HostRows to, int64_t first, Floats *x) {
  if (to.dtype == DTYPE_BF16) {
    store_bfloat16_group(to.data + first * 2, x);
    FOR_EACH_LINE(at, 2) prefetch_line_for_writing(to.data + first * 2 + to.pitch + at);
  } else {
    FOR_EACH_OF(GROUP) store_floats(to.data + first * 4 + v * sizeof(Floats), x[v]);
    FOR_EACH_LINE(at, 4) prefetch_line_for_writing(to.data + first * 4 + to.pitch + at);
  }
}

INLINE void start_group(Floats *x, const Stages *stages, int64_t first, Floats scale, Floats bias) {
  load_group(x, stages->from, first, stages->ahead.data);
  if (stages->scales) {
    FOR_EACH_OF(GROUP) x[v] *= scale;
  }
  if (stages->biases) {
    FOR_EACH_OF(GROUP) x[v] += bias;
  }
  if (!stages->other.data)
    return;
  Floats other[GROUP];
  load_group(other, stages->other, first, stages->other.data + stages->other.pitch);
  if (stages->join == ALU_ADD) {
    FOR_EACH_OF(GROUP) x[v] += other[v];
  } else {
    FOR_EACH_OF(GROUP) x[v] *= other[v];
  }
}

INLINE void finish_group(Floats *x, const Stages *stages, int64_t first) {
  if (stages->sums) {
    FOR_EACH_OF(GROUP) {
      float *sum = stages->sums + v % SUM_VECTORS * LANES;
      store_floats(sum, load_floats(sum) + x[v]);
    }
  }
  store_group(stages->to, first, x);
}

INLINE void apply_function(Floats *x, ActivationFunction function) {
  if (function == ACTIVATION_EXP) {
    exponentiate_group(x);
    return;
  }
  if (function == ACTIVATION_RELU) {
    FOR_EACH_OF(GROUP) x[v] = maximum(x[v], splat(0));
  }
  make_canonical(x);
}

// The next group starts while this one waits for its function.
INLINE void run_stages_of_row(Stages stages, int64_t count, ActivationFunction function) {
  enum { STEP = GROUP * LANES };
  Floats scale = splat(stages.scales ? *stages.scales : 1);
  Floats bias = splat(stages.biases ? *stages.biases : 0);
  Floats x[GROUP], next[GROUP];
  start_group(next, &stages, 0, scale, bias);
  for (int64_t first = 0; first < count; first += STEP) {
    FOR_EACH_OF(GROUP) x[v] = next[v];
    apply_function(x, function);
    if (first + STEP < count)
      start_group(next, &stages, first + STEP, scale, bias);
    finish_group(x, &stages, first);
  }
}

INLINE void run_stages_of_rows(Stages stages, BlockShape shape, ActivationFunction function) {
  if (function != ACTIVATION_IDENTITY)
    stages.other.data = NULL;
  for (int row = 0; row < shape.rows; row++) {
    if (row == shape.rows - 1) // the next may be another thread's
      stages.to.pitch = 0;
    run_stages_of_row(stages, shape.count, function);
    stages.from.data += stages.from.pitch;
    stages.other.data = stages.other.data ? stages.other.data + stages.other.pitch : NULL;
    stages.ahead.data += stages.ahead.pitch;
    stages.to.data += stages.to.pitch;
    stages.scales = stages.scales ? stages.scales + 1 : NULL;
    stages.biases = stages.biases ? stages.biases + 1 : NULL;
    stages.sums = stages.sums ? stages.sums + FOLD_WAYS : NULL;
  }
}

static void run_stages(const Stages *stages, BlockShape shape) {
  if (stages->function == ACTIVATION_EXP)
    run_stages_of_rows(*stages, shape, ACTIVATION_EXP);
  else if (stages->function == ACTIVATION_RELU)
    run_stages_of_rows(*stages, shape, ACTIVATION_RELU);
  else
    run_stages_of_rows(*stages, shape, ACTIVATION_IDENTITY);
}
