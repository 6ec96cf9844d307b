# Autocast to half precision, with precision.loss_scale.
name: fp16
