"""From frames and formulas to checked design matrices."""
