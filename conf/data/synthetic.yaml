# Random images and labels that stay on the device: no input pipeline at all.
name: synthetic
