tilewright_layer(import USES tw_ops tw_custom tw_io)
