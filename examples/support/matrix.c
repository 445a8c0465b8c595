#include "matrix.h"

#include <stdlib.h>

static kiln_operand new_host_tensor(kiln_dtype dtype, int64_t count)
{
    const size_t size = kiln_dtype_size(dtype);
    return (kiln_operand){.data = zeroed(count, size), .bytes = count * size, .dtype = dtype};
}

static kiln_operand move_to_device(struct network *net, kiln_operand host)
{
    const kiln_operand tensor = new_tensor(net, host.dtype, (int64_t)(host.bytes / kiln_dtype_size(host.dtype)));
    check(net, kiln_upload(net->ctx, tensor, host.data, host.bytes));
    free(host.data);
    return tensor;
}

static kiln_packed_weights quantise(struct network *net, int bits, kiln_operand values, int64_t out, int64_t in,
                                    const char *name)
{
    kiln_packed_weights packed = kiln_packed_weights_defaults();
    packed.bits = bits;
    packed.words = new_host_tensor(KILN_I32, out * kiln_packed_words(&packed, in));
    packed.scales = new_host_tensor(net->dtype, out * kiln_packed_groups(&packed, in));
    packed.zeros = new_host_tensor(KILN_U8, out * kiln_packed_groups(&packed, in));
    char error[KILN_ERROR_SIZE];
    if (kiln_pack_weights(&packed, values, out, in, error) != KILN_OK)
        fail("%s: cannot quantise %s%s: %s", net->folder, net->scope, name, error);
    packed.words = move_to_device(net, packed.words);
    packed.scales = move_to_device(net, packed.scales);
    packed.zeros = move_to_device(net, packed.zeros);
    return packed;
}

struct matrix load_matrix(struct network *net, int bits, int64_t in, struct stack stack)
{
    const int64_t out = stack.out[0] + stack.out[1] + stack.out[2];
    const kiln_operand values = new_host_tensor(KILN_F32, out * in);
    float *next = values.data;
    for (int i = 0; i < MAX_STACKED && stack.names[i]; i++) {
        read_weights(net, stack.names[i], "weight", next, stack.out[i] * in);
        next += stack.out[i] * in;
    }
    struct matrix matrix = {.in = in, .out = out, .packed = kiln_decode_linear_defaults().packed};
    if (bits == PLAIN_BITS)
        matrix.w = new_tensor_of(net, net->dtype, out * in, values.data);
    else
        matrix.packed = quantise(net, bits, values, out, in, stack.names[0]);
    free(values.data);
    return matrix;
}

void add_embedding(struct network *net, int64_t count, const struct matrix *matrix, kiln_operand ids, kiln_operand y)
{
    kiln_embedding_desc plain = kiln_embedding_defaults();
    kiln_packed_embedding_desc packed = kiln_packed_embedding_defaults();
    plain.count = packed.count = count;
    plain.vocabulary = packed.vocabulary = matrix->out;
    plain.features = packed.features = matrix->in;
    plain.ids = packed.ids = ids;
    plain.y = packed.y = y;
    plain.w = matrix->w;
    packed.w = matrix->packed;
    add_step(net, matrix->packed.bits ? &packed.head : &plain.head);
}

void add_linear(struct network *net, int64_t rows, const struct matrix *matrix, kiln_operand x, kiln_operand residual,
                kiln_operand y)
{
    kiln_linear_desc plain = kiln_linear_defaults();
    kiln_packed_linear_desc packed = kiln_packed_linear_defaults();
    plain.batch = packed.batch = rows;
    plain.in_features = packed.in_features = matrix->in;
    plain.out_features = packed.out_features = matrix->out;
    plain.x = packed.x = x;
    plain.residual = packed.residual = residual;
    plain.y = packed.y = y;
    plain.w = matrix->w;
    packed.w = matrix->packed;
    add_step(net, matrix->packed.bits ? &packed.head : &plain.head);
}
