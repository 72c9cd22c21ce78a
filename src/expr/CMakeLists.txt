tilewright_layer(expr HOT USES tw_base)
