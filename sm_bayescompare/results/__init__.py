"""The classes that users get back: figures, tables, notes and plots."""
