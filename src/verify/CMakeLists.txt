tilewright_layer(verify USES tw_benchmark)
