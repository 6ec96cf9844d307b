# fp32 storage, with TF32 on in both convolutions and matrix products.
name: tf32
