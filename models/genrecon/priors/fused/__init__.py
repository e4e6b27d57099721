"""A frozen U-Net's pass, as one kernel for each convolution."""
