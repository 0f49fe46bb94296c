"""Internal: the engines that draw Gaussians and differentiate the drawing."""
