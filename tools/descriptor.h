/* Room for a descriptor of any operation. */
#ifndef KILN_TOOLS_DESCRIPTOR_H
#define KILN_TOOLS_DESCRIPTOR_H

#include "kiln.h"

union descriptor {
    kiln_head head;
    kiln_activate_desc activate;
    kiln_linear_desc linear;
    kiln_conv_desc conv;
    kiln_separable_desc separable;
    kiln_reduce_desc reduce;
    kiln_heads_desc heads;
    kiln_matmul_desc matmul;
    kiln_softmax_desc softmax;
    kiln_norm_desc norm;
    kiln_pool_desc pool;
    kiln_binary_desc binary;
    kiln_permute_desc permute;
    kiln_upsample_desc upsample;
    kiln_embedding_desc embedding;
    kiln_cast_desc cast;
    kiln_attention_desc attention;
};

#endif
