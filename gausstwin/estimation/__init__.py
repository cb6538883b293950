"""Unspecified hyperparameters, by maximum evidence and by quadrature; and leave-one-out."""
