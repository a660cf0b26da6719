/* This reads the tensor that a DLPack capsule describes. */
#pragma once

#include "python/extension/module.h"

/*
 * Returns (address, (code, bits, lanes), shape, strides or None, is_read_only, is_copy). The
 * capsule stays unused, so its producer's memory lasts for as long as it is referenced.
 */
PyObject *dlpack_read(PyObject *module, PyObject *capsule);
