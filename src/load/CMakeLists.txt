tilewright_layer(load USES tw_model tw_import tw_config tw_backends)
