tilewright_layer(tune USES tw_benchmark)
