# Whatever is here: the profile that matches the card, or CPU ranks where there is no NVIDIA card.
name: auto
