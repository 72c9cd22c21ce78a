tilewright_layer(base HOT)
