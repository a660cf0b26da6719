/* This file has the layouts of DLPack's structures, as far as they are read. */
#include "python/extension/dlpack.h"

#define MAJOR_VERSION 1
#define FLAG_READ_ONLY 1U
#define FLAG_COPIED 2U

/* A capsule from before version 1 starts with this. */
struct tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t dimension_count;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    const int64_t *shape;
    const int64_t *strides; /* in items; NULL for C order */
    uint64_t byte_offset;
};

struct versioned_tensor {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct versioned_tensor *self);
    uint64_t flags;
    struct tensor tensor;
};

static PyObject *tuple_of(const int64_t *numbers, int32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple != NULL && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (number == NULL)
            Py_CLEAR(tuple);
        else
            PyTuple_SET_ITEM(tuple, i, number);
    }
    return tuple;
}

static PyObject *describe(const struct tensor *tensor, uint64_t flags)
{
    return Py_BuildValue(
        "K(iii)NNNN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
        tensor->type_code, tensor->type_bits, tensor->type_lanes,
        tuple_of(tensor->shape, tensor->dimension_count),
        tensor->strides != NULL ? tuple_of(tensor->strides, tensor->dimension_count)
                                : Py_BuildValue(""),
        PyBool_FromLong((flags & FLAG_READ_ONLY) != 0),
        PyBool_FromLong((flags & FLAG_COPIED) != 0));
}

PyObject *dlpack_read(PyObject *module, PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return describe(PyCapsule_GetPointer(capsule, "dltensor"), 0);
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
        return PyErr_Format(PyExc_TypeError, "__dlpack__() gave %R, which is no unused tensor",
                            capsule);
    const struct versioned_tensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != MAJOR_VERSION)
        return PyErr_Format(PyExc_BufferError, "the tensor is of DLPack %u, and weir reads only %d",
                            versioned->major, MAJOR_VERSION);
    return describe(&versioned->tensor, versioned->flags);
}
