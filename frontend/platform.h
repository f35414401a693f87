// Which of a jax.export's platforms to run.
#pragma once

#include "frontend/frontend.h"
#include "frontend/module.h"

// Gives its index: that of neuron, or else of a portable one, whose code Tonga accepts.
int choose_platform(const SourceModule *module, const FrontendOptions *options);
