tilewright_layer(compiler USES tw_passes tw_kernel tw_targets tw_runtime tw_io)
