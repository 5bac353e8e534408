"""Every operator of both formats alone, at random shapes and types, beside its format's runtime."""
