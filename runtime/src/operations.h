/* Every operation: its kiln_op, and the NAME in kiln_NAME and kiln_NAME_desc. */
#ifndef KILN_OPERATIONS_H
#define KILN_OPERATIONS_H

#include "operand.h"

#define KILN_OPERATIONS(X)          \
    X(KILN_OP_ACTIVATE, activate)   \
    X(KILN_OP_LINEAR, linear)       \
    X(KILN_OP_ATTENTION, attention) \
    X(KILN_OP_SOFTMAX, softmax)     \
    X(KILN_OP_NORM, norm)           \
    X(KILN_OP_REDUCE, reduce)       \
    X(KILN_OP_CONV, conv)           \
    X(KILN_OP_SEPARABLE, separable) \
    X(KILN_OP_HEADS, heads)         \
    X(KILN_OP_POOL, pool)           \
    X(KILN_OP_BINARY, binary)       \
    X(KILN_OP_PERMUTE, permute)     \
    X(KILN_OP_UPSAMPLE, upsample)   \
    X(KILN_OP_EMBEDDING, embedding) \
    X(KILN_OP_CAST, cast)           \
    X(KILN_OP_MATMUL, matmul)

/* Checks the descriptor, fills the kernel's argument block, and submits it. */
#define KILN_DECLARE_LOWERING(op, name) bool kiln_lower_##name(kiln_call *call, const kiln_##name##_desc *desc);
KILN_OPERATIONS(KILN_DECLARE_LOWERING)

__attribute__((cold)) void kiln_refuse_head(kiln_call *call, const kiln_head *head, kiln_op op, size_t size);

static inline bool kiln_check_head(kiln_call *call, const kiln_head *head, kiln_op op, size_t size)
{
    if (head && head->op == (uint32_t)op && head->size == size)
        return true;
    kiln_refuse_head(call, head, op, size);
    return false;
}

#endif
