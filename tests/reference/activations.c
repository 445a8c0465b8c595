#include "activations.h"

#include <math.h>

const struct activation activations[ACTIVATION_COUNT] = {
    {"none", KILN_NO_ACTIVATION},  {"relu", KILN_RELU},
    {"relu6", KILN_RELU6},         {"leaky_relu", KILN_LEAKY_RELU},
    {"sigmoid", KILN_SIGMOID},     {"tanh", KILN_TANH},
    {"silu", KILN_SILU},           {"gelu", KILN_GELU},
    {"gelu_tanh", KILN_GELU_TANH}, {"hardsigmoid", KILN_HARDSIGMOID},
    {"hardswish", KILN_HARDSWISH},
};

const char *activation_name(kiln_activation id)
{
    for (int i = 0; i < ACTIVATION_COUNT; i++)
        if (activations[i].id == id)
            return activations[i].name;
    return "unknown";
}

static long double relu6(long double z)
{
    return z < 0 ? 0 : z > 6 ? 6 : z;
}

static long double sigmoid(long double z)
{
    return 1 / (1 + expl(-z));
}

static long double gated(long double z, long double gate)
{
    return z == -INFINITY ? 0 : z * gate;
}

long double activate(kiln_activation id, long double z, double slope)
{
    switch (id) {
    case KILN_NO_ACTIVATION: return z;
    case KILN_RELU: return z < 0 ? 0 : z;
    case KILN_RELU6: return relu6(z);
    case KILN_LEAKY_RELU: return z < 0 ? z * slope : z;
    case KILN_SIGMOID: return sigmoid(z);
    case KILN_TANH: return tanhl(z);
    case KILN_SILU: return gated(z, sigmoid(z));
    case KILN_GELU: return gated(z, erfcl(-z * M_SQRT1_2l) / 2);
    case KILN_GELU_TANH: return gated(z, sigmoid(sqrtl(8 / M_PIl) * (z + 0.044715L * z * z * z)));
    case KILN_HARDSIGMOID: return relu6(z + 3) / 6;
    case KILN_HARDSWISH: return gated(z, relu6(z + 3) / 6);
    default: return NAN;
    }
}
