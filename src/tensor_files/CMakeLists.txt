tilewright_layer(tensor_files USES tw_model tw_import)
