tilewright_layer(compiler USES tw_passes tw_kernel tw_runtime tw_io)
