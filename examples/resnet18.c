/* Names what a picture shows, with the weights of timm/resnet18.a1_in1k. Run it with `make resnet18`.
 * Each convolution is one call, with its batch norm, its residual and its ReLU. */
#include "support/classifier.h"

static struct features add_max_pool(struct network *net, struct features x)
{
    struct features y = new_features(net, x, 2, x.channels);
    kiln_pool_desc pool = kiln_pool_defaults();
    pool.kind = KILN_MAX_POOL;
    pool.batch = 1;
    pool.channels = x.channels;
    pool.window = square_window(x, 3, 2);
    pool.x = x.tensor;
    pool.y = y.tensor;
    add_step(net, &pool.head);
    return y;
}

static struct features add_block(struct network *net, struct features x, int64_t channels, int64_t stride)
{
    struct features shortcut = x;
    if (stride > 1)
        shortcut = add_conv(net, x, (struct conv){"downsample.0", "downsample.1", channels, .filter = 1, .stride = 2});
    x = add_conv(net, x, (struct conv){"conv1", "bn1", channels, .filter = 3, stride, KILN_RELU});
    return add_conv(net, x,
                    (struct conv){"conv2", "bn2", channels, .filter = 3, .stride = 1, KILN_RELU, shortcut.tensor});
}

static struct features add_resnet18(struct network *net, struct features x)
{
    x = add_conv(net, x, (struct conv){"conv1", "bn1", .channels = 64, .filter = 7, .stride = 2, KILN_RELU});
    x = add_max_pool(net, x);
    for (int stage = 0; stage < 4; stage++)
        for (int block = 0; block < 2; block++) {
            set_scope(net, "layer%d.%d.", stage + 1, block);
            x = add_block(net, x, 64 << stage, stage > 0 && block == 0 ? 2 : 1);
        }
    return x;
}

int main(int argc, char **argv)
{
    return classify(argc, argv, add_resnet18, "fc");
}
