tilewright_layer(model HOT USES tw_saved)
