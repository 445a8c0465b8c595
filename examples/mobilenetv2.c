/* Names what a picture shows, with the weights of timm/mobilenetv2_100.ra_in1k. Run it with `make mobilenetv2`.
 * A block is two calls: the expansion, then the depthwise and the projecting convolution with the residual. */
#include "support/classifier.h"

static const struct stage {
    int expansion, channels, blocks, stride;
} stages[] = {
    {1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
};

static struct features add_block(struct network *net, struct features x, const struct stage *stage, int64_t stride)
{
    const bool expands = stage->expansion > 1;
    struct features wide = x, y = new_features(net, x, stride, stage->channels);
    if (expands)
        wide = add_conv(
            net, x,
            (struct conv){"conv_pw", "bn1", x.channels * stage->expansion, .filter = 1, .stride = 1, KILN_RELU6});

    kiln_separable_desc separable = kiln_separable_defaults();
    separable.batch = 1;
    separable.in_channels = wide.channels;
    separable.out_channels = y.channels;
    separable.window = square_window(wide, 3, stride);
    separable.x = wide.tensor;
    separable.depthwise_w = load_filter(net, "conv_dw", wide.channels, 1, 3);
    separable.depthwise_batch_norm = load_batch_norm(net, expands ? "bn2" : "bn1", wide.channels);
    separable.depthwise_activation = KILN_RELU6;
    separable.w = load_filter(net, expands ? "conv_pwl" : "conv_pw", y.channels, wide.channels, 1);
    separable.batch_norm = load_batch_norm(net, expands ? "bn3" : "bn2", y.channels);
    if (stride == 1 && x.channels == y.channels)
        separable.residual = x.tensor;
    separable.y = y.tensor;
    add_step(net, &separable.head);
    return y;
}

static struct features add_mobilenetv2(struct network *net, struct features x)
{
    x = add_conv(net, x, (struct conv){"conv_stem", "bn1", .channels = 32, .filter = 3, .stride = 2, KILN_RELU6});
    for (size_t stage = 0; stage < sizeof stages / sizeof *stages; stage++)
        for (int block = 0; block < stages[stage].blocks; block++) {
            set_scope(net, "blocks.%zu.%d.", stage, block);
            x = add_block(net, x, &stages[stage], block == 0 ? stages[stage].stride : 1);
        }
    set_scope(net, "%s", "");
    return add_conv(net, x, (struct conv){"conv_head", "bn2", .channels = 1280, .filter = 1, .stride = 1, KILN_RELU6});
}

int main(int argc, char **argv)
{
    return classify(argc, argv, add_mobilenetv2, "classifier");
}
