// The error codes of instruction selection and allocation.
#pragma once

// The model's tensors do not fit the core's HBM.
#define NCC_HBM_OVERFLOW "NCC_EOOM001"
// The tiles that are live at one point do not fit an SBUF partition.
#define NCC_SBUF_OVERFLOW "NCC_EOOM101"
// Likewise for the banks of PSUM.
#define NCC_PSUM_OVERFLOW "NCC_EOOM102"
// A warning: they fit only with the part of SBUF that the runtime keeps.
#define NCC_SBUF_RESERVE "NCC_WOOM101"
