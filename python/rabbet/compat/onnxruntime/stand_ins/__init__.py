"""What programs need of ONNX Runtime's tools just to run a model, where those are not installed."""
