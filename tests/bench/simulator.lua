return { targets = { "sm_87" }, precisions = { "f16", "f32" }, activations = { "none" }, operations = { "linear" } }
