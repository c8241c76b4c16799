"""The functions of `torch`, most of which are methods too."""
