-- The bundle of the installed tool, in these tests.
return { precisions = { "f32" }, activations = { "relu" }, operations = { "linear" } }
