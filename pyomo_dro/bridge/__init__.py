"""From Pyomo components to arrays, and back."""
