return { templates = "kernels", targets = 87, precisions = "f32", activations = "leaky_relu", operations = "ramp" }
