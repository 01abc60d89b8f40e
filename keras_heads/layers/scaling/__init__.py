"""The ways in which `MultiScaleConv2D` computes one result, each the fastest at some shapes."""
