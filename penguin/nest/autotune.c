// autotune_nests (TritiumFusion): lets the timing simulator overrule the cost model.
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"

void autotune_nests(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 3)
    return;
  Function *tuned = function_clone(context, function);
  Uses uses = uses_find(context, tuned);
  FOR_EACH (site, uses.sites)
    nest_autotune(context, (*site)->stmt->nest, options);
  // Nests overlap their neighbours, so faster parts need not make a faster whole.
  if (options->simulate(context, function_clone(context, tuned), options) <
      options->simulate(context, function_clone(context, function), options))
    *function = *tuned;
}
