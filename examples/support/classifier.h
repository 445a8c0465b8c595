/* What the image classifiers share: their layers, and the program around them. */
#ifndef EXAMPLES_CLASSIFIER_H
#define EXAMPLES_CLASSIFIER_H

#include "network.h"

/* One square picture's activations: [side][side][channels]. */
struct features {
    kiln_operand tensor;
    int64_t side, channels;
};

/* A convolution and the batch norm after it, by the names of their weights. */
struct conv {
    const char *name, *norm;
    int64_t channels, filter, stride;
    kiln_activation activation;
    kiln_operand residual;
};

/* A square window, padded by half its size, and the tensor that it makes of x. */
kiln_window square_window(struct features x, int64_t filter, int64_t stride);
struct features new_features(struct network *net, struct features x, int64_t stride, int64_t channels);

/* PyTorch stores [out][in][filter][filter]; channels-last kernels read [out][filter][filter][in]. */
kiln_operand load_filter(struct network *net, const char *layer, int64_t out, int64_t in, int64_t filter);
kiln_batch_norm load_batch_norm(struct network *net, const char *layer, int64_t channels);

struct features add_conv(struct network *net, struct features x, struct conv layer);

/* The whole program. `backbone` adds the steps up to the global average; `head` names the linear layer after it. */
int classify(int argc, char **argv, struct features (*backbone)(struct network *net, struct features x),
             const char *head);

#endif
