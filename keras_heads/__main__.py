"""`python -m keras_heads`, the same as `keras-heads`."""

from keras_heads.cli import main

main(prog_name="keras-heads")
