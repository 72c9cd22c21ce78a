tilewright_layer(custom USES tw_ops)
