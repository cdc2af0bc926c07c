"""Tables, time and formulas: from the user's input to the columns [X y]."""
