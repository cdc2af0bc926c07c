"""The public model classes and functions, which validate arguments and delegate."""
