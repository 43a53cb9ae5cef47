"""The Pyomo blocks. They hold arguments, and hand them to a formulation when a solver asks."""
