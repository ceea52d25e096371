"""The variance, and layer, RMS and group norm."""
