"""The approximate likelihood of robust fits. docs/robust.md has the formulas and their symbols."""
