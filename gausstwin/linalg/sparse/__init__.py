"""The sparse solver: ordering, LDLᵀ factorisation, constraints and dense rows."""
