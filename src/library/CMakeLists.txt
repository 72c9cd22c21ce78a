tilewright_layer(library HOT USES tw_base)
