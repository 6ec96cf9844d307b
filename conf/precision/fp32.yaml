# IEEE single precision, with TF32 off in both convolutions and matrix products.
name: fp32
