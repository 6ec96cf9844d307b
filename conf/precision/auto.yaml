# The first precision in the card's profile: fp16 with tensor cores, otherwise fp32.
name: auto
