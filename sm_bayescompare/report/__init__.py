"""Tables and plots from DataFrames. These modules compute no statistics."""
