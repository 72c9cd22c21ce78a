tilewright_layer(benchmark HOT USES tw_load)
